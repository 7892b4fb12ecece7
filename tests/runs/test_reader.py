"""Tests of `RunReader` on a minimal run directory."""

import subprocess
import sys

import pytest

from adx.errors import InputError
from adx.runs.fold_workspace import acquire_pending_folds
from adx.runs.manifest import stage_files
from adx.runs.reader import RunReader
from adx.runs.results import FoldResults, write_json


@pytest.fixture
def reader(tmp_path):
    for workspace in acquire_pending_folds([FoldResults(tmp_path, index) for index in (10, 2)]):
        index, staging = workspace.fold.index, workspace.staging_directory
        (staging / "predictions.csv").write_text(f"fold,p_CN,p_AD\n{index},0.25,0.75\n")
        write_json(staging / "metrics.json", {"test/auc": index / 10})
        workspace.commit_results()
    with stage_files(tmp_path) as staging:
        (staging / "splits.csv").write_text("fold\n2\n10\n")
    return RunReader(tmp_path)


def test_folds_are_read_in_numeric_order(reader):
    assert reader.read_fold_tables("predictions.csv").fold.tolist() == [2, 10]
    assert reader.read_fold_metrics() == [{"test/auc": 0.2}, {"test/auc": 1.0}]


def test_classes_follow_column_order(reader):
    assert reader.classes == ("CN", "AD")


def test_modified_fold_table_is_rejected(reader):
    (reader.directory / "fold-10/predictions.csv").write_text("fold\n10\n")
    with pytest.raises(InputError, match=r"fold-10/predictions\.csv .* its checksum"):
        reader.read_fold_tables("predictions.csv")


def test_modified_fold_metrics_are_rejected(reader):
    (reader.directory / "fold-2/metrics.json").write_text("{}")
    with pytest.raises(InputError, match=r"fold-2/metrics\.json .* its checksum"):
        reader.read_fold_metrics()


def test_modified_top_level_table_is_rejected(reader):
    assert reader.read_table("splits.csv").fold.tolist() == [2, 10]
    (reader.directory / "splits.csv").write_text("fold\n2\n")
    with pytest.raises(InputError, match=r"splits\.csv has been changed"):
        reader.read_table("splits.csv")


@pytest.mark.integration
def test_reader_imports_no_model_code():
    code = "import sys, adx.runs.reader; assert not {'torch', 'adx.methods'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
