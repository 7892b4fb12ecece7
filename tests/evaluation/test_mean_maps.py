"""Accumulation, storage and regional summary of mean relevance maps."""

import numpy as np
import pytest
from pytest import approx
from safetensors.numpy import load_file

from adx.evaluation.mean_maps import MEAN_MAPS_FILE, MeanMaps, summarize_by_region


@pytest.fixture
def folds():
    """Two scans of one subject in the first fold; two subjects in the second, one without a map."""
    first, second = (MeanMaps.create_empty(2, (3,), np.eye(4)) for _ in range(2))
    for relevance in ([9.0, 0, 0], [0, 0.1, 0]):
        first.add_scan(1, np.array(relevance), np.ones(3), 0.5)
    second.add_scan(1, np.array([0, 0, 5.0]), np.ones(3), 1)
    second.add_scan(0, np.zeros(3), np.ones(3), 1)
    return first, second


def test_subjects_have_equal_weight_across_saved_folds(folds, tmp_path):
    folds[1].save(tmp_path)
    total = folds[0] + MeanMaps.load(tmp_path)
    assert total.compute_class_mean(1) == approx([0.25, 0.25, 0.5])


def test_all_zero_map_is_skipped(folds):
    assert (folds[0] + folds[1]).subject_counts.tolist() == [0, 2]


def test_stored_keys_are_those_of_the_first_release(folds, tmp_path):
    folds[0].save(tmp_path)
    assert set(load_file(tmp_path / MEAN_MAPS_FILE)) == {"relevance", "brain", "people", "affine"}


def test_regions_are_sorted_by_total_relevance():
    maps = {"AD": np.array([0.25, 0.25, 0.5])}
    table = summarize_by_region(maps, np.array([0, 7, 7]), {7: "Insula"})
    assert table.to_numpy().tolist() == [["Insula", 2, 0.75], ["no region", 1, 0.25]]
