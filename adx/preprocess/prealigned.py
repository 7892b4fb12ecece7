"""Nonlinear registration of scans that are already aligned, including slabs."""

from dataclasses import dataclass

import numpy as np
from nibabel.affines import from_matvec

from adx.constraints import UnitInterval
from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array, Image
from adx.imaging.template import Template, TissueContrast
from adx.preprocess.registration import SynRegistration, Warp

MAX_SLAB_THICKNESS_MM = 110
MIN_VOXEL_COUNT = 50
PADDING_VOXELS = 2
"""Added on each side, because SyN does not displace the outermost voxels."""
_ADVICE = "Use preprocess=affine for whole-head scans, or give a slab a header in MNI coordinates."


@dataclass(frozen=True, kw_only=True)
class PrealignedWarp:
    """SyN in the scan's space, after translating and scaling the template along each axis.

    A slab's header must give its position in the template. There is no displacement normal to its
    slices, so its Jacobian is a ratio of areas.

    Attributes:
        template: The registration target.
        warp: The SyN step. Its spacing is raised to the scan's, if that is larger.
        min_correlation: The minimum correlation with the template within the brain, before SyN.
    """

    template: Template
    warp: SynRegistration
    min_correlation: UnitInterval

    def __call__(
        self,
        t1: Image,
        ct: Image | None = None,
        coverage: Image | None = None,
        contrast: TissueContrast | None = None,
    ) -> Warp:
        """Return the warp from the template to the T1 scan, or to its CT if one is given.

        Args:
            t1: The skull-stripped T1 scan, which determines the translation and scaling.
            ct: The skull-stripped CT in the space of `t1`.
            coverage: The mask of the CT's field of view.
            contrast: The CT's tissue intensities.
        """
        spacing = max(self.warp.spacing, t1.grid.spacing.min())
        is_thin = (np.arange(3) == t1.grid.thinnest_axis) & (t1.grid.extent < MAX_SLAB_THICKNESS_MM)
        grid = t1.grid.change_spacing(spacing)
        moving = t1.resample_axis_aligned(grid)
        template = self.template.load_downsampled_brain(spacing)
        matrix = _match_moments(moving, template, is_thin)
        fixed = template.resample_to_grid(grid, matrix)
        values = np.array([fixed.data, moving.data])[:, fixed.data >= fixed.data.max() / 10]
        correlation = np.corrcoef(values)[0, 1] if values.std(axis=1).all() else 0.0
        if not correlation >= self.min_correlation:
            cause = f"The correlation with the template is only {correlation:.2f}."
            raise ScanError(ExclusionReason.REGISTRATION, f"{cause} {_ADVICE}")
        if ct and coverage:
            moving = ct.resample_to_grid(grid)
            template = self.template.load_downsampled_brain(spacing, contrast)
            fixed = template.resample_to_grid(grid, matrix)
            fixed = fixed.apply_mask(coverage.resample_to_grid(grid).data)
        fixed, moving = _pad_image(fixed, is_thin), _pad_image(moving, is_thin)
        return self.warp.register_images(fixed, moving, ~is_thin)


def _match_moments(brain: Image, template: Image, is_thin: Array) -> Array:
    """Return the matrix from `brain` to `template` that matches their centroids and deviations.

    It is the identity along an axis for which `is_thin`, shape (3,), is True.
    """
    source = brain.grid.compute_coordinates().reshape(3, -1)
    target = template.grid.compute_coordinates().reshape(3, -1)
    half_extent = (np.ptp(source, axis=1) + brain.grid.spacing) / 2
    in_slab = (np.abs(target.T - source.mean(axis=1)) <= half_extent)[:, is_thin].all(axis=1)
    moments = []
    for points, weights in (source, brain.data.ravel()), (target, template.data.ravel() * in_slab):
        if (count := np.count_nonzero(weights)) < MIN_VOXEL_COUNT:
            raise ScanError(
                ExclusionReason.REGISTRATION,
                f"Only {count} brain voxels lie in the field of view; registration needs at least "
                f"{MIN_VOXEL_COUNT}. {_ADVICE}",
            )
        center = np.average(points, axis=1, weights=weights)
        deviation = np.sqrt(np.average(np.square(points.T - center), axis=0, weights=weights))
        moments.append((np.where(is_thin, 0, center), np.where(is_thin, 1, deviation)))
    (center, deviation), (target_center, target_deviation) = moments
    scale = target_deviation / deviation
    return from_matvec(np.diag(scale), target_center - scale * center)


def _pad_image(image: Image, is_thin: Array) -> Image:
    """Pad with the edge slices along a thin axis, and with zeros along the others."""
    data = np.pad(image.data, PADDING_VOXELS * is_thin[:, None], "edge")
    data = np.pad(data, PADDING_VOXELS * ~is_thin[:, None])
    return Image(data, image.affine @ from_matvec(np.eye(3), [-PADDING_VOXELS] * 3))
