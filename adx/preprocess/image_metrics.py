"""Metrics of contrast, bias field and noise that need no template and are robust to atrophy.

In a T1-weighted brain, white matter is the brightest tissue and lies beneath the cortex. Atrophy
replaces tissue with dark CSF, so upper quantiles of intensity remain those of the tissue. Depth is
measured from the convex hull of a slice, which sulci and ventricles do not change.
"""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from adx.imaging.image import Array, Image

MAX_SLAB_THICKNESS_MM = 80
MIN_SLICE_AREA_MM2 = 6000
MAX_VOXEL_SIZE_MM = 4.5
MIN_ZONE_VOXEL_COUNT = 50
CORTEX_DEPTH_MM = (2, 8)
WHITE_MATTER_DEPTH_MM = (12, 30)
MAX_SKULL_INTENSITY = 0.42
"""Relative to the scalp."""


@dataclass(frozen=True)
class ContrastMetrics:
    """The contrast of a brain or head in three central slices.

    Attributes:
        white_to_cortex: Upper quartile of intensity at the depth of white matter over that at the
            depth of the cortex. About 1.2 to 1.7 in a T1; at most 1 in a T2, PD or FLAIR.
        empty_fraction: The fraction of voxels in the outer 12 mm that have no signal.
        sharpness: The norm of the second differences between samples about 2 mm apart over that of
            the first. It falls in inverse proportion to the width of a blur.
        has_skull: A dark layer lies beneath a bright one, so the other metrics include the scalp.
    """

    white_to_cortex: float
    empty_fraction: float
    sharpness: float
    has_skull: bool


def measure_contrast(scan: Image, mask: Array) -> ContrastMetrics | None:
    """Return the contrast metrics, or None if the mask is too small or the voxels too large.

    Args:
        scan: A brain or a whole head.
        mask: Its boolean foreground mask, shape (X, Y, Z).
    """
    axis = scan.grid.thinnest_axis if is_slab(scan) else 2
    spacing = np.delete(scan.grid.spacing, axis)
    data, masks = np.moveaxis(scan.data, axis, 0), np.moveaxis(mask, axis, 0)
    areas = masks.sum(axis=(1, 2)) * spacing.prod()
    if spacing.max() > MAX_VOXEL_SIZE_MM or not areas.any():
        return None
    central = np.flatnonzero(areas >= 0.8 * areas.max())
    indices = np.unique(central[(np.array([0.4, 0.65, 0.9]) * len(central)).astype(int)])
    steps = np.delete(scan.grid.compute_strides(2), axis)
    selection = indices, slice(None, None, steps[0]), slice(None, None, steps[1])
    values = data[selection]
    depth = np.array([_compute_hull_depth(plane, spacing * steps) for plane in masks[selection]])

    def select_zone(start_mm: float, stop_mm: float) -> Array:
        return values[(depth >= start_mm) & (depth < stop_mm)]

    cortex, white = select_zone(*CORTEX_DEPTH_MM), select_zone(*WHITE_MATTER_DEPTH_MM)
    if min(len(cortex), len(white)) < MIN_ZONE_VOXEL_COUNT:
        return None
    if (max_intensity := np.percentile(values[depth >= 0], 95)) <= 0:
        return None
    norms = [[np.linalg.norm(np.diff(values, n, dim)) for dim in (1, 2)] for n in (1, 2)]
    layers = [zone for start in range(6, 20, 2) if len(zone := select_zone(start, start + 3))]
    min_intensity = min(np.percentile(layer, 25) for layer in layers)
    scalp, floor = np.median(select_zone(1, 8)), 0.02 * max_intensity
    deep_zone = select_zone(25, 50)
    return ContrastMetrics(
        white_to_cortex=float(np.percentile(white, 75) / max(np.percentile(cortex, 75), floor)),
        empty_fraction=float((select_zone(2, 12) < floor).mean()),
        sharpness=float(np.max(np.divide(norms[1], np.maximum(norms[0], floor)))),
        # Bone is dark but noisy, whereas a tissue map is 0 wherever its tissue is absent.
        has_skull=bool(
            min_intensity < MAX_SKULL_INTENSITY * scalp
            and (deep_zone < 5 * floor).sum() < 0.15 * len(deep_zone)
            and np.percentile(select_zone(1, 4.6), 25) > min_intensity
        ),
    )


