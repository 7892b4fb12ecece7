"""Tests of ADASYN oversampling, and of the loader that interpolates its samples."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from imblearn.over_sampling import ADASYN

from adx.methods.jal.adasyn import InterpolatedSamples, oversample_adasyn
from adx.methods.jal.loader import MultimodalLoader, OversampledLoader
from adx.training.device import select_hardware
from scripts.benchmark.generated_scans import generate_scans

CHANNELS = ["image", "ct", "jacobian", "ct_jacobian"]
DEFAULT_CT = np.full((4, 5, 6), 0.5, np.float32)


@st.composite
def generate_oversampling_results(draw):
    """Return the labels of a random data set, and the samples that ADASYN creates for it."""
    class_sizes = draw(st.lists(st.integers(1, 9), min_size=2, max_size=4))
    neighbor_count, separation = draw(st.integers(1, 8)), draw(st.floats(0, 50))
    rng = np.random.default_rng(0)
    labels = rng.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    points = rng.normal(size=(len(labels), 3)) + separation * labels[:, None]
    return labels, oversample_adasyn(points, labels, neighbor_count, rng)


@pytest.fixture
def loader():
    """A loader of three samples from three scans, of which the last has no CT."""
    scans = generate_scans(3, DEFAULT_CT.shape)
    ct = (1 - scans.volumes["ct"]) * np.float16([1, 1, 0])[:, None, None, None]
    scans = replace(scans, volumes={**scans.volumes, "ct": ct})
    samples = InterpolatedSamples(np.r_[1, 0, 0], np.r_[0, 1, 2], np.r_[0, 0.25, 0.5])
    scan_loader = MultimodalLoader(scans, CHANNELS, select_hardware("cpu"), DEFAULT_CT)
    return OversampledLoader(scan_loader, samples, np.ones(3))


def test_adasyn_matches_worked_example():
    points = np.array([*range(9), 6.4, 9.7, 10.5])[:, None]

    samples = oversample_adasyn(points, np.repeat([0, 1], [9, 3]), 2, np.random.default_rng(0))

    assert samples.first.tolist() == [*range(12), 9, 9, 9, 10, 10, 11]


def test_synthetic_sample_mean_matches_imbalanced_learn():
    rng = np.random.default_rng(0)
    labels = np.repeat([0, 1], [300, 30])
    points = rng.normal(size=(330, 2)) + 2 * labels[:, None]

    samples = oversample_adasyn(points, labels, 5, rng)

    first, second = points[samples.first], points[samples.second]
    actual = (first + samples.fraction[:, None] * (second - first))[330:].mean(axis=0)
    expected = ADASYN(random_state=0).fit_resample(points, labels)[0][330:].mean(axis=0)
    np.testing.assert_allclose(actual, expected, atol=0.08)
    assert np.linalg.norm(actual - points[300:].mean(axis=0)) > 0.3


@given(generate_oversampling_results())
def test_adasyn_equalizes_class_sizes(result):
    labels, samples = result
    class_sizes = np.bincount(labels)
    assert np.bincount(labels[samples.first]).tolist() == [max(class_sizes)] * len(class_sizes)


@given(generate_oversampling_results())
def test_parents_are_distinct_scans_of_same_class(result):
    labels, samples = result
    assert np.array_equal(labels[samples.first], labels[samples.second])
    is_singleton = np.bincount(labels)[labels[samples.first]] == 1
    assert np.array_equal(samples.first == samples.second, is_singleton | (samples.fraction == 0))


def test_loader_interpolates_log_jacobians_like_images(loader):
    batch = loader.load_batch(np.arange(3))

    volumes = np.array([[loader.scans.read(name, row) for name in CHANNELS] for row in range(3)])
    volumes[:, 2:], volumes[2, 1] = np.log(volumes[:, 2:]), DEFAULT_CT
    expected = [volumes[1], 0.75 * volumes[0] + 0.25 * volumes[1], (volumes[0] + volumes[2]) / 2]
    torch.testing.assert_close(batch.volumes, torch.from_numpy(np.array(expected)))


def test_missing_parent_ct_has_zero_weight(loader):
    assert loader.load_batch(np.arange(3)).weights.tolist() == [[1, 1], [1, 1], [1, 0]]
