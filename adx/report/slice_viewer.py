"""HTML views of a volume: an interactive slice viewer, and static slices with a box."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from markupsafe import Markup
from matplotlib import colormaps
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from numpy.typing import NDArray
from PIL import Image

from adx.imaging.slices import PLANES, get_box_center
from adx.methods.protocol import Box
from adx.report.figures import find_peak_slices
from adx.report.html import encode_image_uri, render_template

MAX_AXIS_LENGTH = 128
"""Longer axes are downsampled, which limits the page size for a 1 mm scan."""
COLOR_LEVEL_COUNT = 12
SATURATION_PERCENTILE = 99.5
"""The percentile of the overlay's nonzero magnitudes at which the color scale saturates."""


def render_slice_viewer(
    brain: NDArray[np.floating],
    overlay: NDArray[np.floating],
    affine: NDArray[np.float64],
    *,
    title: str,
) -> Markup:
    """Return a viewer for a page that extends `page.html`. It opens at the overlay's peak.

    A volume is embedded as one image of its axial slices; `slices.js` derives the other planes.

    Args:
        brain: The scan, shape (X, Y, Z), in RAS order.
        overlay: A map of the same shape. If it has negative values, it is red for disease and blue
            against; otherwise it uses warm colors. Masked and non-finite voxels count as 0.
        affine: Voxel-to-world matrix in mm, shape (4, 4).
        title: Caption of the viewer.
    """
    if brain.shape != overlay.shape:
        raise ValueError(f"brain has shape {brain.shape}, but overlay has shape {overlay.shape}.")
    is_signed = bool((np.ma.filled(overlay, 0) < 0).any())
    strides = -(-np.array(brain.shape) // MAX_AXIS_LENGTH)
    brain, blocks = _split_blocks(brain, strides).mean(axis=0), _split_blocks(overlay, strides)
    overlay = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=0)[None], axis=0)[0]
    affine = affine @ from_matvec(np.diag(strides).astype(float), (strides - 1) / 2)

    limit = _compute_positive_percentile(np.abs(overlay), SATURATION_PERCENTILE)
    levels = (COLOR_LEVEL_COUNT * (overlay / (limit or 1)).clip(-1, 1)).round()
    values = np.linspace(-1, 1, 2 * COLOR_LEVEL_COUNT + 1)
    colors = colormaps["bwr"](0.5 + values) if is_signed else colormaps["autumn"](values)
    colors[:, 3] = (1.6 * np.abs(values) - 0.15).clip(0, 0.85)
    palette = (255 * colors).round().astype(np.uint8)
    overlay_image = _stack_axial_slices(levels + COLOR_LEVEL_COUNT)
    overlay_image.putpalette(palette.tobytes(), "RGBA")
    pixels = 255 * (brain / (_compute_positive_percentile(brain, 99.8) or 1)).clip(0, 1)
    half_range, extent = (np.array(brain.shape) - 1) / 2, voxel_sizes(affine) * brain.shape
    return render_template(
        "slices.html",
        title=title,
        brain=encode_image_uri(_stack_axial_slices(pixels), "jpeg", quality=80),
        overlay=encode_image_uri(overlay_image, "png"),
        planes=PLANES,
        shape=brain.shape,
        initial_indices=find_peak_slices(levels),
        origins_mm=apply_affine(affine, half_range) - affine.diagonal()[:3] * half_range,
        steps_mm=affine.diagonal(),
        percent_sizes=(100 * extent / extent.max()).round(2),
        is_signed=is_signed,
        limit=limit,
        legend=[f"#{color.tobytes().hex()}" for color in palette[is_signed | (values >= 0)]],
    )


def render_planes(
    slices: Sequence[NDArray[np.floating]],
    box: Box,
    affine: NDArray[np.float64],
    *,
    zoom: float,
    labeled: bool = True,
    synthetic: bool = False,
    vertical: bool = False,
) -> Markup:
    """Return three slices with the outline of a box, as inline SVG.

    Args:
        slices: Output of `extract_slices` at the center of `box`, with values in [0, 1].
        box: In voxel indices of the sliced volume.
        affine: Voxel-to-world matrix in mm, shape (4, 4).
        zoom: CSS pixels per mm.
        labeled: Whether to show directions and coordinates, which do not fit on a small patch.
        synthetic: Whether to label the data as synthetic.
        vertical: Whether to stack the slices in a column.
    """
    center_mm, views = apply_affine(affine, get_box_center(box)), []
    for plane, values, position in zip(PLANES, slices, center_mm, strict=True):
        spacing, (x, y) = voxel_sizes(affine)[plane.axes], (box[axis] for axis in plane.axes)
        image = Image.fromarray((values.clip(0, 1) * 255).round().astype(np.uint8))
        corner, box_size = (x.start, image.height - y.stop), (x.stop - x.start, y.stop - y.start)
        geometry_mm = (spacing * [image.size, corner, box_size]).round(1)
        # JPEG blocks would be visible in a patch, which is magnified.
        uri = encode_image_uri(image, "jpeg" if labeled else "png", quality=92)
        views.append((plane, round(position), uri, *geometry_mm))
    options = {"zoom": zoom, "labeled": labeled, "synthetic": synthetic, "vertical": vertical}
    return render_template("planes.html", views=views, **options)


def _split_blocks(volume: NDArray[np.floating], strides: NDArray[np.int64]) -> NDArray[np.float32]:
    """Return the voxels of every block of shape `strides` along a new first axis."""
    values = np.nan_to_num(np.ma.filled(volume, 0).astype(np.float32), posinf=0, neginf=0)
    padded_volume = np.pad(values, [(0, padding) for padding in -np.array(volume.shape) % strides])
    (x, y, z), offsets = strides, product(*map(range, strides))
    return np.stack([padded_volume[i::x, j::y, k::z] for i, j, k in offsets])


def _compute_positive_percentile(values: NDArray[np.floating], percentile: float) -> float:
    positive_values = values[values > 0]
    return float(np.percentile(positive_values, percentile)) if positive_values.size else 0.0


def _stack_axial_slices(volume: NDArray[np.floating]) -> Image.Image:
    """Stack the axial slices from superior to inferior, oriented as by `extract_slices`."""
    rows = volume[:, ::-1, ::-1].T.reshape(-1, volume.shape[0])
    return Image.fromarray(np.ascontiguousarray(rows.round(), np.uint8))
