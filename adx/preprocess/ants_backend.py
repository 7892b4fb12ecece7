"""Calls to ANTs, which is imported lazily because the import takes seconds."""

from collections.abc import Iterator
from contextlib import chdir, contextmanager
from typing import Annotated, Any

import numpy as np
from nibabel.affines import from_matvec
from pydantic import Field

from adx.constraints import NonNegativeInt
from adx.imaging.image import Array, Image
from adx.storage.atomic import create_temporary_directory

Iterations = Annotated[tuple[NonNegativeInt, ...], Field(min_length=1, max_length=5)]
"""The maximum iteration count at each resolution level, from the coarsest."""


@contextmanager
def create_temporary_prefix() -> Iterator[str]:
    """Yield a path prefix for ANTs' output files, which are deleted on exit.

    The prefix is relative, because ANTs parses commas and brackets in a path as option syntax.
    """
    with create_temporary_directory() as directory, chdir(directory):
        yield "./"


def convert_to_ants(image: Image) -> Any:
    """Return an ANTs image in which each voxel keeps its RAS coordinates.

    ANTs labels its coordinates LPS but never depends on that, so transforms between such images
    apply to RAS points unchanged. The grid of `image` must not be rotated.
    """
    import ants

    origin, spacing = image.affine[:3, 3].tolist(), image.grid.spacing.tolist()
    return ants.from_numpy(image.data.astype(np.float32), origin=origin, spacing=spacing)


def register_linear(
    fixed: Image,
    moving: Image,
    transform_type: str,
    iterations: tuple[int, ...],
    sampling: float,
    initialization: tuple[Array, Array] | None = None,
) -> Array | None:
    """Register two images by Mattes mutual information.

    Args:
        fixed: The reference image, on an unrotated grid.
        moving: The image to align, on an unrotated grid.
        transform_type: ANTs' name of the transform, such as `Rigid`.
        iterations: The maximum count at each resolution level, from the coarsest.
        sampling: The fraction of voxels that the metric uses.
        initialization: The initial matrix, shape (4, 4), and its center of rotation in mm.

    Returns:
        The matrix from `fixed` to `moving`, shape (4, 4), or None if the optimization diverged.
    """
    import ants

    levels = range(len(iterations))[::-1]
    with create_temporary_prefix() as prefix:
        initial_path = None
        if initialization:
            (matrix, center), initial_path = initialization, f"{prefix}initial.mat"
            translation = matrix[:3] @ [*center, 1] - center
            transform = ants.create_ants_transform(
                matrix=matrix[:3, :3], center=center, translation=translation
            )
            ants.write_transform(transform, initial_path)
        try:
            result = ants.registration(
                convert_to_ants(fixed),
                convert_to_ants(moving),
                transform_type,
                initial_transform=initial_path,
                outprefix=prefix,
                aff_iterations=tuple(iterations),
                aff_shrink_factors=tuple(2**level for level in levels),
                aff_smoothing_sigmas=tuple(levels),
                aff_random_sampling_rate=sampling,
            )
        except RuntimeError:
            return None
        transform = ants.read_transform(result["fwdtransforms"][0])
    linear, center = transform.parameters[:9].reshape(3, 3), transform.fixed_parameters
    return from_matvec(linear, transform.parameters[9:] + center - linear @ center)
