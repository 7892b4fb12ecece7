"""The weighted fuzzy membership functions of NEWFM, vectorized over features.

This follows descriptions of Lim 2009 (IEEE TNN 20:522); its text and code were not available.
Features are fitted independently, so all units of a layer are columns of one array.
"""

from dataclasses import dataclass, field
from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.int64]

CLIP_MARGIN = 0.05
"""All memberships are 0 at 0 and 1, so scaled values are clipped this far from both ends."""
BATCH_STEP_COUNT, BATCH_LEARNING_RATE = 20, 0.5
ONLINE_EPOCH_COUNT, ONLINE_LEARNING_RATE = 10, 0.01
_GRID = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class MinMaxScaling:
    """Scaling of each column's training range, `low` to `high`, to [0, 1]; 0.5 if constant."""

    low: Array
    high: Array

    @classmethod
    def from_rows(cls, rows: Array) -> Self:
        """Return the scaling of the columns of `rows`, shape (rows, features)."""
        return cls(rows.min(axis=0), rows.max(axis=0))

    def __call__(self, rows: Array) -> Array:
        """Scale `rows` of shape (rows, features), and clip them to `CLIP_MARGIN`."""
        span = self.high - self.low
        scaled = (rows - self.low) / span.clip(1e-12)
        return np.where(span > 1e-12, scaled.clip(CLIP_MARGIN, 1 - CLIP_MARGIN), 0.5)

    def __getitem__(self, columns: Indices) -> Self:
        return type(self)(self.low[columns], self.high[columns])


@dataclass(frozen=True)
class MembershipFunctions:
    """Three triangles for each class and feature. Both arrays have shape (classes, features, 3).

    Attributes:
        centers: Peak positions. A triangle's base spans the adjacent centers, or 0 and 1.
        weights: Peak heights.
    """

    centers: Array = field(metadata={"key": "centres"})
    weights: Array

    def __getitem__(self, columns: Indices) -> Self:
        return type(self)(self.centers[:, columns], self.weights[:, columns])

    def compute_bounded_sums(self, scaled: Array) -> Array:
        """Return each class's sum of weighted memberships, shape (classes, rows, features).

        The sum is piecewise linear from (0, 0) through the peaks to (1, 0), and at most 1.

        Args:
            scaled: Inputs in [0, 1], shape (rows, features).
        """
        knots, heights = _pad_ends(self.centers, 1)[:, None], _pad_ends(self.weights, 0)[:, None]
        gaps, rises = np.diff(knots).clip(1e-9), np.diff(heights)
        ramps = (
            rises[..., k] * ((scaled - knots[..., k]) / gaps[..., k]).clip(0, 1) for k in range(4)
        )
        return np.maximum(sum(ramps), 0)

    def compute_importance(self) -> Array:
        """Return each feature's non-overlap area measure, averaged over the class pairs."""
        scores = []
        for first, second in combinations(self.compute_bounded_sums(_GRID[:, None]), 2):
            above = np.trapezoid((second - first).clip(0), _GRID, axis=0)
            below = np.trapezoid((first - second).clip(0), _GRID, axis=0)
            scores.append((above + below) ** 2 * (1 + np.exp(-np.abs(above - below))))
        return np.mean(scores, axis=0)

    @property
    def breakpoints(self) -> Array:
        """0, the centers, 1 and their midpoints, ascending, shape (classes, features, 9)."""
        knots = _pad_ends(self.centers, 1)
        return np.insert(knots, [1, 2, 3, 4], (knots[..., 1:] + knots[..., :-1]) / 2, axis=-1)

    def apply_update(self, moments: Array, rate: Array | float) -> Self:
        """Return the membership functions after one batch update.

        The update rule is quadratic in x between adjacent `breakpoints`, so the moments of the
        batch are sufficient statistics.

        Args:
            moments: Means of 1, x and x², with rows above each breakpoint counted as 0, shape
                (3, classes, features, 9).
            rate: Learning rate, broadcastable to (classes, features, 3).
        """
        knots = _pad_ends(self.centers, 1)
        start, gap = np.repeat(knots[..., :-1], 2, -1), np.repeat(np.diff(knots).clip(1e-9), 2, -1)
        fraction, first, second = np.diff(moments)
        # With t as the relative position between two centers, the memberships are 1 - t and t.
        t = (first - start * fraction) / gap
        squared = (second - 2 * start * first + start**2 * fraction) / gap**2
        is_lower_half = np.arange(8) % 2 == 0
        lower_shift = gap * np.where(is_lower_half, t - squared, fraction - 2 * t + squared)
        upper_shift = -gap * np.where(is_lower_half, squared, t - squared)

        def sum_by_center(lower: Array, upper: Array) -> Array:
            return lower[..., 2::2] + lower[..., 3::2] + upper[..., 0:6:2] + upper[..., 1:6:2]

        centers = self.centers + rate * self.weights * sum_by_center(lower_shift, upper_shift)
        weights = self.weights + rate * (sum_by_center(fraction - t, t) - self.weights)
        return type(self)(centers, weights)


