"""Registration of synthetic whole-head scans: the template with a skull and a known transform."""

from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine, from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from adx.imaging.errors import ExclusionReason
from adx.imaging.image import Grid
from adx.imaging.template import get_packaged_template_path
from adx.preprocess.brain_extraction import compute_dice
from adx.storage.paths import get_cache_root
from tests.support.images import (
    compute_centroid,
    preprocess_files,
    write_nifti,
    write_storage_variants,
)

pytestmark = pytest.mark.integration

ROTATION = Rotation.from_euler("xyz", [18, -6, 9], degrees=True).as_matrix()
TEMPLATE_TO_SCAN = from_matvec(ROTATION * [0.9, 0.95, 0.88], [120, 135, 100])
AFFINE = np.diag([2.5, 2.5, 2.5, 1])
SHAPE = (90, 96, 88)
LEFT_HIPPOCAMPUS = np.array([-27, -20, -17])
VENTRICLES = np.array([0, -10, 18])
COARSE_WARP = ("registration.warp.spacing=3", "registration.warp.iterations=[20,10]")


def make_head(expansion=0.0):
    """Return a head, its brain mask and a left lesion map. `expansion` enlarges the ventricles."""
    template = nib.load(get_packaged_template_path("t1"))
    points = apply_affine(
        np.linalg.inv(TEMPLATE_TO_SCAN) @ AFFINE, np.indices(SHAPE).transpose(1, 2, 3, 0)
    )
    offset = points - VENTRICLES
    points -= expansion * offset * np.exp(-np.square(offset / 30).sum(axis=-1, keepdims=True))
    indices = np.moveaxis(apply_affine(np.linalg.inv(template.affine), points), -1, 0)
    brain = ndimage.map_coordinates(template.get_fdata(dtype=np.float32), indices, order=1)
    mask = brain > 20
    depth = ndimage.distance_transform_edt(~mask, 2.5)
    skull = np.interp(depth, [0, 1, 7, 9, 13, 15], [0, 20, 20, 230, 230, 0])
    head = np.abs(brain + skull + np.random.default_rng(0).normal(0, 4, SHAPE))
    lesion = np.exp(-np.square((points - LEFT_HIPPOCAMPUS) / 6).sum(axis=-1))
    return head, mask, lesion


def write_head(directory, expansion):
    head, mask, lesion = make_head(expansion)
    files = {"path": head, "lesion": lesion}
    row = {
        name: write_nifti(directory / f"{name}.nii", data, AFFINE) for name, data in files.items()
    }
    return SimpleNamespace(row=row, data=head, mask=mask, lesion=lesion)


@pytest.fixture(scope="module")
def head(tmp_path_factory):
    return write_head(tmp_path_factory.mktemp("head"), expansion=0)


@pytest.fixture(scope="module")
def cohort(head, tmp_path_factory):
    """The preprocessed cohort of the head and its invalid variants, and their expected reasons."""
    directory, rng = tmp_path_factory.mktemp("invalid"), np.random.default_rng(1)
    cases = [
        (ExclusionReason.WRONG_ORIENTATION, head.data[:, ::-1]),
        (ExclusionReason.TRUNCATED, head.data[:, :, :58]),
        (ExclusionReason.TRUNCATED, head.data[:, 40:50]),
        (ExclusionReason.NOISE, rng.random(SHAPE)),
        (ExclusionReason.NOT_T1_HEAD, ndimage.gaussian_filter(rng.random(SHAPE), 3)),
        (ExclusionReason.NOT_T1_HEAD, head.data * 4 - 1000 * (head.data < 15)),
        (ExclusionReason.CONTRAST, np.where(head.mask, 300 - head.data, head.data)),
    ]
    files = [write_nifti(directory / f"{i}.nii", data, AFFINE) for i, (_, data) in enumerate(cases)]
    result = preprocess_files([head.row, *files], "affine", volumes=["lesion"])
    return result, [reason for reason, _ in cases]


def test_invalid_scans_are_excluded_with_specific_reasons(cohort):
    result, reasons = cohort

    assert result.table.excluded.tolist() == ["", *reasons]


