"""Images and voxel grids in RAS millimeters, with linear interpolation."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec, voxel_sizes
from numpy.typing import NDArray
from scipy import ndimage

Array = NDArray[Any]


def transform_points(matrix: Array, points: Array) -> Array:
    """Return the transformed points, shape (3, ...).

    Args:
        matrix: An affine matrix, shape (4, 4).
        points: Coordinates, shape (3, ...).
    """
    linear = np.tensordot(matrix[:3, :3].astype(np.float32), points, axes=1)
    return linear + matrix[:3, 3].astype(np.float32).reshape(3, *[1] * (points.ndim - 1))


@dataclass(frozen=True, eq=False)
class Grid:
    """A voxel grid.

    Attributes:
        shape: The voxel count along each axis.
        affine: Maps voxel indices to millimeters, shape (4, 4).
    """

    shape: tuple[int, ...]
    affine: Array

    @property
    def spacing(self) -> Array:
        """The voxel size along each axis, in mm."""
        return voxel_sizes(self.affine)

    @property
    def extent(self) -> Array:
        """The field of view along each axis, in mm."""
        return self.spacing * self.shape

    @property
    def thinnest_axis(self) -> int:
        """The axis with the smallest extent, which is normal to the slices of a slab."""
        return int(self.extent.argmin())

    def compute_coordinates(self, transform: Array | None = None) -> Array:
        """Return the voxel centers in mm, shape (3, X, Y, Z), after an optional (4, 4) affine."""
        points = transform_points(self.affine, np.indices(self.shape, dtype=np.float32))
        return points if transform is None else transform_points(transform, points)

    def compute_strides(self, spacing: float) -> Array:
        """Return the index step along each axis that is closest to `spacing` mm, at least 1."""
        return np.maximum(np.round(spacing / self.spacing), 1).astype(int)

    def change_spacing(self, spacing: float) -> "Grid":
        """Return the largest concentric grid of isotropic `spacing` mm that fits in this one."""
        step = spacing / self.spacing
        shape = np.maximum(np.floor(self.shape / step + 1e-3), 1).astype(int)
        origin = (np.array(self.shape) - 1 - (shape - 1) * step) / 2
        return Grid(tuple(shape.tolist()), self.affine @ from_matvec(np.diag(step), origin))

    def coarsen_spacing(self, min_spacing: float) -> "Grid":
        """Return an isotropic grid at `min_spacing` mm, or at the finest spacing if larger."""
        return self.change_spacing(max(min_spacing, self.spacing.min()))

    def __getitem__(self, box: tuple[slice, ...]) -> "Grid":
        spans = [range(size)[part] for size, part in zip(self.shape, box, strict=True)]
        starts, steps = [span.start for span in spans], [span.step for span in spans]
        return Grid(tuple(map(len, spans)), self.affine @ from_matvec(np.diag(steps), starts))

    def is_close_to(self, other: "Grid") -> bool:
        """Return whether two grids are equal within the rounding error of a header."""
        return self.shape == other.shape and np.allclose(self.affine, other.affine, atol=0.01)

    def __str__(self) -> str:
        origin = ", ".join(f"{value:g}" for value in self.affine[:3, 3].round(2))
        return f"{'x'.join(map(str, self.shape))} voxels from ({origin}) mm"


@dataclass(frozen=True, eq=False)
class Image:
    """A volume with its position in space.

    Attributes:
        data: The voxel values, shape (X, Y, Z).
        affine: Maps voxel indices to millimeters, shape (4, 4).
    """

    data: Array
    affine: Array

    @property
    def grid(self) -> Grid:
        return Grid(self.data.shape, self.affine)

    @property
    def center_of_mass(self) -> Array:
        """The intensity-weighted centroid in mm, shape (3,)."""
        return self.affine[:3] @ [*ndimage.center_of_mass(self.data), 1]

    def like(self, data: Array) -> Self:
        """Return an image of `data`, shape (X, Y, Z), with the same affine."""
        return type(self)(data, self.affine)

    def __getitem__(self, box: tuple[slice, ...]) -> Self:
        return type(self)(self.data[box], self.grid[box].affine)

    def apply_mask(self, mask: Array) -> Self:
        """Return the image multiplied by a binary or fractional `mask` of shape (X, Y, Z)."""
        return self.like(self.data * mask)

    def crop_to_mask(self, mask: Array) -> Self:
        """Apply a boolean `mask`, shape (X, Y, Z), and crop to it with a margin of 4 voxels."""
        return self.apply_mask(mask)[compute_bounding_box(mask, 4)]

    def sample_points(self, points: Array, spacing: float = 0) -> Array:
        """Interpolate linearly, with 0 outside the field of view.

        Args:
            points: Coordinates in mm, shape (3, ...).
            spacing: The distance between the points in mm, which sets the anti-aliasing filter.

        Returns:
            The values, shape (...).
        """
        data = self._apply_antialiasing(spacing)
        indices = transform_points(np.linalg.inv(self.affine), points)
        values = ndimage.map_coordinates(data, indices, order=1, mode="nearest")
        for index, size in zip(indices, data.shape, strict=True):
            values[np.abs(index - (size - 1) / 2) > size / 2] = 0
        return values

    def resample_to_grid(self, grid: Grid, transform: Array | None = None) -> Self:
        """Resample with anti-aliasing.

        Args:
            grid: The target grid.
            transform: Maps the space of `grid` to that of the image, shape (4, 4). None if the
                spaces are the same.
        """
        data = self.sample_points(grid.compute_coordinates(transform), grid.spacing.min())
        return type(self)(data, grid.affine)

    def resample_axis_aligned(self, grid: Grid) -> Self:
        """Resample separably, which is much faster, onto a `grid` with parallel axes.

        Outside the field of view, the edge values are repeated.
        """
        to_index = np.linalg.inv(self.affine) @ grid.affine
        data = self._apply_antialiasing(grid.spacing)
        for axis, size in enumerate(grid.shape):
            target = to_index[axis, axis] * np.arange(size) + to_index[axis, 3]
            source = np.arange(data.shape[0])
            weights = np.maximum(1 - np.abs(target.clip(0, source[-1]) - source[:, None]), 0)
            data = np.tensordot(data, weights.astype(np.float32), axes=(0, 0))
        return type(self)(data, grid.affine)

    def _apply_antialiasing(self, spacing: Array | float) -> Array:
        sigma = np.maximum(spacing / self.grid.spacing - 1, 0) / 2
        data = self.data.astype(np.float32, copy=False)
        return ndimage.gaussian_filter(data, sigma, mode="nearest", truncate=3)

    def save(self, path: Path) -> None:
        """Write a float32 NIfTI file whose qform equals its sform."""
        image = nib.Nifti1Image(self.data.astype(np.float32), self.affine)
        image.set_qform(self.affine, code="aligned")
        image.header.set_xyzt_units("mm")
        image.to_filename(path)


def compute_bounding_box(mask: Array, margin: Array | int = 0) -> tuple[slice, ...]:
    """Return the slices that enclose a mask.

    Args:
        mask: Shape (X, Y, Z), with at least one nonzero voxel.
        margin: Voxels to add on both sides; a scalar, or one value per axis.
    """
    box = []
    for axis, padding in enumerate(np.broadcast_to(np.ceil(margin).astype(int), 3)):
        (indices,) = np.nonzero(mask.any(axis=tuple({0, 1, 2} - {axis})))
        box.append(slice(max(indices[0] - padding, 0), indices[-1] + 1 + padding))
    return tuple(box)
