"""Scores, subgroups and warnings of a comparison."""

import json
import re

import pandas as pd
import pytest
from pytest import approx

from adx.evaluation.classification import compute_auc, compute_classification_metrics
from adx.tabular.csv_io import read_table
from scripts.benchmark.mock_runs import make_cohort, make_run, rewrite_fold_tables
from tests.support.comparison import read_output

pytestmark = pytest.mark.integration

CLASSES = ("CN", "AD")


def test_interval_of_a_single_run_equals_that_of_its_report(tmp_path, compare):
    run = make_run(tmp_path / "a")
    metrics, row = json.loads((run / "metrics.json").read_text()), compare(run).iloc[0]
    for name in ("test/auc_pooled_low", "test/auc_pooled_high"):
        assert row[name] == approx(metrics[name])


def test_subgroup_scores_are_computed_on_the_subgroup(tmp_path, compare):
    cohort = make_cohort().assign(age=lambda table: table.age.round().where(table.age < 79))
    run = make_run(tmp_path / "a", scans=cohort)
    compare(run)
    scans = read_table(run / "predictions.csv").merge(cohort)
    table = pd.read_csv(tmp_path / "out" / "comparison-groups.csv", index_col="group")
    groups = {"007": "site == '007'", "F": "sex == 'F'", "70 to 79": "70 <= age < 80"}
    for name, query in groups.items():
        rows = scans.query(query)
        counts = " / ".join(str(rows.subject[rows.label == label].nunique()) for label in CLASSES)
        assert f"| {name} | {counts} | {compute_auc(rows, CLASSES):.3f} (" in read_output(tmp_path)
        assert table["test/auc_pooled"][name] == approx(compute_auc(rows, CLASSES))
        assert table["test/specificity"][name] == approx(
            compute_classification_metrics(rows, CLASSES)["specificity"]
        )
    assert table.index[table.by == "age"].tolist() == ["60 to 69", "70 to 79", "unknown"]


def test_offset_between_folds_changes_no_paired_test(tmp_path, compare):
    run, _ = make_run(tmp_path / "a", "cnn"), make_run(tmp_path / "b", "svm")
    expected = compare().filter(like="vs_")
    assert "different scales" not in read_output(tmp_path)
    for name in ("predictions.csv", "validation_predictions.csv"):
        rewrite_fold_tables(run, name, lambda rows: rows.assign(p_AD=(rows.p_AD + rows.fold) / 3))
    pd.testing.assert_frame_equal(compare().filter(like="vs_"), expected)
    assert re.search(r"different scales in #\d cnn\.", read_output(tmp_path))


def test_metrics_from_different_atlases_are_omitted(tmp_path, compare):
    metrics = {"prototypes/entropy": 1.0, "prototypes/sparsity": 0.5}
    make_run(tmp_path / "a", "pimpnet", metrics=metrics)
    make_run(tmp_path / "b", "pipnet", metrics=metrics)
    assert set(metrics) <= set(compare())
    make_run(tmp_path / "c", "pipnet", {"atlas.image": "custom.nii"}, metrics=metrics)
    assert set(metrics) & set(compare()) == {"prototypes/sparsity"}
    assert "atlases differ" in read_output(tmp_path)
