"""Prediction tables, and their classification metrics without standard errors.

`PredictionArrays` implements the metrics. A prediction table has the columns of `predictions.csv`.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from adx.evaluation.prediction_arrays import PredictionArrays
from adx.evaluation.statistics import Estimate
from adx.methods.calibration import NO_CLASS
from adx.methods.one_vs_rest import get_one_vs_rest_classes
from adx.methods.protocol import Prediction

ABSTENTION = ""
"""The `predicted` value of an abstention. It counts as an error."""
_THRESHOLD_METRIC = "decision/threshold_"


def build_fold_predictions(
    rows: pd.DataFrame, prediction: Prediction, classes: Sequence[str], fold: int
) -> pd.DataFrame:
    """Return the prediction table of one fold.

    Args:
        rows: The cohort rows of the predicted scans, with `subject`, `session` and `label`.
        prediction: One entry per row of `rows`.
        classes: The class names, in label order.
        fold: The fold index.
    """
    indices = prediction.class_indices
    abstained = indices == NO_CLASS
    return rows[["subject", "session"]].assign(
        fold=fold,
        label=rows.label,
        predicted=np.where(abstained, ABSTENTION, np.array(classes)[indices]),
        **{f"p_{name}": prediction.probabilities[:, index] for index, name in enumerate(classes)},
        abstained=abstained,
        **({} if prediction.unusual is None else {"unusual": prediction.unusual}),
    )


def format_decision_rule(thresholds: Sequence[float], classes: Sequence[str]) -> str:
    """Return a sentence that states the decision rule.

    Args:
        thresholds: The decision threshold of every class.
        classes: The class names, in label order.
    """
    if len(classes) == 2:
        return (
            f"{classes[1]} is predicted when its probability exceeds the decision threshold of "
            f"{thresholds[1]:.1%}."
        )
    pairs = zip(classes, thresholds, strict=True)
    values = ", ".join(f"{name} {value:.1%}" for name, value in pairs)
    return f"The predicted class has the highest ratio of probability to threshold ({values})."


def get_threshold_metrics(thresholds: Sequence[float]) -> dict[str, float]:
    """Return a fold's decision thresholds as metrics, named by class index."""
    return {f"{_THRESHOLD_METRIC}{index}": value for index, value in enumerate(thresholds)}


def describe_thresholds(metrics: Mapping[str, float], classes: Sequence[str]) -> str:
    """Return the mean decision rule of a run as text; empty if it recorded no thresholds.

    Args:
        metrics: The run's metrics, including those from `get_threshold_metrics`.
        classes: The class names, in label order.
    """
    names = [f"{_THRESHOLD_METRIC}{index}" for index in range(len(classes))]
    if names[0] not in metrics:
        return ""
    rule = format_decision_rule([metrics[name] for name in names], classes)
    return f"{rule} Each fold's model has a separate threshold; this is their mean."


def get_scored_classes[Name](classes: Sequence[Name]) -> list[Name]:
    """Return the classes that are scored one-vs-rest: the second of two, otherwise all."""
    return [classes[index] for index in get_one_vs_rest_classes(len(classes))]


def compute_auc(predictions: pd.DataFrame, classes: Sequence[str]) -> float:
    """Return the area under the ROC curve, averaged over the scored classes that are present.

    Args:
        predictions: A prediction table. Its folds are pooled.
        classes: The class names, in label order.

    Returns:
        NaN if only one class is present.
    """
    return _get_value(PredictionArrays.from_pooled_table(predictions, classes).estimate_auc())


def compute_class_metrics(predictions: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """Return the one-vs-rest accuracy, sensitivity, specificity and F1 score of every class.

    Args:
        predictions: A prediction table. Its folds are pooled.
        classes: The class names, in label order.

    Returns:
        One row per class, with NaN for an undefined metric.
    """
    arrays = PredictionArrays.from_pooled_table(predictions, classes)
    counts = arrays.compute_confusion_matrix()
    actual_counts = np.where(counts.any(axis=1), counts.sum(axis=1), np.nan)
    indices = range(len(classes))
    metrics = {
        "accuracy": [_get_value(arrays.estimate_accuracy(index)) for index in indices],
        "sensitivity": [_get_value(arrays.estimate_sensitivity(index)) for index in indices],
        "specificity": [_get_value(arrays.estimate_specificity(index)) for index in indices],
        "f1": 2 * counts.diagonal() / (actual_counts + counts.sum(axis=0)[:-1]),
    }
    return pd.DataFrame(metrics, list(classes))


def compute_classification_metrics(
    predictions: pd.DataFrame, classes: Sequence[str]
) -> dict[str, float]:
    """Return the metrics of one fold, omitting those that a missing class leaves undefined.

    With more than two classes, sensitivity, specificity and F1 are means over the classes, and
    `class_<index>/` has the values of each class.

    Args:
        predictions: A prediction table. Its folds are pooled.
        classes: The class names, in label order.
    """
    arrays = PredictionArrays.from_pooled_table(predictions, classes)
    by_class = compute_class_metrics(predictions, classes)
    means = by_class.loc[get_scored_classes(classes)].mean()
    metrics = {
        "accuracy": _get_value(arrays.estimate_accuracy()),
        "balanced_accuracy": _get_value(arrays.estimate_balanced_accuracy()),
        **{name: means[name] for name in ("sensitivity", "specificity", "f1")},
        "auc": _get_value(arrays.estimate_auc()),
        "coverage": np.average(arrays.predicted != NO_CLASS, weights=arrays.weights),
    }
    if len(classes) > 2:
        metrics["macro_accuracy"] = means["accuracy"]
        for index, row in enumerate(by_class.drop(columns="f1").to_dict("records")):
            metrics |= {f"class_{index}/{name}": value for name, value in row.items()}
    return {name: float(value) for name, value in metrics.items() if np.isfinite(value)}


def _get_value(estimate: Estimate | None) -> float:
    return estimate.value if estimate else np.nan
