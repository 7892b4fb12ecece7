"""Detect copies of an image, regardless of file format, axis order, scaling and rounding."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from adx.imaging.image import Array

SAMPLE_COUNT = 256
MIN_CORRELATION = 0.999
MAX_DIFFERENCE = 0.01
"""Relative to the intensity range. Rounding to 8 bits gives 0.002, and a repeat scan far more."""


def compute_fingerprint(voxels: Array) -> list[int]:
    """Return the shape of 3-D `voxels`, then intensities from 0 to 999 at fixed central points.

    Runs store fingerprints, so changing the result needs a migration.
    """
    indices = np.random.default_rng(0).uniform(0.2, 0.8, (SAMPLE_COUNT, 3)) * voxels.shape
    values = _normalize_range(voxels[*indices.astype(int).T].astype(np.float64))
    return [*voxels.shape, *(values * 999).astype(int).tolist()]


def find_duplicate_images(
    fingerprints: Mapping[int, Sequence[int]],
    groups: Mapping[int, str],
    read_voxels: Callable[[int], Array],
) -> Iterator[tuple[int, int]]:
    """Yield the pairs of rows that have the same image and different groups.

    The fingerprints select one candidate per scan, which is then compared voxel by voxel.

    Args:
        fingerprints: The result of `compute_fingerprint`, by row.
        groups: A key by row. Rows with equal keys are not compared.
        read_voxels: Returns the volume of a row.
    """
    for rows in _group_by_shape(fingerprints).values():
        samples = _standardize_samples([fingerprints[row] for row in rows])
        codes = np.unique([groups[row] for row in rows], return_inverse=True)[1]
        for index, row in enumerate(rows[1:], start=1):
            correlations = (samples[:index] @ samples[index]) * (codes[:index] != codes[index])
            if correlations.max() > MIN_CORRELATION:
                candidate = rows[correlations.argmax()]
                first, second = (_normalize_range(read_voxels(key)) for key in (candidate, row))
                if np.abs(first - second).max() <= MAX_DIFFERENCE:
                    yield candidate, row


def match_fingerprints(
    queries: Sequence[Sequence[int]], references: Sequence[Sequence[int]]
) -> list[bool]:
    """Return, for each query, whether a reference has its shape and correlated intensities.

    Args:
        queries: The fingerprints to look up.
        references: The fingerprints to search.
    """
    samples = {
        shape: _standardize_samples([references[row] for row in rows])
        for shape, rows in _group_by_shape(dict(enumerate(references))).items()
    }
    return [
        (shape := tuple(query[:3])) in samples
        and bool((samples[shape] @ _standardize_samples([query])[0]).max() > MIN_CORRELATION)
        for query in queries
    ]


def _group_by_shape(fingerprints: Mapping[int, Sequence[int]]) -> dict[tuple[int, ...], list[int]]:
    rows = defaultdict(list)
    for row, fingerprint in fingerprints.items():
        rows[tuple(fingerprint[:3])].append(row)
    return rows


def _standardize_samples(fingerprints: Sequence[Sequence[int]]) -> Array:
    """Return rows whose inner products are the correlations of the fingerprints' intensities."""
    samples = np.array([fingerprint[3:] for fingerprint in fingerprints], np.float32)
    samples -= samples.mean(axis=1, keepdims=True)
    return samples / np.linalg.norm(samples, axis=1, keepdims=True).clip(1e-9)


def _normalize_range(values: Array) -> Array:
    return (values - values.min()) / (np.ptp(values) or 1)
