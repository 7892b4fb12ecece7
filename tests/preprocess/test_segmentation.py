"""Tissue segmentation of synthetic and real scans."""

import numpy as np
import pandas as pd
import pytest

from adx.imaging.image import Image
from adx.preprocess.brain_extraction import compute_dice
from tests.support.images import AFFINE, build_pipeline, make_tissue_sphere, preprocess_files

ALIGNED_PIPELINE = build_pipeline("none")


@pytest.mark.parametrize("gain", [1e-3, 1, 40])
def test_segmentation_is_accurate_under_bias_field_at_any_gain(gain):
    data, expected_masks = make_tissue_sphere()
    bias = np.linspace(0.7, 1.3, data.shape[1], dtype=np.float32)[:, None]
    scan = Image(data * bias * gain, AFFINE)

    mask = ALIGNED_PIPELINE.brain(scan)
    maps = ALIGNED_PIPELINE.tissue(scan, mask)

    np.testing.assert_allclose(sum(maps.values()), mask, atol=1e-6)
    for name, expected in expected_masks.items():
        assert compute_dice(maps[name] > 0.5, expected) > 0.98, name


def test_intermediate_intensity_is_segmented_as_equal_mixture():
    data, _ = make_tissue_sphere()
    data[20, 24, 18] = 81

    maps = ALIGNED_PIPELINE.tissue(Image(data, AFFINE), data > 0)

    assert maps["grey"][20, 24, 18] == pytest.approx(0.5, abs=0.1)
    assert maps["white"][20, 24, 18] == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("name", ["oasis1-axial", "oasis1-coronal"])
@pytest.mark.integration
def test_real_tissue_volume_correlates_with_published_brain_volume(real_data, name):
    participants = pd.read_csv(real_data / name / "participants.csv").query("age >= 60")[::4]

    result = preprocess_files([real_data / name / path for path in participants.path])

    tissue = (result.stack_volumes("grey") + result.stack_volumes("white")).sum(
        axis=(1, 2, 3), dtype=float
    )
    assert np.corrcoef(tissue, participants.nwbv)[0, 1] > 0.8
