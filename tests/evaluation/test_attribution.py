"""Relevance density and lesion overlap on small maps with known results."""

import numpy as np
import pytest
from pytest import approx

from adx.evaluation.attribution import RelevanceDensity, compute_lesion_overlap


def test_density_metrics_match_a_worked_example():
    density = RelevanceDensity(np.array([0, 1, 8, 1, 3, 0, 2, 4, 1, 0]))
    assert density.find_threshold(0.5) == 4
    assert density.compute_metrics() == approx(
        {
            "relevance/top10_share": 0.40,
            "relevance/top10_share_of_support": 0.28,
            "relevance/voxels_for_50": 2,
            "relevance/voxels_for_85": 4,
        }
    )


@pytest.mark.parametrize(
    ("evidence", "expected"), [([3, 1, -9, 0], 0.75), ([1, 1, 1, 1], 0.25), ([-1, 0, 0, 0], 0)]
)
def test_lesion_overlap_is_the_fraction_of_positive_evidence(evidence, expected):
    actual = compute_lesion_overlap(np.array(evidence), np.array([0.5, 0.01, 0, 0]), np.ones(4))
    assert (actual["truth/mass_in_lesion"], actual["truth/mass_by_chance"]) == (expected, 0.25)


def test_tied_peak_counts_by_its_fraction_in_the_lesion():
    evidence, lesion = np.array([2.0, 2, 2, 2, 1, -9]), np.array([1.0, 0, 0, 0, 1, 1])
    assert compute_lesion_overlap(evidence, lesion, np.ones(6))["truth/peak_in_lesion"] == 0.25


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [([1, 1, 1, 1], 1), ([2, 0, -1, 0], 3.6), ([0, 1, 0, 0], 0.4), ([-1, 0, 0, 0], 0)],
)
def test_loss_enrichment_counts_loss_below_the_threshold(evidence, expected):
    actual = compute_lesion_overlap(np.array(evidence), np.array([0.9, 0.1, 0, 0]), np.ones(4))
    assert actual["truth/loss_enrichment"] == approx(expected)
