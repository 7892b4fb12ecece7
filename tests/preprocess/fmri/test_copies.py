"""Tests of the detection of copied fMRI runs."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import zscore

from adx.errors import InputError
from adx.preprocess.fmri.copies import compute_peak_correlation, find_copied_runs
from tests.support.bold_runs import make_noise, preprocess_runs, write_csv


@given(st.integers(0, 2**32 - 1))
def test_peak_correlation_matches_a_loop_over_lags(seed):
    first, second = np.random.default_rng(seed).normal(size=(2, 32, 90))
    differences, correlations = np.diff([first, second], axis=1), []
    for lag in range(17):
        for leading, lagging in (differences, differences[::-1]):
            left, right = leading[lag:], lagging[: 31 - lag]
            correlations.append(np.sum(left * right) / np.linalg.norm(left) / np.linalg.norm(right))
    assert compute_peak_correlation(first, second) == pytest.approx(max(correlations))


def test_validation_rejects_a_copy_that_starts_at_a_later_volume(tmp_path):
    rows = [
        {"path": write_csv(tmp_path / f"{seed}.csv", make_noise(seed, 170))} for seed in range(8)
    ]
    copy = {"path": write_csv(tmp_path / "copy.csv", make_noise(5, 170)[40:])}
    with pytest.raises(InputError, match=r"s5.*5\.csv.* = s8.*copy\.csv\)\nGive"):
        preprocess_runs([*rows, copy]).validate_results()


@pytest.mark.integration
def test_only_the_copy_is_detected_among_real_runs(real_data):
    directory = real_data / "cni-aal"
    paths = pd.read_csv(directory / "participants.csv").path
    runs = [np.loadtxt(directory / path, delimiter=",").T for path in paths]
    runs = [run for run in runs if len(run) == 156]
    series = zscore([run[:128] for run in [*runs, runs[7][20:]]], axis=1)
    assert [*find_copied_runs(series, np.arange(len(series)))] == [(7, len(runs))]
