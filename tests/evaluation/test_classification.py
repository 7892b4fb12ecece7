"""Classification metrics against scikit-learn and SciPy."""

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn import metrics

from adx.evaluation.classification import (
    build_fold_predictions,
    compute_class_metrics,
    compute_classification_metrics,
)
from adx.evaluation.prediction_arrays import PredictionArrays
from adx.evaluation.summary import aggregate_fold_metrics, compute_pooled_auc
from adx.methods.protocol import Prediction

TWO_CLASSES, THREE_CLASSES = ("CN", "AD"), ("CN", "MCI", "AD")


def make_table(labels, probabilities, classes, abstained=None):
    rows = pd.DataFrame({"label": np.array(classes)[labels], "session": "1"})
    rows["subject"] = rows.index.astype(str)
    return build_fold_predictions(rows, Prediction(np.array(probabilities), abstained), classes, 0)


def make_random_table(seed, classes, extra_count=40):
    rng = np.random.default_rng(seed)
    labels = np.append(np.arange(len(classes)), rng.integers(len(classes), size=extra_count))
    scores = rng.integers(1, 5, (len(labels), len(classes))) + 2 * np.eye(len(classes))[labels]
    return make_table(labels, scores / scores.sum(axis=1, keepdims=True), classes)


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 999))
def test_two_class_metrics_match_scikit_learn_with_disease_as_positive(seed):
    rows = make_random_table(seed, TWO_CLASSES)
    is_case, predicted = rows.label == "AD", rows.predicted == "AD"
    assert compute_classification_metrics(rows, TWO_CLASSES) == approx(
        {
            "accuracy": metrics.accuracy_score(is_case, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(is_case, predicted),
            "sensitivity": metrics.recall_score(is_case, predicted),
            "specificity": metrics.recall_score(~is_case, ~predicted),
            "f1": metrics.f1_score(is_case, predicted),
            "auc": stats.mannwhitneyu(rows.p_AD[is_case], rows.p_AD[~is_case]).statistic
            / (is_case.sum() * (~is_case).sum()),
            "coverage": 1,
        }
    )


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 999))
def test_three_class_metrics_are_means_over_classes(seed):
    rows = make_random_table(seed, THREE_CLASSES)
    actual = compute_classification_metrics(rows, THREE_CLASSES)
    sorted_columns = rows[["p_AD", "p_CN", "p_MCI"]]
    assert actual["auc"] == approx(
        metrics.roc_auc_score(rows.label, sorted_columns, multi_class="ovr")
    )
    assert actual["f1"] == approx(metrics.f1_score(rows.label, rows.predicted, average="macro"))
    specificities = [(rows.predicted[rows.label != name] != name).mean() for name in THREE_CLASSES]
    assert actual["specificity"] == approx(np.mean(specificities))


@settings(max_examples=10, deadline=None)
@given(st.integers(0, 999))
def test_class_metrics_match_scikit_learn(seed):
    rows = make_random_table(seed, THREE_CLASSES)
    actual = compute_class_metrics(rows, THREE_CLASSES)
    for name in THREE_CLASSES:
        is_case, predicted = rows.label == name, rows.predicted == name
        assert actual.loc[name].to_dict() == approx(
            {
                "accuracy": metrics.accuracy_score(is_case, predicted),
                "sensitivity": metrics.recall_score(is_case, predicted),
                "specificity": metrics.recall_score(~is_case, ~predicted),
                "f1": metrics.f1_score(is_case, predicted),
            }
        )


def test_confusion_matrix_matches_scikit_learn():
    rows = make_random_table(0, THREE_CLASSES)
    rows = rows.assign(subject=rows.index % 17, predicted=rows.predicted.mask(rows.index < 5, ""))
    weights = 1 / rows.groupby("subject").subject.transform("size")
    expected = metrics.confusion_matrix(
        rows.label, rows.predicted, labels=[*THREE_CLASSES, ""], sample_weight=weights
    )
    arrays = PredictionArrays.from_pooled_table(rows, THREE_CLASSES)
    assert arrays.compute_confusion_matrix() == approx(expected[:-1])


@settings(max_examples=25, deadline=None)
@given(st.integers(0, 999), st.sampled_from([TWO_CLASSES, THREE_CLASSES]))
def test_repeated_scans_do_not_increase_subject_weight(seed, classes):
    rows = make_random_table(seed, classes)
    repeated_rows = rows.loc[
        rows.index.repeat(np.random.default_rng(seed).integers(1, 6, len(rows)))
    ]
    assert compute_classification_metrics(repeated_rows, classes) == approx(
        compute_classification_metrics(rows, classes)
    )
    assert compute_pooled_auc(repeated_rows, classes) == approx(compute_pooled_auc(rows, classes))


def test_abstention_counts_as_an_error_in_both_classes():
    probabilities = [[0.9, 0.1], [0.5, 0.5], [0.5, 0.5], [0.1, 0.9]]
    rows = make_table(
        [0, 0, 1, 1], probabilities, TWO_CLASSES, np.array([False, True, True, False])
    )
    actual = compute_classification_metrics(rows, TWO_CLASSES)
    assert rows.predicted.tolist() == ["CN", "", "", "AD"]
    assert [actual[name] for name in ("sensitivity", "specificity", "coverage")] == [0.5] * 3
    assert actual["auc"] == 0.875


def test_single_class_fold_omits_undefined_metrics():
    actual = compute_classification_metrics(
        make_table([0, 0], [[0.9, 0.1], [0.2, 0.8]], TWO_CLASSES), TWO_CLASSES
    )
    assert actual == {"accuracy": 0.5, "specificity": 0.5, "coverage": 1}


def test_aggregation_skips_folds_without_the_metric():
    assert aggregate_fold_metrics([{"a": 1}, {"a": 3, "b": 5}]) == approx(
        {"a": 2, "a_std": 2**0.5, "b": 5, "b_std": 0}
    )


def test_auc_interval_matches_scipy_bootstrap():
    rows = make_random_table(0, TWO_CLASSES, extra_count=120)
    groups = [rows.p_AD[rows.label == name].to_numpy() for name in ("AD", "CN")]

    def compute_mann_whitney_auc(cases, controls, axis):
        pair_count = cases.shape[-1] * controls.shape[-1]
        return stats.mannwhitneyu(cases, controls, axis=axis).statistic / pair_count

    expected = stats.bootstrap(
        groups, compute_mann_whitney_auc, method="percentile", rng=0
    ).confidence_interval
    actual = compute_pooled_auc(rows, TWO_CLASSES)
    assert (actual["auc_pooled_low"], actual["auc_pooled_high"]) == approx(expected, abs=0.01)
