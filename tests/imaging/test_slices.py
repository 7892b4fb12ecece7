"""Orientation, geometry and labels of orthogonal slices."""

import numpy as np
from matplotlib.backend_bases import MouseEvent
from matplotlib.figure import Figure

from adx.imaging.slices import PLANES, draw_slices, extract_slices, label_slices

VOXEL = np.array([1, 9, 5])  # Left, anterior and superior.
VOLUME = np.zeros((10, 12, 8))
VOLUME[*VOXEL] = 1
AFFINE = np.diag([1.0, 2, 3, 1])


def test_slices_follow_neurological_convention():
    slices = extract_slices(VOLUME, VOXEL)
    assert [pixels.shape for pixels in slices] == [(8, 12), (8, 10), (12, 10)]
    assert [np.argwhere(pixels).tolist() for pixels in slices] == [[[2, 9]], [[2, 1]], [[2, 1]]]


def test_drawn_slices_use_voxel_indices_as_data_coordinates():
    panels = Figure().subplots(1, 3)
    draw_slices(panels, VOLUME, VOXEL, AFFINE)
    for panel, plane in zip(panels, PLANES, strict=True):
        event = MouseEvent("", panel.figure.canvas, *panel.transData.transform(VOXEL[plane.axes]))
        assert panel.images[0].get_cursor_data(event) == 1
    assert [panel.get_aspect() for panel in panels] == [1.5, 3, 2]


def test_label_slices_skips_narrow_panel():
    panels = Figure().subplots(1, 3, width_ratios=[1, 4, 4])
    label_slices(panels, VOXEL, AFFINE)
    expected = ["", "L    y = 18 mm    R", "L    z = 15 mm    R"]
    assert [panel.get_title() for panel in panels] == expected
