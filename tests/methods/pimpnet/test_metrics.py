"""Localization and purity metrics of prototypes."""

from dataclasses import replace

import numpy as np
import pytest

from adx.methods.pimpnet import metrics
from adx.methods.pimpnet.boxes import BoxGrid
from adx.methods.pimpnet.network import InferenceResult
from adx.scans import Regions
from scripts.benchmark.generated_scans import generate_scans


@pytest.mark.parametrize(
    ("cells", "expected"), [([0, 1], 0.288675), ([0, 0, 0, 2], 0.081190), ([3], 0)]
)
def test_localization_consistency_matches_worked_example(cells, expected):
    boxes = BoxGrid((32, 44, 64), (1, 2, 2), (32,) * 3)  # Strides are 12 along y and 32 along z.
    actual = metrics.compute_localization_consistency(cells, boxes)
    assert actual == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("grid", "expected"), [((10, 8, 6), 0.654), ((2, 3, 3), 0.858)])
def test_localization_chance_level_on_published_grids(grid, expected):
    actual = metrics.compute_grid_resolution_metrics(
        BoxGrid((80, 114, 96), grid, [32] * 3), [2] * 3
    )
    assert actual["localization_by_chance"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [([0, 0, 0, 0, 7, 7, 9, 9], 1.5), ([7, 7, 9, 9], 1), ([0, 0], 0), ([], np.nan)],
)
def test_label_entropy_is_in_bits(labels, expected):
    np.testing.assert_equal(metrics.compute_label_entropy(labels), expected)


def test_zero_entropy_background_box_is_reported_as_background():
    atlas = np.array([0, 0, 0, 0, 7, 7, 9, 9] + [0] * 8).reshape(16, 1, 1)
    regions = Regions("test", {7: "a", 9: "b"}, lambda row: atlas)
    scans = replace(generate_scans(1, atlas.shape), regions=regions)
    inference = InferenceResult(np.ones((1, 2)), np.array([[0, 1]]), np.array([[[1.0, 0], [0, 3]]]))
    boxes, mask = BoxGrid(atlas.shape, (2, 1, 1), (8, 1, 1)), np.arange(16)[:, None, None] < 8

    by_prototype = metrics.compute_prototype_metrics(inference, boxes, scans, mask)

    assert [by_prototype[index]["entropy"] for index in (0, 1)] == [1.5, 0]
    expected = {
        "entropy": 0.75,
        "entropy_of_regions": 1,
        "largest_region_share": 0.25,
        "outside_brain": 0.5,
        "background_prototypes": 1,
        "background_points": 0.75,
    }
    assert expected.items() <= metrics.aggregate_prototype_metrics(by_prototype.values()).items()
