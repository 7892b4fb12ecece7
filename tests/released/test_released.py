"""Tests that the runs of earlier releases stay readable, and that later formats are rejected."""

import json
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pandas as pd
import pytest
import yaml
from safetensors.numpy import load_file, save_file

from adx import api, components
from adx.cli import main
from adx.cohort.assemble import assemble_cohort
from adx.evaluation.summary import summarize_folds
from adx.experiment.modalities import configure_reader
from adx.experiment.trained_run import load_trained_run
from adx.preprocess import runner
from adx.report.descriptions import is_baseline, is_synthetic
from adx.report.run_report import write_report
from adx.runs.metadata import extract_config, read_run_metadata
from adx.storage.checksums import write_checksums
from adx.tracking.client import connect_to_store
from tests.released import ARCHIVES, extract_archive
from tests.released.make import COHORTS, COMMON_OVERRIDES, RUNS, write_oasis_download
from tests.support.config import list_choices, make_config, run_in_process
from tests.support.tracking import read_all_metrics, read_parent_runs, read_tracked_runs

RELEASED_MODELS = (
    *("pimpnet", "pipnet", "graz", "cnn", "jal", "blackbox", "znn", "newfm"),
    *("age", "volumetry", "svm", "log_jacobian", "connectivity", "region_svm"),
)
RUNS_WITH_REGISTRATION = ("jal", "log_jacobian", "jal-ct", "svm-affine")


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda archive: archive.stem)
def release(request, tmp_path_factory):
    return extract_archive(tmp_path_factory.mktemp("release"), request.param)


def list_keys(node, prefix=""):
    if not isinstance(node, dict) or not node:
        return {prefix}
    return {key for name, child in node.items() for key in list_keys(child, f"{prefix}.{name}")}


def test_archive_has_every_released_model(release):
    models = {read_run_metadata(release / "outputs" / name)["model"]["name"] for name in RUNS}
    assert models == set(RELEASED_MODELS) <= set(list_choices("model"))


@pytest.mark.parametrize("name", components.IMPORT_PATHS)
def test_component_resolves_to_class(name):
    assert isinstance(getattr(components, name), type)


@pytest.mark.parametrize("name", RUNS)
def test_migrated_run_has_current_keys(release, name):
    cohort, *overrides = RUNS[name]
    current = make_config(*COHORTS[cohort], *COMMON_OVERRIDES, *overrides)
    migrated = extract_config(read_run_metadata(release / "outputs" / name))
    assert list_keys(migrated) == list_keys(current)
    assert is_synthetic(migrated["data"]) == (cohort != "oasis")
    assert is_baseline(migrated["model"]) == is_baseline(current["model"])


@pytest.mark.parametrize("name", ["pimpnet", "graz", "jal"])
def test_changelog_overrides_restore_released_model(release, name):
    changelog = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
    overrides = re.search(rf"0.1.0's recipe for `{name}` \| Add `(.+?)`", changelog)[1].split()
    expected = extract_config(read_run_metadata(release / "outputs" / name))
    actual = make_config(f"model={name}", *overrides, *COMMON_OVERRIDES, *RUNS[name][1:])
    assert (actual["model"], actual["trainer"]) == (expected["model"], expected["trainer"])


@pytest.mark.parametrize("name", RUNS)
def test_predict_reproduces_released_probabilities(release, name, tmp_path, monkeypatch):
    is_registered = name in RUNS_WITH_REGISTRATION
    if not is_registered:  # ANTs is deterministic only in a worker process.
        monkeypatch.setattr(runner, "run_in_workers", run_in_process)
    monkeypatch.chdir(release)
    expected = pd.read_csv("expected.csv").query("run == @name")
    actual = api.predict(
        f"outputs/{name}",
        *expected.path,
        ages=expected.age,
        cts=[*expected.ct.dropna()],
        out=tmp_path,
    )
    tolerance = 0.01 if is_registered else 1e-3  # Processors differ in their last digits.
    assert expected.p_AD.max() - expected.p_AD.min() > 4 * tolerance
    assert actual.p_AD.tolist() == pytest.approx(expected.p_AD.tolist(), abs=tolerance)


@pytest.mark.parametrize("name", ["pimpnet", "pipnet"])
def test_edit_reproduces_released_predictions(release, name, tmp_path):
    run = release / "outputs" / name
    edited = api.edit(run, {}, out=tmp_path / "edited", outputs=tmp_path / "outputs")
    expected, actual = (pd.read_csv(path / "predictions.csv") for path in (run, edited))
    assert actual.p_AD.tolist() == pytest.approx(expected.p_AD.tolist(), abs=1e-3)
    assert actual.predicted.equals(expected.predicted)


