"""Tests of the ADNI reader on the published table formats."""

from dataclasses import replace
from datetime import date

import pytest

from adx.cohort.readers.adni import REASON_FOLLOW_UP_SCAN
from adx.cohort.tasks import REASON_OUTSIDE_TASK
from tests.support import mock_downloads
from tests.support.cohort_choices import list_outcomes, load_cohort
from tests.support.mock_downloads import AdniScan, make_adni_download, write_files

SCAN = AdniScan("999_S_9001", "AD")
DXSUM = "PHASE,RID,EXAMDATE,DIAGNOSIS,DXDDUE\nADNI1,9001,2006-04-21,1,\n"


def read_cohort(root, tables, task="ad_vs_cn", scans=(SCAN,)):
    make_adni_download(root, scans)
    return load_cohort("adni", task, root=write_files(root, tables))


@pytest.mark.parametrize("code", ["10", "TEAM_NODX"])
def test_team_code_is_a_visit_without_diagnosis(tmp_path, code):
    cohort = read_cohort(tmp_path, {"DXSUM.csv": f"{DXSUM}TEAM,9001,2006-03-07,{code},"})
    assert list_outcomes(cohort) == ["CN"]
    assert "Invalid" not in cohort.labeling_rule


@pytest.mark.parametrize(
    "row",
    [
        "ADNI3,9002,2109-01-01,1,",
        "ADNI3,9001,2109-01-01,3,",
        "ADNI3,9001,2091-01-01,3,",
        "ADNI3,9001,2006-02-31,3,",
        "ADNI3,9001,2006-03-07,11,",
        "ADNI3,,2006-03-07,3,",
        "ADNI3,test,2006-03-07,3,",
        "ADNI3,9001,2006-03-07,3,a comment, with a comma",
    ],
)
def test_invalid_row_is_counted_without_raising(tmp_path, capsys, row):
    cohort = read_cohort(tmp_path, {"DXSUM_08Jan2027.csv": DXSUM + row})
    assert list_outcomes(cohort) == ["CN"]
    assert cohort.table.days_to_dementia.isna().all()
    assert "Invalid values in 1 row" in cohort.labeling_rule
    assert "DXSUM_08Jan2027.csv, row 3" in capsys.readouterr().err


def test_invalid_rows_of_absent_subjects_are_tolerated(tmp_path):
    header = "Image Data ID,Subject,Group,Age,Acq Date,Description\n"
    tables = {
        "a.csv": header
        + "I1,999_S_9002,CN,70,3/07/2006,MPRAGE\nI2,999_S_9003,Volunteer,300,x,MPRAGE",
        "b.csv": header + "I1,999_S_9002,AD,70,3/07/2006,MPRAGE",
        "DXSUM_08Jan2027.csv": DXSUM + "ADNI1,9002,2006-03-07,1,",
        "DXSUM_08Jan2026.csv": DXSUM,
    }
    assert list_outcomes(read_cohort(tmp_path, tables)) == ["CN", "no image", "no image"]


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("MAYOADIRL_MRI_TBMSYN_08Jan2027.csv", "RID,EXAMDATE,DX,PHASE"),
        ("MAYOADIRL_MRI_TBMSYN.csv", "RID,EXAMDATE,DX,DXBL"),
        ("biomarkers.csv", "RID,EXAMDATE,DIAGNOSIS,ABETA"),
        ("TADPOLE_D1_D2.csv", "RID,EXAMDATE,DX,Years_bl"),
    ],
)
@pytest.mark.parametrize(("clinical", "label"), [({}, "AD"), ({"DXSUM.csv": DXSUM}, "CN")])
def test_other_table_with_similar_columns_is_ignored(tmp_path, name, header, clinical, label):
    tables = clinical | {name: f"{header}\n9001,2006-03-07,MCI,0"}
    assert list_outcomes(read_cohort(tmp_path, tables)) == [label]


@pytest.mark.parametrize("name", ["All_Subjects_DXSUM_08Jan2027 (1).csv", "diagnoses.csv"])
def test_dxsum_is_recognized_under_other_names(tmp_path, name):
    tables = {name: "RID,VISCODE2,EXAMDATE,DIAGNOSIS\n9001,bl,2006-04-21,1"}
    assert list_outcomes(read_cohort(tmp_path, tables)) == ["CN"]


def test_dementia_of_another_cause_is_not_ad(tmp_path):
    tables = {
        "DXSUM.csv": DXSUM.replace(",1,\n", ",3,2\n"),
        "ADNIMERGE.csv": "RID,EXAMDATE,DX\n9001,2006-04-01,Dementia",
    }
    assert list_outcomes(read_cohort(tmp_path, tables)) == [REASON_OUTSIDE_TASK]


@pytest.mark.parametrize(
    ("visit", "expected"),
    [
        *[
            (visit, "AD")
            for visit in ("sc", "4_bl", "v02", "m03", "ADNI2 Screening MRI-New Pt", "")
        ],
        *[
            (visit, REASON_FOLLOW_UP_SCAN)
            for visit in ("m12", "init", "y1", "v11", "ADNI1/GO Month 24")
        ],
    ],
)
def test_group_labels_only_visits_near_enrollment(tmp_path, visit, expected):
    cohort = read_cohort(tmp_path, {}, scans=[replace(SCAN, visit=visit)])
    assert list_outcomes(cohort) == [expected]


def test_earliest_scan_is_the_enrollment_date_without_visit_codes(tmp_path):
    scans = [replace(SCAN, visit="", day=date(year, 3, 7)) for year in (2006, 2007)]
    assert list_outcomes(read_cohort(tmp_path, {}, scans=scans)) == ["AD", REASON_FOLLOW_UP_SCAN]


def test_ptdemog_gives_demographics_without_a_collection(tmp_path):
    tables = {"DXSUM.csv": DXSUM, "PTDEMOG_08Jan2027.csv": "RID,PTGENDER,PTDOB\n9001,1,09/1930"}
    (make_adni_download(tmp_path, [SCAN]) / mock_downloads.COLLECTION).unlink()
    (row,) = load_cohort("adni", root=write_files(tmp_path, tables)).table.itertuples()
    assert (row.sex, round(row.age, 1)) == ("M", 75.5)


@pytest.mark.parametrize(
    "files",
    [
        {
            "search.csv": "Image ID,Subject ID,Research Group,Imaging Protocol\n9900001,999_S_9001,"
            "AD,Mfg Model=TrioTim;Field Strength=2.9;Manufacturer=SIEMENS"
        },
        {
            "MRIQC_08Jan2027.csv": "LONIImage,ScannerManufacturer,ScannerModel,"
            "MagneticFieldStrength\n9900001,Siemens Healthineers,TrioTim,30000"
        },
        {
            "ADNI/ADNI_999_S_9001_MPR_S880001_I9900001.xml": '<idaxs xmlns="http://ida.loni.usc.edu">'
            '<protocol term="Manufacturer">SIEMENS</protocol>'
            '<protocol term="Mfg Model">TrioTim</protocol>'
            '<protocol term="Field Strength">3.0</protocol></idaxs>'
        },
    ],
)
def test_scanner_is_read_from_archive_metadata(tmp_path, files):
    root = write_files(make_adni_download(tmp_path, [SCAN], "study.csv"), files)
    (row,) = load_cohort("adni", root=root).table.itertuples()
    assert (row.site, row.scanner, row.field_strength) == ("999", "Siemens TrioTim", 3)
