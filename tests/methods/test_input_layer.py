"""Tests of the input layer that the networks share, and of its class statistics."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage
from torch.testing import assert_close

from adx.methods.class_statistics import compute_class_statistics
from adx.methods.input_layer import DEVIATION_RMS, InputNormalization
from adx.training.device import select_hardware
from adx.training.loader import BatchLoader
from scripts.benchmark.generated_scans import generate_scans

SHAPE = (9, 9, 9)
AGES = np.repeat([60.0, 80.0], 4)
LABELS = np.arange(8) % 2


@pytest.fixture
def loader():
    return BatchLoader(generate_scans(12, SHAPE), ["image"], select_hardware("cpu"))


def fit_layer(loader, focus):
    layer = InputNormalization(1, SHAPE, split_sign=True)
    layer.fit_in_mask(loader, torch.ones(SHAPE), focus=focus, mirrored=False)
    return layer


def test_split_sign_separates_standardized_deviations_by_sign(loader):
    images = loader.load_batch(np.arange(12)).volumes
    positive, negative = fit_layer(loader, focus=0)(images).unbind(1)
    centered = (images - images.mean(dim=0))[:, 0]
    assert_close(positive - negative, DEVIATION_RMS * centered / centered.std(correction=0))
    assert not torch.minimum(positive, negative).any()


def test_focus_gives_largest_gain_where_classes_differ(loader):
    gain = fit_layer(loader, focus=1).gain[0]
    # The patients have lower intensities at the center, so the gain is negative there.
    assert -gain[3:6, 3:6, 3:6].max() > 3 * gain[0].abs().mean()


def test_blur_matches_scipy_gaussian_filter():
    volumes, sigmas = torch.rand(2, 1, 11, 12, 13), (1.0, 0.5, 0.75)
    actual = InputNormalization(1, volumes.shape[2:], blur_sigmas=sigmas)(volumes)
    expected = ndimage.gaussian_filter(volumes.numpy(), (0, 0, *sigmas), mode="constant")
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def compute_direction(intensities, labels, by_age):
    """Return the direction for eight constant images, which is the same at all voxels."""
    images = np.float32(intensities)[:, None, None, None] * np.ones((3, 3, 3), np.float32)
    scans = replace(
        generate_scans(8, (3, 3, 3)), volumes={"image": images}, labels=labels, ages=AGES
    )
    loader = BatchLoader(scans, ["image"], select_hardware("cpu"))
    statistics = compute_class_statistics(loader, lambda volumes: volumes, by_age=by_age)
    return statistics.direction.unique().item()


@pytest.mark.parametrize("by_age", [False, True])
@pytest.mark.parametrize("sign", [1, -1])
def test_direction_is_sign_of_patients_minus_controls(sign, by_age):
    assert compute_direction(0.5 + sign * 0.1 * LABELS, LABELS, by_age) == sign


def test_class_statistics_ignore_age_group_without_patients():
    labels = np.array([0, 0, 0, 0, 0, 1, 0, 1])
    assert compute_direction(0.5 + 0.1 * labels, labels, by_age=True) == 1


@pytest.mark.parametrize("effects", [(0.2, -0.1), (0.1, -0.2)])
def test_effect_that_reverses_with_age_has_direction_of_younger_group(effects):
    assert compute_direction(0.5 + np.repeat(effects, 4) * LABELS, LABELS, by_age=True) == 1
