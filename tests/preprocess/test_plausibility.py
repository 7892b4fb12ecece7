"""Quality checks of contrast, bias field, noise, skull and slice thickness."""

import numpy as np
import pytest
from scipy import ndimage

from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Image
from adx.preprocess import runner
from adx.preprocess.image_metrics import has_tissue_outside_mask
from adx.preprocess.plausibility import check_slice_thickness
from tests.support.config import run_in_process
from tests.support.images import build_pipeline, preprocess_files, write_nifti
from tests.support.template_brain import (
    GRAY,
    GRID,
    MASK,
    POINTS,
    WHITE,
    make_brain,
    make_whole_head,
)


@pytest.fixture(autouse=True)
def in_process_workers(monkeypatch):
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)


def preprocess_slab(tmp_path, data, *overrides):
    """Return the cohort row of an axial slab of `data` under preprocess=none."""
    path = write_nifti(tmp_path / "slab.nii", data[:, :, 44:56], GRID[:, :, 44:56].affine)
    return preprocess_files([path], "none", *overrides).table.iloc[0]


@pytest.mark.parametrize("ventricle_scale", [0, 1])
def test_aligned_t1_passes_without_warning(tmp_path, ventricle_scale):
    row = preprocess_slab(tmp_path, make_brain("t1", ventricle_scale))

    assert (row.excluded, row.warning) == ("", "")


@pytest.mark.parametrize(
    "data",
    [
        GRAY,
        GRAY * (1 + 0.2 * np.sin(POINTS[0] / 10)),
        ndimage.gaussian_filter(GRAY, 1.7),
        WHITE,
        make_brain("flair"),
    ],
    ids=["gray", "modulated", "smoothed", "white", "flair"],
)
def test_aligned_scan_of_other_contrast_is_excluded(tmp_path, data):
    assert preprocess_slab(tmp_path, data).excluded == ExclusionReason.CONTRAST


def test_tissue_map_is_included_with_warning_if_t1_is_not_required(tmp_path):
    row = preprocess_slab(tmp_path, GRAY, "require_t1=false")

    assert row.excluded == ""
    assert "not valid" in row.warning


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        (make_brain() * (1 + POINTS[0] / 200), "bias field"),
        (make_brain() * (1 + 0.25 * np.sin(POINTS[1] / 20)), "bias field"),
        (make_brain() + np.random.default_rng(1).normal(0, 80, GRID.shape) * MASK, "to-noise"),
        (make_whole_head(), "skull"),
    ],
    ids=["linear_bias", "periodic_bias", "noise", "skull"],
)
def test_warning_names_cause_of_implausible_tissue_maps(tmp_path, data, expected):
    row = preprocess_slab(tmp_path, data)

    assert row.excluded == ""
    assert expected in row.warning


@pytest.mark.integration
def test_skull_stripped_minority_of_cohort_gets_warning(tmp_path):
    volumes = [make_whole_head(), make_whole_head() + MASK, make_brain()]
    mask = write_nifti(tmp_path / "mask.nii", MASK, GRID.affine)
    paths = [
        write_nifti(tmp_path / f"{i}.nii", data, GRID.affine) for i, data in enumerate(volumes)
    ]

    warnings = preprocess_files([{"path": path, "mask": mask} for path in paths]).table.warning

    assert warnings[:2].tolist() == ["", ""]
    assert "mixes this skull-stripped scan with whole-head scans" in warnings[2]


def test_skull_detection_separates_head_from_brain():
    assert has_tissue_outside_mask(Image(make_whole_head(), GRID.affine), MASK)
    assert not has_tissue_outside_mask(Image(make_brain(), GRID.affine), MASK)


def check_thickness(thickness_mm):
    scan = Image(np.ones((2, 2, 2)), np.diag([1, 1, thickness_mm, 1]))
    limit_mm = build_pipeline("affine").registration.limits.max_slice_thickness_mm
    return check_slice_thickness(scan, limit_mm, is_aligned=False)


def test_thin_slices_pass_without_warning():
    assert check_thickness(1.2) == []


def test_slices_at_thickness_limit_get_warning():
    assert "is 5 mm" in check_thickness(5)[0]


def test_slices_above_thickness_limit_are_rejected():
    with pytest.raises(ScanError, match="is 8 mm"):
        check_thickness(8)
