"""The nested estimate of selecting the best configuration."""

import numpy as np
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from adx.tabular.csv_io import read_table
from scripts.benchmark.mock_runs import make_cohort, make_run, rewrite_fold_tables
from tests.support.comparison import read_output

pytestmark = pytest.mark.integration


def test_selection_ignores_test_scores(tmp_path, compare):
    make_run(tmp_path / "a", settings={"model.cost": 1}, separation=9, validation_separation=0)
    make_run(tmp_path / "b", settings={"model.cost": 2}, separation=0, validation_separation=9)
    table = compare()
    assert table["model.cost"].tolist() == [2, 1]
    assert table["nested/auc"][0] == approx(table["test/auc"][0])
    assert table["nested/auc"][0] < 0.7 < table["test/auc"][1]


def test_every_fold_selects_by_its_validation_auc(tmp_path, compare):
    scans = make_cohort().query("session == '1'")
    runs = [
        make_run(tmp_path / str(cost), "svm", {"model.cost": cost}, scans=scans, separation=0.2)
        for cost in range(5)
    ]

    def read_fold_aucs(file):
        tables = [read_table(run / file).groupby("fold") for run in runs]
        return np.array(
            [
                [roc_auc_score(rows.label == "AD", rows.p_AD) for _, rows in folds]
                for folds in tables
            ]
        )

    validation = read_fold_aucs("validation_predictions.csv")
    is_best = np.isclose(validation, validation.max(axis=0))
    assert not is_best.all(axis=1).any()
    expected = np.average(read_fold_aucs("predictions.csv"), axis=0, weights=is_best).mean()
    assert compare()["nested/auc"][0] == approx(expected)


@pytest.mark.parametrize("nested_is_highest", [False, True])
def test_selection_caption_agrees_with_the_scores(tmp_path, compare, nested_is_highest):
    """Each row is perfect in some folds and inverted in the others."""
    for cost in (1, 2):
        run = make_run(tmp_path / str(cost), settings={"model.cost": cost}, separation=9)
        for name, inverted_cost in (
            ("predictions.csv", 1),
            ("validation_predictions.csv", 1 if nested_is_highest else 2),
        ):

            def invert_scores(table, in_first_fold=cost == inverted_cost):
                is_inverted = (table.fold == 0) == in_first_fold
                return table.assign(p_AD=table.p_AD.mask(is_inverted, -table.p_AD))

            rewrite_fold_tables(run, name, invert_scores)
    assert compare()["nested/auc"][0] == approx(float(nested_is_highest))
    assert ("neither exceeds" in read_output(tmp_path)) == nested_is_highest
    assert "optimistic" not in read_output(tmp_path)
