"""Synthetic scans with the template's anatomy at 2 mm, in several contrasts."""

import numpy as np
from scipy import ndimage

from adx.imaging.io import read_scan
from adx.imaging.template import Template, get_packaged_template_path

TEMPLATE = Template(image=None, mask=None)
GRID = TEMPLATE.load_downsampled_brain(2).grid
MASK = TEMPLATE.load_brain_mask().resample_to_grid(GRID).data >= 0.5
GRAY, WHITE = (
    read_scan(get_packaged_template_path(kind))[0].resample_to_grid(GRID).data * MASK
    for kind in ("gm", "wm")
)
GRAY, WHITE = GRAY / GRAY.max(), WHITE / WHITE.max()
POINTS = GRID.compute_coordinates()
CONTRASTS = {
    "t1": (0.2, 0.62, 1),
    "flair": (0.1, 1, 0.8),
    "t2": (1, 0.5, 0.35),
    "pd": (0.9, 1, 0.85),
}
"""The intensities of CSF, gray matter and white matter."""


def make_brain(contrast="t1", ventricle_scale=0.0):
    """Return a skull-stripped brain on `GRID`.

    Args:
        contrast: A key of `CONTRASTS`.
        ventricle_scale: The size of a central ellipsoid of CSF, whose volume is 165 ml at 1.
    """
    csf, gray, white = CONTRASTS[contrast]
    radius = np.linalg.norm((POINTS.T - [0, -15, 18]) / [36, 52, 21], axis=-1).T
    tissue = (GRAY * (gray - csf) + WHITE * (white - csf)) * (radius >= ventricle_scale)
    noise = np.random.default_rng(0).normal(0, 0.02, GRID.shape)
    return (500 * np.abs(csf + tissue + noise) * MASK).astype(np.float32)


def make_whole_head():
    """Return a T1 brain inside a dark skull and a bright scalp."""
    depth = ndimage.distance_transform_edt(~MASK, 2)
    return make_brain() + np.interp(depth, [0, 1, 5, 7, 9, 11], [0, 30, 30, 600, 600, 0])
