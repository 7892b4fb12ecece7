"""Affine and nonlinear registration of a brain to the template, through ANTs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from adx.constraints import Bounds
from adx.imaging.image import Array, Image
from adx.imaging.template import Template, TissueContrast
from adx.preprocess import ants_backend
from adx.preprocess.ants_backend import Iterations, register_linear

MIN_VENTRICLE_DEPTH_MM = 20
MAX_CSF_INTENSITY = 0.55
"""Relative to white matter; halfway between CSF and gray matter in the template."""

VoxelSize = Annotated[float, Bounds(ge=1, le=8)]
Warp = tuple[Image, Image]
"""A displacement field of shape (X, Y, Z, 3) in RAS millimeters, and its inverse."""


@dataclass(frozen=True, kw_only=True)
class AffineRegistration:
    """Linear registration by Mattes mutual information.

    Attributes:
        spacing: The voxel size in mm at the finest level.
        iterations: The maximum count at each level, from the coarsest; a level halves the spacing.
        sampling: The fraction of voxels that the metric uses.
    """

    spacing: VoxelSize
    iterations: Iterations
    sampling: Annotated[float, Bounds(gt=0, le=1)]

    def __call__(self, brain: Image, template: Template) -> Array:
        """Return the 12-parameter matrix from `template` to `brain`, shape (4, 4).

        Args:
            brain: The skull-stripped scan.
            template: The registration target.
        """
        fixed = template.load_downsampled_brain(self.spacing)
        initial = estimate_initial_transform(brain, template)
        return self.refine_transform(fixed, brain, initial, "Affine")

    def refine_transform(
        self, fixed: Image, brain: Image, initial: Array, transform_type: Literal["Affine", "Rigid"]
    ) -> Array:
        """Return the optimized matrix, or `initial` if the optimization diverges.

        Args:
            fixed: The reference image, on an unrotated grid.
            brain: The moving image, on any grid.
            initial: The matrix from `fixed` to `brain`, shape (4, 4).
            transform_type: The type of the correction to `initial`.
        """
        moving = brain.resample_to_grid(fixed.grid, initial)
        correction = register_linear(fixed, moving, transform_type, self.iterations, self.sampling)
        return initial if correction is None else initial @ correction


@dataclass(frozen=True, kw_only=True)
class SynRegistration:
    """Symmetric normalization (Avants et al. 2008) by Mattes mutual information.

    Attributes:
        spacing: The voxel size in mm at the finest level.
        iterations: The maximum count at each level, from the coarsest; a level halves the spacing.
        step: The maximum displacement per iteration, in voxels.
        smoothing: The variance of the update field's Gaussian filter, in square voxels.
    """

    spacing: VoxelSize
    iterations: Iterations
    step: Annotated[float, Bounds(gt=0, le=1)]
    smoothing: Annotated[float, Bounds(gt=0, le=25)]

    def __call__(
        self,
        brain: Image,
        template: Template,
        matrix: Array,
        coverage: Image | None = None,
        contrast: TissueContrast | None = None,
    ) -> Warp:
        """Return the warp that maps a template point `p` to `matrix @ (p + forward(p))`.

        Args:
            brain: The skull-stripped scan.
            template: The registration target.
            matrix: The affine transform from `template` to `brain`, shape (4, 4).
            coverage: The mask of the scan's field of view; None if it covers the brain.
            contrast: The scan's tissue intensities; None for a T1 scan.
        """
        fixed = template.load_downsampled_brain(self.spacing, contrast)
        if coverage:
            fixed = fixed.apply_mask(coverage.resample_to_grid(fixed.grid, matrix).data)
        return self.register_images(fixed, brain.resample_to_grid(fixed.grid, matrix))

    def register_images(
        self, fixed: Image, moving: Image, free_axes: Iterable[bool] = (True,) * 3
    ) -> Warp:
        """Return the warp between two images on the same grid.

        Args:
            fixed: The reference image.
            moving: The image to align.
            free_axes: Whether displacement is allowed, for each axis of the grid.
        """
        import ants

        with ants_backend.create_temporary_prefix() as prefix:
            result = ants.registration(
                ants_backend.convert_to_ants(fixed),
                ants_backend.convert_to_ants(moving),
                "SyNOnly",
                outprefix=prefix,
                reg_iterations=self.iterations,
                grad_step=self.step,
                flow_sigma=self.smoothing,
                restrict_transformation=tuple(map(int, free_axes)),
            )
            files = result["fwdtransforms"][0], result["invtransforms"][-1]
            forward, inverse = (ants.image_read(file).numpy() for file in files)
        # ANTs returns displacements along the grid's axes.
        directions = (fixed.affine[:3, :3] / fixed.grid.spacing).T
        return fixed.like(forward @ directions), fixed.like(inverse @ directions)


def estimate_initial_transform(brain: Image, template: Template) -> Array:
    """Return a matrix, shape (4, 4), that matches the centroid and volume at the best pitch.

    Args:
        brain: The skull-stripped scan, which the matrix maps to.
        template: The template, which the matrix maps from.
    """
    fixed = template.load_downsampled_brain(6)
    moving = brain.resample_to_grid(brain.grid.change_spacing(4))
    fixed_volume, moving_volume = (
        (image.data > np.median(image.data[image.data > 0]) / 4).sum() * image.grid.spacing.prod()
        for image in (fixed, moving)
    )
    matrices = generate_pitch_rotations(fixed, moving, np.cbrt(moving_volume / fixed_volume))
    points = map(fixed.grid.compute_coordinates, matrices)
    samples = [moving.sample_points(coordinates).ravel() for coordinates in points]
    return matrices[np.corrcoef([fixed.data.ravel(), *samples])[0, 1:].argmax()]


def compute_template_correlation(brain: Image, matrix: Array, template: Template) -> float:
    """Return the correlation of a registered brain with the template.

    The template's brain mask is eroded, so a matching outline alone scores low. The scan's
    ventricles and their walls are excluded, so their size has no effect.

    Args:
        brain: The skull-stripped scan.
        matrix: The transform from `template` to `brain`, shape (4, 4).
        template: The registration target.
    """
    expected = template.load_downsampled_brain(4)
    mask = expected.data > expected.data.max() / 10
    inside = ndimage.binary_erosion(mask, iterations=2)
    actual = brain.resample_to_grid(expected.grid, matrix).data
    is_deep = ndimage.distance_transform_edt(mask, 4) > MIN_VENTRICLE_DEPTH_MM
    is_csf = actual < MAX_CSF_INTENSITY * np.percentile(actual[inside], 90)
    inside &= ~ndimage.binary_dilation(is_deep & is_csf)
    if actual[inside].std() == 0:
        return 0.0
    return float(np.corrcoef(actual[inside], expected.data[inside])[0, 1])


def generate_pitch_rotations(fixed: Image, moving: Image, scale: float = 1) -> list[Array]:
    """Return (4, 4) matrices with a pitch from -40 to 40 degrees that align two centers of mass.

    Args:
        fixed: The image that the matrices map from.
        moving: The image that they map to.
        scale: The isotropic scale factor of each matrix.
    """
    source, target = fixed.center_of_mass, moving.center_of_mass
    rotations = Rotation.from_euler("x", np.arange(-40, 41, 10)[:, None], degrees=True)
    return [from_matvec(part, target - part @ source) for part in scale * rotations.as_matrix()]


def restrict_transform(matrix: Array, space: str, fixed: Image) -> Array:
    """Return the part of an affine transform that `space` allows, shape (4, 4).

    Args:
        matrix: The full transform, shape (4, 4).
        space: `native` (translation only), `rigid` or `similarity`.
        fixed: The result maps this image's center of mass as `matrix` does.
    """
    rotation, center = compute_nearest_rotation(matrix).as_matrix(), fixed.center_of_mass
    scale = np.cbrt(np.linalg.det(matrix))
    linear = {"native": np.eye(3), "rigid": rotation, "similarity": rotation * scale}[space]
    return from_matvec(linear, matrix[:3] @ [*center, 1] - linear @ center)


def compute_nearest_rotation(matrix: Array) -> Rotation:
    """Return the rotation in the polar decomposition of an affine `matrix`, shape (4, 4)."""
    left, _, right = np.linalg.svd(matrix[:3, :3])
    return Rotation.from_matrix(left @ right * np.sign(np.linalg.det(left @ right)))
