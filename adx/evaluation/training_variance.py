"""The variance that overlapping training sets add to a cross-validated score.

A test subject of one fold is in the training sets of the other folds, so the folds' errors are
correlated, and a variance over test subjects is too small (Bates, Hastie and Tibshirani 2024).
Nadeau and Bengio (2003) multiply it by `1 + J * n_test / n_train` for J folds. Only the part of a
prediction that depends on the training sample can be correlated in this way, so adx applies their
term to that part, which it measures on the subjects that two folds' models both predicted.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class OverlapCorrection:
    """The correction of one score. The default, for a fixed model, changes nothing.

    Attributes:
        test_train_ratio: Nadeau and Bengio's `J * n_test / n_train`.
        instability: The fraction of the variance over test subjects that depends on the training
            sample or the seed: 0 for a fixed model, 1 for one that has learned only noise.
    """

    test_train_ratio: float = 0.0
    instability: float = 0.0

    @property
    def variance_factor(self) -> float:
        """The multiplier of the variance over test subjects."""
        return 1 + self.test_train_ratio * self.instability


def get_max_overlap(fold_count: int) -> OverlapCorrection:
    """Return Nadeau and Bengio's full correction, for models whose instability is unknown."""
    if fold_count < 2:
        return OverlapCorrection()
    return OverlapCorrection(fold_count / (fold_count - 1), 1.0)


def estimate_overlap(
    scores: NDArray[np.float64], fold_count: int, validation_fraction: float
) -> OverlapCorrection:
    """Return the correction for the scores of one cross-validation.

    If two folds' training sets have a fraction `s` in common, their models' within-class scores
    correlate at `1 - instability * (1 - s)`, to first order. This solves for `instability`.

    Args:
        scores: Every subject's mean test or validation probability, shape (scored classes, folds,
            true classes, subjects); NaN where a fold's model did not predict the subject.
        fold_count: The number of test folds, at least 2.
        validation_fraction: The fraction of a fold's non-test subjects used for validation.
    """
    shared_fraction = max(1 - validation_fraction, 0) * (fold_count - 2) / (fold_count - 1)
    instability = (1 - _compute_score_correlation(scores)) / (1 - shared_fraction)
    return replace(get_max_overlap(fold_count), instability=min(float(instability), 1.0))


def _compute_score_correlation(scores: NDArray[np.float64]) -> float:
    """Return the within-class correlation between the scores of two folds' models; 0 if unknown.

    It is Kendall's tau-b over all pairs of folds, which no fold's calibration changes, converted to
    Pearson's correlation by Greiner's relation.
    """
    products = np.zeros((2, 2))
    for class_scores in scores:
        for fold in range(1, len(class_scores)):
            pairs = np.array(np.broadcast_arrays(class_scores[fold], class_scores[:fold]))
            is_missing = np.isnan(pairs.sum(axis=0))
            pairs[:, is_missing] = np.nan
            indices = is_missing.argsort()[None, ..., : (~is_missing).sum(axis=-1).max()]
            pairs = np.take_along_axis(pairs, indices, axis=-1)
            is_above = pairs[..., None] > pairs[..., None, :]
            signs = (1.0 * is_above - is_above.swapaxes(-1, -2)).reshape(2, -1)
            products += signs @ signs.T
    norm = np.sqrt(products.diagonal().prod())
    return float(np.sin(np.pi / 2 * products[0, 1] / norm)) if norm else 0.0
