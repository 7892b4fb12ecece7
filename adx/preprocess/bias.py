"""Bias field estimators. Each maps a scan and its brain mask to the gain to divide the scan by."""

from dataclasses import dataclass

import numpy as np

from adx.constraints import PositiveFloat
from adx.imaging.image import Array, Image, compute_bounding_box
from adx.preprocess.ants_backend import Iterations, convert_to_ants


@dataclass(frozen=True, kw_only=True)
class SliceGainCorrection:
    """Per-slice gains of a slab whose slices were scaled independently, as in a JPEG export.

    Attributes:
        max_slab_thickness_mm: A thicker scan is not corrected, because its slices differ too much
            in anatomy to be compared.
        min_gain_step: A slab is corrected only if its white matter intensity changes by more than
            this fraction between two adjacent slices.
    """

    max_slab_thickness_mm: PositiveFloat
    min_gain_step: PositiveFloat

    def __call__(self, scan: Image, mask: Array) -> Image:
        """Return the gain of each voxel, which is 1 throughout if no correction is needed.

        Args:
            scan: The scan before correction.
            mask: Its boolean brain mask, shape (X, Y, Z).
        """
        gain = np.ones(mask.shape, dtype=np.float32)
        axis = scan.grid.thinnest_axis
        areas = np.moveaxis(mask, axis, 0).sum(axis=(1, 2))
        if scan.grid.extent[axis] <= self.max_slab_thickness_mm and areas.min() > areas.max() / 2:
            slices = zip(np.moveaxis(scan.data, axis, 0), np.moveaxis(mask, axis, 0), strict=True)
            levels = np.array([np.percentile(data[brain], 90) for data, brain in slices])
            if levels.min() > 0 and np.abs(np.diff(np.log(levels))).max() > self.min_gain_step:
                np.moveaxis(gain, axis, -1)[...] = levels / np.median(levels)
        return scan.like(gain)


@dataclass(frozen=True, kw_only=True)
class N4BiasCorrection:
    """The smooth bias field of the coil, estimated within the brain by N4 (Tustison et al. 2010).

    Attributes:
        spacing: The distance in mm between the sampled voxels.
        iterations: The maximum count at each level; a level halves the spline's knot spacing.
    """

    spacing: PositiveFloat
    iterations: Iterations

    def __call__(self, scan: Image, mask: Array) -> Image:
        """Return the gain on a subsampled grid, with a median of 1.

        Args:
            scan: The scan before correction.
            mask: Its boolean brain mask, shape (X, Y, Z).
        """
        import ants

        # Subsample without averaging, which would blur the histogram that N4 sharpens.
        strides = scan.grid.compute_strides(self.spacing)
        sides = zip(compute_bounding_box(mask, strides), strides, strict=True)
        selection = tuple(slice(side.start, side.stop, stride) for side, stride in sides)
        coarse = scan[selection]
        gain = ants.n4_bias_field_correction(
            convert_to_ants(coarse),
            convert_to_ants(coarse.like(mask[selection] & (coarse.data > 0))),
            shrink_factor=1,
            convergence={"iters": self.iterations, "tol": 1e-4},
            return_bias_field=True,
        ).numpy()
        return coarse.like(gain / np.median(gain))
