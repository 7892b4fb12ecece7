"""Tests that adx recovers from a failure or reports it, and preserves finished results."""

import errno
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from unittest.mock import Mock

import pytest

from adx import api
from adx.cli import main
from adx.config.schema import ExperimentConfig
from adx.errors import InputError
from adx.experiment.dataset import load_dataset
from adx.experiment.trained_run import load_trained_run
from adx.imaging import io
from adx.preprocess import runner
from adx.preprocess.process_pool import run_in_workers
from adx.runs.directory import claim_run_directory
from adx.storage import checksums
from adx.tracking import sync, worker
from tests.released import extract_archive
from tests.support.config import TINY_PHANTOM, make_config, run_in_process
from tests.support.fault_injection import CORRUPTIONS, corrupt_file, limit_file_size
from tests.support.images import make_tissue_sphere, preprocess_files, write_nifti
from tests.support.tracking import read_tracked_runs

SMALLEST_PHANTOM = [*TINY_PHANTOM, "data.size=12", "data.spacing=12"]


@pytest.fixture
def in_process_run(monkeypatch):
    """Skip the start-up of the worker processes and of the tracking store."""
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)
    monkeypatch.setenv("SLURM_JOB_ID", "1")


@pytest.fixture
def output_directory(tmp_path):
    """An output directory with one tracked run and no pending run."""
    shutil.rmtree(extract_archive(tmp_path) / "outputs/.untracked")
    return tmp_path / "outputs"


def test_train_resumes_after_reporting_full_disk(tmp_path, in_process_run, monkeypatch, capsys):
    monkeypatch.setenv("ADX_CACHE", str(tmp_path / "cache"))
    command = ["train", *SMALLEST_PHANTOM, "model=volumetry", f"outputs={tmp_path}"]

    def run_with_full_disk(max_bytes, *overrides):
        with limit_file_size(max_bytes):
            assert main([*command, *overrides]) == 2
        stderr = capsys.readouterr().err
        assert "Free disk space" in stderr and "Traceback" not in stderr
        return stderr

    assert "cache/phantom" in run_with_full_disk(1000)
    assert "cache/preprocess/stacks" in run_with_full_disk(60_000)
    assert main([*command, "cv.only=[0]"]) == 0
    (run_directory,) = tmp_path.glob("volumetry-*")
    finished_files = {path: path.read_bytes() for path in run_directory.glob("fold-0/*.*")}
    assert "cohort.csv" in run_with_full_disk(1000)
    assert main(command) == 0
    assert finished_files == {path: path.read_bytes() for path in finished_files}
    assert (run_directory / "fold-1").exists() and not list(tmp_path.rglob(".partial-*"))


def test_full_disk_leaves_no_partial_tracking_store(output_directory, capsys):
    (output_directory / "mlflow.db").unlink()
    for max_bytes in (0, 200_000):
        with limit_file_size(max_bytes):
            assert main(["track", "--outputs", str(output_directory)]) == 2
        assert "Traceback" not in capsys.readouterr().err
    assert sync.sync_pending_runs(output_directory) == 1
    assert "test/auc" in read_tracked_runs(output_directory)[1][0].data.metrics


@pytest.mark.parametrize("corruption", ["truncated", "zeroed"])
def test_corrupt_tracking_store_is_rebuilt_after_deletion(output_directory, capsys, corruption):
    corrupt_file(output_directory / "mlflow.db", corruption)
    assert main(["track", "--outputs", str(output_directory)]) == 2
    assert "is corrupt. Delete it" in capsys.readouterr().err
    (output_directory / "mlflow.db").unlink()
    assert sync.sync_pending_runs(output_directory) == 1
    with closing(sqlite3.connect(output_directory / "mlflow.db")) as database:
        assert database.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)] * 4