def test_affine_registration_recovers_known_transform(cohort, head):
    result, _ = cohort
    corners = np.array([[60, 50, 0], [-60, -80, 20], [0, 0, 70], [30, -50, -50]])

    actual = apply_affine(result.load_transforms(0).template_to_scan, corners)

    np.testing.assert_allclose(actual, apply_affine(TEMPLATE_TO_SCAN, corners), atol=1.5)
    lesion = compute_centroid(result.stack_volumes("lesion")[0], result.affine)
    np.testing.assert_allclose(lesion, LEFT_HIPPOCAMPUS, atol=1)


def test_affine_preset_removes_skull(cohort, head):
    result, _ = cohort

    signal = result.load_transforms(0).map_to_scan(result.stack_volumes("image")[0]).data > 0.25
    assert compute_dice(signal, head.mask) > 0.95


@pytest.mark.parametrize(
    ("preset", "override", "expected_linear"),
    [
        ("native", "spacing=3", np.eye(3)),
        ("rigid", "spacing=3", ROTATION),
        ("affine", "registration.space=similarity", ROTATION * 0.91),
    ],
)
def test_other_output_spaces_reuse_cached_registration(
    cohort, head, preset, override, expected_linear
):
    def get_stage_timestamps():
        stages = [get_cache_root() / "preprocess" / stage for stage in ("masks", "bias", "affine")]
        return {file: file.stat().st_mtime_ns for s in stages for file in s.rglob("*.npz")}

    before = get_stage_timestamps()

    result = preprocess_files([head.row], preset, override, volumes=["lesion"])

    assert len(before) >= 3
    assert get_stage_timestamps() == before
    np.testing.assert_allclose(
        result.load_transforms(0).output_to_scan[:3, :3], expected_linear, atol=0.02
    )
    has_skull = (result.stack_volumes("image")[0] > 0.5) & (result.stack_volumes("mask")[0] == 0)
    assert (has_skull.mean() > 0.03) == (preset != "affine")
    assert_lesion_maps_correctly(result, head, atol=1)


def test_jacobian_shows_ventricle_expansion(tmp_path):
    head = write_head(tmp_path, expansion=0.35)
    row = head.row | {"mask": write_nifti(tmp_path / "mask.nii", head.mask, AFFINE)}

    result = preprocess_files([row], "syn", *COARSE_WARP, volumes=["lesion", "jacobian"])

    jacobian = result.stack_volumes("jacobian")[0].astype(float)
    distance = np.linalg.norm(result.grid.compute_coordinates().T - VENTRICLES, axis=-1).T
    assert jacobian[distance < 15].mean() > 1.5
    assert np.median(jacobian[(distance > 50) & (jacobian != 1)]) == pytest.approx(1, abs=0.12)
    assert jacobian[0, 0, 0] == 1
    assert_lesion_maps_correctly(result, head, atol=1)


def assert_lesion_maps_correctly(result, head, atol):
    transforms, lesion = result.load_transforms(0), result.stack_volumes("lesion")[0]
    atlas_grid = Grid((60, 70, 60), from_matvec(np.diag([-3, 3, 3]), [90, -125, -71]))
    in_template = transforms.map_to_template(lesion, atlas_grid)
    in_scan = transforms.map_to_scan(lesion)
    np.testing.assert_allclose(
        compute_centroid(in_template.data, atlas_grid.affine), LEFT_HIPPOCAMPUS, atol=atol
    )
    np.testing.assert_allclose(
        compute_centroid(in_scan.data, AFFINE), compute_centroid(head.lesion, AFFINE), atol=0.2
    )


def test_real_scan_output_is_independent_of_file_format(real_data, tmp_path):
    path = pd.read_csv(real_data / "oasis1-raw/participants.csv").path[4]
    scan = nib.as_closest_canonical(nib.load(real_data / "oasis1-raw" / path))
    variants = write_storage_variants(tmp_path, scan.get_fdata(), scan.affine)
    names = ["permuted.nii", "oasis.hdr"]  # test_io.py covers every format, on a small image.

    result = preprocess_files(
        [real_data / "oasis1-raw" / path, *map(variants.get, names)], "affine"
    )

    assert min(qc.scores["dice"] for qc in result.qc_results.values()) > 0.93
    images, inside = result.stack_volumes("image"), result.stack_volumes("mask")[0] > 0
    assert len(images) == 3
    assert np.corrcoef(images[:, inside])[0].min() > 0.98
    assert np.corrcoef(images[0][inside], images[0, ::-1][inside])[0, 1] < 0.8
