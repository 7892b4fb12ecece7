"""Resampling of images between grids."""

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from adx.imaging.image import Grid, Image

OBLIQUE = from_matvec(Rotation.from_rotvec([0.1, 0.2, 0.3]).as_matrix() * [1, 1.3, 0.8], [3, -9, 4])


def make_ramp(grid):
    return np.tensordot([0.5, -1, 2], grid.compute_coordinates(), axes=1)


@pytest.mark.parametrize("spacing", [0.7, 2, 3])
def test_resampling_preserves_linear_ramp(spacing):
    source = Grid((30, 28, 40), OBLIQUE)
    target = source.change_spacing(spacing)

    result = Image(make_ramp(source), OBLIQUE).resample_to_grid(target)

    interior = np.s_[2:-2, 2:-2, 2:-2]
    np.testing.assert_allclose(target.spacing, spacing)
    np.testing.assert_allclose(result.data[interior], make_ramp(target)[interior], atol=1e-3)
    separable = Image(make_ramp(source), OBLIQUE).resample_axis_aligned(target)
    np.testing.assert_allclose(separable.data, result.data, atol=1e-3)


def test_downsampling_suppresses_aliasing():
    stripes = Image(np.indices((30, 9, 9))[0] % 2, np.eye(4))

    result = stripes.resample_to_grid(stripes.grid.change_spacing(3))

    np.testing.assert_allclose(result.data[1:-1], 0.5, atol=0.02)


def test_axis_aligned_upsampling_repeats_edge_values():
    grid = Grid((20, 21, 22), OBLIQUE)
    image = Image(make_ramp(grid), OBLIQUE)

    result = image[2:15:4, ::5, ::3].resample_axis_aligned(grid)

    np.testing.assert_allclose(result.data[2:15], image.data[2:15], atol=1e-4)
    np.testing.assert_allclose(result.data[19], image.data[14], atol=1e-4)


def test_resampling_applies_transform_to_target_coordinates():
    grid = Grid((20, 21, 22), np.eye(4))
    image = Image(make_ramp(grid), grid.affine)

    result = image.resample_to_grid(grid, from_matvec(np.eye(3), [3, 0, 0]))

    np.testing.assert_allclose(result.data[:-3], image.data[3:], atol=1e-4)
