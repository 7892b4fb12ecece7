"""Pairing of configurations on shared splits and subjects."""

import numpy as np
import pytest
from pytest import approx

from adx.evaluation.classification import compute_auc
from adx.tabular.csv_io import read_table
from scripts.benchmark.mock_runs import make_cohort, make_run
from tests.support.comparison import read_output

pytestmark = pytest.mark.integration

CLASSES = ("CN", "AD")


def test_rows_are_paired_on_shared_subjects(tmp_path, compare):
    scans = make_cohort().assign(excluded=lambda rows: np.where(rows.subject < "007", "failed", ""))
    runs = make_run(tmp_path / "a", "cnn"), make_run(tmp_path / "b", "svm", scans=scans)
    row = compare().set_index("model").loc["cnn"]
    assert (row.people, row["vs_svm/people"], row["vs_svm/left_out"]) == (60, 53, 7)
    tables = [read_table(run / "predictions.csv").query("subject >= '007'") for run in runs]
    cnn_auc, svm_auc = (
        np.mean([compute_auc(rows, CLASSES) for _, rows in table.groupby("fold")])
        for table in tables
    )
    assert row["vs_svm/difference"] == approx(cnn_auc - svm_auc)
    assert "excluded up to 7 subjects" in read_output(tmp_path)


def test_rows_on_different_splits_are_not_paired(tmp_path, compare, capsys):
    make_run(tmp_path / "a", "cnn", {"cv.seed": 1}, separation=3)
    make_run(tmp_path / "b", "svm", separation=0)
    table = compare()
    assert table["vs_svm/not_paired"][0] == "different splits"
    assert not {"vs_svm/p", "vs_best/p", "nested/auc"} & set(table)
    assert "same cv.seed" in capsys.readouterr().out


def test_paired_test_uses_only_shared_splits(tmp_path, compare):
    make_run(tmp_path / "a", "cnn", {"cv.seed": 1}, separation=3)
    make_run(tmp_path / "b", "svm", separation=0)
    make_run(tmp_path / "c", "svm", {"cv.seed": 1}, separation=0)
    expected = compare(tmp_path / "a", tmp_path / "c")
    assert compare()["vs_svm/difference"][0] == approx(expected["vs_svm/difference"][0])


def test_seed_dependent_model_gets_a_p_value_from_three_runs(tmp_path, compare, capsys):
    make_run(tmp_path / "svm", separation=0)
    for seed in range(3):
        make_run(tmp_path / str(seed), "cnn", {"seed": seed}, separation=3)
        row = compare().iloc[0]
        assert row["vs_svm/difference"] > 0.3
        assert row[["vs_svm/p", "vs_svm/difference_low"]].isna().tolist() == [seed < 2] * 2
        assert ("adx train -m seed=0,1,2 " in capsys.readouterr().out) == (seed < 2)
        assert "nan" not in read_output(tmp_path)
