"""Extraction, orientation and drawing of the three orthogonal slices of a RAS volume."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.image import AxesImage


class Plane(NamedTuple):
    """An anatomical plane.

    Attributes:
        name: Title of the plane.
        coordinate: Name of the world coordinate that is constant in the plane.
        left_label: Anatomical direction at the left edge of a displayed slice.
        right_label: Anatomical direction at the right edge.
        axes: Volume axes that are displayed horizontally and vertically.
    """

    name: str
    coordinate: str
    left_label: str
    right_label: str
    axes: list[int]


PLANES = (
    Plane("Sagittal", "x", "P", "A", [1, 2]),
    Plane("Coronal", "y", "L", "R", [0, 2]),
    Plane("Axial", "z", "L", "R", [0, 1]),
)
"""Indexed by the volume axis that is normal to the plane."""


def get_box_center(box: Sequence[slice]) -> list[int]:
    """Return the voxel indices of the center of `box`, rounded down."""
    return [(side.start + side.stop - 1) // 2 for side in box]


def extract_slices(volume: NDArray, center: Iterable[int]) -> list[NDArray]:
    """Return the sagittal, coronal and axial slices, oriented for display.

    Args:
        volume: Shape (X, Y, Z), in RAS order.
        center: Indices of the voxel at which the slices intersect.

    Returns:
        Images of shapes (Z, Y), (Z, X) and (Y, X), with row 0 at the top, in neurological
        convention (the subject's left is on the left).
    """
    return [np.rot90(volume.take(index, axis)) for axis, index in enumerate(center)]


def draw_slices(
    panels: Sequence["Axes"],
    volume: NDArray,
    center: Iterable[int],
    affine: NDArray[np.float64],
    **style: Any,
) -> "AxesImage":
    """Draw the three slices, with voxel indices as the data coordinates.

    Args:
        panels: One Matplotlib `Axes` per plane.
        volume: Shape (X, Y, Z), in RAS order.
        center: Indices of the voxel at which the slices intersect.
        affine: Voxel-to-world matrix in mm, shape (4, 4).
        **style: Passed to `Axes.imshow`.

    Returns:
        The axial image, for use in a color bar.
    """
    slices = extract_slices(volume, center := list(center))
    for panel, plane, index, pixels in zip(panels, PLANES, center, slices, strict=True):
        column_spacing, row_spacing = voxel_sizes(affine)[plane.axes]
        extent = (-0.5, pixels.shape[1] - 0.5, -0.5, pixels.shape[0] - 0.5)
        image = panel.imshow(pixels, extent=extent, aspect=row_spacing / column_spacing, **style)
        panel.set(xticks=[], yticks=[], label=f"{plane.name} slice {index}")
    return image


def label_slices(
    panels: Sequence["Axes"], center: Iterable[int], affine: NDArray[np.float64], **style: Any
) -> None:
    """Title the panels with their directions and world coordinate, unless they are too narrow.

    Args:
        panels: One Matplotlib `Axes` per plane.
        center: Indices of the voxel at which the slices intersect.
        affine: Voxel-to-world matrix in mm, shape (4, 4).
        **style: Passed to `Axes.set_title`.
    """
    widths = [panel.get_position(original=True).width for panel in panels]
    positions = apply_affine(affine, list(center))
    for panel, plane, width, position in zip(panels, PLANES, widths, positions, strict=True):
        if width >= max(widths) / 3:
            title = f"{plane.coordinate} = {position:.0f} mm"
            panel.set_title(f"{plane.left_label}    {title}    {plane.right_label}", **style)
