"""Quality control of the affine registration: its metrics, thresholds and orientation test."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from nibabel import orientations
from scipy import ndimage
from scipy.spatial.transform import Rotation

from adx.constraints import NonNegativeFloat, PositiveFloat, UnitInterval
from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array, Image, compute_bounding_box
from adx.imaging.template import Template
from adx.preprocess import registration
from adx.preprocess.brain_extraction import compute_coarse_brain_mask, compute_dice, fill_holes
from adx.preprocess.image_metrics import measure_contrast
from adx.preprocess.plausibility import T1_ADVICE, describe_low_contrast


@dataclass(frozen=True)
class RegistrationMetrics:
    """The agreement of a scan's brain with the template after affine registration.

    Attributes:
        dice: The Dice coefficient of the scan's filled brain mask and the template's.
        correlation: The intensity correlation within the brain, without the ventricles.
        contrast: The intensity ratio of white matter to cortex; 0 if it cannot be measured.
        rotation_degrees: The rotation angle of the transform.
        scale_ratio: The largest singular value of the transform divided by the smallest.
        truncated_area_cm2: The largest area of brain on one face of the field of view.
    """

    dice: float
    correlation: float
    contrast: float
    rotation_degrees: float
    scale_ratio: float
    truncated_area_cm2: float


def compute_registration_metrics(
    scan: Image, mask: Array, matrix: Array, template: Template
) -> RegistrationMetrics:
    """Evaluate a registration by metrics that it did not optimize.

    Args:
        scan: The bias-corrected scan.
        mask: Its boolean brain mask, shape (X, Y, Z).
        matrix: The transform from `template` to `scan`, shape (4, 4).
        template: The registration target.
    """
    grid = template.load_downsampled_brain(2).grid
    actual = scan.like(mask).crop_to_mask(mask).resample_to_grid(grid, matrix).data >= 0.5
    expected = template.load_brain_mask().resample_to_grid(grid).data >= 0.5
    # A mask may omit the sulci and the ventricles, which atrophy widens.
    closed = ndimage.minimum_filter(ndimage.maximum_filter(actual, 5), 5)
    brain = scan.crop_to_mask(mask)
    contrast = measure_contrast(brain.resample_to_grid(grid, matrix), actual)
    rotation = registration.compute_nearest_rotation(matrix)
    return RegistrationMetrics(
        dice=compute_dice(fill_holes(closed.T).T, expected),
        correlation=registration.compute_template_correlation(brain, matrix, template),
        contrast=contrast.white_to_cortex if contrast else 0.0,
        rotation_degrees=float(np.degrees(rotation.magnitude())),
        scale_ratio=float(np.linalg.cond(matrix[:3, :3])),
        truncated_area_cm2=_measure_truncated_area(scan, mask),
    )


def _measure_truncated_area(scan: Image, mask: Array) -> float:
    # Zero slices are padding in a whole-head scan, but background in a skull-stripped one.
    if np.count_nonzero(scan.data) > 1.3 * mask.sum():
        mask = mask[compute_bounding_box(scan.data > 0)]
    counts = [max(mask.take(end, axis).sum() for end in (0, -1)) for axis in range(3)]
    return float(np.max(scan.grid.spacing.prod() / scan.grid.spacing / 100 * counts))


def is_misoriented(scan: Image, template: Template, min_correlation: float) -> bool:
    """Return whether one of the 23 other right-angle rotations of a scan matches the template.

    Reflections are not tested, because they match a symmetric template equally well. Brain
    extraction is repeated for each rotation, because deepbet requires an upright head.

    Args:
        scan: A whole-head scan.
        template: The registration template.
        min_correlation: The threshold of a match.
    """
    coarse = scan.resample_to_grid(scan.grid.coarsen_spacing(2))
    rotations = Rotation.create_group("O")
    for rotation in rotations[rotations.magnitude() > 1].as_matrix():
        orientation = orientations.io_orientation(np.pad(rotation, (0, 1)))
        data = np.ascontiguousarray(orientations.apply_orientation(coarse.data, orientation))
        rotated = Image(data, np.diag([*coarse.grid.spacing, 1]))
        brain = rotated.apply_mask(compute_coarse_brain_mask(rotated))
        if brain.data.any():
            matrix = registration.estimate_initial_transform(brain, template)
            correlation = registration.compute_template_correlation(brain, matrix, template)
            if correlation >= min_correlation:
                return True
    return False


@dataclass(frozen=True, kw_only=True)
class QualityThresholds:
    """The limits on the fields of `RegistrationMetrics`, and on the slice thickness.

    Attributes:
        least_dice: The minimum `dice`.
        min_correlation: The minimum `correlation`.
        max_rotation_degrees: The maximum `rotation_degrees`.
        max_scale_ratio: The maximum `scale_ratio`.
        max_truncated_area_cm2: The maximum `truncated_area_cm2`.
        min_contrast: The minimum `contrast`.
        max_slice_thickness_mm: None accepts any thickness.
    """

    least_dice: UnitInterval
    min_correlation: UnitInterval
    max_rotation_degrees: PositiveFloat
    max_scale_ratio: PositiveFloat
    max_truncated_area_cm2: PositiveFloat
    min_contrast: NonNegativeFloat
    max_slice_thickness_mm: PositiveFloat | None

    def check_registration(
        self, metrics: RegistrationMetrics | None, test_orientation: Callable[[], bool]
    ) -> list[str]:
        """Return the warnings of an accepted registration.

        Args:
            metrics: None if brain extraction failed.
            test_orientation: Returns the result of `is_misoriented`. It is called only if needed.

        Raises:
            ScanError: A threshold is violated.
        """
        # The contrast is meaningful only if the mask has the shape of a whole brain.
        if metrics and metrics.contrast < self.min_contrast and metrics.dice >= self.least_dice:
            cause = describe_low_contrast(metrics.contrast, self.min_contrast)
            raise ScanError(ExclusionReason.CONTRAST, f"{cause} {T1_ADVICE}")
        is_correlated = metrics and metrics.correlation >= self.min_correlation
        is_rotated = metrics and metrics.rotation_degrees > self.max_rotation_degrees
        if is_rotated if is_correlated else test_orientation():
            raise ScanError(
                ExclusionReason.WRONG_ORIENTATION,
                "The head's orientation contradicts the header, so left and right are uncertain "
                "too. Convert the scan again from DICOM, or correct the header.",
            )
        if metrics is None:
            raise ScanError(ExclusionReason.NOT_T1_HEAD, f"No brain was found. {T1_ADVICE}")
        dice, scale_ratio, area = metrics.dice, metrics.scale_ratio, metrics.truncated_area_cm2
        scores = f"Dice {dice:.2f}, correlation {metrics.correlation:.2f}"
        truncation = f"{area:.0f} cm² of brain lie on the edge of the image."
        if area > self.max_truncated_area_cm2 and metrics.correlation > 0:
            raise ScanError(ExclusionReason.TRUNCATED, f"{truncation} {T1_ADVICE}")
        if metrics.correlation < self.min_correlation / 2:
            cause = f"It does not resemble a T1 brain ({scores})."
            raise ScanError(ExclusionReason.NOT_T1_HEAD, f"{cause} {T1_ADVICE}")
        if not is_correlated or dice < self.least_dice or scale_ratio > self.max_scale_ratio:
            raise ScanError(
                ExclusionReason.REGISTRATION,
                f"The registration is inaccurate ({scores}, scale ratio {scale_ratio:.2f}). "
                "Check the header's voxel size, or give a brain mask in the table's mask column.",
            )
        warnings = []
        if area > self.max_truncated_area_cm2 / 2:
            warnings.append(f"The brain may be truncated: {truncation}")
        if dice < (1 + 2 * self.least_dice) / 3:
            warnings.append(f"The overlap with the template is low ({scores}).")
        return warnings