@pytest.mark.parametrize("cohort", COHORTS)
def test_released_runs_pair_with_new_run(release, cohort, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if cohort == "oasis":
        write_oasis_download("data.diffuse_atrophy=0")
    runs = pd.Series([release / "outputs" / name for name in RUNS if RUNS[name][0] == cohort])
    for seed, released_runs in runs.groupby(
        runs.map(lambda run: read_run_metadata(run)["cv"]["seed"])
    ):
        overrides = (*COHORTS[cohort], *COMMON_OVERRIDES, f"cv.seed={seed}", "seed=1")
        overrides += ("data.diffuse_atrophy=0",) * (cohort != "oasis")
        table = api.compare(api.train(*overrides, "model=age"), *released_runs, out=f"out-{seed}")
        assert table.study.nunique() == 1, table.T
        assert table["vs_best/difference"].count() == len(released_runs)


def test_user_config_with_released_import_path_is_upgraded(release, tmp_path, monkeypatch):
    model = yaml.safe_load((release / "outputs/volumetry/config.yaml").read_bytes())["model"]
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/mine.yaml").write_text(yaml.safe_dump(model))
    monkeypatch.chdir(tmp_path)
    run = api.train("--config-dir", "conf", "model=mine", *COHORTS["t1"], *COMMON_OVERRIDES)
    assert "_target_: adx.components.Volumetry" in (run / "config.yaml").read_text()


@pytest.mark.parametrize(
    ("model", "expected_text"),
    [
        ("pimpnet", "is evidence for"),
        ("graz", "Relevance density"),
        ("jal", "Jacobian"),
        ("znn", "Hippocampus"),
    ],
)
def test_report_is_rebuilt_from_released_folds(release, model, expected_text):
    run = load_trained_run(release / "outputs" / model)
    cohort = assemble_cohort(configure_reader(run.config), run.config.task)
    cohort.table["prepared"] = pd.read_csv(run.directory / "cohort.csv").prepared
    summary = summarize_folds(run.folds, run.classes, planned_fold_count=2)
    exports = model == "pimpnet"  # An export takes several seconds.
    write_report(
        run.directory, summary, cohort, None, model, run.config.data, export_figures=exports
    )
    assert (run.directory / "figures/prototypes_0.pdf").exists() == exports

    metrics = json.loads((run.directory / "metrics.json").read_bytes())
    # Format 1 intervals lack the correction for overlapping training sets.
    metrics = {name: value for name, value in metrics.items() if "/auc_pooled_" not in name}
    assert {name: summary.metrics[name] for name in metrics} == pytest.approx(metrics)
    page = (run.directory / "report.html").read_text(encoding="utf-8")
    assert f"{metrics['test/auc_pooled']:.3f}" in page and expected_text in page


def test_compare_reproduces_released_aucs(release, tmp_path):
    api.compare(release / "outputs", out=tmp_path)
    table = pd.read_csv(tmp_path / "comparison.csv")
    runs = [path.parent for path in release.glob("outputs/*/config.yaml")]
    aucs = [json.loads((run / "metrics.json").read_bytes())["test/auc_pooled"] for run in runs]
    assert sorted(table["test/auc_pooled"]) == pytest.approx(sorted(aucs))


def test_moved_store_is_migrated_from_another_mlflow_version(release):
    outputs = release / "outputs"
    with closing(sqlite3.connect(outputs / "mlflow.db")) as database, database:
        database.execute("UPDATE adx_migrations SET mlflow = 'another'")
    client, experiment = connect_to_store(outputs, "adx")
    (run,) = client.search_runs([experiment], "attributes.run_name = 'age'")
    assert run.data.metrics == json.loads((outputs / "age/metrics.json").read_bytes())
    assert run.info.artifact_uri.startswith(outputs.as_uri())
    assert "metrics.json" in {file.path for file in client.list_artifacts(run.info.run_id)}


def test_track_logs_every_released_run(release, tmp_path):
    outputs = shutil.copytree(release / "outputs", tmp_path / "outputs")
    assert main(["track", "--outputs", str(outputs)]) == 0
    runs = read_tracked_runs(outputs)[1]
    parents = read_parent_runs(outputs)
    assert sum("adx.fold" in run.data.tags for run in runs) == len([*outputs.glob("*/fold-*")])
    for name in RUNS:
        expected = json.loads((outputs / name / "metrics.json").read_bytes())
        if name in parents:
            assert read_all_metrics(outputs, parents[name]) == expected
        else:  # The release logged it.
            assert [run.data.metrics for run in runs if run.info.run_name == name] == [expected]


def increase_run_version(outputs):
    config = outputs / "age/config.yaml"
    config.write_bytes(config.read_bytes().replace(b"format_version: ", b"format_version: 9"))


def increase_weights_version(outputs):
    file = outputs / "age/fold-0/weights.safetensors"
    save_file(
        {"other": next(iter(load_file(file).values())).copy()}, file, {"format_version": "99"}
    )
    write_checksums(
        file.parent, [path for path in file.parent.glob("*.*") if path.stem != "checksums"]
    )


def make_store_modifier(statement):
    def modify_store(outputs):
        with closing(sqlite3.connect(outputs / "mlflow.db")) as database:
            database.executescript(statement)

    return modify_store


@pytest.mark.parametrize(
    ("modify", "commands"),
    [
        (increase_run_version, ["predict", "compare", "edit"]),
        (increase_weights_version, ["predict", "edit"]),
        (make_store_modifier("PRAGMA user_version = 99"), ["track"]),
        (
            make_store_modifier(
                "UPDATE alembic_version SET version_num = 'later';"
                "UPDATE adx_migrations SET mlflow = '99'"
            ),
            ["track"],
        ),
    ],
)
def test_later_format_is_rejected_without_modification(tmp_path, capsys, modify, commands):
    outputs = extract_archive(tmp_path) / "outputs"
    modify(outputs)
    original_database = (outputs / "mlflow.db").read_bytes()
    run, out = outputs / "age", ["--out", tmp_path / "out"]
    scan = next(tmp_path.glob("scans/t1/p*"))
    arguments = {
        "predict": [run, scan, "--age", 70, *out],
        "compare": [run, *out],
        "edit": [run, "--off", "0:0", *out],
        "track": ["--outputs", outputs],
    }
    for command in commands:
        assert main([command, *map(str, arguments[command])]) == 2
        stderr = capsys.readouterr().err
        assert "a later" in stderr and "Upgrade" in stderr
    assert (outputs / "mlflow.db").read_bytes() == original_database
