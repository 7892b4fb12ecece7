"""The overlap of the top disease prototype's box with a known lesion."""

from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from adx.imaging.lesions import find_overlapping_boxes
from adx.methods.pimpnet.boxes import BoxGrid
from adx.methods.pimpnet.metrics import compute_top_prototype_overlap
from adx.methods.pimpnet.network import InferenceResult
from scripts.benchmark.generated_scans import generate_scans


@given(st.tuples(*[st.integers(1, 6)] * 3), st.integers(0, 7 * 8 * 6 - 1))
def test_overlapping_boxes_match_slicing(box_shape, voxel):
    lesion = np.full((7, 8, 6), 0.1)
    lesion.flat[voxel] = 1
    boxes = BoxGrid(lesion.shape, (3, 4, 2), box_shape)
    expected = [lesion[boxes.get_box(cell)].max() == 1 for cell in boxes.cells]
    actual = find_overlapping_boxes(lesion, boxes.get_centers(boxes.cells), box_shape)
    assert actual.tolist() == expected


def test_top_prototype_overlap_matches_a_worked_example():
    boxes = BoxGrid((8, 2, 2), (4, 1, 1), (2, 2, 2))
    lesions = np.zeros((5, 8, 2, 2))
    lesions[:4, 0] = 1  # In cell 0. The last scan has no lesion.
    scans = replace(
        generate_scans(5, (8, 8, 8), spacing=4),
        volumes={"lesion": lesions},
        subjects=np.array([*"aabcd"]),
    )
    # Prototype 0 lies on the lesion, prototype 1 does not, and the last is an age prototype.
    points = np.array(
        [
            [[0, 9, 0], [2, 1, 5]],  # Hit: neither healthy nor age points count.
            [[0, 0, 0], [2, 1, 0]],  # Hit, in the same subject.
            [[0, 0, 0], [1, 2, 0]],  # Miss.
            [[3, 0, 0], [0, 0, 0]],  # Miss: no points for disease.
            [[0, 0, 0], [2, 1, 0]],
        ],
        float,
    )
    inference = InferenceResult(np.ones((5, 3)), np.tile([0, 3], (5, 1)), points)
    assert compute_top_prototype_overlap(inference, boxes, scans, np.array([0, 1])) == approx(
        {"truth/top_prototype_overlap": 1 / 3, "truth/top_prototype_overlap_by_chance": 0.5}
    )