@pytest.mark.parametrize("model", ["svm", "connectivity"])
def test_corrupt_cache_entries_are_rebuilt(tmp_path, in_process_run, monkeypatch, model):
    monkeypatch.setenv("ADX_CACHE", str(tmp_path))
    config = ExperimentConfig.from_config(make_config(*SMALLEST_PHANTOM, f"model={model}"))

    def load_snapshot():
        dataset = load_dataset(config)
        scans = dataset.scans
        arrays = [scans.series.values] if scans.series else scans.volumes.values()
        return dataset.digest, [array.tobytes() for array in arrays]

    expected, corruptions = load_snapshot(), list(CORRUPTIONS)
    for iteration in range(2):
        # One file of each entry, so that one corruption does not mask another.
        for index, checksums_path in enumerate(sorted(tmp_path.rglob(checksums.CHECKSUMS_FILE))):
            files = sorted(checksums_path.parent.iterdir())
            corrupt_file(
                files[(index // 4 + iteration) % len(files)], corruptions[(index + iteration) % 4]
            )
        assert load_snapshot() == expected


def test_job_is_retried_after_worker_is_killed(tmp_path):
    def kill_worker_once(job):
        if job == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)

    assert dict(run_in_workers(kill_worker_once, range(3), 1)) == dict.fromkeys(range(3))


def test_scan_is_retried_after_transient_read_error(tmp_path, in_process_run, monkeypatch):
    scans = [
        write_nifti(tmp_path / f"{seed}.nii", make_tissue_sphere(seed, (13, 14, 15))[0])
        for seed in range(3)
    ]
    errors = [MemoryError(), OSError(errno.EIO, "Input/output error")]
    original_load = io._load_voxels

    def load_with_transient_errors(path, *args):
        if path != scans[0] and errors:
            raise errors.pop()
        return original_load(path, *args)

    monkeypatch.setenv("ADX_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(io, "_load_voxels", load_with_transient_errors)
    assert preprocess_files(scans).table.excluded.tolist() == ["", "", ""]
    assert not errors


def test_interrupted_worker_call_leaves_no_stale_response(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(worker.pickle, "load", Mock(side_effect=KeyboardInterrupt))
        worker.call_in_worker(abs, 1)
    with pytest.raises(RuntimeError, match="invalid literal"):
        worker.call_in_worker(int, "x")


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("name", ["weights.safetensors", "validation_predictions.csv"])
def test_load_trained_run_rejects_corrupt_fold(output_directory, name, corruption):
    corrupt_file(output_directory / "age/fold-0" / name, corruption)
    with pytest.raises(InputError, match=f"{name} is missing or has changed"):
        load_trained_run(output_directory / "age")


@pytest.fixture
def partial_run(output_directory, tmp_path):
    """A run directory with one finished fold."""
    run_directory = claim_run_directory(tmp_path / "run", make_config(), "data")
    shutil.copytree(output_directory / "age/fold-0", run_directory / "fold-0")
    return run_directory


def test_resume_rejects_corrupt_fold(partial_run):
    corrupt_file(partial_run / "fold-0/predictions.csv", "truncated")
    with pytest.raises(InputError, match="delete that fold's directory"):
        claim_run_directory(partial_run, make_config(), "data")


def test_resume_rejects_folds_without_config(partial_run):
    (partial_run / "config.yaml").unlink()
    with pytest.raises(InputError, match=r"config\.yaml is missing"):
        claim_run_directory(partial_run, make_config("seed=1"), "data")


@pytest.mark.parametrize(
    ("model", "learning_rate", "epochs"), [("graz", 1e30, 2), ("graz", 1e12, 1)]
)
def test_divergence_is_reported_even_in_last_step(
    tmp_path, in_process_run, model, learning_rate, epochs
):
    overrides = [
        f"model={model}",
        f"trainer.learning_rate={learning_rate:e}",
        f"trainer.epochs={epochs}",
    ]
    with pytest.raises(InputError, match=r"(?s)diverged.*trainer\.learning_rate"):
        api.train(*TINY_PHANTOM, "data.spacing=12", *overrides, f"outputs={tmp_path}")
    assert not list(tmp_path.glob("*/fold-*"))


@pytest.mark.parametrize(
    ("sbatch", "expected_status", "expected_message"),
    [("echo Submitted batch job 1", 1, "mem_gb"), ("exit 1", 2, "rejected")],
)
def test_slurm_failure_sets_exit_status_by_cause(
    tmp_path, monkeypatch, capsys, sbatch, expected_status, expected_message
):
    sacct = "echo 'JobID|State|NodeList'; echo '1|OUT_OF_MEMORY|node'"
    for name, script in {"sbatch": sbatch, "sacct": sacct, "srun": "", "scancel": ""}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr("submitit.Job._results_timeout_s", 0)
    arguments = ["-m", "model=age", "hydra/launcher=submitit_slurm", f"outputs={tmp_path}"]
    assert main(["train", *arguments]) == expected_status
    assert expected_message in capsys.readouterr().err
