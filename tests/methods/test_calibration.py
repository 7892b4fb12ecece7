"""`DecisionRule` on scores whose true class probabilities are known."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, softmax
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from adx.methods.calibration import NO_CLASS, DecisionRule, select_classes
from scripts.calibration_study import sample_scores, simulate_calibration

PREVALENCES = np.array([0.75, 0.25])


def fit_rule(probabilities, labels, prevalences=PREVALENCES):
    return DecisionRule.fit(probabilities, labels, np.ones(len(labels)), prevalences)


@pytest.mark.parametrize(("logit_scale", "bias"), [(1, 0), (0.02, 0), (4, -1.5)])
def test_calibration_recovers_the_true_probabilities(logit_scale, bias):
    raw, labels, expected = sample_scores(
        np.random.default_rng(0), (3000, 1000), 1.5, logit_scale, bias
    )
    actual = fit_rule(raw, labels).calibrate_probabilities(raw)[:, 1]
    assert np.abs(actual - expected).mean() < 0.015


def test_calibration_recovers_the_true_probabilities_of_three_classes():
    rng = np.random.default_rng(1)
    logits = rng.normal(0, 1, (5000, 3)) + np.array([1, 0, -0.5])
    expected = softmax(logits, axis=1)
    labels = rng.multinomial(1, expected).argmax(axis=1)
    raw = softmax(2.5 * logits + [1, 0, -1], axis=1)
    actual = fit_rule(raw, labels, np.bincount(labels) / len(labels)).calibrate_probabilities(raw)
    assert np.abs(actual - expected).mean() < 0.015 < np.abs(raw - expected).mean()


def test_rule_corrects_a_model_that_always_predicts_the_larger_class():
    rng = np.random.default_rng(2)
    rule = fit_rule(*sample_scores(rng, (14, 5), 2, 1, -5)[:2])
    raw, labels, _ = sample_scores(rng, (600, 200), 2, 1, -5)
    assert not raw.argmax(axis=1).any()
    predicted = select_classes(rule.calibrate_probabilities(raw), rule.thresholds)
    assert balanced_accuracy_score(labels, predicted) > 0.78  # The optimum is 0.84.


@pytest.mark.parametrize("counts", [(1, 1), (3, 3), (14, 5)])
def test_small_validation_sets_do_not_degrade_an_unbiased_model(counts):
    result = simulate_calibration(counts, separation=1.2, logit_scale=1, bias=0, fold_count=30)
    assert result["auc"] > result["raw_auc"] - 0.025
    assert result["balanced_accuracy"] > result["raw_balanced_accuracy"] - 0.015


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.floats(0, 1), st.integers(0, 1)), min_size=1, max_size=12))
def test_calibration_preserves_order_for_any_validation_set(rows):
    probabilities, labels = (np.array(column) for column in zip(*rows, strict=True))
    rule = fit_rule(np.column_stack([1 - probabilities, probabilities]), labels)
    grid = np.linspace(0, 1, 101)
    calibrated = rule.calibrate_probabilities(np.column_stack([1 - grid, grid]))
    assert rule.scale > 0
    assert calibrated.sum(axis=1) == pytest.approx(1)
    assert (np.diff(calibrated[:, 1]) >= 0).all()


def test_calibration_preserves_the_auc_of_saturated_outputs():
    logits, labels = np.linspace(-90, -20, 40), np.random.default_rng(3).integers(0, 2, 40)
    raw = expit(np.column_stack([-logits, logits]))
    calibrated = fit_rule(raw, labels).calibrate_probabilities(raw)
    assert roc_auc_score(labels, calibrated[:, 1]) == roc_auc_score(labels, logits)


def test_repeated_scans_of_a_subject_do_not_change_the_rule():
    raw, labels, _ = sample_scores(np.random.default_rng(4), (6, 4), 1.5, 1, -2)
    repeats = np.array([5, *[1] * 9])
    rows = np.repeat(np.arange(10), repeats)
    actual = DecisionRule.fit(raw[rows], labels[rows], 1 / repeats[rows], PREVALENCES)
    assert actual.calibrate_probabilities(raw) == pytest.approx(
        fit_rule(raw, labels).calibrate_probabilities(raw), abs=1e-4
    )


@pytest.mark.parametrize("constant", [0.5, 0.9])
def test_constant_output_selects_no_class(constant):
    raw, labels = np.tile([1 - constant, constant], (12, 1)), np.arange(12) // 9
    rule = fit_rule(raw, labels)
    assert set(select_classes(rule.calibrate_probabilities(raw), rule.thresholds)) == {NO_CLASS}


def test_select_classes_compares_probabilities_with_thresholds():
    probabilities = np.array([[0.5, 0.3, 0.2], [0.5, 0.45, 0.05], [0.8, 0.15, 0.05]])
    assert select_classes(probabilities, np.array([0.6, 0.3, 0.1])).tolist() == [2, 1, 0]
