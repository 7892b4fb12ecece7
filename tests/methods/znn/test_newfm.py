"""Tests of the NEWFM update rule and the `NEWFM` estimator."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_iris
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from adx.methods.znn import membership
from adx.methods.znn.estimators import NEWFM
from adx.methods.znn.membership import (
    MembershipFunctions,
    MinMaxScaling,
    defuzzify_scores,
    fit_membership_functions,
)

MEMBERSHIPS = MembershipFunctions(
    np.array([[[0.25, 0.5, 0.75]], [[0.3, 0.6, 0.8]]]),
    np.array([[[0.6, 0.3, 0.1]], [[0.1, 0.4, 0.5]]]),
)


def fit_parameters(batch):
    actual = fit_membership_functions(np.array(batch)[:, None], np.ones((1, len(batch), 1)))
    return [*actual.centers.ravel(), *actual.weights.ravel()]


def apply_reference_rule(batches, rate):
    """Return centers and weights from a scalar implementation of the update rule."""
    knots, weights = np.array([0, 0.25, 0.5, 0.75, 1]), np.full(3, 0.5)
    for batch in batches:
        memberships, errors = np.zeros((2, len(batch), 3))
        for (row, j), _ in np.ndenumerate(memberships):
            x, (below, peak, above) = batch[row], knots[j : j + 3]
            memberships[row, j] = max(
                0, min((x - below) / (peak - below), (above - x) / (above - peak))
            )
            errors[row, j] = np.sign(x - peak) * min(
                abs(x - peak), abs(x - (above if x > peak else below))
            )
        knots[1:4] += rate * weights * (errors * memberships).mean(axis=0)
        weights += rate * (memberships.mean(axis=0) - weights)
    return [*knots[1:4], *weights]


@pytest.mark.parametrize(
    ("batch", "step_count", "expected"),
    [
        ([0.3], 1, [0.26, 0.4975, 0.75, 0.65, 0.35, 0.25]),
        ([0.3, 0.6, 0.9], 1, [0.253333, 0.504167, 0.75, *[0.383333] * 3]),
        ([0.3, 0.6, 0.9], 20, [0.279992, 0.544761, 0.762336, 0.305398, 0.271687, 0.228668]),
    ],
)
def test_batch_update_matches_worked_examples(batch, step_count, expected, monkeypatch):
    monkeypatch.setattr(membership, "BATCH_STEP_COUNT", step_count)
    np.testing.assert_allclose(fit_parameters(batch), expected, atol=1e-5)


@given(
    st.lists(st.floats(0.05, 0.95) | st.sampled_from([0.25, 0.375, 0.5]), min_size=1, max_size=9)
)
def test_batch_update_matches_reference_rule(batch):
    np.testing.assert_allclose(
        fit_parameters(batch), apply_reference_rule([batch] * 20, 0.5), atol=1e-10
    )


def test_online_update_matches_reference_rule():
    values, labels = np.random.default_rng(0).uniform(0.05, 0.95, (12, 2)), np.arange(12) % 2
    actual = fit_membership_functions(values, np.eye(2)[:, labels, None], np.random.RandomState(3))
    rng = np.random.RandomState(3)
    order = np.concatenate([rng.permutation(12) for _ in range(10)])
    expected = apply_reference_rule(values[order[labels[order] == 1], :1], 0.01)
    np.testing.assert_allclose([*actual.centers[1, 0], *actual.weights[1, 0]], expected)


def test_bounded_sums_match_worked_example():
    sums = MEMBERSHIPS.compute_bounded_sums(np.array([[0.4], [0.9]]))[..., 0]
    np.testing.assert_allclose(sums, [[0.42, 0.04], [0.2, 0.25]])


def test_defuzzified_output_matches_worked_example():
    sums = np.array([[0.42, 0.04], [0.2, 0.25]])
    assert defuzzify_scores(sums.mean(axis=1))[1] == pytest.approx(0.494505, abs=1e-5)


def test_importance_matches_worked_example():
    assert MEMBERSHIPS.compute_importance() == pytest.approx([0.118861], abs=1e-5)


def test_zero_scores_defuzzify_to_uniform():
    assert defuzzify_scores(np.zeros(2)).tolist() == [0.5, 0.5]


def test_scaling_stays_inside_the_clip_margin():
    scaling = MinMaxScaling.from_rows(np.array([[0.0, 7], [10, 7]]))
    actual = scaling(np.array([[-5.0, 7], [3, 9], [10, 0]]))
    np.testing.assert_allclose(actual, [[0.05, 0.5], [0.3, 0.5], [0.95, 0.5]])


@pytest.mark.parametrize("load_dataset", [load_breast_cancer, load_iris])
def test_newfm_classifies_standard_datasets(load_dataset):
    folds = StratifiedKFold(shuffle=True, random_state=0)
    assert cross_val_score(NEWFM(), *load_dataset(return_X_y=True), cv=folds).mean() >= 0.9


@pytest.mark.parametrize(
    ("load_dataset", "chance_range"),
    [(load_breast_cancer, (0.45, 0.55)), (load_iris, (0.28, 0.39))],
)
def test_newfm_is_at_chance_with_permuted_labels(load_dataset, chance_range):
    (table, labels), rng = load_dataset(return_X_y=True), np.random.default_rng(0)
    permuted = [
        cross_val_score(NEWFM(), table, rng.permutation(labels), scoring="balanced_accuracy")
        for _ in range(6)
    ]
    assert chance_range[0] < np.mean(permuted) < chance_range[1]


def test_newfm_uses_only_the_informative_features():
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    table = rng.normal(size=(200, 12))
    table[:, [3, 8]] += labels[:, None] * [2, -3]
    model = NEWFM(n_features=2).fit(table, labels)
    assert model.selected_.tolist() == [8, 3]
    masked_table = np.where(np.isin(range(12), [3, 8]), table, 0)
    np.testing.assert_array_equal(model.predict_proba(masked_table), model.predict_proba(table))


@pytest.mark.integration
def test_newfm_passes_sklearn_estimator_checks():
    check_estimator(NEWFM(), on_skip=None)
