"""Tests of the agreement metrics between an input gradient and the Jacobian."""

import numpy as np
import pytest
from scipy.stats import spearmanr

from adx.methods.jal.agreement import compute_agreement

GRADIENT = np.array([-1.5062619, 0.3651464, 2.2245350, -1.0834196])
LOG_JACOBIAN = np.log([1, 1.05, 1.5, 0.8])


def test_agreement_matches_worked_example():
    expected = {"changed": 0.5, "energy": 0.7182059, "enrichment": 1.4364118}
    expected |= {"spearman": 0.4, "dice": 0.5}
    assert compute_agreement(GRADIENT, LOG_JACOBIAN, 0.1) == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize(
    ("gradient", "log_jacobian", "threshold"),
    [
        (0 * GRADIENT, LOG_JACOBIAN, 0.1),
        (GRADIENT, LOG_JACOBIAN, 1),
        (GRADIENT, LOG_JACOBIAN + 1, 0.1),
    ],
    ids=["zero_gradient", "no_voxel_changed", "all_voxels_changed"],
)
def test_agreement_is_nan_for_degenerate_input(gradient, log_jacobian, threshold):
    metrics = compute_agreement(gradient, log_jacobian, threshold)
    assert [name for name, value in metrics.items() if np.isfinite(value)] == ["changed"]


def test_spearman_matches_scipy_with_ties():
    gradient, log_jacobian = np.random.default_rng(0).normal(size=(2, 99)).round(1)
    expected = spearmanr(abs(gradient), abs(log_jacobian))[0]
    assert compute_agreement(gradient, log_jacobian, 0.1)["spearman"] == pytest.approx(expected)
