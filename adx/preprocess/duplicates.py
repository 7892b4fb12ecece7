"""Detect a subject that appears under two ids, from the anatomical descriptors of the scans."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adx.cohort.identifiers import make_subject_key
from adx.imaging.image import Array

MIN_SIMILARITY = 0.5
NEIGHBOR_RANK = 20
"""The rank of the neighbor that represents unrelated subjects. It limits the matches per scan."""
FALLBACK_REFERENCE_DISTANCE = 0.3
"""For a registered scan with no third scan to compare. Unrelated real brains are at about 0.7."""
BLOCK_SIZE = 1024

type Twins = Sequence[Sequence[str]]
"""The value of `data.twins`: groups of ids that are different subjects with the same anatomy."""


class Match(NamedTuple):
    """Two scans of one subject, as indices with `first < second`, and their similarity."""

    first: int
    second: int
    similarity: float


def find_matches(
    descriptors: Array,
    subjects: Array,
    *,
    is_registered: bool = False,
    min_similarity: float = MIN_SIMILARITY,
) -> list[Match]:
    """Return the pairs of scans that have different ids and the same anatomy, most similar first.

    The similarity is `1 - distance / reference`, with the cosine distance. A scan's reference is
    its distance to its `NEIGHBOR_RANK`th nearest scan of another id, or to the median one in a
    small cohort, and a pair takes the smaller of its two. Unrelated scans therefore score about 0
    regardless of the cohort's size, resolution and shared anatomy, and copies score 1.

    Args:
        descriptors: Shape (scans, features). A row of zeros matches nothing.
        subjects: Each scan's id, shape (scans,).
        is_registered: Whether adx registered the scans, so that distances have a known scale.
        min_similarity: The threshold of a match.
    """
    indices = np.flatnonzero(descriptors.any(axis=1))
    vectors = descriptors[indices].astype(np.float32)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    codes, scan_counts = np.unique(subjects[indices], return_inverse=True, return_counts=True)[1:]
    other_counts = len(indices) - scan_counts[codes]
    ranks = np.minimum(other_counts // 2, NEIGHBOR_RANK)
    references = np.zeros(len(indices))
    candidates: list[tuple[int, int, float]] = []
    for start in range(0, len(indices), BLOCK_SIZE):
        block = slice(start, start + BLOCK_SIZE)
        distances = (1 - vectors[block] @ vectors.T).clip(0)
        distances[codes[block, None] == codes] = np.inf
        nearest = np.sort(np.partition(distances, ranks.max())[:, : ranks.max() + 1])
        references[block] = np.where(
            other_counts[block] > 1,
            nearest[np.arange(len(nearest)), ranks[block]],
            FALLBACK_REFERENCE_DISTANCE * is_registered,
        )
        is_near = distances < (1 - min_similarity) * references[block, None]
        rows, columns = np.nonzero(np.triu(is_near, start))
        candidates += zip(start + rows, columns, distances[rows, columns], strict=True)
    matches = [
        Match(int(indices[first]), int(indices[second]), float(1 - distance / reference))
        for first, second, distance in candidates
        if distance < (1 - min_similarity) * (reference := references[[first, second]].min())
    ]
    return sorted(matches, key=lambda match: -match.similarity)


def are_twins(first: str, second: str, twins: Twins) -> bool:
    """Return whether two subjects are declared twins.

    Args:
        first: A subject id.
        second: Another subject id.
        twins: The value of `data.twins`.
    """
    pair = {make_subject_key(first), make_subject_key(second)}
    return any(pair <= set(map(make_subject_key, group)) for group in twins)


def format_twins_override(twins: Twins) -> str:
    """Return the command-line argument that sets `data.twins`, quoted for Hydra and the shell."""

    def quote_id(subject: str) -> str:
        is_plain = re.fullmatch(r"[A-Za-z][\w-]*\d|0\d+|\d+_S_\d+", subject, re.ASCII)
        return subject if is_plain else '"' + subject.replace('"', r"\"") + '"'

    groups = dict.fromkeys(f"[{','.join(map(quote_id, group))}]" for group in twins)
    return shlex.quote(f"data.twins=[{','.join(groups)}]")
