"""Statistics of the fMRI training series, used to validate new series and to flag outliers."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from adx.errors import InputError
from adx.scans import Scans, Series, is_same_repetition_time


@dataclass(frozen=True)
class SeriesReference:
    """Properties of the training series of a method.

    Attributes:
        names: The region names, in the order of the model's features.
        sample_count: The number of time points per series.
        repetition_time: The median in seconds; NaN if none was recorded.
        connectivity: The mean correlation matrix, shape (regions, regions).
        median_similarity: The median correlation of a series' connectivity with `connectivity`.
    """

    names: list[str]
    sample_count: int = field(metadata={"key": "samples"})
    repetition_time: float
    connectivity: NDArray[np.float64]
    median_similarity: float = field(metadata={"key": "likeness"})

    @classmethod
    def from_scans(cls, train: Scans) -> Self:
        """Compute the statistics of the series of `train`."""
        series = get_series(train)
        correlations = series.compute_cached(_compute_correlations, train.rows)
        times = series.repetition_times[train.rows]
        median_time = float(np.nanmedian(times)) if np.isfinite(times).any() else np.nan
        mean = correlations.mean(axis=0)
        similarity = float(np.median(_compute_similarities(correlations, mean)))
        return cls([*series.names], series.values.shape[1], median_time, mean, similarity)

    def get_region_indices(self, scans: Scans) -> NDArray[np.int64]:
        """Return the index in the series of `scans` of every training region, shape (regions,).

        Raises:
            InputError: If the regions or the sample count differ from those of the training series.
        """
        names, sample_count = get_series(scans).names, get_series(scans).values.shape[1]
        if mismatches := sorted(set(names) ^ set(self.names)):
            raise InputError(
                f"The model was trained on {len(self.names)} regions, and these runs have "
                f"{len(names)}; they differ in {', '.join(mismatches[:6])}. Use the same atlas."
            )
        if sample_count != self.sample_count:
            raise InputError(f"The model reads {self.sample_count} samples, not {sample_count}.")
        return np.array([names.index(name) for name in self.names])

    def flag_outliers(self, scans: Scans) -> NDArray[np.bool_]:
        """Return a mask of the scans with another repetition time or with atypical connectivity."""
        series, order = get_series(scans), self.get_region_indices(scans)
        correlations = series.compute_cached(_compute_correlations, scans.rows)
        correlations = correlations[:, order[:, None], order]
        similarities = _compute_similarities(correlations, self.connectivity)
        times = series.repetition_times[scans.rows]
        is_same_time = [is_same_repetition_time(time, self.repetition_time) for time in times]
        return ~np.array(is_same_time) | (similarities < self.median_similarity / 4)

    def format_warning(self, scans: Scans, index: int) -> str:
        """Return a sentence if a scan's repetition time differs from the training one, else "".

        Args:
            scans: Scans with series.
            index: The index of the scan in `scans`.
        """
        actual = get_series(scans).repetition_times[scans.rows[index]]
        expected = self.repetition_time
        warning = f" Its repetition time is {actual:g} s; the model was trained on {expected:g} s."
        return "" if is_same_repetition_time(actual, expected) else warning


def get_series(scans: Scans) -> Series:
    """Return the series of the whole cohort, which `scans.rows` indexes."""
    assert scans.series, 'A method that reads series must list "series" in `needs`.'
    return scans.series


def _compute_correlations(series: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the correlation matrix of a standardized series of shape (time, regions)."""
    return (series.T @ series / len(series)).astype(np.float32)


def _compute_similarities(correlations: NDArray, mean: NDArray) -> NDArray[np.float64]:
    """Return the Pearson correlation of every matrix's upper triangle with that of `mean`."""
    upper_triangle = np.triu_indices(len(mean), 1)
    vectors = np.vstack([mean[upper_triangle], correlations[:, *upper_triangle]]).astype(np.float64)
    vectors -= vectors.mean(axis=1, keepdims=True)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    return vectors[1:] @ vectors[0]
