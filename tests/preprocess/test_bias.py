"""Estimation of slice gains and of smooth bias fields."""

import numpy as np
import pytest

from adx.imaging.image import Image
from tests.support.images import AFFINE, build_pipeline, make_tissue_sphere

SPHERE, _ = make_tissue_sphere()
SLAB = SPHERE[:, 21:27]


def test_slice_gain_correction_recovers_known_gains():
    gains = np.array([1, 1, 0.6, 0.7, 1, 1])[:, None]

    estimate = build_pipeline("none").bias(Image(SLAB * gains, AFFINE), SLAB > 0)

    np.testing.assert_allclose(estimate.data[20], gains * np.ones(36), atol=0.01)


@pytest.mark.parametrize("data", [SLAB, SPHERE], ids=["slab", "whole"])
def test_slice_gain_is_one_for_uniformly_scaled_scan(data):
    assert (build_pipeline("none").bias(Image(data, AFFINE), data > 0).data == 1).all()


@pytest.mark.integration
def test_n4_recovers_known_bias_field():
    data, _ = make_tissue_sphere()
    bias = np.exp(np.linspace(-0.2, 0.2, len(data)))[:, None, None] * np.ones(data.shape)
    scan, mask = Image(data * bias, AFFINE), data > 0

    gain = build_pipeline("affine").bias(scan, mask).resample_axis_aligned(scan.grid).data

    assert np.log(bias / gain)[mask].std() < np.log(bias)[mask].std() / 3
