"""Tissue maps and atrophy sites of the phantom, from nilearn's ICBM152 2009a template."""

from dataclasses import dataclass

import numpy as np
from nilearn import datasets
from numpy.typing import NDArray
from scipy import ndimage

VoxelMap = NDArray[np.float32]

# Bounding boxes and atrophy sites, in MNI millimeters.
BRAIN_BOX = ((-78, -112, -72), (78, 80, 88))
HEAD_BOX = ((-104, -138, -112), (104, 106, 112))
RIGHT_HIPPOCAMPUS = (27, -20, -17)
RIGHT_PARIETAL = (38, -56, 40)
SITE_RADII_MM = (9, 15, 8)


@dataclass(frozen=True)
class PhantomAnatomy:
    """Maps on one RAS grid, each of shape (X, Y, Z).

    Attributes:
        brain: Fraction of each voxel inside the brain mask, including CSF.
        gray: Gray matter fraction.
        white: White matter fraction.
        near_ventricle: 1 deep inside a ventricle, decaying to 0 a few millimeters outside.
        near_csf: The equivalent map for the CSF around the cortex.
        medial_temporal: Right and left hippocampal weights with peak 1, shape (2, X, Y, Z).
        parietal: The equivalent weights for the inferior parietal lobules.
        distance_to_brain_mm: Distance from the brain mask; 0 inside it.
        coordinates: MNI coordinates of each voxel in mm, shape (3, X, Y, Z).
        affine: Matrix from voxel indices to MNI coordinates, shape (4, 4).
    """

    brain: VoxelMap
    gray: VoxelMap
    white: VoxelMap
    near_ventricle: VoxelMap
    near_csf: VoxelMap
    medial_temporal: VoxelMap
    parietal: VoxelMap
    distance_to_brain_mm: VoxelMap
    coordinates: VoxelMap
    affine: NDArray[np.float64]


def load_anatomy(spacing: float, *, whole_head: bool) -> PhantomAnatomy:
    """Resample the template to a grid that is symmetric about the midline.

    Args:
        spacing: Isotropic voxel size in mm.
        whole_head: Whether the grid covers a whole head instead of only the brain.
    """
    min_corner, max_corner = np.array(HEAD_BOX if whole_head else BRAIN_BOX)
    shape = np.ceil((max_corner - min_corner) / spacing).astype(int)
    affine = np.diag([spacing, spacing, spacing, 1.0])
    affine[:3, 3] = (min_corner + max_corner - (shape - 1) * spacing) / 2
    coordinates = (np.indices(shape).T * spacing + affine[:3, 3]).T.astype(np.float32)

    t1 = datasets.load_mni152_template(resolution=1)
    to_template = np.linalg.inv(t1.affine) @ affine

    def resample_map(voxels: NDArray[np.floating]) -> VoxelMap:
        averaged = ndimage.uniform_filter(voxels.astype(np.float32), int(spacing) | 1)
        return ndimage.affine_transform(averaged, to_template, output_shape=tuple(shape), order=1)

    brain = resample_map(t1.get_fdata() > 0).clip(0, 1)
    gray = resample_map(datasets.load_mni152_gm_template(resolution=1).get_fdata()) * brain
    white = resample_map(datasets.load_mni152_wm_template(resolution=1).get_fdata()) * brain
    csf = (1 - gray - white).clip(0, 1)
    x, y, z = coordinates
    is_central = (abs(x) < 34) & (y > -60) & (y < 34) & (z > 0) & (z < 32)
    is_outside_fissure = (abs(x) > 3) | ((y > -30) & (y < 22) & (z < 24))
    ventricle = csf * (is_central & is_outside_fissure & (csf > 0.4))
    distance_mm = ndimage.distance_transform_edt(brain < 0.5, spacing)

    def make_site_weights(right_center: tuple[int, int, int]) -> VoxelMap:
        centers = [np.multiply(right_center, (side, 1, 1)) for side in (1, -1)]
        offsets = np.stack([(coordinates.T - center) / SITE_RADII_MM for center in centers])
        weights = np.exp(-0.5 * np.square(offsets).sum(axis=-1) ** 2).astype(np.float32)
        return np.stack([side.T for side in weights])

    return PhantomAnatomy(
        brain=brain,
        gray=gray,
        white=white,
        near_ventricle=ndimage.gaussian_filter(ventricle, 3 / spacing),
        near_csf=ndimage.gaussian_filter(csf - ventricle, 2 / spacing),
        medial_temporal=make_site_weights(RIGHT_HIPPOCAMPUS),
        parietal=make_site_weights(RIGHT_PARIETAL),
        distance_to_brain_mm=distance_mm.astype(np.float32),
        coordinates=coordinates,
        affine=affine,
    )
