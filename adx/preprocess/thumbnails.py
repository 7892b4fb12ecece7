"""The cached thumbnails of a scan's three orthogonal slices, for qc.html."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import PIL.Image
from nibabel.affines import apply_affine
from scipy import ndimage

from adx.imaging.image import Array, Image, compute_bounding_box
from adx.imaging.slices import extract_slices

PANEL_PIXELS = 150
OUTLINE_COLOR = (255, 80, 60)
MASK_COLOR = (255, 210, 63)
TISSUE_COLORS = {"grey": (230, 159, 0), "white": (245, 245, 245), "csf": (0, 114, 178)}
# The sagittal slice is off the midline, and the coronal one is near the hippocampi.
SLICE_FRACTIONS = (0.44, 0.48, 0.52)


def save_thumbnail(path: Path, images: Sequence[Image], outline: Array | None = None) -> None:
    """Write a JPEG with one row of three slices per image.

    Args:
        path: The output file.
        images: Images on the same grid.
        outline: A mask on that grid, shape (X, Y, Z), whose contour is drawn.
    """
    center = np.multiply(SLICE_FRACTIONS, images[0].data.shape).astype(int)
    _save_rows(path, [_draw_anatomy(image, center, outline, OUTLINE_COLOR) for image in images])


def save_segmentation_thumbnail(
    path: Path, head: Image, mask: Array, tissues: Mapping[str, Image]
) -> None:
    """Write a JPEG with the brain mask on the original scan, and the tissue maps in a second row.

    Args:
        path: The output file.
        head: The scan before brain extraction and registration.
        mask: Its non-empty brain mask, shape (X, Y, Z).
        tissues: Tissue fractions on one crop of that grid, by the keys of `TISSUE_COLORS`. If one
            is missing, the second row is omitted.
    """
    center = _get_slice_indices(mask)
    rows = [_draw_anatomy(head, center, mask, MASK_COLOR)]
    if tissues.keys() >= TISSUE_COLORS.keys():
        start = apply_affine(np.linalg.inv(head.affine), tissues["grey"].affine[:3, 3])
        indices = center - start.round().astype(int)
        planes = zip(
            *(_resize_slices(tissues[name], indices) for name in TISSUE_COLORS), strict=True
        )
        rows.append([np.dstack(fractions) @ [*TISSUE_COLORS.values()] for fractions in planes])
    _save_rows(path, rows)


def _get_slice_indices(mask: Array) -> Array:
    """Return the voxel at `SLICE_FRACTIONS` of the bounding box of `mask`, shape (3,)."""
    starts, stops = np.transpose([(side.start, side.stop) for side in compute_bounding_box(mask)])
    return starts + (SLICE_FRACTIONS * (stops - starts)).astype(int)


def _draw_anatomy(
    image: Image, center: Array, outline: Array | None, color: tuple[int, int, int]
) -> list[Array]:
    """Return three RGB panels of `image` in gray, with the contour of `outline` in `color`."""
    max_intensity = np.percentile(image.data[::2, ::2, ::2], 99.5)
    scale = 255 / max_intensity if max_intensity > 0 else 255
    panels = [np.dstack([scale * values] * 3) for values in _resize_slices(image, center)]
    if outline is not None:
        for panel, values in zip(panels, _resize_slices(image.like(outline), center), strict=True):
            inside = values > 0.5
            panel[inside & ~ndimage.binary_erosion(inside, border_value=1)] = color
    return panels


def _resize_slices(image: Image, center: Array) -> list[Array]:
    """Return the three slices through `center`, scaled so that the longest axis fills a panel."""
    extent = image.grid.extent
    lengths = np.ceil(extent / extent.max() * PANEL_PIXELS - 1e-6).astype(int)
    slices = (PIL.Image.fromarray(x.astype(np.float32)) for x in extract_slices(image.data, center))
    return [
        np.asarray(values.resize(np.delete(lengths, axis).tolist(), PIL.Image.Resampling.BILINEAR))
        for axis, values in enumerate(slices)
    ]


def _save_rows(path: Path, rows: Sequence[Sequence[Array]]) -> None:
    canvas = PIL.Image.new("RGB", (3 * PANEL_PIXELS, len(rows) * PANEL_PIXELS))
    for row, panels in enumerate(rows):
        for column, pixels in enumerate(panels):
            panel = PIL.Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
            margins = np.subtract(PANEL_PIXELS, panel.size) // 2
            canvas.paste(
                panel, tuple((np.multiply((column, row), PANEL_PIXELS) + margins).tolist())
            )
    canvas.save(path, "JPEG", quality=75, subsampling=0)
