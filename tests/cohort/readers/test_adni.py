"""Tests of the ADNI reader on a mock download with edge cases."""

import csv
from pathlib import Path

import pandas as pd
import pytest

from adx.cohort.assemble import REASON_DUPLICATE
from adx.cohort.readers.adni import REASON_FOLLOW_UP_SCAN, REASON_NOT_T1
from adx.cohort.readers.merge import REASON_NO_TABLE_ROW
from adx.cohort.schema import select_included_scans
from adx.cohort.tasks import REASON_NO_DIAGNOSIS
from adx.cohort.visits import REASON_NO_ASSESSMENT
from adx.errors import InputError
from tests.support import mock_downloads
from tests.support.cohort_choices import list_outcomes, load_cohort, summarize_cohort
from tests.support.mock_downloads import AdniScan, make_adni_download, write_files

BASELINE_DATE, FOLLOW_UP_DATE = "2006-03-07", "2008-03-20"


@pytest.fixture
def root(tmp_path):
    return mock_downloads.make_adni_edge_cases(tmp_path / "adni")


def build_expected_summary(follow_up_outcome, patient_outcome, unassessed_outcome):
    return sorted(
        [
            ("998_S_19003", BASELINE_DATE, "CN"),
            ("999_S_9001", BASELINE_DATE, "MCI"),
            ("999_S_9001", BASELINE_DATE, REASON_DUPLICATE),
            ("999_S_9001", BASELINE_DATE, REASON_DUPLICATE),
            *[("999_S_9001", BASELINE_DATE, REASON_NOT_T1)] * 2,
            ("999_S_9001", FOLLOW_UP_DATE, follow_up_outcome),
            ("999_S_9002", "2012-11-20", patient_outcome),
            ("999_S_9004", BASELINE_DATE, unassessed_outcome),
            ("999_S_9005", BASELINE_DATE, "no image"),
            ("999_S_9006", BASELINE_DATE, REASON_NO_TABLE_ROW),
        ]
    )


def test_collection_group_is_the_label_without_clinical_tables(root):
    cohort = load_cohort("adni1", "three_class", root=root)
    scans = select_included_scans(cohort.table)
    assert summarize_cohort(cohort) == build_expected_summary(
        REASON_FOLLOW_UP_SCAN, REASON_NO_DIAGNOSIS, "AD"
    )
    assert scans.path.iloc[1].endswith("Scaled_2_Br_20150102101500123_S880001_I9900001.nii")
    assert list(scans.age) == [74, 74, 74]
    assert list(scans.site) == ["998", "999", "999"]
    assert "SMC counts as CN" in cohort.labeling_rule
    assert "set at enrollment" in cohort.labeling_rule


@pytest.mark.parametrize(
    "tables",
    [
        {"ADNIMERGE_03Feb2024.csv": mock_downloads.ADNIMERGE},
        {"study/DXSUM_PDXCONV_ADNIALL.csv": mock_downloads.DXSUM},
        {
            "renamed.csv": mock_downloads.ADNIMERGE,
            "copy.csv": mock_downloads.ADNIMERGE,
            "DXSUM.csv": mock_downloads.DXSUM,
        },
    ],
)
def test_clinical_tables_give_the_diagnosis_at_scan_time(root, tables):
    cohort = load_cohort("adni", "three_class", root=write_files(root, tables))
    assert summarize_cohort(cohort) == build_expected_summary("AD", "CN", REASON_NO_ASSESSMENT)
    assert Path(select_included_scans(cohort.table).path.iloc[-1]).name == "S880008"
    assert list_outcomes(load_cohort("adni", "mci_conversion", root=root)).count("pMCI") == 1


def test_adnimerge_gives_demographics_without_a_collection(root):
    (root / "mine_2_03_2024.csv").unlink()
    write_files(root, {"ADNIMERGE.csv": mock_downloads.ADNIMERGE})
    scans = select_included_scans(load_cohort("adni", "three_class", root=root).table)
    assert list(scans.age) == [74.06, 73.76, 75.8, 68.18]
    assert list(scans.sex) == ["F", "F", "F", "M"]


def test_conversion_task_requires_clinical_tables(root):
    settings = {"horizon": 12}
    outcomes = list_outcomes(load_cohort("adni", "mci_conversion", settings, root=root))
    assert outcomes.count("no table of clinical visits") == 3


@pytest.mark.parametrize(
    ("data", "settings", "expected"),
    [
        ("adni", {"phases": ["ADNI2"]}, ["9002 CN"]),
        ("adni", {"field_strength": 3}, ["9002 CN"]),
        ("adni", {"field_strength": 1.5}, ["9001 MCI"]),
        ("adni1", {}, ["9003 CN", "9001 MCI", "9001 AD"]),
        ("adni1", {"visits": "first", "window": 400}, ["9003 CN", "9001 MCI", "9004 AD"]),
    ],
)
def test_filters_select_the_requested_scans(root, data, settings, expected):
    write_files(root, {"ADNIMERGE.csv": mock_downloads.ADNIMERGE})
    table = select_included_scans(load_cohort(data, "three_class", root=root, **settings).table)
    assert list(table.subject.str[-4:] + " " + table.label) == expected


def test_standard_collection_is_read_from_any_directory_level(tmp_path):
    (tmp_path / "head.nii.gz").write_bytes(b"voxels")
    scan = AdniScan("999_S_9001", "AD", image=tmp_path / "head.nii.gz")
    root = make_adni_download(tmp_path / "adni1", [scan])
    expected = load_cohort("adni1", root=root, field_strength=1.5, keep_unknown=False).table
    assert Path(select_included_scans(expected).path[0]).read_bytes() == b"voxels"

    table_path = root / mock_downloads.COLLECTION
    rows = csv.reader(table_path.read_text().replace('"I99', '"99').lower().splitlines())
    lines = [";".join(f'"{cell}"' for cell in reversed(row)) + ";;" for row in rows]
    table_path.write_text("\r\n".join(lines).replace('"ad"', "AD"), encoding="utf-8-sig")
    for directory in (tmp_path, root, root / "ADNI"):
        pd.testing.assert_frame_equal(load_cohort("adni1", root=directory).table, expected)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {
                "a.csv": mock_downloads.ADNIMERGE,
                "b.csv": mock_downloads.ADNIMERGE.replace(",NL,", ",MCI,"),
            },
            "a.csv and .*b.csv are conflicting versions",
        ),
        ({"DXSUM.csv": mock_downloads.DXSUM.replace("EXAMDATE", "WHEN")}, 'no column "EXAMDATE"'),
        ({"b.csv": "Image Data ID,Subject,Group\nI9900010,999_S_9004,CN"}, "on the diagnosis"),
        ({"b.csv": "Image Data ID,Subject,Group\nI9900012,999_S_9004,AD"}, "stored under"),
    ],
)
def test_inconsistent_tables_are_rejected(root, tables, message):
    with pytest.raises(InputError, match=message):
        load_cohort("adni", root=write_files(root, tables))


def test_collection_named_prediction_is_not_a_data_dictionary(tmp_path):
    make_adni_download(tmp_path, [AdniScan("999_S_9001", "AD")], "AD_prediction_1_08_2027.csv")
    assert load_cohort("adni", root=tmp_path).table.label.tolist() == ["AD"]
