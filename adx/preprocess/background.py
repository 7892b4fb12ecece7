"""Removal of a bright noise background, as in an MP2RAGE UNI image."""

import numpy as np
from scipy import ndimage

from adx.imaging.image import Array, Image, compute_bounding_box
from adx.preprocess.image_metrics import compute_noise_residual

MIN_BACKGROUND_INTENSITY = 0.2
"""Relative to the 98th percentile. Air in a magnitude image is far below it."""
MIN_NOISE_RATIO = 2.5
"""The noise level at the border of the image divided by that at its center."""
BORDER_VOXELS = 6


def remove_background_noise(scan: Image) -> Image:
    """Set the voxels of a bright noise background to 0.

    An image that is a ratio of two acquisitions has noise of full amplitude wherever there is no
    signal: in air, bone and the sinuses.

    Returns:
        The cleaned scan, or `scan` itself if its border is dark or no noisier than its center.
    """
    sample = scan.data[::3, ::3, ::3]
    if not sample.any():
        return scan
    border = _select_border(sample[compute_bounding_box(sample != 0)], BORDER_VOXELS // 3)
    if np.median(np.abs(border)) < MIN_BACKGROUND_INTENSITY * np.percentile(sample, 98):
        return scan
    box = compute_bounding_box(scan.data != 0)
    noise = ndimage.uniform_filter(compute_noise_residual(scan.data[box]), 3)
    border_level = np.median(_select_border(noise, BORDER_VOXELS))
    center = tuple(slice(size // 3, size - size // 3) for size in noise.shape)
    center_level = np.median(noise[center])
    if border_level <= MIN_NOISE_RATIO * center_level:
        return scan
    is_noise = noise > (border_level + center_level) / 2.5
    is_noise = ndimage.minimum_filter(ndimage.maximum_filter(is_noise, 3), 3)
    # Fine anatomy has a high residual too, but not the background's mean or its extent.
    lower, median, upper = np.percentile(border, [25, 50, 75])
    is_noise &= np.abs(ndimage.uniform_filter(scan.data[box], 3) - median) <= upper - lower
    core = ndimage.minimum_filter(is_noise, 3)
    data = scan.data.copy()
    data[box][ndimage.binary_dilation(core)] = 0
    return scan.like(data)


def _select_border(data: Array, width: int) -> Array:
    """Return the values within `width` voxels of the six faces."""
    is_border = np.ones(data.shape, dtype=bool)
    is_border[width:-width, width:-width, width:-width] = False
    return data[is_border]
