"""Registration of a run's mean volume to the template, directly or through the visit's T1."""

from collections.abc import Mapping
from functools import cache

import numpy as np
from scipy import ndimage

from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array, Image, transform_points
from adx.imaging.io import read_scan
from adx.imaging.template import Template, get_packaged_template_path
from adx.preprocess.ants_backend import register_linear
from adx.preprocess.bias import N4BiasCorrection
from adx.preprocess.brain_extraction import compute_dice, extract_largest_component
from adx.preprocess.registration import generate_pitch_rotations, restrict_transform

SPACING_MM = 3
EROSION_MM = 8
MIN_DICE, WARNING_DICE = 0.8, 0.91
WARNING_CONTRAST = 0.2
MAX_SCALE_RATIO = 1.5


def extract_bold_brain(mean: Image) -> tuple[Image, Array]:
    """Return the bias-corrected mean volume and its boolean brain mask, shape (X, Y, Z).

    In BOLD images the skull is dark and the scalp is thin, so an erosion isolates the brain.
    """
    image = mean.like(mean.data.clip(0))
    bias = N4BiasCorrection(spacing=6, iterations=(20, 20))(image, _compute_brain_mask(image))
    image = image.like(image.data / bias.resample_axis_aligned(image.grid).data)
    return image, _compute_brain_mask(image)


def _compute_brain_mask(volume: Image) -> Array:
    foreground = volume.data > np.median(volume.data[volume.data > volume.data.mean()]) / 2
    component = extract_largest_component(foreground, volume.grid.spacing, EROSION_MM)
    if not component.any():
        message = "No brain was detected. Give a BOLD run of the whole brain."
        raise ScanError(ExclusionReason.BLANK, message)
    return ndimage.binary_fill_holes(component)


def register_bold_to_template(
    brain: Image, template: Template, t1: tuple[Image, Array] | None
) -> Array:
    """Return the affine from template coordinates to the run's, shape (4, 4).

    Args:
        brain: The run's masked mean volume.
        template: The target space.
        t1: The subject's T1 brain and the affine from the template to it, if available.
    """
    fixed = template.load_downsampled_brain(SPACING_MM)
    if t1:
        # The T1 is rotated to the template's orientation but not scaled, so the fit is rigid.
        t1_brain, template_to_t1 = t1
        pose = restrict_transform(template_to_t1, "rigid", fixed)
        fixed = t1_brain.resample_to_grid(fixed.grid, pose)
        rigid = _refine_transform(fixed, brain, _initialize_transform(fixed, brain, 1), "Rigid")
        return rigid @ np.linalg.inv(pose) @ template_to_t1
    transform = _initialize_transform(fixed, brain, 0.92)  # The template is larger than average.
    transform = _refine_transform(fixed, brain, transform, "Similarity")
    return _refine_transform(fixed, brain, transform, "Affine")


def _initialize_transform(fixed: Image, moving: Image, scale: float) -> Array:
    """Return the pitch rotation that maximizes mask overlap, with the centers of mass aligned."""
    masks = [image.like(image.data > image.data.max() / 10) for image in (fixed, moving)]
    poses = generate_pitch_rotations(masks[0], masks[1], scale)
    points = fixed.grid.compute_coordinates()[:, masks[0].data][:, ::7]
    return max(poses, key=lambda pose: masks[1].sample_points(transform_points(pose, points)).sum())


def _refine_transform(fixed: Image, moving: Image, initial: Array, kind: str) -> Array:
    """Refine `initial` by mutual information.

    `moving` is passed to ANTs on its native grid, so points outside its field of view are ignored.
    ANTs would otherwise compress the template into that field of view.
    """
    native_affine = np.diag([*moving.grid.spacing, 1])
    to_native = native_affine @ np.linalg.inv(moving.affine)
    start = to_native @ initial, fixed.center_of_mass
    result = register_linear(fixed, Image(moving.data, native_affine), kind, (100, 30), 0.25, start)
    return initial if result is None else np.linalg.inv(to_native) @ result


