"""Tests of the values that are recovered from format 1 folds."""

import numpy as np

from adx.methods.weights import save_weights
from adx.runs.migrations.bundles import read_format1_repetition_time
from adx.runs.results import FoldResults


def test_repetition_time_is_read_by_stored_key(tmp_path):
    fold = FoldResults(tmp_path, 0)
    fold.directory.mkdir()
    save_weights(fold.directory, {"state.known.repetition_time": 3.0})
    assert read_format1_repetition_time(fold) == 3.0


def test_repetition_time_is_nan_without_weights_file(tmp_path):
    assert np.isnan(read_format1_repetition_time(FoldResults(tmp_path, 0)))
