"""Quality checks of a scan's signal, contrast and tissue maps, which need no registration.

A check raises ScanError to exclude the scan, and returns a list of warnings otherwise.
"""

from collections.abc import Mapping

import numpy as np

from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array, Image
from adx.preprocess import image_metrics
from adx.preprocess.image_metrics import ContrastMetrics

MIN_BRAIN_VOLUME_MM3 = 100_000
MIN_T1_CONTRAST = 1.08
"""White matter over cortex: above the 1 of other contrasts by more than noise."""
MIN_SHARPNESS = 0.75
MAX_EMPTY_FRACTION = 0.1
MAX_PROBABILITY = 5
"""The largest value of a tissue probability map, including modulated maps."""
CORTEX_THICKNESS_MM = 3
MAX_BIAS_RATIO = 1.25
MAX_NOISE_LEVEL = 0.12
"""Relative to white matter. Above it, noise alone misclassifies a tenth of the tissue."""
GRAY_FRACTION_RANGE = (0.25, 0.75)
T1_ADVICE = "Give a T1-weighted scan of the whole head."


def check_signal(scan: Image, *, is_aligned: bool) -> list[str]:
    """Check that the intensities and the extent of a scan can be those of a T1 head.

    Args:
        scan: The scan before negative values are clipped.
        is_aligned: If True, the scan is never excluded, and may be a slab.
    """
    low, high = np.percentile(scan.data[::2, ::2, ::2], [2, 98])
    is_signed = low < -0.2 * abs(high)  # More than the ringing that interpolation causes.
    if is_aligned:
        if image_metrics.is_noise(scan):
            return ["The image is probably noise: neighboring voxels are uncorrelated."]
        return ["Many voxels were far below 0, and were set to 0."] if is_signed else []
    if image_metrics.is_slab(scan):
        raise ScanError(
            ExclusionReason.TRUNCATED,
            f"The image is only {scan.grid.extent.min():.0f} mm thick. Use preprocess=none for "
            "aligned slabs; otherwise check the header's voxel size.",
        )
    if image_metrics.is_noise(scan):
        raise ScanError(ExclusionReason.NOISE, f"Neighboring voxels are uncorrelated. {T1_ADVICE}")
    if is_signed:
        cause = "Many voxels are far below 0, as in a CT or z-scores."
        raise ScanError(ExclusionReason.NOT_T1_HEAD, f"{cause} {T1_ADVICE}")
    if low > high / 2:
        raise ScanError(ExclusionReason.NOT_T1_HEAD, f"It has no dark background. {T1_ADVICE}")
    return []


def check_slice_thickness(scan: Image, limit_mm: float | None, *, is_aligned: bool) -> list[str]:
    """Check that the largest voxel dimension does not exceed the cortical thickness.

    Args:
        scan: The scan on its native grid.
        limit_mm: A thicker scan is excluded; None accepts any thickness.
        is_aligned: If True, nearly isotropic voxels are assumed to be a deliberate resampling.
    """
    spacing = scan.grid.spacing.round(2)
    thickness = spacing.max()
    message = (
        f"The slice thickness is {thickness:g} mm; above {CORTEX_THICKNESS_MM} mm, partial volumes "
        "inflate gray matter."
    )
    if limit_mm is not None and thickness > limit_mm:
        raise ScanError(
            ExclusionReason.THICK_SLICES,
            f"{message} Give a 3-D T1, or raise "
            f"preprocess.registration.limits.max_slice_thickness_mm from {limit_mm:g}.",
        )
    is_resampled = is_aligned and thickness < 1.5 * spacing.min()
    return [message] if thickness > CORTEX_THICKNESS_MM and not is_resampled else []


def describe_low_contrast(white_to_cortex: float, minimum: float) -> str:
    """Return the message for a contrast that is too low.

    Args:
        white_to_cortex: The measured intensity ratio.
        minimum: The threshold that it failed.
    """
    return (
        f"White matter is {white_to_cortex:.2f} times as bright as the cortex, and at least "
        f"{minimum:g} times in a T1. This contrast is that of a FLAIR, T2, PD or tissue map."
    )


def check_aligned_contrast(scan: Image, metrics: ContrastMetrics, *, require_t1: bool) -> list[str]:
    """Check that a scan that adx does not register is a skull-stripped T1.

    Args:
        scan: The scan before bias correction.
        metrics: Its contrast metrics.
        require_t1: Exclude a scan of another contrast instead of warning.
    """
    if metrics.has_skull:
        return [
            "The scan has a skull and no mask, so its tissue maps include the scalp. "
            "Give a mask column, or use preprocess=affine."
        ]
    is_sparse = metrics.empty_fraction > MAX_EMPTY_FRACTION
    warning = f"{metrics.empty_fraction:.0%} of the outer brain has no signal, as in a tissue map."
    if metrics.white_to_cortex < MIN_T1_CONTRAST:
        cause = describe_low_contrast(metrics.white_to_cortex, MIN_T1_CONTRAST)
    elif metrics.sharpness < MIN_SHARPNESS:
        cause = "The image has no sharp edges, like a smoothed tissue map, and cannot be segmented."
    elif is_sparse and scan.data.max() <= MAX_PROBABILITY:
        cause = warning
    else:
        return [warning] if is_sparse else []
    if require_t1:
        raise ScanError(
            ExclusionReason.CONTRAST,
            f"{cause} Give a T1, or set preprocess.require_t1=false for a model that reads the "
            "image alone.",
        )
    return [f"{cause} The tissue maps computed from it are not valid."]


def check_tissue_maps(brain: Image, maps: Mapping[str, Array]) -> list[str]:
    """Check for the causes and signs of a wrong segmentation, independently of the CSF volume.

    Args:
        brain: The bias-corrected scan, with 0 outside the mask.
        maps: `mask`, `grey` and `white` on the grid of `brain`.
    """
    warnings = []
    if (bias := image_metrics.measure_bias_ratio(brain, maps["mask"])) > MAX_BIAS_RATIO:
        warnings.append(
            f"The intensity of white matter varies by {bias - 1:.0%} across the brain: an "
            "uncorrected bias field may distort the tissue maps. Correct it with N4."
        )
    if (noise := image_metrics.estimate_noise_level(brain)) > MAX_NOISE_LEVEL:
        warnings.append(
            f"The signal-to-noise ratio is {1 / noise:.1f}, too low for reliable tissue maps."
        )
    gray, white = maps["grey"].sum(), maps["white"].sum()
    low, high = GRAY_FRACTION_RANGE
    if not low * (gray + white) <= gray <= high * (gray + white):
        warnings.append(
            f"The tissue maps are implausible: gray matter is {gray / (gray + white):.0%} of the "
            f"brain tissue, and {low:.0%} to {high:.0%} is expected."
        )
    return warnings
