"""Segmentation of a T1 brain into fractions of CSF, gray matter and white matter."""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Annotated

import numpy as np

from adx.constraints import Bounds
from adx.imaging.image import Array, Image

TISSUES = ("csf", "grey", "white")
MAX_SAMPLE_COUNT = 20_000
BIN_COUNT = 128


@dataclass(frozen=True, kw_only=True)
class FuzzySegmentation:
    """Fuzzy c-means on one scan's intensities, alternating with a polynomial bias field fit.

    A voxel whose intensity lies between two tissue means is a mixture of those tissues.

    Attributes:
        shading_degree: The degree of the bias field's polynomial; 0 for none.
        pure_tissue_margin: A voxel is pure tissue within this fraction of the distance to the
            adjacent tissue mean, so that noise is not classified as partial volume.
    """

    shading_degree: Annotated[int, Bounds(ge=0, le=4)]
    pure_tissue_margin: Annotated[float, Bounds(ge=0, lt=0.5)]

    def __call__(self, scan: Image, mask: Array) -> dict[str, Array]:
        """Return a map for each of `TISSUES`. The maps sum to 1 inside `mask`, and are 0 outside.

        Args:
            scan: A T1 scan.
            mask: Its boolean brain mask, shape (X, Y, Z).
        """
        values = scan.data[mask]
        # All axes have the same scale, so the ridge penalty keeps the field flat across a slab.
        positions = np.array(np.nonzero(mask), dtype=np.float32)
        positions -= positions.mean(axis=1, keepdims=True)
        positions *= scan.grid.spacing[:, None].astype(np.float32) / 100
        stride = len(values) // MAX_SAMPLE_COUNT + 1
        weights, means = self._fit_bias_field(values[::stride], positions[:, ::stride])
        terms = zip(weights.tolist(), self._list_monomials(), strict=True)
        bias = np.exp(sum(weight * positions[axes].prod(axis=0) for weight, axes in terms))

        margins = np.diff(means) * self.pure_tissue_margin
        knots = np.stack([means[:-1] + margins, means[1:] - margins], axis=1).ravel()
        tissue_index = np.interp(values / bias, knots, [0, 1, 1, 2]).astype(np.float32)
        maps = {name: np.zeros(mask.shape, dtype=np.float32) for name in TISSUES}
        for index, name in enumerate(TISSUES):
            maps[name][mask] = np.maximum(1 - np.abs(tissue_index - index), 0)
        return maps

    def _list_monomials(self) -> list[list[int]]:
        """Return each non-constant monomial as the list of the axes that it multiplies."""
        degrees = range(1, self.shading_degree + 1)
        return [[*axes] for n in degrees for axes in combinations_with_replacement(range(3), n)]

    def _fit_bias_field(self, values: Array, positions: Array) -> tuple[Array, Array]:
        """Return the coefficients of the log bias field, and the tissue means after correction."""
        basis = np.array([positions[axes].prod(axis=0) for axes in self._list_monomials()], float)
        basis = basis.reshape(-1, len(values))
        weights = np.zeros(len(basis))
        means = _estimate_tissue_means(values)
        for _ in range(4 if len(basis) else 0):
            # Only white matter is homogeneous enough to separate the bias field from anatomy.
            is_white = values / np.exp(weights @ basis) > means[1:].mean()
            if not is_white.any():
                break
            terms = basis[:, is_white] - basis[:, is_white].mean(axis=1, keepdims=True)
            ridge = 1e-3 * is_white.sum() * np.eye(len(basis))
            weights = np.linalg.solve(terms @ terms.T + ridge, terms @ np.log(values[is_white]))
            means = _estimate_tissue_means(values / np.exp(weights @ basis))
        return weights, means


def _estimate_tissue_means(values: Array) -> Array:
    """Return the three fuzzy c-means centers of the intensities `values`, in ascending order."""
    white_level = float(np.percentile(values, 95)) or 1.0
    # The upper limit omits vessels and fat.
    counts, edges = np.histogram(values / white_level, BIN_COUNT, (0, 1.25))
    levels = (edges[1:] + edges[:-1]) / 2
    means = np.array([0.2, 0.6, 0.95])
    for _ in range(30):
        membership = 1 / ((levels - means[:, None]) ** 2 + 1e-6)
        weights = (membership / membership.sum(axis=0)) ** 2 * counts
        means = weights @ levels / weights.sum(axis=1)
    return np.sort(means) * white_level
