"""The mapping from cells of the feature grid to boxes of voxels."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from adx.methods.protocol import Box


class BoxGrid:
    """Equally sized boxes inside a volume, one per cell.

    A box marks the location of a cell; the cell's receptive field can be larger.

    Args:
        shape: Shape of the volume in voxels.
        grid: Number of cells along every axis.
        box_shape: Shape of a box in voxels; clipped to `shape`.
        lattice: Center of the first cell and stride between cells, in voxels. If given, boxes are
            centered on their cells, within the bounds of the volume. Otherwise they are spaced
            evenly across the volume, as published.
    """

    def __init__(
        self,
        shape: Sequence[int],
        grid: Sequence[int],
        box_shape: Sequence[int],
        lattice: tuple[NDArray[np.float64], NDArray[np.int64]] | None = None,
    ) -> None:
        self.shape, self.grid = np.array(shape), tuple(grid)
        self.box_shape = np.minimum(box_shape, shape)
        self.cells = np.arange(np.prod(grid))
        self._starts = []
        for axis, cell_count in enumerate(grid):
            max_start = shape[axis] - self.box_shape[axis]
            if cell_count == 1:
                starts = np.array([max_start // 2])
            elif lattice is None:
                stride = round(max_start / (cell_count - 1))
                starts = np.append(np.arange(cell_count - 1) * stride, max_start)
            else:
                centers = lattice[0][axis] + np.arange(cell_count) * lattice[1][axis]
                starts = np.ceil(centers - self.box_shape[axis] / 2).astype(int)
            self._starts.append(starts.clip(0, max_start))

    @property
    def strides(self) -> list[float]:
        """Median distance between adjacent boxes per axis, in voxels; 0 for a single cell."""
        return [float(np.median(np.diff(row))) if len(row) > 1 else 0.0 for row in self._starts]

    def get_box(self, cell: int) -> Box:
        """Return the box of the cell with the flat index `cell`."""
        return _make_box(self._get_corners(cell), self.box_shape)

    def get_window(self, cell: int, margin: Sequence[int]) -> tuple[Box, Box]:
        """Return a window around a cell's box, and the box relative to that window.

        Windows at the border are shifted into the volume, so that all have the same shape.

        Args:
            cell: Flat index of the cell.
            margin: Voxels to add on both sides, per axis.
        """
        corner = self._get_corners(cell)
        window_shape = np.minimum(self.box_shape + np.multiply(margin, 2), self.shape)
        start = np.clip(corner - np.array(margin), 0, self.shape - window_shape)
        return _make_box(start, window_shape), _make_box(corner - start, self.box_shape)

    def get_centers(self, cells: ArrayLike) -> NDArray[np.float64]:
        """Return the box centers in voxels, shape (..., 3), for flat indices of shape (...)."""
        return self._get_corners(cells) + (self.box_shape - 1) / 2

    def _get_corners(self, cells: ArrayLike) -> NDArray[np.int64]:
        indices = np.unravel_index(np.asarray(cells), self.grid)
        return np.stack([self._starts[axis][index] for axis, index in enumerate(indices)], -1)


def _make_box(corner: NDArray[np.int64], shape: NDArray[np.int64]) -> Box:
    return tuple(map(slice, corner.tolist(), (corner + shape).tolist()))
