"""ADASYN oversampling (He et al. 2008), as index pairs, so that Jacobians can be interpolated too.

imbalanced-learn returns the new samples without their parents, and leaves the classes unequal.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class InterpolatedSamples:
    """Linear interpolations between pairs of scans. Each array has shape (samples,).

    Attributes:
        first: Index of the first parent scan.
        second: Index of the second parent scan.
        fraction: Weight of the second parent, in [0, 1).
    """

    first: NDArray[np.int64]
    second: NDArray[np.int64]
    fraction: NDArray[np.float64]

    @classmethod
    def from_scan_count(cls, scan_count: int) -> Self:
        """Return one sample per scan, without interpolation."""
        return cls(np.arange(scan_count), np.arange(scan_count), np.zeros(scan_count))


def oversample_adasyn(
    features: NDArray[np.floating],
    labels: NDArray[np.int64],
    neighbor_count: int,
    rng: np.random.Generator,
) -> InterpolatedSamples:
    """Return the original scans, then synthetic samples that make all classes equal in size.

    A scan's number of synthetic samples is proportional to its neighbors from other classes.

    Args:
        features: The vectors whose distances define the neighbors, shape (scans, features).
        labels: Class indices, shape (scans,).
        neighbor_count: Number of nearest neighbors.
        rng: The generator of the second parents and the fractions.
    """
    centered = features - features.mean(axis=0)
    gram_matrix = (centered @ centered.T).astype(np.float64)
    distances = gram_matrix.diagonal() - 2 * gram_matrix  # Squared, minus a constant per row.
    np.fill_diagonal(distances, np.inf)
    neighbors = distances.argsort(axis=1, kind="stable")[:, :-1]
    class_sizes = np.bincount(labels)
    first, second = list(range(len(labels))), list(range(len(labels)))
    for label in np.flatnonzero(class_sizes):
        indices = np.flatnonzero(labels == label)
        other_class_counts = (labels[neighbors[indices, :neighbor_count]] != label).sum(axis=1)
        sample_counts = _apportion_total(class_sizes.max() - len(indices), other_class_counts)
        for index, sample_count in zip(indices, sample_counts, strict=True):
            candidates = neighbors[index][labels[neighbors[index]] == label][:neighbor_count]
            first.extend([index] * sample_count)
            second.extend(rng.choice(candidates if len(candidates) else [index], sample_count))
    fractions = np.r_[np.zeros(len(labels)), rng.random(len(first) - len(labels))]
    return InterpolatedSamples(np.array(first), np.array(second), fractions)


def _apportion_total(total: int, weights: NDArray[np.int64]) -> NDArray[np.int64]:
    """Split `total` by largest remainder, with ties to the lower index; evenly for zero weights."""
    weights = weights if weights.any() else np.ones_like(weights)
    counts, remainders = np.divmod(total * weights, weights.sum())
    counts[np.argsort(-remainders, kind="stable")[: total - counts.sum()]] += 1
    return counts
