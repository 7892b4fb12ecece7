"""Integration tests of the `adx train` command."""

import json
import shutil
import subprocess
import sys
from socket import create_server

import nibabel as nib
import pandas as pd
import pytest
import yaml
from sklearn.metrics import roc_auc_score

from adx.cli import main
from adx.config.schema import build_config_field
from adx.experiment import cross_validation
from tests.support.config import TINY_PHANTOM, make_config
from tests.support.tracking import read_all_metrics, read_tracked_runs

ADX_COMMAND = [sys.executable, "-m", "adx"]


@pytest.fixture(scope="module")
def finished_run(tmp_path_factory):
    """A small run's directory and stdout. Its path has characters special to Hydra and URIs."""
    output_directory = tmp_path_factory.mktemp("train") / "résultats, 50%20=[a]?"
    command = [
        *ADX_COMMAND,
        "train",
        *TINY_PHANTOM,
        "trainer.epochs=6",
        f"outputs={output_directory}",
    ]
    result = subprocess.run(command, capture_output=True, text=True, cwd=output_directory.parent)
    assert result.returncode == 0, result.stderr
    return next(output_directory.glob("pimpnet-phantom-*")), result.stdout


def test_train_prints_results_with_report_path(finished_run):
    run_directory, stdout = finished_run
    metrics = json.loads((run_directory / "metrics.json").read_text())
    for text in ("synthetic", "majority class", "age alone", f"{metrics['test/auc_pooled']:.3f}"):
        assert text in stdout
    assert str(run_directory / "report.html") in stdout


def test_train_writes_only_to_output_directory(finished_run):
    run_directory, _ = finished_run
    assert [path.name for path in run_directory.parent.parent.iterdir()] == [
        run_directory.parent.name
    ]


def test_metrics_match_predictions(finished_run):
    run_directory, _ = finished_run
    metrics = json.loads((run_directory / "metrics.json").read_text())
    for role, file in (("test", "predictions.csv"), ("validation", "validation_predictions.csv")):
        table = pd.read_csv(run_directory / file)
        fold_aucs = [
            roc_auc_score(fold.label == "AD", fold.p_AD) for _, fold in table.groupby("fold")
        ]
        assert metrics[f"{role}/auc"] == pytest.approx(pd.Series(fold_aucs).mean())
        assert metrics[f"{role}/auc_std"] == pytest.approx(pd.Series(fold_aucs).std())
        pooled_auc = roc_auc_score(table.label == "AD", table.p_AD)
        assert metrics[f"{role}/auc_pooled"] == pytest.approx(pooled_auc)
    for name in ("global_size", "local_size", "sparsity", "localization_consistency"):
        assert {f"prototypes/{name}", f"prototypes/{name}_std"} <= set(metrics)
    assert metrics["speed/train_seconds_per_scan"] > 0


def test_run_stores_its_config(finished_run):
    run_directory, _ = finished_run
    config = yaml.safe_load((run_directory / "config.yaml").read_bytes())
    assert (config["format_version"], config["trainer"]["epochs"]) == (2, 6)


def test_report_is_self_contained(finished_run):
    run_directory, _ = finished_run
    page = (run_directory / "report.html").read_text(encoding="utf-8")
    assert "Synthetic data" in page and "is evidence for AD" in page
    assert page.count("src=") == page.count('src="data:') > 2


def test_run_stores_one_map_per_scan(finished_run):
    run_directory, _ = finished_run
    maps = sorted(run_directory.glob("fold-*/maps/*.nii.gz"))
    preprocessed_paths = pd.read_csv(run_directory / "cohort.csv").prepared
    assert len(maps) == len(preprocessed_paths) == 20
    assert nib.load(maps[0]).affine == pytest.approx(nib.load(preprocessed_paths[0]).affine)


def test_mlflow_run_hierarchy_matches_run_directory(finished_run):
    run_directory, _ = finished_run
    client, (*children, parent) = read_tracked_runs(run_directory.parent)
    expected_names = [f"fold-{index} of {parent.info.run_name}" for index in (0, 1)]
    assert [run.info.run_name for run in children] == expected_names
    assert {run.info.status for run in (parent, *children)} == {"FINISHED"}
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    metrics = json.loads((run_directory / "metrics.json").read_text())
    assert read_all_metrics(run_directory.parent, parent) == metrics
    assert parent.data.metrics["test/auc"] == metrics["test/auc"]
    assert (parent.data.params["trainer.epochs"], parent.data.tags["synthetic"]) == ("6", "true")
    assert len(client.get_metric_history(children[0].info.run_id, "train/loss")) == 6
    files = {file.path for file in client.list_artifacts(parent.info.run_id)}
    assert {"report.html", "predictions.csv", "roc.png"} <= files


def test_ui_rejects_port_in_use(finished_run):
    with create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        assert main(["ui", "--outputs", str(finished_run[0].parent), "--port", port]) == 2


