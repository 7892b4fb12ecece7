"""Estimates with per-subject influence values, and their confidence intervals and tests."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from adx.evaluation.training_variance import OverlapCorrection

CONFIDENCE_LEVEL = 0.95
_TOLERANCE = 1e-12


@dataclass(frozen=True)
class Estimate:
    """A score from 0 to 1, or the difference of two.

    Attributes:
        value: The point estimate.
        influence: The first-order effect of every subject on `value`, shape (subjects,). The sum of
            squares is the variance over cohorts, with the trained models held fixed.
        subject_count: The number of subjects in the smallest class that the score depends on.
        training_variances: Per configuration with several runs: the variance that retraining adds,
            the between-run variance of the mean, and the degrees of freedom of the latter.
        overlap: The correction for overlapping training sets.
    """

    value: float
    influence: NDArray[np.float64]
    subject_count: int
    training_variances: tuple[tuple[float, float, int], ...] = ()
    overlap: OverlapCorrection = field(default_factory=OverlapCorrection)

    @property
    def test_variance(self) -> float:
        """The variance over test subjects, with the trained models held fixed."""
        return float(self.influence @ self.influence)

    @property
    def standard_error(self) -> float:
        """The standard error; NaN if a class has fewer than two subjects."""
        if self.subject_count < 2:
            return np.nan
        excess_variance = sum(variance for variance, _, _ in self.training_variances)
        return float(np.sqrt(self.test_variance * self.overlap.variance_factor + excess_variance))

    @property
    def degrees_of_freedom(self) -> float:
        """The degrees of freedom of `standard_error`, by Satterthwaite's rule."""
        if not self.training_variances:
            return self.subject_count - 1
        terms = [(variance, degrees) for _, variance, degrees in self.training_variances]
        remainder = self.standard_error**2 - sum(variance for variance, _ in terms)
        terms.append((remainder, max(self.subject_count - 1, 1)))
        return self.standard_error**4 / sum(variance**2 / degrees for variance, degrees in terms)

    def compute_interval(self) -> tuple[float, float]:
        """Return the 95% Wilson interval of a score, at the sample size with the same error.

        Within half a subject of 0 or 1 the standard error is uninformative, and the sample size is
        interpolated toward `subject_count`. A perfect score thus gets the interval of a proportion
        of 1 instead of a zero-width interval.
        """
        variance, count = self.value * (1 - self.value), max(self.subject_count, 1)
        deficit = max(0.5 / count - variance, 0)
        inverse_size = (self.standard_error**2 + deficit / count) / (variance + deficit)
        shrinkage = self._compute_critical_value() ** 2 * inverse_size
        center, margin = self.value + shrinkage / 2, np.sqrt(shrinkage * (variance + shrinkage / 4))
        bounds = np.array([center - margin, center + margin]) / (1 + shrinkage)
        low, high = bounds.clip(0, 1).tolist()
        return low, high

    def compute_margin(self) -> float:
        """Return half the width of a difference's 95% interval."""
        return self._compute_critical_value() * self.standard_error

    def compute_p_value(self) -> float:
        """Return the two-sided p-value of a difference, by Student's t."""
        if self.standard_error < _TOLERANCE:  # All differences are equal: use the sign test.
            return 1.0 if abs(self.value) < _TOLERANCE else 0.5 ** (self.subject_count - 1)
        return float(2 * stdtr(self.degrees_of_freedom, -abs(self.value) / self.standard_error))

    def __sub__(self, other: Self) -> Self:
        difference = type(self)(
            self.value - other.value,
            self.influence - other.influence,
            min(self.subject_count, other.subject_count),
            self.training_variances + other.training_variances,
        )
        # The training-dependent variances add, but cannot exceed the variance of the difference.
        variance = sum(term.overlap.instability * term.test_variance for term in (self, other))
        instability = min(variance / max(difference.test_variance, _TOLERANCE), 1.0)
        ratio = max(self.overlap.test_train_ratio, other.overlap.test_train_ratio)
        return replace(difference, overlap=OverlapCorrection(ratio, instability))

    def _compute_critical_value(self) -> float:
        return float(stdtrit(self.degrees_of_freedom, (1 + CONFIDENCE_LEVEL) / 2))


def average_estimates(
    estimates: Sequence[Estimate], weights: Sequence[float] | None = None
) -> Estimate:
    """Return the weighted mean of estimates. Its `subject_count` is the minimum of theirs.

    Args:
        estimates: Estimates on the same subject list.
        weights: One per estimate; equal by default.
    """
    if len(estimates) == 1:
        return estimates[0]
    ratio = max(estimate.overlap.test_train_ratio for estimate in estimates)
    instabilities = [estimate.overlap.instability for estimate in estimates]
    return Estimate(
        float(np.average([estimate.value for estimate in estimates], weights=weights)),
        np.average([estimate.influence for estimate in estimates], axis=0, weights=weights),
        min(estimate.subject_count for estimate in estimates),
        overlap=OverlapCorrection(ratio, float(np.average(instabilities, weights=weights))),
    )


def average_replicates(estimates: Sequence[Estimate], weights: Sequence[float]) -> Estimate:
    """Return the weighted mean over the runs of one configuration, with its training variance.

    The training variance is the between-run variance minus the part that is explained by the
    differences between the runs' influence values.

    Args:
        estimates: One per run, on the same subject list.
        weights: One per run.
    """
    if len(estimates) == 1:
        return estimates[0]
    run_variance = np.var([estimate.value for estimate in estimates], ddof=1)
    test_variance = np.var([estimate.influence for estimate in estimates], axis=0, ddof=1).sum()
    scale = np.square(weights).sum() / sum(weights) ** 2
    excess_variance = float((run_variance - test_variance) * scale)
    term = excess_variance, float(run_variance * scale), len(estimates) - 1
    terms = (term,) if excess_variance > _TOLERANCE else ()
    return replace(average_estimates(estimates, weights), training_variances=terms)


def adjust_p_values_holm(p_values: Sequence[float], family_size: int) -> NDArray[np.float64]:
    """Return p-values adjusted by Holm's step-down method.

    Args:
        p_values: Those of a subset of the family's tests. NaN stays NaN.
        family_size: The number of tests in the family, at least `len(p_values)`.
    """
    order = np.argsort(p_values)
    scaled_values = np.asarray(p_values, float)[order] * (family_size - np.arange(len(order)))
    return np.maximum.accumulate(scaled_values).clip(max=1)[np.argsort(order)]
