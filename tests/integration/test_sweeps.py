"""Tests of parallel sweeps, and of runs whose tracking store is unavailable."""

import json
import socket

import pandas as pd
import pytest

from adx import api
from adx.cli import main
from adx.launch.main import SweepError
from adx.runs.sweep_status import SweepStatusStore
from tests.support.config import TINY_PHANTOM
from tests.support.tracking import read_all_metrics, read_parent_runs, read_tracked_runs

AGE_OVERRIDES = [*TINY_PHANTOM, "model=age"]


def test_parallel_sweep_completes_shared_runs_despite_failed_jobs(tmp_path, capsys):
    failure_overrides = [
        "model._target_=tests.support.fault_injection.FailingBaseline",
        "+model.failure_mode=a,raise,kill,b",
        "cv.only=0,1",
    ]
    launcher_overrides = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "fresh=true"]
    overrides = [*AGE_OVERRIDES, *failure_overrides, *launcher_overrides, f"outputs={tmp_path}"]
    assert main(["train", "-m", *overrides]) == 1

    output = capsys.readouterr().err
    assert output.count("ZeroDivisionError: injected") == 2
    assert output.count("process was killed") == 2
    assert "4 of 8 jobs are done, all but 2, 3, 4, 5." in output and "Traceback" not in output
    (sweep_directory,) = (tmp_path / "sweeps").iterdir()
    assert "Traceback" in (sweep_directory / "logs/2.txt").read_text()
    run_directories = SweepStatusStore(sweep_directory).list_run_directories()
    assert [len(pd.read_csv(run / "predictions.csv")) for run in run_directories] == [20, 20]
    runs = read_tracked_runs(tmp_path)[1]
    for run_directory in run_directories:
        parent = read_parent_runs(tmp_path)[run_directory.name]
        folds = [
            run for run in runs if run.data.tags.get("mlflow.parentRunId") == parent.info.run_id
        ]
        assert [run.info.status for run in (parent, *folds)] == ["FINISHED"] * 3
        metrics = json.loads((run_directory / "metrics.json").read_text())
        assert read_all_metrics(tmp_path, parent) == metrics


def test_invalid_override_fails_only_its_job(tmp_path, capsys):
    with pytest.raises(SweepError) as exception_info:
        api.sweep(
            "model=age", "data.size=3,20", "data.spacing=8", "cv.folds=2", f"outputs={tmp_path}"
        )
    assert exception_info.value.status == 2
    assert capsys.readouterr().err.count("2 folds need at least 2 subjects") == 1
    assert len(list(tmp_path.glob("age-*/metrics.json"))) == 1


def test_slurm_job_defers_sqlite_logging_to_track_command(tmp_path, monkeypatch):
    output_directory = tmp_path / "cluster"
    with monkeypatch.context() as patch:
        patch.setenv("SLURM_JOB_ID", "1")
        api.train(*AGE_OVERRIDES, f"outputs={output_directory}")
    assert not (output_directory / "mlflow.db").exists()
    moved_directory = output_directory.rename(tmp_path / "laptop")
    assert main(["track", "--outputs", str(moved_directory)]) == 0
    runs = read_tracked_runs(moved_directory)[1]
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    assert all("test/auc" in run.data.metrics for run in runs)
    assert not list(moved_directory.glob(".untracked/*"))


def test_track_command_recovers_results_after_server_outage(tmp_path, monkeypatch, capsys):
    with socket.socket() as closed_socket, monkeypatch.context() as patch:
        closed_socket.bind(("127.0.0.1", 0))
        patch.setenv(
            "MLFLOW_TRACKING_URI", f"http://me:secret@127.0.0.1:{closed_socket.getsockname()[1]}"
        )
        run_directory = api.train(*AGE_OVERRIDES, f"outputs={tmp_path}")
        assert main(["track", "--outputs", str(tmp_path)]) == 2
    output = capsys.readouterr()
    assert "adx track" in output.err and "secret" not in output.err + output.out
    assert main(["track", "--outputs", str(tmp_path)]) == 0
    metrics = read_all_metrics(tmp_path, read_parent_runs(tmp_path)[run_directory.name])
    assert metrics == json.loads((run_directory / "metrics.json").read_text())
