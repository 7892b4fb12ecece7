"""Tests of the OASIS-1, OASIS-2 and OASIS-3 readers."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from adx.cohort.assemble import REASON_DUPLICATE
from adx.cohort.readers.merge import REASON_NO_TABLE_ROW
from adx.cohort.schema import select_included_scans
from adx.cohort.tasks import REASON_NO_DIAGNOSIS, REASON_OUTSIDE_TASK
from adx.cohort.visits import REASON_NO_ASSESSMENT
from tests.support import mock_downloads
from tests.support.cohort_choices import list_outcomes, load_cohort, summarize_cohort
from tests.support.mock_downloads import make_bids_path, write_files


def test_oasis1_selects_the_averaged_image_of_each_assessed_visit(tmp_path):
    cohort = load_cohort("oasis1", root=mock_downloads.make_oasis1_edge_cases(tmp_path))
    assert summarize_cohort(cohort) == [
        ("OAS1_9001", "MR1", "AD"),
        *[("OAS1_9001", "MR1", REASON_DUPLICATE)] * 3,
        *[("OAS1_9002", "MR1", REASON_NO_DIAGNOSIS)] * 4,
        *[("OAS1_9002", "MR2", REASON_NO_DIAGNOSIS)] * 5,
        *[("OAS1_9003", "MR1", "younger than 60")] * 4,
        ("OAS1_9004", "MR1", "file is missing"),
        ("OAS1_9005", "MR1", "CN"),
        ("OAS1_9006", "MR1", "no image"),
        *[("OAS1_9007", "MR1", REASON_NO_TABLE_ROW)] * 4,
    ]
    assert [
        (Path(row.path).name, row.axes) for row in select_included_scans(cohort.table).itertuples()
    ] == [
        ("OAS1_9001_MR1_mpr_n3_anon_sbj_111.img", "ASL"),
        ("OAS1_9005_MR1_mpr-1_anon.nii.gz", ""),
    ]


@pytest.mark.parametrize(("image", "suffix"), [("atlas", ""), ("atlas_masked", "_masked")])
def test_oasis1_atlas_images_have_las_axes(tmp_path, image, suffix):
    table = load_cohort(
        "oasis1", root=mock_downloads.make_oasis1_edge_cases(tmp_path) / "disc1", image=image
    ).table
    (scan,) = select_included_scans(table).itertuples()
    assert scan.path.endswith(f"_t88{suffix}_gfc.img")
    assert scan.axes == "LAS"


def test_real_oasis1_table_is_independent_of_file_format(real_data, tmp_path):
    original = real_data / "oasis1-tables/oasis_cross-sectional.csv"
    frame = pd.read_csv(original)
    write_files(tmp_path, [f"disc1/{visit}/{visit}_mpr_n4_anon_sbj_111.nii" for visit in frame.ID])
    table = Path(shutil.copyfile(original, tmp_path / original.name))
    reference = load_cohort("oasis1", root=tmp_path)
    outcomes = list_outcomes(reference)
    assert [outcomes.count(text) for text in ("CN", "AD", REASON_NO_DIAGNOSIS)] == [98, 100, 201]
    assert list_outcomes(load_cohort("oasis1", root=tmp_path, min_age=None)).count("CN") == 135

    text = frame.rename(columns=str.lower).to_csv(sep=";", decimal=",", index=False)
    table.write_text(f"OASIS-1\n\n{text.lower()};;;\n", encoding="utf-8-sig")
    pd.testing.assert_frame_equal(load_cohort("oasis1", root=tmp_path).table, reference.table)
    table.unlink()
    frame.to_excel(tmp_path / "oasis_cross-sectional-5708aa0a.xlsx", index=False)
    pd.testing.assert_frame_equal(load_cohort("oasis1", root=tmp_path).table, reference.table)


def test_oasis2_labels_each_visit_by_its_cdr(tmp_path):
    cohort = load_cohort("oasis2", root=mock_downloads.make_oasis2_edge_cases(tmp_path))
    scans = select_included_scans(cohort.table)
    assert summarize_cohort(cohort) == [
        ("OAS2_9001", "MR1", "CN"),
        ("OAS2_9001", "MR1", REASON_DUPLICATE),
        ("OAS2_9001", "MR3", "AD"),
        ("OAS2_9002", "MR1", "no image"),
        ("OAS2_9003", "MR1", REASON_NO_TABLE_ROW),
    ]
    assert scans[["age", "day", "axes"]].values.tolist() == [[76, 0, "ASL"], [79, 1190, "ASL"]]
    assert all(scans.path.str.endswith("RAW/mpr-1.nifti.img"))


@pytest.mark.parametrize("subdirectory", [".", "scans"])
def test_oasis3_uses_the_nearest_assessment(tmp_path, subdirectory):
    cohort = load_cohort(
        "oasis3", "three_class", root=mock_downloads.make_oasis3_edge_cases(tmp_path) / subdirectory
    )
    scans = select_included_scans(cohort.table)
    assert summarize_cohort(cohort) == [
        ("OAS39001", "d0140", "CN"),
        ("OAS39001", "d0140", REASON_DUPLICATE),
        ("OAS39001", "d0800", "AD"),
        ("OAS39001", "d1156", REASON_NO_ASSESSMENT),
        ("OAS39002", "d0100", "CN"),
        ("OAS39003", "d0000", REASON_OUTSIDE_TASK),
        ("OAS39004", "d0000", REASON_OUTSIDE_TASK),
        ("OAS39005", "d0000", "MCI"),
        ("OAS39006", "d0000", "younger than 60"),
    ]
    assert list(scans.age) == [71.78, 73.59, 70.3, 80]
    first = scans.iloc[0]
    assert (first.sex, first.scanner, first.field_strength) == ("F", "Siemens TrioTim", 3)


def test_oasis3_conversion_uses_visits_without_a_scan(tmp_path):
    cohort = load_cohort(
        "oasis3", "mci_conversion", root=mock_downloads.make_oasis3_edge_cases(tmp_path)
    )
    assert select_included_scans(cohort.table)[["subject", "label"]].values.tolist() == [
        ["OAS39005", "pMCI"]
    ]


def test_oasis3_reads_the_older_export(tmp_path):
    table = """ADRC_ADRCCLINICALDATA ID,Subject,ageAtEntry,cdr,sumbox,dx1
        OAS39001_ClinicalData_d0790,OAS39001,71.4,0.5,3,AD Dementia"""
    write_files(tmp_path, {"export.csv": table, make_bids_path("OAS39001", "d0800"): ""})
    cohort = load_cohort("oasis3", root=tmp_path)
    assert (summarize_cohort(cohort), cohort.table.age[0]) == ([("OAS39001", "d0800", "AD")], 73.59)