def compute_registration_scores(
    mean: Image, mask: Array, transform: Array, template: Template
) -> dict[str, float]:
    """Return the quality metrics of a registration.

    Args:
        mean: The run's mean volume.
        mask: Its boolean brain mask, shape (X, Y, Z).
        transform: From template coordinates to the run's, shape (4, 4).
        template: The target space.

    Returns:
        `dice` of the brain masks within the field of view; `contrast`, the negated correlation
        with the T1 template in the eroded brain, since BOLD contrast is inverted; `covered`, the
        fraction of the template's brain in `mask`; and `stretch`, the largest ratio of scales.
    """
    fixed = template.load_downsampled_brain(SPACING_MM)
    template_mask = template.load_brain_mask().resample_to_grid(fixed.grid).data >= 0.5
    field_of_view, run_mask, intensities = (
        mean.like(data).resample_to_grid(fixed.grid, transform).data
        for data in (np.ones(mask.shape), mask, mean.data)
    )
    expected_mask, run_mask = template_mask & (field_of_view > 0.5), run_mask >= 0.5
    core = ndimage.binary_erosion(expected_mask & run_mask, iterations=3)
    correlation = np.corrcoef(intensities[core], fixed.data[core])[0, 1] if core.sum() > 100 else 0
    scores = {
        "dice": compute_dice(run_mask, expected_mask),
        "contrast": -correlation,
        "covered": (run_mask & template_mask).sum() / template_mask.sum(),
        "stretch": np.linalg.cond(transform[:3, :3]),
    }
    return {name: float(np.nan_to_num(value)) for name, value in scores.items()}


def check_bold_registration(scores: Mapping[str, float], aligned: bool) -> list[str]:
    """Return warnings about a registration.

    A short repetition time gives little contrast, so low contrast alone is only a warning.

    Args:
        scores: From `compute_registration_scores`.
        aligned: The run was already in MNI space. It may be denoised and have no mask, so only
            its coverage is checked.

    Raises:
        ScanError: If the atlas would be misaligned with the run.
    """
    if aligned and scores["covered"] < 0.5:
        raise ScanError(
            ExclusionReason.REGISTRATION,
            f"It covers {scores['covered']:.0%} of the template's brain, so it is not in MNI "
            "space. Give the raw run, with preprocess=affine and without fmri.aligned=true.",
        )
    if aligned:
        return []
    summary = ", ".join(f"{name} {value:.2f}" for name, value in scores.items())
    is_low = [scores["dice"] < WARNING_DICE, scores["contrast"] < WARNING_CONTRAST]
    if all(is_low) or scores["dice"] < MIN_DICE or scores["stretch"] > MAX_SCALE_RATIO:
        raise ScanError(
            ExclusionReason.REGISTRATION,
            f"Registration to the template failed ({summary}). Check the header's orientation and "
            "voxel size, name the visit's T1 in the table's t1 column, or use fMRIPrep's output.",
        )
    return [f"Registration to the template is poor ({summary})."] if any(is_low) else []


@cache
def build_ventricle_mask() -> Image:
    """Return the mask of the superior lateral ventricles, which excludes the large veins."""
    t1, white_matter, gray_matter = map(_load_template_map, ("t1", "wm", "gm"))
    depth_mm = ndimage.distance_transform_edt(ndimage.binary_fill_holes(t1.data > 0.05), 2)
    is_csf = white_matter.data + gray_matter.data < 0.3
    return t1.like(is_csf & (depth_mm > 30) & (t1.grid.compute_coordinates()[2] > 12))


@cache
def build_nuisance_masks() -> dict[str, Image]:
    """Return eroded masks of the white matter and the ventricles in MNI space, by confound name."""
    image = _load_template_map("wm")
    return {
        "white_matter": image.like(ndimage.distance_transform_edt(image.data > 0.9, 2) > 4),
        "csf": image.like(ndimage.distance_transform_edt(build_ventricle_mask().data, 2) > 2),
    }


@cache
def _load_template_map(kind: str) -> Image:
    """Return a packaged template image, subsampled to 2 mm and scaled to a maximum of 1."""
    image = read_scan(get_packaged_template_path(kind))[0][np.s_[::2, ::2, ::2]]
    return image.like(image.data / image.data.max())
