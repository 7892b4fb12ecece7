"""Geometry of the boxes that represent feature grid cells."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adx.methods.pimpnet.boxes import BoxGrid


@pytest.mark.parametrize(
    ("grid", "cell", "starts"),
    [
        ((10, 8, 6), (3, 4, 2), (15, 48, 26)),
        ((10, 8, 6), (9, 7, 5), (48, 82, 64)),
        ((2, 3, 3), (1, 1, 1), (48, 41, 32)),
        ((1, 1, 1), (0, 0, 0), (24, 41, 32)),
    ],
)
def test_boxes_match_published_grid(grid, cell, starts):
    box = BoxGrid((80, 114, 96), grid, (32,) * 3).get_box(np.ravel_multi_index(cell, grid))
    assert box == tuple(slice(start, start + 32) for start in starts)


@given(st.data(), st.tuples(*[st.integers(1, 60)] * 3), st.integers(1, 70), st.integers(1, 9))
def test_box_is_never_truncated_by_volume(data, shape, box_size, stride):
    grid = [-(-size // stride) for size in shape]
    boxes = BoxGrid(
        shape,
        grid,
        (box_size,) * 3,
        data.draw(st.sampled_from([None, ((0.5,) * 3, (stride,) * 3)])),
    )
    box = boxes.get_box(data.draw(st.integers(0, int(np.prod(grid)) - 1)))
    assert np.zeros(shape)[box].shape == tuple(min(box_size, size) for size in shape)


@given(st.integers(0, 59), st.integers(0, 12))
def test_window_contains_its_box(cell, margin):
    volume = np.arange(30 * 7 * 22).reshape(30, 7, 22)
    boxes = BoxGrid(volume.shape, (5, 3, 4), (8, 8, 8))
    window, inner_box = boxes.get_window(cell, [margin] * 3)
    assert np.array_equal(volume[window][inner_box], volume[boxes.get_box(cell)])
    assert volume[window].shape == tuple(min(8 + 2 * margin, size) for size in volume.shape)
