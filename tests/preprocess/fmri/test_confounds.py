"""Tests of reading confounds tables and selecting regressors."""

import numpy as np
import pandas as pd
import pytest

from adx.imaging.errors import ScanError
from adx.preprocess.fmri.confounds import (
    MOTION_COLUMNS,
    compute_framewise_displacement,
    read_confounds,
    select_regressors,
)
from tests.support.bold_runs import make_noise

VALUES = make_noise(volume_count=20)


@pytest.fixture
def fmriprep_path(tmp_path):
    """A confounds table with fMRIPrep's names, in which `dvars` has no first value."""
    table = pd.DataFrame(VALUES[:, :8], columns=["global_signal", *MOTION_COLUMNS, "dvars"])
    table.loc[0, "dvars"] = np.nan
    table.to_csv(tmp_path / "a.tsv", sep="\t", index=False, na_rep="n/a")
    return tmp_path / "a.tsv"


def read_unnamed_confounds(directory, column_count):
    np.savetxt(directory / "rp_a.txt", VALUES[:, :column_count], "%16.7e")
    return read_confounds(directory / "rp_a.txt", 20, MOTION_COLUMNS)


def test_confounds_are_selected_by_name(fmriprep_path):
    confounds = read_confounds(fmriprep_path, 20, MOTION_COLUMNS)
    np.testing.assert_allclose(select_regressors(confounds, MOTION_COLUMNS), VALUES[:, 1:7].T)


def test_missing_first_value_is_filled_with_the_second(fmriprep_path):
    confounds = read_confounds(fmriprep_path, 20, MOTION_COLUMNS)
    assert select_regressors(confounds, ["dvars"])[0][0] == VALUES[1, 7]


def test_missing_confound_is_rejected(fmriprep_path):
    with pytest.raises(ScanError, match="lack csf"):
        select_regressors(read_confounds(fmriprep_path, 20, MOTION_COLUMNS), ["csf"])


def test_wrong_row_count_is_rejected(fmriprep_path):
    with pytest.raises(ScanError, match="20 rows, and the run has 21"):
        read_confounds(fmriprep_path, 21, MOTION_COLUMNS)


@pytest.mark.parametrize("column_count", [1, 2, 6])
def test_all_unnamed_confounds_are_selected(tmp_path, column_count):
    regressors = select_regressors(read_unnamed_confounds(tmp_path, column_count), MOTION_COLUMNS)
    np.testing.assert_allclose(regressors, VALUES[:, :column_count].T)


def test_unnamed_confounds_follow_named_ones(tmp_path):
    confounds = {"csf": VALUES[:, 6]} | read_unnamed_confounds(tmp_path, 6)
    regressors = select_regressors(confounds, [*MOTION_COLUMNS, "csf"])
    np.testing.assert_allclose(regressors, VALUES[:, [6, *range(6)]].T)


def test_empty_request_selects_no_confound(tmp_path):
    assert select_regressors(read_unnamed_confounds(tmp_path, 6), []) == []


def test_displacement_converts_rotations_at_a_50_mm_radius():
    motion = np.array([[0, 0, 0, 0, 0, 0], [1, -2, 0, 0.01, 0, 0], [1, -2, 0, 0, 0, -0.02]])
    confounds = dict(zip(MOTION_COLUMNS, motion.T, strict=True))
    np.testing.assert_allclose(compute_framewise_displacement(confounds), [0, 3.5, 1.5])
