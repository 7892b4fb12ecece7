"""Tests of `hydra/sweeper=optuna` as a whole command, with a mock model that trains instantly."""

import os
import signal
import subprocess
import sys

import pandas as pd
import pytest

from adx import api
from adx.cli import main
from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.experiment.trained_run import load_trained_run
from adx.preprocess import runner
from adx.runs.metadata import read_run_metadata, write_run_metadata
from adx.runs.sweep_status import SweepStatusStore
from tests.support import docs_parser
from tests.support.config import TINY_PHANTOM, make_config, run_in_process
from tests.support.search import EPOCH_COUNT, FIT_LOG_VARIABLE, KILL_VARIABLE
from tests.support.tracking import read_tracked_runs

KEY, TRIAL_COUNT = "model.frequency", 5
MODEL_OVERRIDES = ["model=age", "model._target_=tests.support.search.PeriodicAgeModel"]
SEARCH_OVERRIDES = [
    f"+{KEY}=interval(1,11)",
    "hydra/sweeper=optuna",
    f"hydra.sweeper.n_trials={TRIAL_COUNT}",
    "hydra.sweeper.sampler.n_startup_trials=2",
    "hydra.sweeper.pruner.n_startup_trials=1",
    "hydra.sweeper.pruner.n_warmup_steps=1",
]


@pytest.fixture(scope="module", autouse=True)
def fast_environment():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_JOB_ID", "1")  # Defers MLflow.
        patch.setattr(runner, "run_in_workers", run_in_process)
        yield


def write_cohort(directory, flipped_fold=None):
    """Write a table and its splits, and return their overrides.

    Each fold's test subjects are the training and validation subjects of the other.

    Args:
        directory: Receives the files, and the outputs.
        flipped_fold: The fold whose test subjects get the opposite diagnosis.
    """
    scans = build_config_field(make_config(*TINY_PHANTOM), "data").read_scans()
    scans = scans[["subject", "path", "diagnosis", "age"]].sort_values("diagnosis", kind="stable")
    positions = pd.Series(range(len(scans)), scans.index)
    roles = (positions % 10 < 6).map({True: "validation", False: "train"})
    splits = [
        scans[["subject"]].assign(fold=fold, role=roles.mask(positions % 2 == fold, "test"))
        for fold in (0, 1)
    ]
    is_flipped = positions % 2 == flipped_fold
    scans.loc[is_flipped, "diagnosis"] = scans.diagnosis.map({"CN": "AD", "AD": "CN"})
    scans.to_csv(directory / "scans.csv", index=False)
    pd.concat(splits).to_csv(directory / "splits.csv", index=False)
    paths = [f"data.path={directory}/scans.csv", f"cv.file={directory}/splits.csv"]
    settings = ["data=table", "preprocess=none", "preprocess.spacing=8", "checks.scans=0"]
    return [*settings, *paths, *MODEL_OVERRIDES, f"outputs={directory}/outputs"]


def read_search(directory):
    """Return the directory, the trials and the run directory of the only search in `directory`."""
    (search_directory,) = directory.glob("outputs/searches/*")
    (run_directory,) = SweepStatusStore(search_directory).list_run_directories()
    return search_directory, pd.read_csv(search_directory / "trials.csv"), run_directory


@pytest.fixture(scope="module")
def finished_search(tmp_path_factory):
    """The working directory and the fixed overrides of an uninterrupted search."""
    overrides = write_cohort(directory := tmp_path_factory.mktemp("search"))
    assert main(["train", *overrides, *SEARCH_OVERRIDES]) == 0
    return directory, overrides


def test_each_fold_of_the_run_has_its_best_trial(finished_search):
    _, trials, run_directory = read_search(finished_search[0])
    ranked = trials.sort_values(["validation/auc", "validation/loss"], ascending=[False, True])
    best = ranked.groupby("fold").head(1).set_index("fold")
    assert len(trials) == 2 * TRIAL_COUNT and best.best.all() and best[KEY].nunique() == 2
    run = load_trained_run(run_directory, trust=True)
    for fold in run.folds:
        assert run.load_method(fold).frequency == best[KEY][fold.index]
        assert fold.read_metrics()["validation/auc"] == pytest.approx(
            best["validation/auc"][fold.index]
        )
    assert "searched per fold" in (run_directory / "report.html").read_text()


def test_poor_trials_stop_early(finished_search):
    search_directory, trials, _ = read_search(finished_search[0])
    epoch_counts = trials.groupby("state").validated_epochs.unique().map(list).to_dict()
    assert epoch_counts == {"complete": [EPOCH_COUNT], "pruned": [2], "failed": [0]}
    assert not list(search_directory.rglob("*predictions.csv"))


