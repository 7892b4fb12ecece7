"""The position and size of one subject's planted lesion."""

from functools import cache

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import NDArray

from adx.controls.config import ControlConfig
from adx.errors import InputError
from adx.imaging.io import read_image
from adx.imaging.template import get_packaged_template_path
from adx.storage.hashing import compute_digest

MIN_GRAY_MATTER_FRACTION = 0.9
"""Of the template's maximum, for a voxel to be the center of a randomly placed lesion."""
MAX_DRAW_COUNT = 1000


def sample_radius(control: ControlConfig, subject: str) -> float:
    """Return the lesion radius in mm of the subject with the id `subject`."""
    rng = _create_rng(control, subject, "radius")
    return rng.uniform(control.radius, control.max_radius or control.radius)


def sample_center(
    control: ControlConfig, subject: str, brain_points: NDArray[np.floating], tolerance_mm: float
) -> NDArray[np.float64]:
    """Return a random point of the template's gray matter that lies in the subject's brain.

    Drawing from the template gives models with different voxel sizes the same lesions.

    Args:
        control: Supplies the seed.
        subject: The subject id.
        brain_points: Template coordinates in mm of the subject's brain voxels, shape (voxels, 3).
        tolerance_mm: The maximum distance of the center from the nearest of them.

    Raises:
        InputError: If none of `MAX_DRAW_COUNT` draws lies in the brain.
    """
    rng = _create_rng(control, subject, "center")
    for center in rng.choice(_load_gray_matter_points(), MAX_DRAW_COUNT):
        if (np.linalg.norm(brain_points - center, axis=1) <= tolerance_mm).any():
            return center
    raise InputError(
        f"control.placement=random found none of the template's gray matter in the brain of "
        f"{subject}. Register the scans with preprocess=affine."
    )


def _create_rng(control: ControlConfig, subject: str, purpose: str) -> np.random.Generator:
    return np.random.default_rng(int(compute_digest(control.seed, subject, purpose), 16))


@cache
def _load_gray_matter_points() -> NDArray[np.float64]:
    """Return the template coordinates in mm of the gray matter voxels, shape (voxels, 3)."""
    gray, _ = read_image(get_packaged_template_path("gm"))
    is_gray = gray.data >= MIN_GRAY_MATTER_FRACTION * gray.data.max()
    return apply_affine(gray.affine, np.argwhere(is_gray))
