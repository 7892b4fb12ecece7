"""Validation scores of a network after an epoch, and the sort key that selects the best epoch."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from adx.scans import Scans, compute_balanced_weights


def compute_validation_scores(
    scans: Scans, log_probabilities: NDArray[np.float64]
) -> dict[str, float]:
    """Return `loss` and `balanced_accuracy`, weighting classes, and subjects within them, equally.

    Args:
        scans: The validation scans.
        log_probabilities: Shape (scans, classes).
    """
    losses = -log_probabilities[np.arange(len(scans)), scans.labels]
    is_correct = log_probabilities.argmax(axis=1) == scans.labels
    weights = compute_balanced_weights(scans)
    return {
        "loss": float(np.average(losses, weights=weights)),
        "balanced_accuracy": float(np.average(is_correct, weights=weights)),
    }


def compute_selection_score(criterion: str, epoch: int, scores: Mapping[str, float]) -> float:
    """Return the sort key of an epoch. Larger is better.

    Args:
        criterion: `last`, `loss`, or the name of a score to maximize.
        epoch: The epoch number.
        scores: The epoch's validation scores.
    """
    if criterion == "last":
        return epoch
    # Rounding prevents the summation order from breaking a tie.
    return -scores["loss"] if criterion == "loss" else round(scores[criterion], 9)
