"""Tests of the classification and ranking of ADNI series."""

import zipfile
from datetime import date

import pytest

from adx.cohort.assemble import REASON_DUPLICATE
from adx.cohort.readers.adni import REASON_NOT_T1
from adx.cohort.readers.adni_images import is_t1, rank_series
from tests.support.cohort_choices import list_outcomes, load_cohort
from tests.support.mock_downloads import AdniScan, make_adni_download

MPRAGE = "Accelerated Sagittal MPRAGE"


@pytest.mark.parametrize(
    "description",
    [
        "3D T1 SAG",
        "T1_SAG",
        "MP RAGE REPEAT",
        "IR-FSPGR (replaces MP-Rage)",
        "MT1; N3m",
        "MR_MPR-R__N3",
    ],
)
def test_is_t1_accepts_t1_volumes(description):
    assert is_t1(description)


@pytest.mark.parametrize(
    "description",
    [
        "Sagittal 3D FLAIR_MPR_Tra",
        "Sagittal 3D T2 SPACE_MPR_Cor",
        "AAHead_Scout_MPR_sag",
        "Sag T1 FLAIR",
        "B1-Calibration Body",
        "MPR; GradWarp; Mask",
        "Sag T1 loc",
        "HighResHippocampus",
    ],
)
def test_is_t1_rejects_other_series(description):
    assert not is_t1(description)


@pytest.mark.parametrize(
    ("day", "descriptions"),
    [
        (
            "2018-04-12",
            [
                MPRAGE,
                "3D T1 SAG",
                f"{MPRAGE} REPEAT",
                "CS Sagittal MPRAGE",
                f"{MPRAGE}_ND",
                f"{MPRAGE}_MPR_Tra",
            ],
        ),
        ("2012-04-12", ["MT1; GradWarp; N3m", "MT1; N3m", "MPRAGE", "MPRAGE GRAPPA2", "MPRAGE_ND"]),
        (
            "2006-04-12",
            [
                "MPR-R; GradWarp; N3; Scaled",
                "MPR; GradWarp; N3",
                "MPR; GradWarp",
                "MP-RAGE",
                "MP-RAGE REPEAT",
            ],
        ),
        ("2018-04-12", ["Axial rsfMRI (Eyes Open)", "Axial HB rsfMRI (Eyes Open)"]),
    ],
)
def test_rank_series_orders_primary_before_variants(day, descriptions):
    ranks = [rank_series(description, day) for description in descriptions]
    assert ranks == sorted(set(ranks))


def test_every_downloaded_series_is_listed(tmp_path):
    descriptions = [MPRAGE, f"{MPRAGE}_ND", "Sagittal 3D FLAIR_MPR_Tra"]
    scans = [
        AdniScan("999_S_9001", "CN", day=date(2018, 4, 12), description=text, dicom=True)
        for text in descriptions
    ]
    cohort = load_cohort("adni", root=make_adni_download(tmp_path, scans))
    series = cohort.table.series.str.replace("_", " ")
    expected = zip(
        [text.replace("_", " ") for text in descriptions],
        ["CN", REASON_DUPLICATE, REASON_NOT_T1],
        strict=True,
    )
    assert dict(zip(series, list_outcomes(cohort), strict=True)) == dict(expected)


def test_scanner_is_read_from_dicom_header(real_data, tmp_path):
    root = make_adni_download(tmp_path, [AdniScan("999_S_9001", "CN", dicom=True)])
    with zipfile.ZipFile(real_data / "other-scans/t1-dicom.zip") as archive:
        content = archive.read(next(name for name in archive.namelist() if name.endswith(".dcm")))
    for path in root.rglob("*.dcm"):
        path.write_bytes(content)
    assert "nifti2dicom" in load_cohort("adni", root=root).table.scanner[0]
