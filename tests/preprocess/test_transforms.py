"""Jacobian determinants of displacement fields."""

import numpy as np
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from adx.imaging.image import Grid, Image
from adx.preprocess.transforms import compute_jacobian_determinant


def test_jacobian_is_independent_of_grid_rotation():
    rotation = Rotation.from_rotvec([0.2, 0.1, 0.3]).as_matrix()
    grid = Grid((5, 6, 7), from_matvec(rotation * [2, 3, 1.5]))
    field = np.moveaxis(grid.compute_coordinates(), 0, -1) * [0.2, 0, -0.1]

    np.testing.assert_allclose(
        compute_jacobian_determinant(Image(field, grid.affine)).data, 1.2 * 0.9, rtol=1e-4
    )


def test_jacobian_of_linear_warp_equals_determinant():
    grid = Grid((8, 9, 10), np.diag([2, 3, 1.5, 1]))
    matrix = np.array([[1.2, 0.1, 0], [-0.2, 1.1, 0.05], [0, 0.3, 0.9]])
    field = np.moveaxis(grid.compute_coordinates(), 0, -1) @ (matrix - np.eye(3)).T

    jacobian = compute_jacobian_determinant(Image(field, grid.affine))

    np.testing.assert_allclose(jacobian.data, np.linalg.det(matrix), rtol=1e-4)
