"""Tests that adx preserves the result files that a user modified, and does not read them."""

import json
import shutil

import pandas as pd
import pytest

from adx import api
from adx.cli import main
from adx.errors import InputError
from adx.experiment.trained_run import load_trained_run
from adx.launch.sweep_summary import write_sweep_summary
from adx.prediction.overlap import OverlapPolicy
from adx.preprocess import runner
from adx.runs.manifest import MANIFEST_FILE, get_verified_path, stage_files
from adx.runs.metadata import read_run_metadata, write_run_metadata
from adx.runs.sweep_status import JobResult, SweepStatusStore
from adx.storage.output_directory import get_alternate_path
from tests.released import extract_archive
from tests.support.config import TINY_PHANTOM, run_in_process
from tests.support.tracking import read_all_metrics, read_parent_runs

pytestmark = pytest.mark.integration

OVERRIDES = [*TINY_PHANTOM, "data.size=12", "data.spacing=12", "model=svm", "checks.scans=0"]


@pytest.fixture(scope="module", autouse=True)
def no_subprocesses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(runner, "run_in_workers", run_in_process)
        patch.setenv("SLURM_JOB_ID", "1")  # Defers tracking to `adx track`.
        yield


def train_run(outputs, *overrides):
    return api.train(*OVERRIDES, f"outputs={outputs}", *overrides)


@pytest.fixture(scope="module")
def original_run(tmp_path_factory):
    return train_run(tmp_path_factory.mktemp("outputs"), "cv.only=[0]")


@pytest.fixture
def run(original_run, tmp_path):
    return shutil.copytree(original_run.parent, tmp_path / "outputs") / original_run.name


