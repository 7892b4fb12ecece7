"""The preprocessing cache, whose entries are keyed by a digest of their inputs."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from adx.imaging.image import Array
from adx.storage.checksums import get_or_build_directory
from adx.storage.hashing import compute_digest
from adx.storage.paths import get_cache_root

VERSION = 5
"""Increment this whenever the same inputs give a different result or file format. It is part of
every key, so releases can share a cache directory."""


def get_cache_directory(stage: str, *inputs: object) -> Path:
    """Return the path of a cache entry, which may not exist yet.

    Args:
        stage: The name of the preprocessing stage.
        *inputs: All values that the result depends on.
    """
    key = compute_digest(VERSION, *inputs)
    return get_cache_root() / "preprocess" / stage / key[:2] / key


def load_or_compute_arrays(directory: Path, compute: Callable[[], list[Array]]) -> list[Array]:
    """Return the arrays of a cache entry.

    Args:
        directory: The cache entry.
        compute: Called if the entry is missing or fails its checksums.
    """
    get_or_build_directory(
        directory, lambda temporary: np.savez_compressed(temporary / "arrays.npz", *compute())
    )
    with np.load(directory / "arrays.npz") as archive:
        return list(archive.values())
