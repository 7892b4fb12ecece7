"""Result warnings, and the metric descriptions in `descriptions.yaml`."""

from types import SimpleNamespace

import pytest

from adx.report.descriptions import load_descriptions
from adx.report.metric_tables import (
    build_described_rows,
    build_explanation_rows,
    list_result_warnings,
)


@pytest.mark.parametrize(
    ("table_name", "cell_count"), [("explanation", 4), ("prototype_checks", 2)]
)
def test_described_rows_have_equal_length(table_name, cell_count):
    names = load_descriptions()["metric_tables"][table_name]
    metrics = {name + suffix: 0.5 for name in names for suffix in ("", "_std")}
    is_explanation = table_name == "explanation"
    rows = (
        build_explanation_rows(metrics)
        if is_explanation
        else build_described_rows(metrics, table_name)
    )
    assert [(len(row), row[1]) for row in rows] == [(cell_count, "0.50 ± 0.50")] * len(names)


@pytest.mark.parametrize(("fraction", "expected"), [(1, []), (0.6, ["In 2 of 5 folds"])])
def test_unmet_fold_condition_gives_warning(fraction, expected):
    fold = SimpleNamespace(read_metrics=lambda: {"test/balanced_accuracy": 1})
    metrics = {"test/coverage": 1, "selection/in_mask_rule_met": fraction}
    summary = SimpleNamespace(folds=[fold] * 5, planned_fold_count=5, confounds=[], metrics=metrics)
    warnings = list_result_warnings(summary, "graz")
    assert [warning.partition(" no epoch")[0] for warning in warnings] == expected
