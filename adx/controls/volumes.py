"""Lazy transformations of preprocessed volumes for the `outline` and `planted` controls."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import cdist

from adx.controls.config import ControlConfig
from adx.controls.spheres import sample_center, sample_radius
from adx.errors import InputError
from adx.scans import Scans, Volume

Array = NDArray[np.floating]
CSF_VALUES: dict[Volume, float] = {"image": 0.2, "grey": 0.0, "white": 0.0, "csf": 1.0}
"""The value of each volume in a voxel of pure CSF."""
EDGE_WIDTH_MM = 4.0


@dataclass(frozen=True)
class _LazyArray:
    """A cohort array that computes rows on access. It supports an index or a list of indices."""

    shape: tuple[int, ...]
    compute_row: Callable[[int], Array]

    dtype: ClassVar = np.dtype(np.float16)

    def __getitem__(self, rows: Any) -> Array:
        values = np.stack([self.compute_row(row) for row in np.atleast_1d(rows).tolist()])
        return (values if np.ndim(rows) else values[0]).astype(self.dtype)


def _make_lazy_array(scans: Scans, compute_row: Callable[[int], Array]) -> Array:
    return cast(Array, _LazyArray((len(scans), *scans.shape), compute_row))


def replace_with_brain_masks(scans: Scans, masks: Array) -> Scans:
    """Return `scans` with images and tissue maps set to the brain mask, and Jacobians set to 1.

    Args:
        scans: The whole cohort. Its `guide` and `lesion` volumes are not changed.
        masks: Brain masks, shape (scans, X, Y, Z).
    """
    outlines = _make_lazy_array(scans, lambda row: masks[row] > 0.5)
    ones = _make_lazy_array(scans, lambda row: np.ones(scans.shape))
    volumes = dict(scans.volumes)
    for name in volumes.keys() - {"guide", "lesion"}:
        volumes[name] = ones if name.endswith("jacobian") else outlines
    return replace(scans, volumes=volumes)


def plant_lesions(
    scans: Scans, masks: Array, control: ControlConfig, get_coordinates: Callable[[int], Array]
) -> Scans:
    """Return `scans` with a lesion in the second class, and its ground-truth map as `lesion`.

    Args:
        scans: The whole cohort.
        masks: Brain masks, shape (scans, X, Y, Z).
        control: The position, radius and strength of the lesion.
        get_coordinates: Maps a row index to template coordinates in mm, shape (3, X, Y, Z).

    Raises:
        InputError: The lesion does not intersect the brain.
    """

    def get_points(row: int) -> Array:
        return get_coordinates(row).reshape(3, -1).T

    def select_centers(subject: str) -> Array:
        if control.placement == "fixed":
            return np.reshape(control.centres, (-1, 3))
        first_row = int(np.argmax(scans.subjects == subject))  # All visits share one center.
        brain_points = get_points(first_row)[masks[first_row].ravel() > 0.5]
        return sample_center(control, subject, brain_points, max(scans.spacing))[None]

    @lru_cache(maxsize=4096)
    def compute_sparse_lesion(row: int) -> tuple[NDArray[np.intp], Array]:
        points, subject = get_points(row), str(scans.subjects[row])
        distances = cdist(points, select_centers(subject)).min(axis=1, initial=np.inf)
        depth = sample_radius(control, subject) - distances
        weights = (depth / EDGE_WIDTH_MM + 0.5).clip(0, 1) * masks[row].ravel()
        return np.flatnonzero(weights), control.strength * weights[weights > 0]

    def compute_lesion(row: int) -> Array:
        loss = np.zeros(scans.shape, np.float32)
        if scans.labels[row]:
            np.put(loss, *compute_sparse_lesion(row))
        return loss

    def apply_lesion(name: Volume, row: int) -> Array:
        values = scans.volumes[name][row].astype(np.float32)
        csf = np.minimum(values, CSF_VALUES[name]) if name == "image" else CSF_VALUES[name]
        return values + compute_lesion(row) * (csf - values)

    if not compute_lesion(int(scans.labels.argmax())).any():
        raise InputError("The lesion lies outside the brain masks. Change control.centres.")
    volumes = {**scans.volumes, "mask": masks, "lesion": _make_lazy_array(scans, compute_lesion)}
    for name in CSF_VALUES.keys() & scans.volumes.keys():
        volumes[name] = _make_lazy_array(scans, partial(apply_lesion, name))
    return replace(scans, volumes=volumes)
