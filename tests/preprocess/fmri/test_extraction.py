"""Tests of motion correction, registration and region extraction for BOLD images."""

import json
from functools import cache

import nibabel as nib
import numpy as np
import pytest
from nibabel.affines import from_matvec
from nilearn.maskers import NiftiLabelsMasker
from scipy.spatial.transform import Rotation

from adx.errors import InputError
from adx.imaging.errors import ScanError
from adx.imaging.image import Grid, Image, transform_points
from adx.preprocess import runner
from adx.preprocess.fmri import motion, registration
from adx.preprocess.fmri.confounds import MOTION_COLUMNS
from adx.preprocess.fmri.sidecars import read_sidecar_timing
from tests.support.bold_runs import build_fmri_configs, preprocess_runs, write_csv
from tests.support.config import run_in_process

TEMPLATE, ATLAS = build_fmri_configs()[0].registration.template, build_fmri_configs()[2]
GRID = Grid((40, 48, 36), from_matvec(np.diag([-4.5, 4.5, 4.5]), [90, -120, -60]))
SHORT_RUN = ("fmri.samples=32", "fmri.drop=2")
VALID_SCORES = {"dice": 0.95, "contrast": 0.4, "covered": 0.9, "stretch": 1.2}


@pytest.fixture(autouse=True)
def in_process_workers(monkeypatch):
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)


def make_rigid_transform(translation, degrees):
    return from_matvec(Rotation.from_rotvec(degrees, degrees=True).as_matrix(), translation)


@cache
def make_bold_brain():
    """Return the template with BOLD contrast: CSF is brightest and white matter darkest."""
    t1 = TEMPLATE.load_downsampled_brain(3)
    mask = TEMPLATE.load_brain_mask().resample_to_grid(t1.grid).data
    return t1.like(mask * (1200 - 600 * t1.data / t1.data.max()))


def write_run(path, volumes, grid=GRID, repetition_time=2):
    image = nib.Nifti1Image(np.stack(volumes, -1).astype(np.float32), grid.affine)
    image.header.set_zooms((*grid.spacing, 1000 * repetition_time))
    image.header.set_xyzt_units("mm", "msec")
    nib.save(image, path)
    return str(path)


@pytest.mark.integration
def test_realignment_recovers_known_motion():
    rng, brain = np.random.default_rng(0), make_bold_brain()
    poses = np.array(
        [make_rigid_transform(rng.uniform(-3, 3, 3), rng.uniform(-3, 3, 3)) for _ in range(5)]
    )
    volumes = [
        brain.sample_points(transform_points(np.linalg.inv(pose), GRID.compute_coordinates()))
        for pose in poses
    ]
    run = Image(np.stack(volumes, -1) * np.float32([1.3, 1, 1, 1, 1]), GRID.affine)
    _, estimates = motion.realign_volumes(run)
    points = GRID.compute_coordinates()[:, volumes[2] > 0]
    for estimate, expected in zip(estimates, poses @ np.linalg.inv(poses[2]), strict=True):
        errors_mm = transform_points(estimate, points) - transform_points(expected, points)
        assert np.abs(errors_mm).max() < 0.25


def test_slice_timing_is_corrected_to_mid_volume():
    delays, times = np.array([0, 0.5, 0.25, 0.75]), np.arange(40)
    data = np.sin(0.5 * (times + delays[:, None]))[None, :, None].copy()
    motion.correct_slice_timing(data, delays, axis=1)
    assert np.abs(data - np.sin(0.5 * (times + 0.375)))[..., 1:-1].max() < 0.005


@pytest.mark.integration
def test_raw_run_recovers_a_unilateral_signal(tmp_path):
    rng, brain = np.random.default_rng(0), make_bold_brain()
    signal = rng.normal(size=34)
    region_mask = ATLAS.select_regions(["Precentral_L"]).resample_to_grid(brain.grid).data
    template_to_run = make_rigid_transform([6, 10, -8], [14, 0, 5]) @ np.diag([0.9, 0.88, 0.92, 1])
    slab, volumes = GRID[np.s_[:, :, 4:]], []
    for time, amplitude in enumerate(signal):
        # Without jitter, the estimated motion would be collinear with the signal.
        translation, rotation = rng.normal(0, 0.03, (2, 3))
        pose = (
            make_rigid_transform(np.add(translation, [0, 0, 2 * (time > 20)]), rotation)
            @ template_to_run
        )
        head = brain.like(brain.data * (1 + 0.02 * amplitude * region_mask))
        points = transform_points(np.linalg.inv(pose), slab.compute_coordinates())
        volumes.append(head.sample_points(points) + rng.rayleigh(8, slab.shape))
    (tmp_path / "a.json").write_text(json.dumps({"SliceTiming": [0, 1]}))

    # The configuration in which a model trained on the phantom predicts a raw run.
    overrides = ("preprocess=none", "atlas.trust_headers=true", "fmri.aligned=false")
    result = preprocess_runs(
        [{"path": write_run(tmp_path / "a.nii", volumes, slab)}], *SHORT_RUN, *overrides
    )

    scores, series = result.qc_results[0].scores, result.series
    assert scores["dice"] > 0.93
    assert scores["repetition_time"] == 2
    assert scores["most_motion"] == pytest.approx(2, abs=0.3)
    assert "SliceTiming does not fit" in result.table.warning[0]
    correlations = dict(
        zip(series.names, np.corrcoef(signal[2:], series.values[0].T)[0, 1:], strict=True)
    )
    assert correlations["Precentral_L"] > 0.7
    assert abs(correlations["Precentral_R"]) < 0.5
    assert result.read_thumbnail(0)


