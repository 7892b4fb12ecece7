"""PIP-Net's out-of-distribution test, which flags a scan whose top class score is low."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

THRESHOLD_PERCENTILE = 5


def compute_percentile_threshold(scores: NDArray[np.floating]) -> float:
    """Return the published threshold for the top scores of one class, shape (scans,)."""
    return float(np.percentile(scores, THRESHOLD_PERCENTILE))


def compute_student_threshold(scores: NDArray[np.floating]) -> float:
    """Return the minimum of the percentile and Student's prediction bound for a new score.

    The 5th percentile of 12 scores exceeds 12% of new scores, not 5%.

    Args:
        scores: Top scores of one class, shape (scans,).
    """
    if (scan_count := len(scores)) < 2:
        return 0.0
    prediction_std = scores.std(ddof=1) * np.sqrt(1 + 1 / scan_count)
    t_quantile = special.stdtrit(scan_count - 1, THRESHOLD_PERCENTILE / 100)
    bound = scores.mean() + t_quantile * prediction_std
    return min(compute_percentile_threshold(scores), float(bound))


THRESHOLD_RULES = {"percentile": compute_percentile_threshold, "student": compute_student_threshold}


def fit_thresholds(scores: NDArray[np.floating], rule: str) -> NDArray[np.float64]:
    """Return the low-score thresholds, shape (classes,).

    A class that never has the top score gets the mean of the other thresholds.

    Args:
        scores: Validation scores, shape (scans, classes).
        rule: A key of `THRESHOLD_RULES`.
    """
    groups = [scores[scores.argmax(axis=1) == label, label] for label in range(scores.shape[1])]
    compute_threshold = THRESHOLD_RULES[rule]
    thresholds = np.array([compute_threshold(group) if len(group) else np.nan for group in groups])
    return np.where(np.isnan(thresholds), np.nanmean(thresholds), thresholds)


def is_below_threshold(scores: NDArray, thresholds: NDArray) -> NDArray[np.bool_]:
    """Return the mask of scans whose top score is below the threshold of its class.

    Args:
        scores: Shape (scans, classes).
        thresholds: Shape (classes,).
    """
    return scores.max(axis=1) < thresholds[scores.argmax(axis=1)]
