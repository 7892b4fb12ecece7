"""Transforms between the three spaces of a scan: its native space, the template and the output."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from adx.imaging.image import Array, Grid, Image, transform_points


@dataclass(frozen=True)
class SpatialTransforms:
    """The transforms of one scan.

    Attributes:
        scan_grid: The scan's native grid, with its axes in RAS order.
        output_grid: The grid of the preprocessed volumes.
        template_to_scan: The affine matrix from the template to the scan, shape (4, 4).
        output_to_scan: The affine matrix from the output space to the scan, shape (4, 4).
        warp: For a warped image, the displacement field that is applied before `output_to_scan`,
            and its inverse.
    """

    scan_grid: Grid
    output_grid: Grid
    template_to_scan: Array
    output_to_scan: Array
    warp: tuple[Image, Image] | None = None

    def compute_scan_coordinates(self) -> Array:
        """Return the scan coordinates of each output voxel in mm, shape (3, X, Y, Z)."""
        points = self.output_grid.compute_coordinates()
        points = _displace_points(points, self.warp[0]) if self.warp else points
        return transform_points(self.output_to_scan, points)

    def compute_template_coordinates(self) -> Array:
        """Return the template coordinates of each output voxel in mm, shape (3, X, Y, Z)."""
        output_to_template = np.linalg.inv(self.template_to_scan) @ self.output_to_scan
        return self.output_grid.compute_coordinates(output_to_template)

    def map_to_template(self, values: Array, grid: Grid) -> Image:
        """Resample a map to template space.

        Args:
            values: A map on `output_grid`, shape (X, Y, Z).
            grid: The target grid, such as that of an atlas.
        """
        template_to_output = np.linalg.inv(self.output_to_scan) @ self.template_to_scan
        return self._sample_map(values, grid.compute_coordinates(template_to_output), grid)

    def map_to_scan(self, values: Array) -> Image:
        """Resample `values`, shape (X, Y, Z), from `output_grid` to `scan_grid`."""
        points = self.scan_grid.compute_coordinates(np.linalg.inv(self.output_to_scan))
        points = _displace_points(points, self.warp[1]) if self.warp else points
        return self._sample_map(values, points, self.scan_grid)

    def _sample_map(self, values: Array, points: Array, target: Grid) -> Image:
        if values.shape != self.output_grid.shape:
            raise ValueError(f"The map has shape {values.shape}, not {self.output_grid.shape}.")
        image = Image(values, self.output_grid.affine)
        return Image(image.sample_points(points, target.spacing.min()), target.affine)

    def save(self, path: Path) -> None:
        """Write the transforms to a `.npz` file."""
        arrays = {"fit": self.template_to_scan, "pose": self.output_to_scan}
        for name, grid in (("scan", self.scan_grid), ("prepared", self.output_grid)):
            arrays |= {f"{name}_shape": np.array(grid.shape), f"{name}_affine": grid.affine}
        if self.warp:
            arrays["warp"] = np.array([field.data for field in self.warp], dtype=np.float16)
            arrays["warp_affine"] = self.warp[0].affine
        np.savez(path, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file that `save` wrote."""
        with np.load(path) as archive:
            scan_grid, output_grid = (
                Grid(tuple(archive[f"{name}_shape"].tolist()), archive[f"{name}_affine"])
                for name in ("scan", "prepared")
            )
            fields = [Image(field, archive["warp_affine"]) for field in archive.get("warp", [])]
            warp = (fields[0], fields[1]) if fields else None
            return cls(scan_grid, output_grid, archive["fit"], archive["pose"], warp)


def compute_jacobian_determinant(field: Image) -> Image:
    """Return the volume ratio of a displacement `field`, shape (X, Y, Z, 3), in mm.

    It exceeds 1 where the scan is larger than the template.
    """
    components = np.moveaxis(field.data.astype(np.float32), -1, 0)
    gradients = np.moveaxis(np.array([*map(np.gradient, components)]), (0, 1), (-2, -1))
    linear = field.affine[:3, :3]
    return field.like(np.linalg.det(gradients + linear) / np.linalg.det(linear))


def _displace_points(points: Array, field: Image) -> Array:
    components = np.moveaxis(field.data, -1, 0)
    return points + np.stack([field.like(values).sample_points(points) for values in components])