def _compute_hull_depth(mask: Array, spacing: Array) -> Array:
    """Return each pixel's depth in mm below the convex hull of a 2-D mask.

    The depth is negative outside the hull, throughout a hull smaller than a brain, and wherever
    the nearest part of the hull is the edge of the image, which may cut through white matter.
    """
    points = np.indices(mask.shape).reshape(2, -1).T * spacing
    if min(np.count_nonzero(mask.any(axis)) for axis in (0, 1)) < 10:
        return np.full(mask.shape, -1.0)
    hull = ConvexHull(points[(mask & ~ndimage.binary_erosion(mask)).ravel()], qhull_options="QJ")
    depth = -(points @ hull.equations[:, :2].T + hull.equations[:, 2]).max(axis=1)
    edge_distance = np.minimum(points, points[-1] - points).min(axis=1)
    is_valid = (depth < edge_distance - 0.01) & (hull.volume >= MIN_SLICE_AREA_MM2)
    return np.where(is_valid, depth, -1).reshape(mask.shape)


def measure_bias_ratio(brain: Image, mask: Array) -> float:
    """Return the ratio of the 95th to the 20th percentile of the local white matter intensity.

    White matter is the local maximum within 28 mm of any point inside the brain.

    Args:
        brain: The skull-stripped scan.
        mask: Its boolean brain mask, shape (X, Y, Z).
    """
    steps = brain.grid.compute_strides(4)
    selection = tuple(slice(None, None, step) for step in steps)
    window = 2 * np.round(12 / (brain.grid.spacing * steps)).astype(int) + 1
    data = brain.data[selection]
    # The median removes vessels and noise, which would otherwise be the maxima.
    denoised = ndimage.median_filter(data, footprint=ndimage.generate_binary_structure(3, 1))
    envelope = ndimage.maximum_filter(denoised, window)
    is_tissue = ndimage.minimum_filter(mask[selection], 3) & (data > envelope / 2)
    if is_tissue.sum() < MIN_ZONE_VOXEL_COUNT or not envelope[is_tissue].all():
        return 1.0
    low, high = np.percentile(envelope[is_tissue], [20, 95])
    return float(high / low)


def is_slab(scan: Image) -> bool:
    """Return whether the field of view is too thin for a whole head."""
    return bool(scan.grid.extent.min() < MAX_SLAB_THICKNESS_MM)


def has_tissue_outside_mask(scan: Image, mask: Array) -> bool:
    """Return whether the tissue outside a brain mask exceeds 15% of the brain's volume.

    `ContrastMetrics.has_skull` detects the other case, a skull inside a foreground mask.

    Args:
        scan: The unmasked scan.
        mask: Its boolean brain mask, shape (X, Y, Z).
    """
    data, inside = scan.data[::2, ::2, ::2], mask[::2, ::2, ::2]
    is_tissue = data > np.median(scan.data[mask]) / 3
    return bool((is_tissue & ~inside).sum() > 0.15 * inside.sum())


def is_noise(scan: Image) -> bool:
    """Return whether the correlation of neighboring voxels is below 0.2."""
    data = scan.data[::2, ::2].astype(float)
    return bool(np.diff(data, axis=2).var() > 1.6 * data.var())


def estimate_noise_level(brain: Image) -> float:
    """Return the noise's standard deviation at the center of `brain`, relative to white matter."""
    block = brain.data[tuple(slice(max(n // 2 - 16, 0), n // 2 + 16) for n in brain.data.shape)]
    if not (is_signal := block > 0).any():
        return 0.0
    median_to_deviation = 1 / 0.6745
    deviation = np.median(compute_noise_residual(block)[is_signal]) * median_to_deviation
    sample = brain.data[::2, ::2, ::2]
    return float(deviation / np.percentile(np.r_[sample[sample > 0], block.max()], 90))


def compute_noise_residual(data: Array) -> Array:
    """Return the absolute high-pass residual of `data`, shape (X, Y, Z) (Immerkær 1996).

    Second differences along all three axes cancel smooth anatomy and most edges. The scale
    preserves the variance of white noise.
    """
    for axis in range(3):
        data = ndimage.correlate1d(data, [-1, 2, -1], axis, mode="mirror")
    return np.abs(data) / 6**1.5
