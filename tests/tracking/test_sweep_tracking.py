"""What MLflow holds of sweeps and of external validations."""

import json
import shutil

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from adx import api
from adx.cli import main
from adx.errors import InputError
from adx.runs.sweep_status import SweepStatusStore
from adx.tracking.sync import register_sweep
from adx.tracking.views import save_views
from tests.support.config import TINY_PHANTOM
from tests.support.tracking import disable_pages, read_parent_runs, read_tracked_runs

pytestmark = pytest.mark.integration
SMALL_RUN = [*TINY_PHANTOM, "checks.scans=0"]
EXTERNAL_COHORT = ["data=phantom", "data.size=12", "data.spacing=8", "data.seed=1"]


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory):
    """The outputs directory and two sweeps, which have the run of svm with seed 0 in common."""
    outputs = tmp_path_factory.mktemp("outputs")
    settings = [*SMALL_RUN, f"outputs={outputs}", "+tracking.tags.project=thesis"]
    with pytest.MonkeyPatch.context() as patch:
        disable_pages(patch)
        first = api.sweep("model=svm,age", *settings)
        second = api.sweep("model=svm", "model.cost=0.2,0.001", *settings)
    return outputs, SweepStatusStore(first), SweepStatusStore(second)


def search_view(outputs, sweep):
    """Return the names of the runs that a sweep's view selects, and the view's state."""
    view_id = save_views(outputs, sweep).rpartition("=")[2]
    client, _ = read_tracked_runs(outputs)
    experiment = client.get_experiment_by_name("adx")
    state = json.loads(json.loads(experiment.tags[f"mlflow.sharedViewState.{view_id}"])["state"])
    runs = client.search_runs([experiment.experiment_id], state["searchFilter"])
    return sorted(run.info.run_name for run in runs), state


def test_run_of_two_sweeps_is_in_both_views(sweeps):
    outputs, first, second = sweeps
    names, state = search_view(outputs, first)
    assert names == ["age phantom", "svm phantom cost=0.2"]
    assert state["selectedColumns"][:2] == ["params.`model`", "metrics.`validation/auc`"]
    names, state = search_view(outputs, second)
    assert names == ["svm phantom cost=0.001", "svm phantom cost=0.2"]
    assert state["selectedColumns"][0] == "params.`model.cost`"


def test_rebuilt_store_has_the_sweeps_of_a_moved_directory(sweeps, tmp_path):
    ignore = shutil.ignore_patterns("mlflow*", ".mlflow-sweeps")  # The latter as in release 0.1.0.
    outputs = shutil.copytree(sweeps[0], tmp_path / "moved", ignore=ignore)
    sweep = SweepStatusStore(outputs / "sweeps" / sweeps[1].directory.name)
    register_sweep(outputs, sweep)
    assert main(["track", "--outputs", str(outputs)]) == 0
    assert search_view(outputs, sweep)[0] == ["age phantom", "svm phantom"]


def test_parent_run_is_described(sweeps):
    outputs, first, _ = sweeps
    directory = first.list_run_directories()[0]
    parent = read_parent_runs(outputs)[directory.name]
    tags, params, metrics = parent.data.tags, parent.data.params, parent.data.metrics
    assert (tags["project"], tags["variant"], tags["cohort"]) == ("thesis", "none", "phantom")
    assert tags["mlflow.source.name"].startswith("adx 0.")
    assert (params["model"], params["model.cost"]) == ("svm", "0.2")
    assert not [key for key in params if key.startswith(("trainer", "fmri", "guide", "tracking"))]
    assert "validation/auc" in metrics and len(metrics) < 30
    assert 50 < metrics["system/process_peak_memory_megabytes"] < 50_000
    (dataset_input,) = parent.inputs.dataset_inputs
    assert json.loads(dataset_input.dataset.profile)["subjects_by_class"] == {"AD": 10, "CN": 10}
    assert "phantom-0-" not in str(dict(dataset_input.dataset))


def test_ui_rejects_directory_that_is_no_sweep(sweeps, capsys):
    assert main(["ui", "--outputs", str(sweeps[0]), "--sweep", str(sweeps[0])]) == 2
    assert "is not the directory of a sweep" in capsys.readouterr().err


def test_external_validations_are_logged_and_paired(sweeps, tmp_path):
    outputs = shutil.copytree(sweeps[0], tmp_path / "outputs")
    expected_aucs = {}
    for directory in sweeps[1].list_run_directories():
        model = directory.name.partition("-")[0]
        out = tmp_path / "external" / model
        table = api.validate(outputs / directory.name, *EXTERNAL_COHORT, out=out)
        expected_aucs[model] = roc_auc_score(table.label == "AD", table.p_AD)
    parents = read_parent_runs(outputs)
    assert parents["svm"].info.run_name == "svm phantom validated on phantom (svm)"
    assert {m: parents[m].data.metrics["external/auc"] for m in expected_aucs} == pytest.approx(
        expected_aucs
    )

    table = api.compare(tmp_path / "external", out=tmp_path / "comparison").set_index("model")
    assert table["test/auc"].to_dict() == pytest.approx(expected_aucs)
    best, other = table.index
    difference, p_value = table.loc[other, ["vs_best/difference", "vs_best/p"]]
    assert difference == pytest.approx(expected_aucs[other] - expected_aucs[best])
    assert 0 <= p_value <= 1

    with (out / "external.json").open("a") as stream:
        stream.write(" ")
    with pytest.raises(InputError, match="has been changed"):
        api.compare(out, out=tmp_path / "comparison")


def test_mean_curves_are_replaced_when_another_fold_finishes(tmp_path, monkeypatch):
    disable_pages(monkeypatch)
    settings = [*SMALL_RUN, "model=graz", f"outputs={tmp_path}"]
    api.train(*settings, "cv.only=[0]")
    directory = api.train(*settings, "tracking.name=final")
    client, (*children, parent) = read_tracked_runs(tmp_path)
    assert [run.info.run_name for run in children] == ["fold-0 of final", "fold-1 of final"]

    def read_curve(name):
        history = client.get_metric_history(parent.info.run_id, name)
        return [point.value for point in sorted(history, key=lambda point: point.step)]

    losses = [pd.read_csv(path)["train/loss"] for path in directory.glob("fold-*/curves.csv")]
    assert read_curve("train/loss") == pytest.approx(list(np.mean(losses, axis=0)))
    maps = [nib.load(path).get_fdata().ravel() for path in directory.glob("fold-*/maps/*")]
    relevance = np.sort(np.mean([values / values.sum() for values in maps], axis=0))[::-1]
    expected = [relevance[: round(step / 100 * len(relevance))].sum() for step in range(101)]
    assert read_curve("relevance/density") == pytest.approx(expected, abs=0.005)
