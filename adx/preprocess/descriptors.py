"""Anatomical descriptors: short vectors that are similar for all aligned scans of one subject."""

from functools import cache

import numpy as np
from scipy import ndimage

from adx.imaging.image import Array, Image
from adx.preprocess.pipeline import RegistrationConfig
from adx.preprocess.transforms import SpatialTransforms

DESCRIPTOR_VERSION = 1
"""Part of the cache key. Runs store descriptors, so incrementing it needs a migration."""
DESCRIPTOR_LENGTH = 4096
GRID_SPACING_MM = 3
HIGH_PASS_SIGMA_MM = 4
CONTRAST_SIGMA_MM = 8
VARIANCE_FLOOR = 0.3
"""Fraction of the mean variance that is added to the local one, so that noise is not amplified."""


def extract_descriptor(
    brain: Image, transforms: SpatialTransforms, registration: RegistrationConfig | None
) -> Array:
    """Resample a scan, and return the result of `compute_descriptor`.

    A registered scan is sampled through its full affine transform and no warp, so its descriptor
    is independent of the preset and voxel size. Other scans are sampled in header coordinates.

    Args:
        brain: The scan at its native resolution, with 0 outside its brain mask.
        transforms: The scan's transforms.
        registration: None if the scan is already aligned.
    """
    if registration:
        grid = registration.template.compute_bounding_grid((0, 0, 0), GRID_SPACING_MM)
        points = grid.compute_coordinates(transforms.template_to_scan)
        voxels = brain.sample_points(points, GRID_SPACING_MM)
    else:
        grid = transforms.output_grid.coarsen_spacing(GRID_SPACING_MM)
        voxels = brain.resample_axis_aligned(grid).data
    return compute_descriptor(voxels, grid.spacing.min())


def compute_descriptor(voxels: Array, spacing_mm: float) -> Array:
    """Encode a brain's folding pattern, independently of its intensity scale and bias field.

    The image is high-pass filtered and divided by its local standard deviation, so that no lesion
    or ventricle dominates. A count sketch then shortens it and preserves inner products.

    Args:
        voxels: An aligned brain with 0 around it, shape (X, Y, Z).
        spacing_mm: The voxel size.

    Returns:
        A float16 unit vector of `DESCRIPTOR_LENGTH` elements, or zeros for a constant image.
    """
    mask = (voxels > 0.05 * voxels.max()).astype(np.float32)
    mask_size = max(mask.sum(), 1)
    voxels = voxels / max(float((voxels * mask).sum() / mask_size), 1e-30)

    def compute_local_mean(values: Array, sigma_mm: float) -> Array:
        total, weight = (
            ndimage.gaussian_filter(part, max(sigma_mm / spacing_mm, 1), truncate=2.5)
            for part in (values * mask, mask)
        )
        return total / weight.clip(1e-3)

    high_pass = (voxels - compute_local_mean(voxels, HIGH_PASS_SIGMA_MM)) * mask
    if (mean_variance := (high_pass**2).sum() / mask_size) < 1e-10:
        return np.zeros(DESCRIPTOR_LENGTH, np.float16)
    variance = compute_local_mean(high_pass**2, CONTRAST_SIGMA_MM) + VARIANCE_FLOOR * mean_variance
    bins, signs = _get_sketch_hashes(high_pass.size)
    sketch = np.bincount(bins, (high_pass / np.sqrt(variance)).ravel() * signs, DESCRIPTOR_LENGTH)
    return (sketch / np.linalg.norm(sketch)).astype(np.float16)


@cache
def _get_sketch_hashes(voxel_count: int) -> tuple[Array, Array]:
    """Return each voxel's bin and sign. Unlike Generator's, RandomState's stream never changes."""
    generator = np.random.RandomState(0)
    bins = generator.permutation(voxel_count) % DESCRIPTOR_LENGTH
    return bins, generator.choice(np.array([-1, 1], np.float32), voxel_count)
