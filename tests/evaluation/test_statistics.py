"""Standard errors, intervals and tests against SciPy, a published example and literal formulas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn import metrics

from adx.evaluation.prediction_arrays import PredictionArrays
from adx.evaluation.statistics import Estimate, adjust_p_values_holm, average_replicates
from adx.evaluation.summary import compute_pooled_auc

CLASSES = ("CN", "AD")


def make_table(labels, scores, subjects=None):
    labels, scores = np.asarray(labels), np.asarray(scores, float)
    return pd.DataFrame(
        {
            "subject": (np.arange(len(labels)) if subjects is None else subjects).astype(str),
            "fold": 0,
            "label": np.array(CLASSES)[labels],
            "predicted": np.where(scores > 0.5, "AD", "CN"),
            "p_CN": 1 - scores,
            "p_AD": scores,
        }
    )


def make_arrays(rows, classes=CLASSES):
    return PredictionArrays.from_table(rows, classes, pd.Index(rows.subject.unique()))


def make_two_model_tables(subject_count=80):
    rng = np.random.default_rng(0)
    labels = (np.arange(subject_count) % 5 < 2).astype(int)
    common_noise = rng.normal(size=subject_count)
    return [
        make_table(labels, effect * labels + common_noise + rng.normal(size=subject_count))
        for effect in (1.8, 1.1)
    ]


def test_auc_estimate_matches_the_hanley_mcneil_example():
    # Radiology 1982, 143:29, table 1. Stata's manual for roctab gives 0.8932 and 0.0307 (DeLong).
    ratings = np.repeat([1, 2, 3, 4, 5] * 2, [33, 6, 6, 11, 2, 3, 2, 2, 11, 33])
    actual = make_arrays(make_table([0] * 58 + [1] * 51, ratings)).estimate_auc()
    assert (actual.value, actual.standard_error) == approx((0.8932, 0.0307), abs=5e-5)


def test_standard_error_of_a_difference_matches_delong():
    tables = make_two_model_tables()
    comparisons = [
        rows.p_AD[rows.label == "AD"].to_numpy()[:, None] > rows.p_AD[rows.label == "CN"].to_numpy()
        for rows in tables
    ]
    covariance = sum(
        np.cov([matrix.mean(axis=axis) for matrix in comparisons]) / comparisons[0].shape[1 - axis]
        for axis in (0, 1)
    )
    actual = make_arrays(tables[0]).estimate_auc() - make_arrays(tables[1]).estimate_auc()
    assert actual.standard_error**2 == approx([1, -1] @ covariance @ [1, -1])


def test_standard_error_of_a_mean_treats_folds_as_independent():
    rows = make_two_model_tables(900)[0].assign(fold=np.arange(900) % 3)
    rows.loc[rows.fold == 0, "p_AD"] *= -1
    errors = [
        make_arrays(fold_rows).estimate_auc().standard_error
        for _, fold_rows in rows.groupby("fold")
    ]
    assert make_arrays(rows).estimate_auc().standard_error == approx(
        np.linalg.norm(errors) / 3, rel=0.003
    )


def test_comparison_with_a_constant_matches_brunner_munzel():
    rows = make_two_model_tables()[1]
    actual = make_arrays(rows).estimate_auc() - make_arrays(rows.assign(p_AD=0.5)).estimate_auc()
    expected = stats.brunnermunzel(*(rows.p_AD[rows.label == name] for name in CLASSES))
    assert actual.value / actual.standard_error == approx(expected.statistic)
    # The p-value is larger because adx uses fewer degrees of freedom.
    assert expected.pvalue < actual.compute_p_value() < 3 * expected.pvalue


def test_difference_of_recalls_matches_the_paired_t_test():
    tables = make_two_model_tables()
    actual = (
        make_arrays(tables[0]).estimate_sensitivity()
        - make_arrays(tables[1]).estimate_sensitivity()
    )
    expected = stats.ttest_rel(
        *((rows.predicted == "AD")[rows.label == "AD"] * 1.0 for rows in tables)
    )
    assert actual.compute_p_value() == approx(expected.pvalue)
    assert actual.value - actual.compute_margin() == approx(expected.confidence_interval().low)


@pytest.mark.parametrize("correct_count", [0, 1, 250, 470, 500])
def test_interval_of_a_proportion_matches_wilson(correct_count):
    actual = (
        make_arrays(make_table([1] * 500, np.arange(500) < correct_count))
        .estimate_sensitivity()
        .compute_interval()
    )
    assert actual == approx(
        stats.binomtest(correct_count, 500).proportion_ci(method="wilson"), abs=2e-4
    )


def test_standard_error_with_repeated_visits_matches_a_subject_bootstrap():
    rng = np.random.default_rng(0)
    subjects = np.repeat(np.arange(120), rng.integers(1, 5, 120))
    rows = make_table(subjects % 2, subjects % 2 + rng.normal(size=120)[subjects], subjects)
    rows["p_AD"] += 0.4 * rng.normal(size=len(rows))
    visits = [rows.p_AD[subjects == index].to_numpy() for index in range(120)]
    comparisons = np.array(
        [[(case[:, None] > control).mean() for control in visits[::2]] for case in visits[1::2]]
    )
    indices = np.arange(60)
    expected = stats.bootstrap(
        (indices, indices), lambda i, j: comparisons[i][:, j].mean(), n_resamples=3000, rng=0
    )
    actual = compute_pooled_auc(rows, CLASSES)
    assert actual["auc_pooled"] == approx(comparisons.mean())
    assert actual["auc_pooled_std"] == approx(expected.standard_error, rel=0.05)
    interval = actual["auc_pooled_low"], actual["auc_pooled_high"]
    assert interval == approx(expected.confidence_interval, abs=0.015)


def compute_expected_metrics(rows, classes):
    """Return the subject-weighted metrics of one fold from scikit-learn, with NaN if undefined."""
    weights = 1 / rows.groupby("subject").subject.transform("size")
    options = {"sample_weight": weights, "zero_division": np.nan}
    by_class = pd.DataFrame(
        index=classes, columns=["auc", "sensitivity", "specificity"], dtype=float
    )
    for name in classes:
        is_case, is_negative = rows.label == name, ~rows.predicted.isin([name, ""])
        sensitivity = metrics.recall_score(is_case, rows.predicted == name, **options)
        specificity = metrics.recall_score(~is_case, is_negative, **options)
        auc = np.nan
        if is_case.nunique() == 2:
            auc = metrics.roc_auc_score(is_case, rows[f"p_{name}"], sample_weight=weights)
        by_class.loc[name] = auc, sensitivity, specificity
    return {
        **by_class[1 if len(classes) == 2 else 0 :].mean(),
        "accuracy": metrics.accuracy_score(rows.label, rows.predicted, sample_weight=weights),
        "balanced_accuracy": by_class.sensitivity.mean(skipna=False),
    }


@pytest.mark.integration
@settings(max_examples=15, deadline=None)
@given(seed=st.integers(0, 999), class_count=st.integers(2, 4))
def test_estimates_match_scikit_learn_averaged_over_folds(seed, class_count):
    """Covers ties, abstentions, subjects who change class, and folds that lack a class."""
    rng, classes = np.random.default_rng(seed), list("abcd"[:class_count])
    subjects, columns = rng.integers(0, 14, 24), [f"p_{name}" for name in classes]
    rows = pd.DataFrame(rng.integers(0, 4, (24, class_count)) / 4, columns=columns)
    rows = rows.assign(
        subject=subjects.astype(str), fold=subjects % 2, label=rng.choice(classes, 24)
    )
    rows["predicted"] = rng.choice([*classes, ""], 24)
    arrays = make_arrays(rows, classes)
    pooled_auc = compute_expected_metrics(rows, classes)["auc"]
    assert arrays.pool_folds().estimate_auc().value == approx(pooled_auc)
    by_fold = [compute_expected_metrics(fold, classes) for _, fold in rows.groupby("fold")]
    for name, expected in pd.DataFrame(by_fold).mean().items():
        estimate = getattr(arrays, f"estimate_{name}")()
        assert (estimate.value if estimate else np.nan) == approx(expected, nan_ok=True)


def test_identical_replicates_do_not_narrow_the_interval():
    estimate = make_arrays(make_two_model_tables()[0]).estimate_auc()
    assert average_replicates([estimate] * 5, [1] * 5).compute_interval() == approx(
        estimate.compute_interval()
    )


def test_variance_between_replicates_gives_the_one_sample_t_test():
    values = [0.6, 0.7, 0.85]
    mean = average_replicates([Estimate(value, np.zeros(9), 9) for value in values], [1] * 3)
    expected = stats.ttest_1samp(values, 0)
    assert mean.compute_p_value() == approx(expected.pvalue)


def estimate_constant_auc(case_score):
    """Return the AUC of five controls with a score of 0 and five cases with `case_score`."""
    return make_arrays(make_table([0, 1] * 5, [0, case_score] * 5)).estimate_auc()


def test_perfect_auc_has_an_interval_of_nonzero_width():
    assert estimate_constant_auc(1).compute_interval() == approx((0.39, 1), abs=0.01)


def test_difference_without_variance_uses_the_sign_test():
    perfect_auc, chance_auc = estimate_constant_auc(1), estimate_constant_auc(0)
    assert (perfect_auc - perfect_auc).compute_p_value() == 1
    assert (perfect_auc - chance_auc).compute_p_value() == stats.binomtest(5, 5).pvalue


def test_single_subject_in_a_class_gives_the_unit_interval():
    actual = compute_pooled_auc(make_table([0, 0, 1], [0.1, 0.2, 0.9]), CLASSES)
    assert (actual["auc_pooled_low"], actual["auc_pooled_high"]) == (0, 1)


def test_holm_adjustment_matches_worked_examples():
    assert adjust_p_values_holm([0.01, 0.04, 0.03, 0.005], 4) == approx([0.03, 0.06, 0.06, 0.02])
    assert adjust_p_values_holm([0.2, np.nan, 0.01], 10) == approx([1, np.nan, 0.1], nan_ok=True)
