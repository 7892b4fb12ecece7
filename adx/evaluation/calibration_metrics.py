"""The Brier score and the calibration slope of pooled predictions, weighted by subject."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from adx.evaluation.prediction_arrays import PredictionArrays
from adx.methods.one_vs_rest import get_one_vs_rest_classes

PROBABILITY_MARGIN = 1e-12
"""Probabilities are clipped by this much, so that their log odds are finite."""


def compute_brier_score(predictions: pd.DataFrame, classes: Sequence[str]) -> dict[str, float]:
    """Return `brier`, and its standard error over subjects as `brier_std`.

    With two classes it is the mean squared error of the second class's probability, from 0 to 1.
    With more, it is the sum of that error over the classes, from 0 to 2.

    Args:
        predictions: A table with the columns of `predictions.csv`. Its folds are pooled.
        classes: The class names, in label order.
    """
    arrays = PredictionArrays.from_pooled_table(predictions, classes)
    errors = np.square(arrays.probabilities - np.eye(len(classes))[arrays.label])
    errors = errors[:, list(get_one_vs_rest_classes(len(classes)))].sum(axis=1)
    weights = arrays.weights / arrays.weights.sum()
    score = float(weights @ errors)
    error = _compute_standard_error(arrays, weights * (errors - score))
    return {"brier": score, "brier_std": error}


def compute_calibration_slope(
    predictions: pd.DataFrame, classes: Sequence[str]
) -> dict[str, float]:
    """Return `calibration_slope`, and its standard error over subjects as `calibration_slope_std`.

    It is the slope of a logistic regression of the label on the predicted log odds, averaged over
    the one-vs-rest problems. Below 1 the probabilities are too extreme, and above 1 too moderate.

    Args:
        predictions: A table with the columns of `predictions.csv`. Its folds are pooled.
        classes: The class names, in label order.

    Returns:
        An empty dict if a class is absent or perfectly separated, so that no finite slope exists.
    """
    arrays, fits = PredictionArrays.from_pooled_table(predictions, classes), []
    log_odds = logit(arrays.probabilities.clip(PROBABILITY_MARGIN, 1 - PROBABILITY_MARGIN))
    for label in get_one_vs_rest_classes(len(classes)):
        is_positive, scores = arrays.label == label, log_odds[:, label]
        if not _do_ranges_overlap(scores[is_positive], scores[~is_positive]):
            return {}
        fits.append(_fit_slope(scores, is_positive, arrays.weights))
    slopes, influences = zip(*fits, strict=True)
    error = _compute_standard_error(arrays, np.mean(influences, axis=0))
    return {"calibration_slope": float(np.mean(slopes)), "calibration_slope_std": error}


def _do_ranges_overlap(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    if not (first.size and second.size):
        return False
    return bool(first.min() < second.max() and second.min() < first.max())


def _fit_slope(
    scores: NDArray[np.float64], is_positive: NDArray[np.bool_], weights: NDArray[np.float64]
) -> tuple[float, NDArray[np.float64]]:
    """Return the unpenalized slope, and each scan's influence on it, shape (scans,)."""
    scale = scores.std()
    design = np.column_stack([np.ones(len(scores)), (scores - scores.mean()) / scale])
    signs = np.where(is_positive, 1, -1)
    coefficients = minimize(lambda line: -weights @ log_expit(signs * (design @ line)), [0, 0]).x
    fitted = expit(design @ coefficients)
    information = design.T * (weights * fitted * (1 - fitted)) @ design
    influences = design @ np.linalg.pinv(information)[1] * weights * (is_positive - fitted)
    return coefficients[1] / scale, influences / scale


def _compute_standard_error(arrays: PredictionArrays, influences: NDArray[np.float64]) -> float:
    """Return the cluster-robust standard error from each scan's influence, shape (scans,)."""
    by_subject = np.bincount(arrays.subject_index, influences)
    return float(np.sqrt(by_subject @ by_subject * len(by_subject) / max(len(by_subject) - 1, 1)))