def fit_membership_functions(
    scaled: Array, counts: Array, rng: np.random.RandomState | None = None
) -> MembershipFunctions:
    """Fit the membership functions of each class to the rows of that class.

    Args:
        scaled: Inputs in [0, 1], shape (rows, features).
        counts: Weight of each row in each class, shape (classes, rows, 1 or features).
        rng: Shuffles the rows for online updates; None selects full-batch updates.
    """
    centers = np.tile([0.25, 0.5, 0.75], (len(counts), scaled.shape[1], 1))
    model = MembershipFunctions(centers, np.full_like(centers, 0.5))
    if rng is None:
        return _fit_batches(model, scaled, counts)
    rates = ONLINE_LEARNING_RATE * counts / counts.max()
    for row in np.concatenate([rng.permutation(len(scaled)) for _ in range(ONLINE_EPOCH_COUNT)]):
        x = scaled[row, :, None]
        moments = (x <= model.breakpoints) * np.power.outer(x, [0, 1, 2]).T[:, :, :, None]
        model = model.apply_update(moments, rates[:, row, :, None])
    return model


def _fit_batches(model: MembershipFunctions, scaled: Array, counts: Array) -> MembershipFunctions:
    """Run the batch schedule. Each step looks up its moments in cumulative sums of sorted rows."""
    order = scaled.T.argsort(axis=1)
    x = np.take_along_axis(scaled.T, order, axis=1)
    weights = (counts / counts.sum(axis=1, keepdims=True).clip(1e-300)).swapaxes(1, 2)
    weights = np.take_along_axis(weights, order[None], axis=2)
    cumulative = np.zeros((3, len(counts), len(x), len(scaled) + 1))
    for power in range(3):
        np.cumsum(weights * x**power, axis=-1, out=cumulative[power, ..., 1:])
    column = np.arange(len(x))[:, None]
    # Offsetting each column by its index lets one search cover all columns.
    offset_x, classes = (x + column).ravel(), np.arange(len(counts))[:, None, None]
    for _ in range(BATCH_STEP_COUNT):
        indices = offset_x.searchsorted(model.breakpoints + column) - column * len(scaled)
        model = model.apply_update(cumulative[:, classes, column, indices], BATCH_LEARNING_RATE)
    return model


def defuzzify_scores(scores: Array) -> Array:
    """Normalize `scores` of shape (classes, ...) to sum to 1; uniform where all are 0.

    For two classes, the second result is the Takagi-Sugeno output with consequents 0 and 1.
    """
    total = scores.sum(axis=0)
    return np.where(total > 0, scores / np.where(total > 0, total, 1), 1 / len(scores))


def build_class_counts(labels: NDArray, weights: Array, class_count: int) -> Array:
    """Return the `counts` for `fit_membership_functions`, shape (classes, rows, 1).

    Args:
        labels: Class index of each row, shape (rows,).
        weights: Weight of each row, shape (rows,).
        class_count: Number of classes.
    """
    return (np.equal.outer(np.arange(class_count), labels) * weights)[..., None]


def argsort_descending(scores: Array) -> Indices:
    """Return a stable descending argsort of the last axis, ignoring differences below 1e-12."""
    return np.argsort(-scores.round(12), axis=-1, kind="stable")


def _pad_ends(values: Array, last: float) -> Array:
    edge = np.zeros((*values.shape[:-1], 1))
    return np.concatenate([edge, values, edge + last], axis=-1)
