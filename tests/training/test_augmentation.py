"""Tests of batch augmentation."""

import numpy as np
import pytest
import torch
from scipy import ndimage

from adx.training.augmentation import Augmenter
from adx.training.config import AugmentationConfig
from adx.training.device import select_hardware


def make_augmenter(spacing=(1, 1, 1), **settings):
    rng = np.random.default_rng(0)
    return Augmenter(AugmentationConfig(**settings), spacing, select_hardware("cpu"), rng)


def make_views(volumes, **settings):
    return make_augmenter(**settings)(volumes, 2).chunk(2)


def make_impulses(scan_count, shape, voxel):
    volumes = torch.zeros(scan_count, 2, *shape)
    volumes[:, :, *voxel] = 1
    return volumes


def compute_centroids(volumes):
    return np.array([ndimage.center_of_mass(volume[0].numpy()) for volume in volumes])


def test_default_config_copies_scans():
    volumes = torch.rand(3, 2, 5, 6, 7)
    assert all(torch.equal(view, volumes) for view in make_views(volumes))


def test_views_have_same_geometry():
    volumes = torch.rand(6, 2, 24, 26, 25)
    assert torch.equal(*make_views(volumes, flip=True, shift=2, rotation=10, zoom=0.1))


def test_shift_range_is_limited_by_axis_length():
    view, _ = make_views(make_impulses(60, (24, 36, 5), (12, 18, 2)), shift=3)
    shifts = compute_centroids(view) - (12, 18, 2)
    assert [sorted(set(axis)) for axis in shifts.T] == [[*range(-2, 3)], [*range(-3, 4)], [0]]


def test_views_differ_by_at_most_twice_the_jitter():
    first, second = make_views(make_impulses(40, (24,) * 3, (12,) * 3), shift=2, jitter=1)
    assert np.abs(compute_centroids(first) - compute_centroids(second)).max() == 2


def test_flip_reverses_only_first_axis():
    view, _ = make_views(make_impulses(20, (9, 9, 9), (1, 2, 3)), flip=True)
    assert set(map(tuple, compute_centroids(view))) == {(1, 2, 3), (7, 2, 3)}


def test_rotation_preserves_distances_on_anisotropic_grid():
    shape, spacing, voxel = (41, 21, 61), (1, 3, 1), (30, 14, 45)
    blob = ndimage.gaussian_filter(make_impulses(1, shape, voxel).numpy(), (0, 0, 1, 1, 1))
    view, _ = make_views(torch.from_numpy(blob).repeat(8, 1, 1, 1, 1), spacing=spacing, rotation=15)
    center, centroids = (np.array(shape) - 1) / 2, compute_centroids(view)
    radii = np.linalg.norm((centroids - center) * spacing, axis=1)
    np.testing.assert_allclose(radii, np.linalg.norm((voxel - center) * spacing), atol=0.1)
    assert np.abs(centroids - voxel).max() > 2


@pytest.mark.parametrize("settings", [{"noise": 0.1}, {"gamma": 1.25}], ids=str)
def test_intensity_transform_varies_views_within_unit_range(settings):
    first, second = make_views(torch.rand(4, 1, 6, 6, 6).round(decimals=1), **settings)
    assert not torch.equal(first, second)
    assert first.min() >= 0 and first.max() <= 1


def test_mask_channel_gets_only_spatial_transforms():
    volumes = make_impulses(8, (24, 24, 24), (5, 12, 12)) * 0.8
    augmenter = make_augmenter(flip=True, shift=2, gamma=1.5, noise=0.02)
    images, masks = augmenter(volumes, 1, mask_channel_count=1).unbind(1)
    assert torch.equal(masks, 0.8 * (images > 0.5)) and not torch.equal(masks, volumes[:, 1])
    assert len(images.unique()) > 100