def test_test_labels_do_not_affect_their_fold(finished_search, tmp_path):
    overrides = [*write_cohort(tmp_path, flipped_fold=0), *SEARCH_OVERRIDES, "cv.only=0"]
    assert main(["train", *overrides]) == 0
    expected, actual = (read_search(path)[1] for path in (finished_search[0], tmp_path))
    pd.testing.assert_frame_equal(actual, expected[expected.fold == 0], check_dtype=False)


def test_search_resumes_after_sigkill(finished_search, tmp_path, monkeypatch):
    arguments = ["train", *write_cohort(tmp_path), *SEARCH_OVERRIDES, "cv.only=0"]
    monkeypatch.setenv(FIT_LOG_VARIABLE, str(log_path := tmp_path / "fits.txt"))
    command, environment = [sys.executable, "-m", "adx", *arguments], {KILL_VARIABLE: "3"}
    process = subprocess.run(command, env=os.environ | environment, cwd=docs_parser.ROOT)
    assert process.returncode == -signal.SIGKILL
    assert main(arguments) == 0
    # Every trial once, the killed one again, and the final fit.
    assert len(log_path.read_text().split()) == TRIAL_COUNT + 2
    expected, actual = read_search(finished_search[0]), read_search(tmp_path)
    pd.testing.assert_frame_equal(actual[1], expected[1].query("fold == 0"), check_dtype=False)
    assert (
        len({(run / "fold-0/predictions.csv").read_text() for *_, run in (expected, actual)}) == 1
    )


def test_comparison_flags_a_run_with_the_selected_settings(finished_search, tmp_path, capsys):
    directory, overrides = finished_search
    search_directory, trials, _ = read_search(directory)
    run = api.train(*overrides, f"+{KEY}={trials[trials.best][KEY].iloc[0]}", f"outputs={tmp_path}")
    table = api.compare(search_directory, run, out=tmp_path / "comparison")
    assert sorted(table[KEY].astype(str).str.startswith("interval")) == [False, True]
    output = capsys.readouterr().out
    assert "free of selection bias" in output and "Quote the search's row instead" in output


def test_trials_reach_mlflow(finished_search, monkeypatch):
    monkeypatch.delenv("SLURM_JOB_ID")
    outputs = finished_search[0] / "outputs"
    assert main(["track", "--outputs", str(outputs)]) == 0
    runs = read_tracked_runs(outputs)[1]
    parents = [run.data for run in runs if "mlflow.parentRunId" not in run.data.tags]
    trials = read_search(finished_search[0])[1]
    logged = {float(data.params[KEY]): data.metrics for data in parents if "search" in data.tags}
    assert len(parents) == len(trials) + 1
    for trial in trials.to_dict("records"):
        metrics = logged[trial[KEY]]
        assert metrics["search/pruned"] == (trial["state"] == "pruned")
        assert metrics.get("validation/auc", float("nan")) == pytest.approx(
            trial["validation/auc"], nan_ok=True
        )
        assert "test/auc" not in metrics


def test_class_in_fold_settings_needs_trust(finished_search, tmp_path):
    metadata = read_run_metadata(read_search(finished_search[0])[2])
    metadata["model"]["_target_"] = "adx.components.AgeBaseline"
    metadata["search"]["folds"]["0"]["model._target_"] = "other.Model"
    write_run_metadata(tmp_path, metadata)
    (tmp_path / "fold-0").mkdir()
    with pytest.raises(InputError, match=r"names other\.Model, which is not part of adx"):
        load_trained_run(tmp_path)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["model=svm", "model.cost=interval(0,1)"], "model.cost=0.0 is not valid"),
        (["model=svm", "model.volume=grey,image"], "changes the inputs of model=svm"),
        (["model.cost=1,2", "model=svm", "fresh=true"], "could not be resumed"),
        ([*MODEL_OVERRIDES, f"+{KEY}=10,11"], "Every trial of fold 0 failed"),
        (["model=svm", "model.cost=interval(1,2)", "hydra/sweeper=basic"], "needs a search"),
    ],
)
def test_invalid_search_prints_one_error(overrides, message, tmp_path, capsys):
    search = ["-m", "hydra/sweeper=optuna", "hydra.sweeper.n_trials=1"]
    search = search[:1] if "hydra/sweeper=basic" in overrides else search
    arguments = [*TINY_PHANTOM, "cv.only=0", *search, *overrides, f"outputs={tmp_path}"]
    assert main(["train", *arguments]) == 2
    assert capsys.readouterr().err.count(message) == 1
