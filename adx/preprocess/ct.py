"""Windowing of a head CT in Hounsfield units, and its registration to the subject's T1 scan."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from adx.constraints import UnitInterval
from adx.errors import InputError
from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array, Grid, Image, compute_bounding_box, transform_points
from adx.imaging.io import read_scan
from adx.imaging.template import TissueContrast
from adx.preprocess.brain_extraction import compute_dice, extract_largest_component
from adx.preprocess.plausibility import MIN_BRAIN_VOLUME_MM3
from adx.preprocess.registration import AffineRegistration, generate_pitch_rotations

AIR_HU, FAT_HU, BONE_HU = -500, -15, 100
MIN_SPACING_MM = 1.0
MASK_SPACING_MM = 3.0
MAX_SKULL_OPENING_MM = 18
"""The intracranial mask does not extend through a narrower opening in the skull."""


class CtError(ScanError):
    """An unusable CT. It is omitted with a warning, and its T1 scan stays in the cohort."""

    def __init__(self, detail: str) -> None:
        super().__init__(ExclusionReason.CT, detail)


@dataclass(frozen=True)
class CtVolumes:
    """A CT on an isotropic grid.

    Attributes:
        windowed: The intensities in [0, 1], with bone set to 0.
        soft_tissue: Each voxel's fraction of brain-like tissue and CSF.
        foreground: Each voxel's fraction that is neither air nor padding.
    """

    windowed: Image
    soft_tissue: Image
    foreground: Image

    def apply_transform(self, target_to_ct: Array) -> "CtVolumes":
        """Return the volumes in another space, which `target_to_ct`, shape (4, 4), maps from."""
        affine = np.linalg.inv(target_to_ct) @ self.windowed.affine
        return CtVolumes(*(Image(image.data, affine) for image in vars(self).values()))

    def apply_brain_mask(self, mask: Image) -> Image:
        """Return the windowed CT, cropped to a brain `mask` that may be on any grid."""
        inside = mask.sample_points(self.windowed.grid.compute_coordinates()) >= 0.5
        if not self.windowed.data[inside].any():
            raise CtError("It has no signal inside the T1's brain mask. Use preprocess=affine.")
        return self.windowed.crop_to_mask(inside)

    def compute_intracranial_mask(self) -> Image:
        """Return the largest component of soft tissue that bone and air enclose."""
        grid = self.soft_tissue.grid.coarsen_spacing(MASK_SPACING_MM)
        tissue = ndimage.binary_fill_holes(self.soft_tissue.resample_axis_aligned(grid).data > 0.7)
        mask = extract_largest_component(tissue, grid.spacing, MAX_SKULL_OPENING_MM / 2)
        if mask.sum() * grid.spacing.prod() < MIN_BRAIN_VOLUME_MM3:
            raise CtError("No brain was found in it. Give a head CT in Hounsfield units.")
        return Image(mask, grid.affine)


@dataclass(frozen=True, kw_only=True)
class CtPreprocessing:
    """The configuration and steps of CT preprocessing.

    Attributes:
        window: The Hounsfield units that map to 0 and 1.
        tissues: The Hounsfield units of CSF, gray matter and white matter, which the template
            simulates for the CT's warp. With T1 contrast, the warp overestimates the ventricles.
        rigid: The registration to the T1 scan; None if the CT is already aligned with it.
        least_dice: The minimum Dice coefficient between the intracranial mask and the T1's brain
            mask, within the CT's field of view.
        own_warp: If False, the CT uses the warp and Jacobian of the T1 scan.
    """

    window: tuple[float, float]
    tissues: tuple[float, float, float]
    rigid: AffineRegistration | None
    least_dice: UnitInterval
    own_warp: bool

    def __post_init__(self) -> None:
        if self.window[0] >= self.window[1]:
            raise InputError("preprocess.ct.window needs the lower limit first, such as [0,80].")

    @property
    def contrast(self) -> TissueContrast:
        """The values of `tissues` after windowing."""
        return tuple(np.interp(self.tissues, self.window, (0, 1)).tolist())

    def read_hounsfield(self, path: Path) -> Image:
        """Read a file, or a DICOM series with its gantry tilt and uneven steps corrected."""
        try:
            scan, _ = read_scan(path)
        except ScanError as error:
            raise CtError(f"{path.name}: {error.detail}") from error
        if self.rigid and scan.data.min() > AIR_HU:
            raise CtError(f"{path.name} has no air at -1000. Give a head CT in Hounsfield units.")
        return scan

    def read_volumes(self, path: Path) -> CtVolumes:
        """Read and window the CT at `path`."""
        scan = self.read_hounsfield(path)
        units, (low, high) = scan.data, self.window
        windowed = ((units - low) / (high - low)).clip(0, 1) * (units < max(high, BONE_HU))
        grid = scan.grid.coarsen_spacing(MIN_SPACING_MM)
        volumes = windowed, (units > FAT_HU) & (units < BONE_HU), units > AIR_HU
        return CtVolumes(*(scan.like(volume).resample_axis_aligned(grid) for volume in volumes))

    def register_to_t1(self, ct: CtVolumes, t1_brain: Image) -> Array:
        """Return the rigid matrix from the T1 scan to the CT, shape (4, 4).

        Args:
            ct: The result of `read_volumes`.
            t1_brain: The skull-stripped T1 scan.

        Raises:
            CtError: No brain was found, or the Dice coefficient is below `least_dice`.
        """
        assert self.rigid
        mask = ct.compute_intracranial_mask()
        moving = ct.apply_brain_mask(mask)
        box = compute_bounding_box(t1_brain.data > 0)
        grid = _compute_axis_aligned_grid(t1_brain.grid[box], self.rigid.spacing)
        fixed = t1_brain.resample_to_grid(grid)
        initial = _estimate_initial_transform(moving, fixed)
        matrix = self.rigid.refine_transform(fixed, moving, initial, "Rigid")

        points = grid.compute_coordinates(matrix)
        is_covered = ct.foreground.sample_points(points) >= 0.5
        expected = (fixed.data > fixed.data.max() / 10) & is_covered
        if (dice := compute_dice(mask.sample_points(points) >= 0.5, expected)) < self.least_dice:
            raise CtError(
                f"Its registration to the T1 failed (Dice {dice:.2f}). "
                "Check that both scans are of the same subject."
            )
        return matrix


def _compute_axis_aligned_grid(grid: Grid, spacing: float) -> Grid:
    """Return an unrotated grid, as ANTs requires, that encloses `grid` with a margin of 12 mm."""
    corner_indices = np.indices((2, 2, 2)).reshape(3, -1) * np.c_[[*grid.shape]]
    corners = transform_points(grid.affine, corner_indices)
    low, high = corners.min(axis=1) - 12, corners.max(axis=1) + 12
    shape = np.ceil((high - low) / spacing).astype(int)
    return Grid(tuple(shape.tolist()), from_matvec(np.eye(3) * spacing, low))


def _estimate_initial_transform(ct: Image, t1: Image) -> Array:
    """Return the matrix from `t1` to `ct` that aligns their centers of mass at the best pitch."""
    ct, t1 = (image.resample_axis_aligned(image.grid.change_spacing(6)) for image in (ct, t1))
    return max(
        generate_pitch_rotations(t1, ct),
        key=lambda matrix: (ct.sample_points(t1.grid.compute_coordinates(matrix)) * t1.data).sum(),
    )
