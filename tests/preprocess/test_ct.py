"""Windowing, registration and Jacobians of CT scans."""

import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from adx.errors import InputError
from adx.imaging.image import Image
from adx.phantom.anatomy import load_anatomy
from adx.phantom.structural import simulate_ct, simulate_t1
from adx.phantom.subjects import PhantomConfig, sample_subject
from tests.support.images import build_pipeline, preprocess_files, write_nifti


def simulate_scans(anatomy, config):
    """Return the T1 volumes by name, and the CT in Hounsfield units, of one phantom subject."""
    subject = sample_subject(0, 1)
    return simulate_t1(anatomy, subject, 0, config), simulate_ct(anatomy, subject, 0, config)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """One T1 scan five times: with a rotated CT, with no CT, and with three unusable CTs."""
    directory, anatomy = tmp_path_factory.mktemp("ct"), load_anatomy(4, whole_head=True)
    t1, hounsfield = simulate_scans(anatomy, PhantomConfig(4, 2, True))
    row = {
        column: write_nifti(directory / f"{name}.nii", t1[name], anatomy.affine)
        for column, name in [("path", "image"), ("mask", "mask")]
    }
    pose = from_matvec(Rotation.from_euler("xz", [22, 8], degrees=True).as_matrix(), [90, -40, 300])
    cts = {
        "valid": hounsfield,
        "unsigned": hounsfield + 1024,
        "empty": np.where(hounsfield > 500, hounsfield, -1000),
    }
    paths = [
        write_nifti(directory / f"{name}.nii", cts[name], pose @ anatomy.affine) for name in cts
    ]
    rows = [row | {"ct": path} for path in [paths[0], "", *paths[1:], directory / "missing.nii"]]
    coarse = ["spacing=4", "registration.warp.spacing=8", "registration.warp.iterations=[8]"]
    volumes = ["ct", "ct_jacobian", "jacobian"]
    result = preprocess_files(rows, "affine", *coarse, "ct.own_warp=false", volumes=volumes)
    return SimpleNamespace(
        result=result,
        expected_ct=Image((hounsfield / 80).clip(0, 1) * (t1["mask"] >= 0.5), anatomy.affine),
        interior=ndimage.binary_erosion(result.stack_volumes("mask")[0] > 0, iterations=2),
    )


@pytest.mark.integration
def test_unusable_ct_is_omitted_with_warning(cohort):
    table = cohort.result.table

    assert not table.excluded.any()
    assert ["CT was omitted" in warning for warning in table.warning] == [0, 0, 1, 1, 1]
    assert "Hounsfield" in table.warning[2]


@pytest.mark.integration
def test_omitted_ct_is_filled_with_neutral_values(cohort):
    assert not cohort.result.stack_volumes("ct")[1:].any()
    assert (cohort.result.stack_volumes("ct_jacobian")[1:] == 1).all()


@pytest.mark.integration
def test_rotated_ct_is_registered_to_t1(cohort):
    points = cohort.result.load_transforms(0).compute_scan_coordinates()
    expected = cohort.expected_ct.sample_points(points)[cohort.interior]

    actual = cohort.result.stack_volumes("ct")[0][cohort.interior]

    assert np.corrcoef(actual, expected)[0, 1] > 0.85
    assert np.median(actual) == pytest.approx(31 / 80, abs=0.05)


@pytest.mark.integration
def test_ct_without_separate_warp_has_t1_jacobian(cohort):
    actual = cohort.result.stack_volumes("ct_jacobian")[0].astype(float)
    expected = cohort.result.stack_volumes("jacobian")[0]

    assert actual.std() > 0.01
    np.testing.assert_allclose(actual[cohort.interior], expected[cohort.interior], atol=0.01)


@pytest.mark.integration
def test_ct_jacobian_matches_t1_in_ventricles(tmp_path):
    anatomy = load_anatomy(3, whole_head=False)
    t1, hounsfield = simulate_scans(anatomy, PhantomConfig(3))
    files = {"path": t1["image"], "ct": hounsfield}
    row = {
        name: write_nifti(tmp_path / f"{name}.nii", files[name], anatomy.affine) for name in files
    }

    result = preprocess_files([row], "none", "spacing=3", volumes=["jacobian", "ct_jacobian"])

    ventricles = anatomy.near_ventricle > 0.5
    t1_jacobian, ct_jacobian = (
        result.stack_volumes(name)[0][ventricles].astype(float)
        for name in ("jacobian", "ct_jacobian")
    )
    assert not np.array_equal(ct_jacobian, t1_jacobian)
    assert ct_jacobian.mean() == pytest.approx(t1_jacobian.mean(), rel=0.15)


def test_descending_window_is_rejected():
    with pytest.raises(InputError, match="lower limit first"):
        build_pipeline("affine", "ct.window=[80,0]")


@pytest.mark.integration
def test_real_ct_with_gantry_tilt_registers_to_template(real_data, tmp_path):
    zipfile.ZipFile(real_data / "other-scans/ct-dicom.zip").extractall(tmp_path)
    pipeline, anatomy = build_pipeline("affine"), load_anatomy(4, whole_head=False)
    head = pipeline.ct.read_volumes(tmp_path / "ct-dicom")

    head = head.apply_transform(
        pipeline.ct.register_to_t1(head, pipeline.registration.template.load_downsampled_brain(2))
    )

    hounsfield = 80 * head.windowed.sample_points(anatomy.coordinates, 4)
    interior = ndimage.binary_erosion(anatomy.brain > 0.5, iterations=3)
    assert np.median(hounsfield[anatomy.near_ventricle > 0.5]) < 18
    assert 22 < np.median(hounsfield[interior]) < 40
    assert np.corrcoef(hounsfield[interior], hounsfield[::-1][interior])[0, 1] > 0.6