def replace_text(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def append_line(path):
    path.write_bytes(content := path.read_bytes() + b"\nuser edit")
    return content


def write_staged_table(directory, text):
    with stage_files(directory) as staging:
        (staging / "table.csv").write_text(text)
    return {path.name: path.read_text() for path in directory.glob("table*")}


def test_resume_preserves_every_modified_file(run, capsys):
    files = [*run.glob("[!.]*.*"), *run.glob("inputs/*")]
    files.remove(run / "config.yaml")
    expected = {file: append_line(file) for file in files}
    train_run(run.parent)

    captured = capsys.readouterr()
    assert {"cohort.csv", "qc.html", "roc.png", "grid.json"} <= {file.name for file in files}
    for file, content in expected.items():
        assert file.read_bytes() == content
        assert captured.err.count(f"Preserved {file},") == 1
        assert get_verified_path(run, str(file.relative_to(run))) == get_alternate_path(file)
    assert len((run / "predictions.adx.csv").read_text().splitlines()) == 13
    assert "report.adx.html" in captured.out


def test_resume_replaces_unmodified_files(run, capsys):
    train_run(run.parent)
    assert len((run / "predictions.csv").read_text().splitlines()) == 13
    assert not list(run.rglob("?*.adx.*")) and f"Preserved {run}" not in capsys.readouterr().err


@pytest.mark.parametrize("has_manifest", [True, False])
def test_prepare_preserves_modified_cohort(tmp_path, has_manifest):
    directory = api.prepare(*OVERRIDES, f"outputs={tmp_path}")
    original = (directory / "cohort.csv").read_bytes()
    if not has_manifest:
        (directory / MANIFEST_FILE).unlink()
    expected = append_line(directory / "cohort.csv")
    api.prepare(*OVERRIDES, f"outputs={tmp_path}")
    assert (directory / "cohort.csv").read_bytes() == expected
    assert (directory / "cohort.adx.csv").read_bytes() == original
    assert not (directory / "qc.adx.html").exists()


def test_sweep_summary_preserves_modified_table(run, tmp_path):
    metadata = read_run_metadata(run)
    write_run_metadata(run, metadata | {"control": metadata["control"] | {"name": "outline"}})
    store = SweepStatusStore(tmp_path / "sweep")
    store.write_result(JobResult(0, "", run=run))
    write_sweep_summary(store)
    expected = append_line(store.directory / "shortcuts.csv")
    write_sweep_summary(store)
    assert (store.directory / "shortcuts.csv").read_bytes() == expected
    assert (store.directory / "shortcuts.adx.csv").read_bytes() + b"\nuser edit" == expected


def test_staging_preserves_modified_alternate_file(tmp_path):
    for name in ("table.csv", "table.adx.csv"):
        write_staged_table(tmp_path, "old")
        (tmp_path / name).write_text("user edit")
    expected = {"table.csv": "user edit", "table.adx.csv": "user edit", "table.adx.adx.csv": "new"}
    assert write_staged_table(tmp_path, "new") == expected


def test_staging_removes_outdated_alternate_file(tmp_path):
    (tmp_path / "table.csv").write_text("user edit")
    write_staged_table(tmp_path, "old")
    (tmp_path / "table.csv").unlink()
    assert write_staged_table(tmp_path, "new") == {"table.csv": "new"}


@pytest.mark.parametrize("name", ["cohort.csv", "splits.csv", "metrics.json"])
def test_get_verified_path_rejects_a_modified_file(run, name):
    assert get_verified_path(run, name) == run / name
    append_line(run / name)
    with pytest.raises(InputError, match=f"{name} has been changed"):
        get_verified_path(run, name)


def test_overlap_check_includes_subjects_deleted_from_cohort(run):
    cohort = pd.read_csv(run / "cohort.csv", dtype=str, keep_default_na=False)
    cohort[:1].to_csv(run / "cohort.csv", index=False)
    table = OverlapPolicy(exclude_seen=True).exclude_known_subjects(load_trained_run(run), cohort)
    assert len(table) == 12 and (table.excluded != "").all()


def test_load_trained_run_rejects_modified_asset(run):
    (run / "inputs/notes.txt").write_text("user edit")
    load_trained_run(run)
    append_line(run / "inputs/grid.json")
    with pytest.raises(InputError, match=r"grid\.json has been changed"):
        load_trained_run(run)


def test_edited_config_is_rejected_until_rerun(run):
    replace_text(run / "config.yaml", "cost: ", "cost: 10")
    expected = (run / "config.yaml").read_bytes()
    with pytest.raises(InputError, match=r"settings in .* have been changed"):
        load_trained_run(run)
    train_run(run.parent, "cv.only=[0]")
    assert (run / "config.yaml").read_bytes() == expected
    assert load_trained_run(run).config.model.cost < 10
    assert "cost: 10" not in (run / "report.html").read_text(encoding="utf-8")


def test_config_checksum_ignores_non_result_edits(run):
    replace_text(run / "config.yaml", "outputs: ", "# User comment.\noutputs: /moved")
    assert read_run_metadata(run)["outputs"].startswith("/moved")


def test_modified_files_are_not_tracked(run, capsys):
    track_command = ["track", "--outputs", str(run.parent)]
    expected = json.loads((run / "metrics.json").read_bytes())
    (run / "metrics.json").write_text(json.dumps(expected | {"test/auc": 0.123}))
    modified_map, *other_maps = run.glob("fold-0/maps/*")
    for file in (run / "cohort.csv", modified_map):
        append_line(file)
    assert main(track_command) == 0
    assert "metrics.json has been changed" in capsys.readouterr().err

    train_run(run.parent, "cv.only=[0]")
    assert main(track_command) == 0
    assert read_all_metrics(run.parent, read_parent_runs(run.parent)[run.name]) == expected
    names = {path.name for path in run.parent.glob("mlflow-artifacts/**/*.*")}
    assert {"cohort.adx.csv", "config.yaml", "weights.safetensors", other_maps[0].name} <= names
    assert not names & {"cohort.csv", modified_map.name}


def test_released_runs_are_checked_against_their_folds(tmp_path, capsys):
    runs = [path.parent for path in extract_archive(tmp_path).glob("outputs/*/config.yaml")]
    for run in runs:
        read_run_metadata(run)
        for name in ("metrics.json", "predictions.csv", "reference_predictions.csv"):
            assert get_verified_path(run, name) == run / name
    assert capsys.readouterr().err == ""

    replace_text(run / "metrics.json", '"test/auc": ', '"test/auc": 0.123, "x": ')
    replace_text(run / "predictions.csv", ",AD,", ",CN,")
    for name in ("metrics.json", "predictions.csv"):
        with pytest.raises(InputError, match="has been changed"):
            get_verified_path(run, name)
    replace_text(run / "config.yaml", "folds: 2", "folds: 3")
    read_run_metadata(run)
    assert "has been edited" in capsys.readouterr().err
