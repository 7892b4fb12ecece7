"""Tests of reading repetition times and of resampling runs to a common one."""

import json
import math

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from adx import api
from adx.preprocess.fmri.extraction import BoldSource
from adx.preprocess.fmri.sidecars import resolve_repetition_time
from tests.support.bold_runs import make_noise, make_sinusoids, preprocess_runs, write_csv


def sample_sinusoids(repetition_time, duration=420):
    return make_sinusoids(np.arange(0, duration, repetition_time))


@pytest.mark.parametrize(
    ("candidates", "expected", "warning"),
    [
        ({"sidecar": 2, "header": 2000}, 2, ""),
        ({"sidecar": "2.5"}, 2.5, ""),
        ({"sidecar": None, "header": 0.0}, math.nan, ""),
        ({"sidecar": 720, "header": 1}, 0.72, "read as 0.72 s"),
        ({"header": 0.003}, 3, "read as 3 s"),
        ({"sidecar": 40, "header": 3}, 3, "ignored"),
        ({"sidecar": [2], "header": 3}, 3, "not a number"),
    ],
)
def test_resolve_repetition_time_corrects_the_unit(candidates, expected, warning):
    actual, warnings = resolve_repetition_time(candidates)
    assert actual == pytest.approx(expected, nan_ok=True)
    assert len(warnings) == bool(warning)
    assert warning in "".join(warnings)


def test_bold_header_in_milliseconds_is_read_with_a_warning(tmp_path):
    image = nib.Nifti1Image(
        make_noise(volume_count=2000, region_count=200).reshape(20, 20, 20, 50), np.eye(4)
    )
    image.header.set_zooms((1, 1, 1, 2000))
    image.header.set_xyzt_units("mm", "sec")
    image.to_filename(path := tmp_path / "run.nii")
    source = BoldSource(str(path), "", "", True, None, None, None, {})
    _, repetition_time, warnings = source.read_run()
    assert repetition_time == 2
    assert "header's repetition time of 2000 s" in " ".join(warnings)


def test_sidecar_in_milliseconds_is_reported_in_the_cohort_table(tmp_path):
    (tmp_path / "run.json").write_text(json.dumps({"RepetitionTime": 2000}))
    result = preprocess_runs([{"path": write_csv(tmp_path / "run.csv", make_noise())}])
    assert result.series.repetition_times.tolist() == [2]
    assert "read as 2 s" in result.table.warning[0]


def test_cohort_is_resampled_to_its_most_common_repetition_time(tmp_path):
    rows = [
        {"path": write_csv(tmp_path / "fast.csv", sample_sinusoids(1)), "tr": 1},
        {"path": write_csv(tmp_path / "slow.csv", sample_sinusoids(4)), "tr": 4},  # 105 volumes
        {"path": write_csv(tmp_path / "common.csv", sample_sinusoids(3)), "tr": 3},
        {"path": write_csv(tmp_path / "other.csv", make_noise()), "tr": 3},
        {"path": write_csv(tmp_path / "unknown.csv", make_noise(1))},
        {"path": write_csv(tmp_path / "short.csv", make_noise(2)), "tr": 2},
    ]
    result = preprocess_runs(rows)
    assert result.table.excluded.tolist() == [""] * 5 + ["run too short"]
    assert result.series.repetition_times[:4].tolist() == [3] * 4
    for resampled in result.series.values[:2]:
        np.testing.assert_allclose(resampled[6:], result.series.values[2, 6:], atol=0.1)
    assert "assumed to be the cohort's 3 s" in result.table.warning[4]


@pytest.mark.integration
def test_predict_resamples_to_the_training_repetition_time(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # Skips the tracking store's startup.
    run = api.train("model=connectivity", "data.size=12", "cv.folds=2", f"outputs={tmp_path}/runs")
    paths = [write_csv(tmp_path / f"{time}.csv", sample_sinusoids(time)) for time in (3, 1, 1.001)]
    cohort = pd.DataFrame({"subject": [*"abc"], "path": paths, "tr": [3, 1, 1]})
    cohort.to_csv(tmp_path / "new.csv", index=False)
    for is_release_0_1 in (False, True):
        if is_release_0_1:
            (run / "inputs/grid.json").unlink()
        table = api.validate(run, "data=table", f"data.path={tmp_path}/new.csv", out=tmp_path / "o")
        assert "resampled to the training data's 3 s" in table.warning[1]
        series = pd.read_csv(tmp_path / "o/cohort.csv").prepared[:2]
        np.testing.assert_allclose(*(np.loadtxt(path, skiprows=7) for path in series), atol=0.1)