@pytest.mark.integration
def test_registration_through_t1_recovers_the_transform():
    to_t1 = make_rigid_transform([30, -20, 10], [-8, 3, 0]) @ np.diag([0.85, 0.95, 0.9, 1])
    t1, to_run = (
        TEMPLATE.load_downsampled_brain(3),
        make_rigid_transform([-28, 30, -10], [15, 0, 4]) @ to_t1,
    )
    run = Image(
        make_bold_brain().sample_points(
            transform_points(np.linalg.inv(to_run), GRID.compute_coordinates())
        ),
        GRID.affine,
    )
    transform = registration.register_bold_to_template(
        run, TEMPLATE, (Image(t1.data, to_t1 @ t1.affine), to_t1)
    )
    points = t1.grid.compute_coordinates()[:, t1.data > 0]
    assert np.abs(transform_points(transform, points) - transform_points(to_run, points)).max() < 2


@pytest.mark.integration
def test_fmriprep_output_matches_nilearn(tmp_path):
    rng, stem = np.random.default_rng(0), "sub-1_task-rest"
    grid = Grid((30, 36, 30), from_matvec(np.eye(3) * 6, [-88, -124, -70]))
    nuisance = rng.normal(0, 0.001, (34, 8))
    volumes = [500 + rng.normal(size=grid.shape) + 900 * row[7] for row in nuisance]
    path = write_run(tmp_path / f"{stem}_space-MNI152Lin_desc-preproc_bold.nii", volumes, grid)
    assert "No table of confounds" in preprocess_runs([{"path": path}], *SHORT_RUN).table.warning[0]
    mask = nib.Nifti1Image((rng.random(grid.shape) < 0.9).astype(np.uint8), grid.affine)
    nib.save(mask, tmp_path / f"{stem}_space-MNI152Lin_desc-brain_mask.nii.gz")
    write_csv(
        tmp_path / f"{stem}_desc-confounds_timeseries.tsv",
        nuisance,
        [*MOTION_COLUMNS, "white_matter", "csf"],
    )

    actual = preprocess_runs([{"path": path}], "fmri.samples=32", "fmri.drop=0").series.values[0]

    labels = nib.Nifti1Image(ATLAS.labels.data, ATLAS.labels.affine)
    masker = NiftiLabelsMasker(labels, mask_img=mask, detrend=True, standardize=None)
    expected = masker.fit_transform(path, confounds=nuisance)[:32, :90]
    np.testing.assert_allclose(actual, (expected - expected.mean(0)) / expected.std(0), atol=0.01)


@pytest.fixture
def unaligned_rows(tmp_path):
    """Cohort rows for a run outside the template's brain and for a 3-D image."""
    volumes = list(np.random.default_rng(0).normal(500, 5, (34, 8, 8, 8)))
    nib.save(nib.Nifti1Image(volumes[0], GRID.affine), tmp_path / "t1.nii")
    run_path = write_run(tmp_path / "a.nii", volumes, GRID[np.s_[:8, :8, :8]])
    return [{"path": run_path}, {"path": str(tmp_path / "t1.nii")}]


def test_run_in_unknown_space_is_rejected(unaligned_rows):
    with pytest.raises(InputError, match=r"fmri\.aligned=true"):
        preprocess_runs(unaligned_rows[:1], "preprocess=none")


@pytest.mark.integration
def test_run_wrongly_declared_aligned_is_excluded(unaligned_rows):
    atlas_table, fmri_table = (
        preprocess_runs(unaligned_rows, *overrides, *SHORT_RUN).table
        for overrides in (["preprocess=none", "atlas.trust_headers=true"], ["fmri.aligned=true"])
    )
    assert atlas_table.excluded.tolist() == ["registration failed", "not a 4-D run"]
    assert fmri_table.detail.equals(atlas_table.detail)


def test_accurate_registration_has_no_warning():
    assert registration.check_bold_registration(VALID_SCORES, aligned=False) == []


def test_one_low_metric_gives_a_warning():
    (warning,) = registration.check_bold_registration(VALID_SCORES | {"contrast": 0}, aligned=False)
    assert "is poor (dice 0.95, contrast 0.00" in warning


def test_two_low_metrics_exclude_the_run():
    scores = VALID_SCORES | {"contrast": 0, "dice": 0.88}
    with pytest.raises(ScanError, match="Registration to the template failed"):
        registration.check_bold_registration(scores, aligned=False)


def test_sidecar_timing_follows_bids_inheritance(tmp_path):
    run = tmp_path / "sub-1/func/sub-1_task-rest_bold.nii.gz"
    run.parent.mkdir(parents=True)
    (tmp_path / "task-rest_bold.json").write_text('{"RepetitionTime": 2, "SliceTiming": [0, 1]}')
    (tmp_path / "task-tapping_bold.json").write_text('{"SliceTiming": [1, 0]}')
    (run.parent / "sub-1_task-rest_bold.json").write_text('{"RepetitionTime": 3}')
    assert read_sidecar_timing(run) == {"RepetitionTime": 3, "SliceTiming": [0, 1]}


@pytest.mark.integration
def test_real_run_has_correlated_homotopic_regions(real_data, tmp_path):
    nib.save(nib.load(real_data / "other-scans/bold.nii.gz").slicer[..., :34], tmp_path / "a.nii")
    result = preprocess_runs([{"path": str(tmp_path / "a.nii")}], *SHORT_RUN)
    scores, pairs = result.qc_results[0].scores, np.corrcoef(result.series.values[0].T)[::2, 1::2]
    assert scores["dice"] > 0.93
    assert scores["contrast"] > 0.25
    assert pairs.diagonal().mean() > pairs.mean() + 0.2
