"""Warps and Jacobians of scans that are already aligned."""

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage

from adx.imaging.errors import ExclusionReason
from adx.imaging.image import Grid, Image
from adx.preprocess.transforms import compute_jacobian_determinant
from tests.support.images import build_pipeline, preprocess_files, write_nifti

pytestmark = pytest.mark.integration

VENTRICLES = np.array([0, -10, 18])
WHOLE_BRAIN = Grid((40, 49, 42), from_matvec(np.eye(3) * 4, [-78, -112, -74]))
SLAB = Grid((40, 48, 2), from_matvec(np.eye(3) * 4, [-78, -112, 16]))


def make_radial_warp(grid, expansion):
    """Return the template on `grid` with a central `expansion`, and the true Jacobian."""

    def map_to_template(points):
        offset = points.T - VENTRICLES
        displacement = (
            expansion * offset * np.exp(-np.square(offset / 35).sum(axis=-1, keepdims=True))
        )
        return (points.T - displacement * [1, 1, grid is WHOLE_BRAIN]).T

    source, points = map_to_template(grid.compute_coordinates()), grid.compute_coordinates()
    inverse_jacobian = compute_jacobian_determinant(
        Image(np.moveaxis(source - points, 0, -1), grid.affine)
    )
    for _ in range(20):  # Invert the warp by fixed-point iteration.
        points = points + grid.compute_coordinates() - map_to_template(points)
    template = build_pipeline("none").aligned.template.load_brain()
    jacobian = 1 / inverse_jacobian.sample_points(points).clip(0.1)
    return template.sample_points(source, grid.spacing.min()), jacobian


def test_prealigned_warp_recovers_known_deformation(tmp_path):
    images, expected_jacobians = zip(
        make_radial_warp(WHOLE_BRAIN, 0.25), make_radial_warp(WHOLE_BRAIN, -0.25), strict=True
    )
    non_mni_affine = from_matvec(np.eye(3) * 4.2, [0, 0, 0])
    files = [
        write_nifti(tmp_path / f"{i}.nii", data, non_mni_affine) for i, data in enumerate(images)
    ]

    result = preprocess_files(files, "none", "spacing=4.2", volumes=["jacobian"])
    warped = preprocess_files(files, "none", "spacing=4.2", "warped=true").stack_volumes("image")

    is_central = np.linalg.norm(WHOLE_BRAIN.compute_coordinates().T - VENTRICLES, axis=-1).T < 18
    interior = ndimage.binary_erosion(result.stack_volumes("mask").all(axis=0), iterations=3)
    logarithms = np.log(result.stack_volumes("jacobian"), dtype="f")
    for actual, expected in zip(logarithms, np.log(expected_jacobians), strict=True):
        assert 0.5 < actual[is_central].mean() / expected[is_central].mean() < 1.1
        assert np.corrcoef(actual[interior], expected[interior])[0, 1] > 0.5
        assert np.median(actual[interior] - expected[interior]) == pytest.approx(0, abs=0.06)
    before, after = (
        np.ptp(stack, axis=0)[is_central].mean()
        for stack in (result.stack_volumes("image"), warped)
    )
    assert after < 0.6 * before


def test_slab_jacobian_is_area_ratio(tmp_path):
    image, expected = make_radial_warp(SLAB, 0.25)
    path = write_nifti(tmp_path / "slab.nii", image, SLAB.affine)

    result = preprocess_files([path], "none", "spacing=4", volumes=["jacobian"])

    is_central = np.linalg.norm(SLAB.compute_coordinates().T - VENTRICLES, axis=-1).T < 18
    actual = np.log(result.stack_volumes("jacobian")[0].astype(float))
    assert actual[is_central].mean() == pytest.approx(np.log(expected[is_central]).mean(), rel=0.35)


def test_slab_outside_template_is_excluded(tmp_path):
    affine = from_matvec(np.eye(3), [0, 0, 200]) @ SLAB.affine
    path = write_nifti(tmp_path / "slab.nii", make_radial_warp(SLAB, 0.25)[0], affine)

    table = preprocess_files([path], "none", "spacing=4", volumes=["jacobian"]).table

    assert table.excluded.tolist() == [ExclusionReason.REGISTRATION]
    assert "MNI" in table.detail[0]
