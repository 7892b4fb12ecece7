"""Tests of preprocessing a cohort of region time series tables."""

import numpy as np
import pytest
from nilearn.signal import clean
from scipy.stats import zscore

from adx.errors import InputError
from adx.preprocess.fmri.confounds import MOTION_COLUMNS
from adx.report.qc_report import write_qc_report
from tests.support.bold_runs import (
    AAL_NAMES,
    make_noise,
    make_sinusoids,
    preprocess_runs,
    write_csv,
)

CONFOUNDS = [*MOTION_COLUMNS, "white_matter", "csf"]


def test_cleaning_matches_nilearn(tmp_path):
    nuisance = np.random.default_rng(1).normal(0, 0.002, (140, 8))
    values = make_noise() + 9000 * nuisance[:, :1] + np.arange(140)[:, None]
    row = {
        "path": write_csv(tmp_path / "a.csv", values),
        "confounds": write_csv(tmp_path / "c.csv", nuisance, CONFOUNDS),
    }
    result = preprocess_runs([row], "fmri.drop=4")
    expected = clean(values[4:, :90], confounds=nuisance[4:], standardize=None)
    np.testing.assert_allclose(result.series.values[0], zscore(expected[:128]), atol=1e-4)
    written = np.loadtxt(result.table.prepared[0], skiprows=1)
    np.testing.assert_allclose(written, result.series.values[0], atol=1e-4)
    assert preprocess_runs([row], "fmri.cerebellum=true").series.names == tuple(AAL_NAMES)


@pytest.fixture(scope="module")
def mixed_cohort(tmp_path_factory):
    """A preprocessed cohort with one valid run, and one run for each kind of defect."""
    directory = tmp_path_factory.mktemp("runs")
    constant, blank, filtered = make_noise(1), make_noise(2), np.diff(make_noise(3, 142), 2, axis=0)
    constant[:, 36], constant[:, 37], blank[:, :30] = 7.3, np.arange(140) / 10, 0
    motion = np.random.default_rng(0).normal(size=(140, 8)) * [1, 1, 1, 0, 0, 0, 1, 1]
    runs = {
        "valid": {"path": write_csv(directory / "valid.csv", make_noise(), AAL_NAMES), "tr": 3},
        "constant": {"path": write_csv(directory / "constant.csv", constant), "tr": 2.9999},
        "<fast>": {"path": write_csv(directory / "fast.csv", make_noise(4, 200)), "tr": 2},
        "filtered": {"path": write_csv(directory / "filtered.csv", filtered)},
        "short": {"path": write_csv(directory / "short.csv", make_noise(5, 127))},
        "blank": {"path": write_csv(directory / "blank.csv", blank)},
        "other": {
            "path": write_csv(
                directory / "other.csv", make_noise(6, region_count=89), AAL_NAMES[1:90]
            ),
            "tr": 3,
        },
        "absent": {"path": str(directory / "absent.csv")},
        "moving": {
            "path": write_csv(directory / "moving.csv", make_noise(7)),
            "confounds": write_csv(directory / "c.csv", motion, CONFOUNDS),
        },
    }
    return preprocess_runs([{"subject": name} | run for name, run in runs.items()])


def test_valid_run_has_no_message(mixed_cohort):
    assert mixed_cohort.table.loc[0, ["excluded", "warning", "detail"]].tolist() == ["", "", ""]


@pytest.mark.parametrize(
    ("subject", "reason", "prefix"),
    [
        ("constant", "", "Empty or constant: Hippocampus_L, Hippocampus_R."),
        ("<fast>", "", "Its repetition time of 2 s was resampled to the cohort's 3 s."),
        ("filtered", "", "The series seem high-pass filtered"),
        ("short", "run too short", "It has 127 volumes"),
        ("blank", "too many regions without signal", "Empty or constant: Precentral_L"),
        ("other", "not the cohort's regions", "It has 89 regions and the cohort 90"),
        ("absent", "image file missing", ""),
        ("moving", "too much head motion", "The mean framewise displacement is"),
    ],
)
def test_defective_run_reports_its_cause(mixed_cohort, subject, reason, prefix):
    row = mixed_cohort.table.set_index("subject").loc[subject]
    assert row.excluded == reason
    assert (row.warning + row.detail).startswith(prefix)


def test_empty_regions_become_zeros(mixed_cohort):
    assert mixed_cohort.series.values.shape == (4, 128, 90)
    assert not mixed_cohort.series.values[1, :, 36:38].any()


def test_too_many_failures_are_rejected(mixed_cohort):
    with pytest.raises(InputError, match="5 of 9 scans failed"):
        mixed_cohort.validate_results()


def test_qc_report_lists_runs_by_severity(mixed_cohort, tmp_path):
    write_qc_report(tmp_path / "qc.html", mixed_cohort, ["CN", "AD"], False)
    page = (tmp_path / "qc.html").read_text()
    assert "<fast>" not in page
    assert "TR 2 s" in page
    assert page.count("<polyline") == 1
    offsets = [page.index(f"<strong>{subject}") for subject in ("moving", "constant", "valid")]
    assert offsets == sorted(offsets)


def test_resampling_filters_out_aliasing_frequencies(tmp_path):
    times = np.arange(660) * 0.6
    with_high_frequency = make_sinusoids(times) + np.sin(2 * times)[:, None]
    rows = [
        {"path": write_csv(tmp_path / "a.csv", make_sinusoids(np.arange(132) * 3)), "tr": 3},
        {"path": write_csv(tmp_path / "b.csv", with_high_frequency), "tr": 0.6},
        {"path": write_csv(tmp_path / "c.csv", make_noise(volume_count=300)), "tr": 0.6},
        {"path": write_csv(tmp_path / "d.csv", make_noise())},
    ]
    result = preprocess_runs(rows, "fmri.repetition_time=3")
    assert result.table.excluded.tolist() == ["", "", "run too short", "repetition time unknown"]
    np.testing.assert_allclose(*result.series.values[:, 4:], atol=0.06)
    assert result.series.repetition_times.tolist() == [3, 3]


def test_transformed_copy_under_another_subject_is_rejected(tmp_path):
    rows = [{"path": write_csv(tmp_path / f"{seed}.csv", make_noise(seed))} for seed in range(3)]
    preprocess_runs(rows).validate_results()
    copy = {"path": write_csv(tmp_path / "copy.csv", (3 * make_noise(1)[:130].T + 5).round())}
    preprocess_runs([*rows, copy | {"subject": "s1"}]).validate_results()
    with pytest.raises(InputError, match=r"two subjects.*\n.*1\.csv.*copy\.csv"):
        preprocess_runs([*rows, copy]).validate_results()


def test_columns_of_another_atlas_are_matched_by_name(tmp_path):
    values, names = make_noise(region_count=4), ["anterior", "posterior", "left", "=right"]
    rows = [
        {"path": write_csv(tmp_path / "a.csv", values, names)},
        {"path": write_csv(tmp_path / "b.csv", values[:, ::-1], names[::-1])},
    ]
    result = preprocess_runs(rows)
    assert result.series.names == tuple(names)
    np.testing.assert_allclose(*result.series.values, atol=1e-6)