def test_rerun_trains_only_unfinished_folds(tmp_path, monkeypatch):
    arguments = ["train", *TINY_PHANTOM, "model=svm", f"outputs={tmp_path}"]
    started_folds, original_run_fold = [], cross_validation.run_fold

    def interrupt_second_fold(config, dataset, workspace, *args):
        started_folds.append(workspace.fold.index)
        original_run_fold(config, dataset, workspace, *args)
        if len(started_folds) == 2:
            raise KeyboardInterrupt

    monkeypatch.setattr(cross_validation, "run_fold", interrupt_second_fold)
    assert [main(arguments) for _ in range(3)] == [130, 0, 0]
    assert started_folds == [0, 1, 1]
    assert [run.info.status for run in read_tracked_runs(tmp_path)[1]] == ["FINISHED"] * 3

    other_output_directory = tmp_path / "other store"
    (run_directory,) = tmp_path.glob("svm-*")
    path_overrides = [f"outputs={other_output_directory}", f"hydra.run.dir={run_directory}"]
    assert main([*arguments[:-1], *path_overrides]) == 0
    assert started_folds == [0, 1, 1]
    assert all(
        "test/auc" in run.data.metrics for run in read_tracked_runs(other_output_directory)[1]
    )


def test_run_directory_rejects_different_config(finished_run, tmp_path, capsys):
    run_directory = shutil.copytree(finished_run[0], tmp_path / "run")
    arguments = ["train", *TINY_PHANTOM, f"hydra.run.dir={run_directory}", f"outputs={tmp_path}"]
    assert main(arguments) == 2
    assert "other settings or data" in capsys.readouterr().err
    assert (run_directory / "metrics.json").read_bytes() == (
        finished_run[0] / "metrics.json"
    ).read_bytes()


def test_sweep_shares_splits_despite_model_specific_exclusions(tmp_path, capsys):
    table = build_config_field(make_config(*TINY_PHANTOM), "data").read_scans()[
        ["subject", "path", "diagnosis", "age"]
    ]
    table["age"] = 60 + 20 * (table.diagnosis == "AD") + table.index / 10
    table["diagnosis"] = table.diagnosis.map({"CN": "<i>well</i>", "AD": "=$ill$^"})
    table.loc[0, ["subject", "age"]] = ["../=1+1", None]
    table.to_csv(tmp_path / "scans.csv", index=False)
    arguments = [
        "data=table",
        "task=labels",
        "preprocess=none",
        "preprocess.spacing=8",
        "cv.folds=2",
    ]
    paths = [f"data.path={tmp_path}/scans.csv", f"outputs={tmp_path}"]
    assert main(["train", *arguments, "-m", "model=age,svm", *paths]) == 0

    assert "Age alone predicts the label about as well as svm" in capsys.readouterr().out
    (age_directory,), (svm_directory,) = tmp_path.glob("age-table-*"), tmp_path.glob("svm-table-*")
    assert (age_directory / "splits.csv").read_bytes() == (
        svm_directory / "splits.csv"
    ).read_bytes()
    assert [
        len(pd.read_csv(run / "predictions.csv")) for run in (age_directory, svm_directory)
    ] == [19, 20]
    page = (age_directory / "report.html").read_text(encoding="utf-8")
    assert "no age, which model=age needs" in page
    assert "<i>" not in page and "&lt;i&gt;well" in page
    assert len(list(svm_directory.glob("fold-*/maps/*"))) == 20


def test_real_slabs_train_without_unlabeled_scans(real_data, tmp_path, capsys):
    path = real_data / "oasis1-coronal/participants.csv"
    arguments = ["data=table", f"data.path={path}", "preprocess=none", "cv.only=[0]"]
    path_overrides = [f"hydra.run.dir={tmp_path}/run", f"outputs={tmp_path}"]
    assert main(["train", *arguments, *path_overrides]) == 0
    cohort = pd.read_csv(tmp_path / "run/cohort.csv")
    assert cohort.label[cohort.excluded.isna()].value_counts().to_dict() == {"CN": 109, "AD": 79}
    assert "Excluded 144" in capsys.readouterr().err
    assert json.loads((tmp_path / "run/metrics.json").read_text())["validation/auc"] > 0.65


def test_results_do_not_overwrite_user_files(tmp_path, capsys):
    (tmp_path / "splits.csv").write_text("user data")
    for subcommand in ("train", "prepare"):
        assert main([subcommand, *TINY_PHANTOM, f"hydra.run.dir={tmp_path}"]) == 2
        assert "would replace" in capsys.readouterr().err
    assert [path.read_text() for path in tmp_path.iterdir()] == ["user data"]


def test_graz_run_reports_class_mean_relevance(tmp_path):
    path_overrides = [f"hydra.run.dir={tmp_path}/run", f"outputs={tmp_path}"]
    assert main(["train", *TINY_PHANTOM, "model=graz", *path_overrides]) == 0
    run_directory = tmp_path / "run"
    patients = pd.read_csv(run_directory / "predictions.csv").query("label == 'AD'")
    maps = [
        nib.load(
            run_directory / f"fold-{row.fold}/maps/{row.subject}_{row.session}.nii.gz"
        ).get_fdata()
        for row in patients.itertuples()
    ]
    expected = sum(relevance / relevance.sum() for relevance in maps) / len(maps)
    assert nib.load(run_directory / "relevance_1_AD.nii.gz").get_fdata() == pytest.approx(
        expected, abs=1e-6
    )
    regions = pd.read_csv(run_directory / "relevance_by_region.csv")
    assert regions.relevance_AD.sum() == pytest.approx(1)
    assert "Hippocampus_L" in set(regions.region)
    assert "Relevance density" in (run_directory / "report.html").read_text(encoding="utf-8")
    logged_metrics = read_tracked_runs(tmp_path)[1][-1].data.metrics
    assert {f"relevance/{name}" for name in ("in_mask", "top10_share", "voxels_for_85")} <= set(
        logged_metrics
    )
