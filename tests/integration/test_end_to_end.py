"""End-to-end tests from a download of raw whole-head scans to the results."""

import pandas as pd

from adx.cli import main
from adx.config.schema import build_config_field
from tests.support import docs_parser
from tests.support.config import make_config
from tests.support.phantom_downloads import make_adni1_download, make_oasis1_download
from tests.support.tracking import read_parent_runs

SMALL_RUN_OVERRIDES = ["preprocess.spacing=6", "trainer=quick", "cv.folds=2", "checks.scans=0"]


def test_readme_commands_turn_unmodified_oasis1_download_into_comparison(tmp_path, monkeypatch):
    scans = build_config_field(
        make_config("data.size=8", "data.raw=true", "data.spacing=2.5"), "data"
    ).read_scans()
    scans.loc[8] = scans.loc[0]
    root = make_oasis1_download(tmp_path / "Downloads/OASIS", scans)
    (truncated_path,) = root.rglob("OAS1_9001_MR2_*sbj_111.img")
    truncated_path.write_bytes(truncated_path.read_bytes()[:50_000])
    modification_times = {path: path.stat().st_mtime_ns for path in root.rglob("*")}
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    train_arguments, compare_arguments, *_ = (
        arguments[1:]
        for arguments in docs_parser.list_commands("README.md")
        if arguments[0] == "adx"
    )

    assert main([*train_arguments, *SMALL_RUN_OVERRIDES]) == 0
    assert main(compare_arguments) == 0

    assert {path: path.stat().st_mtime_ns for path in root.rglob("*")} == modification_times
    table = pd.read_csv("comparison/comparison.csv")
    assert sorted(table.model) == ["graz", "pimpnet", "svm"]
    run_directories = list(tmp_path.glob("outputs/*-oasis1-*"))
    for run_directory in run_directories:
        cohort = pd.read_csv(run_directory / "cohort.csv")
        averaged_scans = cohort[cohort.path.str.contains("SUBJ_111")]
        assert averaged_scans.session[averaged_scans.excluded.notna()].tolist() == ["MR2"]
        labels = pd.read_csv(run_directory / "predictions.csv").sort_values("subject").label
        assert labels.tolist() == scans.diagnosis[:8].tolist()
    tracked_runs = read_parent_runs(tmp_path / "outputs")
    parent_runs = [tracked_runs[run_directory.name] for run_directory in run_directories]
    assert [("test/auc" in run.data.metrics, run.info.status) for run in parent_runs] == [
        (True, "FINISHED")
    ] * 3


def test_adni1_download_of_real_heads_reaches_mlflow(real_data, tmp_path, monkeypatch):
    scans = pd.read_csv(real_data / "ixi-raw/participants.csv")[:8]
    scans["path"] = [real_data / "ixi-raw" / path for path in scans.path]
    expected_labels = make_adni1_download(tmp_path / "data/adni1", scans)
    monkeypatch.setenv("ADX_DATA", str(tmp_path / "data"))
    monkeypatch.chdir(tmp_path)

    assert main(["train", "model=pimpnet", "data=adni1", *SMALL_RUN_OVERRIDES]) == 0

    (run_directory,) = tmp_path.glob("outputs/pimpnet-adni1-*")
    predictions = pd.read_csv(run_directory / "predictions.csv")
    assert predictions.set_index("subject").label.to_dict() == expected_labels
    runs = read_parent_runs(tmp_path / "outputs")
    assert runs[run_directory.name].info.status == "FINISHED"
    assert "test/auc" in runs[run_directory.name].data.metrics
