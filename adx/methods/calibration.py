"""The calibration and decision rule of one model, fitted on its validation predictions.

A validation set often has 2 to 30 subjects, so every parameter is regularized. `docs/predict.md`
has the measured effect, and `scripts/calibration_study.py` simulates it.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import fdtri, log_softmax, softmax

Array = NDArray[np.float64]

NO_CLASS = -1
"""The class index of a scan for which no class is predicted."""
BIAS_CONFIDENCE = 0.9
"""The confidence level at which a bias on the validation set shifts the raw threshold."""
PRIOR_LOG_ODDS_SD = 1.2
"""The prior median of the calibrated log odds' standard deviation; an AUC of about 0.8."""
LOG_SCALE_PRIOR_SD = 0.4
OFFSET_PRIOR_SD = 0.1
"""The prior SD of the offsets after bias removal. They matter from about 200 subjects."""
TIE_TOLERANCE = 1e-9
SOFT_LOG_FLOOR = -16.0


@dataclass(frozen=True)
class DecisionRule:
    """Regularized Platt scaling, and a threshold on each calibrated probability.

    The calibrated probabilities are `softmax(scale * log(p) + offsets)`. With two classes this is
    strictly increasing in `p`, so the model's AUC is unchanged.

    Attributes:
        scale: The inverse temperature.
        offsets: Added to the logits, shape (classes,).
        thresholds: Shape (classes,), summing to 1. `fit` sets them to the class prevalences, which
            maximizes the expected balanced accuracy.
    """

    scale: float
    offsets: Array
    thresholds: Array

    @classmethod
    def fit(
        cls, probabilities: Array, labels: NDArray[np.integer], weights: Array, prevalences: Array
    ) -> Self:
        """Fit the rule to a model's validation predictions.

        Args:
            probabilities: The model's output, shape (scans, classes).
            labels: Class indices, shape (scans,). Classes may be absent.
            weights: Shape (scans,). The scans of each subject sum to 1.
            prevalences: The positive class fractions to calibrate for, shape (classes,).
        """
        class_count = len(prevalences)
        subject_counts = np.bincount(labels, weights, class_count)
        is_present = subject_counts > 0
        # Classes have equal weight, and the weights sum to the effective sample size.
        sample_size = is_present.sum() ** 2 / (1 / subject_counts[is_present]).sum()
        balanced_weights = weights / subject_counts[labels] / is_present.sum()
        degrees_of_freedom = max(sample_size - 1, 1)

        scores = _compute_scores(probabilities)
        mean = balanced_weights @ scores
        variance = balanced_weights @ np.square(scores - mean).sum(axis=1)
        variance *= 1 + 1 / degrees_of_freedom

        # Scores have an arbitrary scale, so the prior is on the SD of the calibrated log
        # odds. With few subjects that SD is uncertain, and the prior tends to a scale of 1.
        log_odds_sd = np.sqrt(2 * variance / (class_count - 1))
        prior = np.log(PRIOR_LOG_ODDS_SD / log_odds_sd) if log_odds_sd > 1e-6 else 0.0
        prior *= degrees_of_freedom / (degrees_of_freedom + 1)

        def fit_logits(shift: Array, offset_sd: float) -> tuple[float, Array]:
            """Return the most probable scale and offsets for `scores - shift`."""

            def compute_loss(parameters: Array) -> float:
                log_scale, offsets = parameters[0], parameters[1:]
                logs = log_softmax(np.exp(log_scale) * (scores - shift) + offsets, axis=1)
                penalty = np.square((log_scale - prior) / LOG_SCALE_PRIOR_SD)
                penalty += np.square(offsets / offset_sd).sum()
                log_likelihoods = logs[np.arange(len(labels)), labels]
                return penalty / 2 - sample_size * balanced_weights @ log_likelihoods

            bounds = [(prior - 6, prior + 6), *[(None, None)] * class_count]
            fitted = minimize(compute_loss, [prior, *np.zeros(class_count)], bounds=bounds).x
            return float(np.exp(fitted[0])), fitted[1:] - fitted[1:].mean()

        # The raw threshold moves only by the part of its bias that exceeds the sampling
        # error (the non-negative garrote).
        scale, offsets = fit_logits(mean, np.inf)
        bias = mean - offsets / scale
        critical_value = fdtri(class_count - 1, degrees_of_freedom, BIAS_CONFIDENCE)
        noise, signal = critical_value * variance / sample_size, bias @ bias
        bias *= 1 - noise / signal if is_present.all() and signal > noise else 0
        scale, offsets = fit_logits(bias, OFFSET_PRIOR_SD)
        return cls(scale, offsets - scale * bias + np.log(prevalences), prevalences)

    def calibrate_probabilities(self, probabilities: Array) -> Array:
        """Return calibrated probabilities for a model's output, shape (scans, classes)."""
        return softmax(self.scale * _compute_scores(probabilities) + self.offsets, axis=-1)


def select_classes(probabilities: Array, thresholds: Array) -> NDArray[np.intp]:
    """Return the index of the class with the highest ratio of probability to threshold.

    With two classes, this is the class whose probability exceeds its threshold.

    Args:
        probabilities: Calibrated, shape (scans, classes).
        thresholds: Shape (classes,).

    Returns:
        Shape (scans,), with `NO_CLASS` where the two highest ratios tie.
    """
    ratios = probabilities / thresholds
    second, first = np.sort(ratios, axis=1)[:, -2:].T
    return np.where(first - second > TIE_TOLERANCE, ratios.argmax(axis=1), NO_CLASS)


def _compute_scores(probabilities: Array) -> Array:
    """Return log probabilities, centered over the classes.

    Values below `SOFT_LOG_FLOOR` are compressed: an exact 0 would dominate the fit, and clipping
    would introduce ties.
    """
    logs = np.log(np.asarray(probabilities, np.float64).clip(np.finfo(np.float64).tiny))
    logs = logs.clip(SOFT_LOG_FLOOR) - np.log1p((SOFT_LOG_FLOOR - logs).clip(0))
    return logs - logs.mean(axis=-1, keepdims=True)
