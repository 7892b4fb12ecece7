"""Preprocessing of cohorts: stacks, exclusions, caching and validation."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest

from adx.errors import InputError, translate_disk_errors
from adx.imaging.errors import ExclusionReason
from adx.preprocess import runner
from adx.preprocess.jobs import ScanQcResult
from adx.preprocess.process_pool import run_in_workers
from tests.support.config import run_in_process
from tests.support.images import (
    AFFINE,
    build_pipeline,
    compute_centroid,
    make_tissue_sphere,
    preprocess_files,
    write_nifti,
    write_storage_variants,
)

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def in_process_workers(monkeypatch):
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scans, é [1]")
    return [
        write_nifti(directory / f"{seed}.nii.gz", make_tissue_sphere(seed)[0]) for seed in range(4)
    ]


def test_stack_has_included_scans_in_table_order(scans, tmp_path):
    rows = [
        scans[2],
        {"path": "unread.nii", "excluded": "no label"},
        tmp_path / "missing.nii",
        write_nifti(tmp_path / "blank.nii", np.zeros((8, 8, 8))),
        write_nifti(tmp_path / "shifted.nii", make_tissue_sphere(9)[0], np.diag([2, 2, 2, 1])),
        scans[0],
    ]

    result = preprocess_files(rows)

    reasons = [
        "",
        "no label",
        ExclusionReason.MISSING,
        ExclusionReason.BLANK,
        ExclusionReason.OTHER_GRID,
        "",
    ]
    assert result.table.excluded.tolist() == reasons
    assert (result.table.prepared != "").tolist() == [not reason for reason in reasons]
    stack = result.stack_volumes("image")
    assert isinstance(stack, np.memmap)
    assert (stack.dtype, stack.flags.writeable) == (np.float16, False)
    for image, seed, row in zip(stack, (2, 0), (0, 5), strict=True):
        data = make_tissue_sphere(seed)[0]
        expected = (data / np.percentile(data[data > 15], 99)).clip(0, 1)
        np.testing.assert_allclose(image, expected, atol=3e-3)
        file = nib.load(result.table.prepared[row])
        np.testing.assert_array_equal(file.get_fdata(), image)
        np.testing.assert_allclose(file.affine, AFFINE)


def test_preprocessing_is_independent_of_other_scans(scans, tmp_path, monkeypatch):
    expected = preprocess_files(scans).stack_volumes("grey")[1]
    monkeypatch.setenv("ADX_CACHE", str(tmp_path))

    np.testing.assert_array_equal(preprocess_files(scans[1:2]).stack_volumes("grey")[0], expected)


def test_associated_images_are_resampled_with_scan(scans, tmp_path):
    lesion = np.zeros((40, 48, 36))
    lesion[8:12, 28:32, 16:20] = 1
    mask = np.indices(lesion.shape)[0] < 20
    row = {"path": scans[0], "mask": write_nifti(tmp_path / "m.nii", mask)}
    rows = [
        row | {"lesion": write_nifti(tmp_path / "l.nii", lesion)},
        scans[1],
        row | {"mask": write_nifti(tmp_path / "small.nii", mask[1:])},
        row | {"mask": write_nifti(tmp_path / "empty.nii", 0 * lesion)},
    ]

    result = preprocess_files(rows, "none", "spacing=4", "keep=brain", volumes=["lesion"])

    assert result.table.excluded.tolist() == [
        "",
        "",
        ExclusionReason.ASSOCIATED_IMAGE,
        ExclusionReason.ASSOCIATED_IMAGE,
    ]
    lesions = result.stack_volumes("lesion")
    np.testing.assert_allclose(
        compute_centroid(lesions[0], result.affine), compute_centroid(lesion, AFFINE), atol=0.01
    )
    assert not lesions[1].any()
    np.testing.assert_array_equal(result.stack_volumes("mask")[0], mask[::2, ::2, ::2])
    assert not result.stack_volumes("image")[0, 11:].any()


def test_cache_is_keyed_by_file_content(scans, tmp_path, monkeypatch):
    first = preprocess_files(scans)
    copies = [Path(shutil.copy(scan, tmp_path)) for scan in scans]
    executed_jobs = []
    monkeypatch.setattr(
        runner,
        "run_in_workers",
        lambda function, jobs: executed_jobs.extend(jobs) or run_in_process(function, jobs),
    )

    assert preprocess_files(copies).digest == first.digest
    assert not executed_jobs

    write_nifti(copies[3], make_tissue_sphere(77)[0])
    Path(first.table.prepared[0]).write_bytes(b"corrupt")
    second = preprocess_files(copies)

    assert sorted(job.path for job in executed_jobs) == [str(copies[0]), str(copies[3])]
    assert second.digest != first.digest
    assert not np.array_equal(second.stack_volumes("image")[3], first.stack_volumes("image")[3])
    nib.load(second.table.prepared[0]).get_fdata()


def test_duplicate_image_is_rejected_only_across_subjects(scans, tmp_path):
    variants = write_storage_variants(tmp_path, make_tissue_sphere()[0].round(), AFFINE)
    copies = [variants[name] for name in ("plain.nii.gz", "scaled.nii", "freesurfer.mgz")]

    with pytest.raises(InputError, match=r"s0.*plain.* = s1.*scaled.*\n.* = s2.*mgz\)\n"):
        preprocess_files([*copies, scans[1]]).validate_results()
    preprocess_files([*(copy | {"subject": "one"} for copy in copies), scans[1]]).validate_results()


def test_validation_limits_fraction_of_failed_scans(scans):
    preprocess_files([*scans[:2], "missing.nii"]).validate_results()
    paths = [*scans, "missing.nii", "missing2.nii"]
    preprocess_files(paths, "none", "most_failed=0.5").validate_results()

    with pytest.raises(InputError, match=r"2 of 6 .*\n.* 2: image file missing\n +missing\.nii"):
        preprocess_files(paths).validate_results()
    with pytest.raises(InputError, match="1 of 1"):
        preprocess_files(["missing.nii"]).validate_results()


@dataclass(frozen=True)
class CrashingExtraction:
    def __call__(self, scan):
        if len(scan.data) < 40:
            os.kill(os.getpid(), signal.SIGKILL)
        return scan.data > 0


def test_worker_crash_excludes_only_its_scan(scans, tmp_path, monkeypatch):
    table = preprocess_files(scans).table
    monkeypatch.setattr(runner, "run_in_workers", run_in_workers)
    table.loc[1, "path"] = str(
        write_nifti(tmp_path / "small.nii", make_tissue_sphere(shape=(20, 20, 20))[0])
    )

    result = runner.preprocess_cohort(
        table, replace(build_pipeline("none"), brain=CrashingExtraction()), frozenset()
    )

    assert result.table.excluded.tolist() == ["", ExclusionReason.CRASH, "", ""]
    assert len(result.stack_volumes("image")) == 3


@dataclass(frozen=True)
class EmptyExtraction:
    def __call__(self, scan):
        return scan.data < -1


def test_exclusion_is_printed_while_jobs_are_pending(scans, monkeypatch, capsys):
    table = preprocess_files(scans).table

    runner.preprocess_cohort(
        table, replace(build_pipeline("none"), brain=EmptyExtraction()), frozenset()
    )

    assert capsys.readouterr().err.count(f".nii.gz: {ExclusionReason.BLANK}.") == len(scans) - 1


def test_unwritable_cache_raises_input_error(scans, monkeypatch):
    monkeypatch.setenv("ADX_CACHE", str(scans[0]))

    with pytest.raises(InputError, match="ADX_CACHE"), translate_disk_errors():
        preprocess_files(scans)


def test_runner_import_loads_no_slow_library():
    slow_modules = "{'ants', 'torch', 'monai', 'nilearn'}"
    code = f"import sys, adx.preprocess.runner; print(sorted({slow_modules} & set(sys.modules)))"

    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_screening_returns_exclusions_before_any_job_runs(scans, tmp_path, monkeypatch):
    table = preprocess_files(scans).table
    table.loc[1, "path"] = str(write_nifti(tmp_path / "blank.nii", np.zeros((8, 8, 8))))
    monkeypatch.delattr(runner, "run_in_workers")

    screening = runner.screen_cohort(table, build_pipeline("none", "spacing=5"), frozenset())

    assert screening.cohort.table.excluded.tolist() == ["", ExclusionReason.BLANK, "", ""]


def test_each_qc_result_is_loaded_once_if_some_scans_are_cached(scans, tmp_path, monkeypatch):
    monkeypatch.setenv("ADX_CACHE", str(tmp_path))
    preprocess_files(scans[:2])
    directories, load = [], ScanQcResult.load
    monkeypatch.setattr(ScanQcResult, "load", lambda path: directories.append(path) or load(path))

    result = preprocess_files(scans)

    assert sorted(directories) == sorted(result.cache_directories.values())
