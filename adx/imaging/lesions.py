"""The binary mask of a ground-truth lesion, and its overlap with boxes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

LESION_THRESHOLD = 0.25
"""A voxel belongs to the lesion if its tissue loss is at least this fraction of the maximum.

At 0.1 the phantom's cortical thinning would add the whole brain surface, and reward edge detectors.
"""


def threshold_lesion(lesion: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Return the binary mask of a map of tissue loss that is not all zero."""
    return lesion >= LESION_THRESHOLD * lesion.max()


def find_overlapping_boxes(
    lesion: NDArray[np.floating], centers: NDArray[np.floating], box_shape: Sequence[int]
) -> NDArray[np.bool_]:
    """Return whether each box contains a voxel of the lesion, shape (boxes,).

    Args:
        lesion: A map of tissue loss that is not all zero, shape (X, Y, Z).
        centers: The box centers in voxels, shape (boxes, 3); half-integers for an even size.
        box_shape: The size in voxels of every box.
    """
    dilated = ndimage.maximum_filter(threshold_lesion(lesion), box_shape, mode="constant")
    return dilated[*np.ceil(centers).astype(int).T]
