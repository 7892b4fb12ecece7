"""Find copies of one fMRI run, even if they start at different volumes."""

from collections.abc import Iterator

import numpy as np
from scipy import fft

from adx.imaging.image import Array
from adx.preprocess.duplicates import BLOCK_SIZE

MIN_COPY_CORRELATION = 0.6
CANDIDATE_COUNT = 3
MAX_CONNECTIVITY_REGION_COUNT = 90
MIN_OVERLAP_VALUE_COUNT = 1000
"""Samples times regions. With fewer, unrelated runs can correlate at some lag by chance."""


def find_copied_runs(series: Array, group_ids: Array) -> Iterator[tuple[int, int]]:
    """Yield the index pairs of runs in different groups that contain the same recording.

    Connectivity does not depend on the first volume, so it selects each run's candidates. Their
    series are then compared at every lag.

    Args:
        series: Z-scores, shape (runs, samples, regions).
        group_ids: Shape (runs,). Runs with equal values are not compared.
    """
    if len(series) < 2:
        return
    connectivity = np.array([_compute_connectivity(run) for run in series])
    connectivity -= connectivity.mean(axis=0)
    connectivity /= np.linalg.norm(connectivity, axis=1, keepdims=True).clip(1e-9)
    codes = np.unique(group_ids, return_inverse=True)[1]
    candidates = set()
    for start in range(0, len(series), BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        similarities = connectivity[block] @ connectivity.T
        similarities[codes[block, None] == codes] = -np.inf
        for index, nearest in enumerate(np.argsort(-similarities)[:, :CANDIDATE_COUNT], start):
            candidates |= {(min(index, other), max(index, other)) for other in nearest.tolist()}
    for first, second in sorted(pair for pair in candidates if codes[pair[0]] != codes[pair[1]]):
        if compute_peak_correlation(series[first], series[second]) > MIN_COPY_CORRELATION:
            yield first, second


def compute_peak_correlation(first: Array, second: Array) -> float:
    """Return the largest correlation of two runs at any lag that leaves half of them overlapping.

    It compares first differences: slow drifts correlate by chance, and depend on the detrending.

    Args:
        first: Shape (samples, regions).
        second: The same shape.
    """
    differences = np.diff([first, second], axis=1)
    sample_count, region_count = differences.shape[1:]
    min_overlap = max(sample_count // 2, MIN_OVERLAP_VALUE_COUNT // region_count)
    max_lag = max(sample_count - min_overlap, 0)
    length = 2 * (sample_count + 1)
    spectra = fft.rfft(differences, length, axis=1)
    lags = np.arange(-max_lag, max_lag + 1)
    products = fft.irfft((spectra[0] * spectra[1].conj()).sum(axis=1), length)[lags]
    energies = np.pad(np.square(differences).sum(axis=2).cumsum(axis=1), [(0, 0), (1, 0)])
    overlap_energies = [
        energy[sample_count + shift.clip(max=0)] - energy[shift.clip(min=0)]
        for energy, shift in zip(energies, (lags, -lags), strict=True)
    ]
    return float((products / np.sqrt(np.prod(overlap_energies, axis=0)).clip(1e-9)).max())


def _compute_connectivity(run: Array) -> Array:
    """Return a run's correlations without the global signal, which only some pipelines remove."""
    global_signal = run.mean(axis=1, keepdims=True)
    residuals = run - global_signal @ np.linalg.lstsq(global_signal, run)[0]
    residuals = residuals[:, :MAX_CONNECTIVITY_REGION_COUNT]
    residuals /= np.linalg.norm(residuals, axis=0).clip(1e-9)
    return (residuals.T @ residuals)[np.triu_indices(residuals.shape[1])]
