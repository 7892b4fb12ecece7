"""Low-score thresholds for out-of-distribution detection."""

import numpy as np
import pytest
from scipy.stats import norm

from adx.methods.pimpnet.thresholds import THRESHOLD_RULES, fit_thresholds, is_below_threshold

SCORES = np.column_stack([np.arange(1.0, 21), np.zeros(20)])


def test_class_without_top_scores_gets_mean_threshold():
    assert fit_thresholds(SCORES, "percentile") == pytest.approx([1.95, 1.95])


def test_percentile_rule_flags_lowest_five_percent():
    is_flagged = is_below_threshold(SCORES, fit_thresholds(SCORES, "percentile"))
    assert np.flatnonzero(is_flagged).tolist() == [0]


@pytest.mark.parametrize(
    ("rule", "min_rate", "max_rate"), [("percentile", 0.1, 0.15), ("student", 0.04, 0.06)]
)
def test_false_positive_rate_with_twelve_validation_scans(rule, min_rate, max_rate):
    samples = np.random.default_rng(0).normal(size=(400, 12))
    assert (
        min_rate < norm.cdf([THRESHOLD_RULES[rule](sample) for sample in samples]).mean() < max_rate
    )
