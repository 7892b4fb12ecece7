"""Brain extraction steps, which map a scan to a boolean mask, and operations on masks."""

import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
from scipy import ndimage

from adx.constraints import UnitInterval
from adx.imaging.image import Array, Image


@dataclass(frozen=True, kw_only=True)
class ForegroundExtraction:
    """Brain extraction by thresholding, for a skull-stripped scan.

    Attributes:
        threshold: A fraction of the 99th percentile of the positive intensities.
    """

    threshold: UnitInterval

    def __call__(self, scan: Image) -> Array:
        """Return the boolean brain mask of `scan`, shape (X, Y, Z)."""
        mask = scan.data > self.threshold * np.percentile(scan.data[scan.data > 0], 99)
        # Process each slice separately: in a thin slab, the ventricles are open at both ends.
        slices = np.moveaxis(mask, scan.grid.thinnest_axis, 0)
        opened = ndimage.maximum_filter(ndimage.minimum_filter(slices, (1, 3, 3)), (1, 5, 5))
        slices[...] = fill_holes(slices & opened)
        return mask


@dataclass(frozen=True, kw_only=True)
class DeepbetExtraction:
    """Brain extraction from a whole-head T1 scan by deepbet (Fisch et al. 2024).

    Attributes:
        threshold: The probability above which a voxel is classified as brain.
    """

    threshold: UnitInterval

    def __call__(self, scan: Image) -> Array:
        """Return the boolean brain mask of `scan`, shape (X, Y, Z)."""
        network = _load_deepbet()
        try:
            return network.postprocess(network.run_model(scan.data) > self.threshold)
        except (AssertionError, ValueError):  # deepbet raises either for an empty mask.
            return np.zeros(scan.data.shape, dtype=bool)


def compute_coarse_brain_mask(scan: Image) -> Array:
    """Return the mask of deepbet's cropping network, which is ten times faster than its second."""
    import torch
    from deepbet.utils import normalize
    from torch.nn.functional import interpolate

    batch = interpolate(torch.from_numpy(scan.data)[None, None], (128,) * 3, mode="trilinear")
    with torch.no_grad():
        output = _load_deepbet().bbox_model(normalize(batch, batch.min(), batch.quantile(0.995)))
    return interpolate(output[:, 1:], scan.data.shape, mode="trilinear")[0, 0].numpy() > 0.5


@cache
def _load_deepbet() -> Any:
    from deepbet import BrainExtraction

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*torch.jit.load")
        return BrainExtraction(no_gpu=True)


def fill_holes(slices: Array) -> Array:
    """Fill the 2-D holes in boolean `slices`, shape (slices, height, width).

    This is many times faster than `ndimage.binary_fill_holes`.
    """
    in_plane = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])
    labels, _ = ndimage.label(~np.pad(slices, [(0, 0), (1, 1), (1, 1)]), in_plane)
    return (labels != labels[:, :1, :1])[:, 1:-1, 1:-1]


def compute_dice(first: Array, second: Array) -> float:
    """Return the Dice coefficient, or 0 if both masks are empty.

    Args:
        first: A boolean mask.
        second: A boolean mask of the same shape.
    """
    return float(2 * (first & second).sum() / max(first.sum() + second.sum(), 1))


def extract_largest_component(mask: Array, spacing: Array, radius: float) -> Array:
    """Erode a mask, select its largest connected component, and dilate that within the mask.

    Args:
        mask: Boolean, shape (X, Y, Z).
        spacing: The voxel size in mm, shape (3,).
        radius: The erosion radius in mm.
    """
    labels, count = ndimage.label(ndimage.distance_transform_edt(mask, spacing) > radius)
    if not count:
        return np.zeros_like(mask)
    component = labels == np.bincount(labels[labels > 0]).argmax()
    return mask & (ndimage.distance_transform_edt(~component, spacing) <= radius + spacing.max())
