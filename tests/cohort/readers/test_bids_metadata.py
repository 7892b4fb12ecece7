"""Tests of the BIDS and OASIS readers on sidecars, image headers and Clinica's tables."""

import json

import nibabel as nib
import numpy as np
import pytest

from adx.cohort.readers.headers import REASON_NO_ORIENTATION
from adx.cohort.schema import select_included_scans
from adx.cohort.tasks import REASON_NO_DIAGNOSIS, REASON_OUTSIDE_TASK
from adx.errors import InputError
from tests.support import mock_downloads
from tests.support.cohort_choices import list_outcomes, load_cohort
from tests.support.mock_downloads import make_bids_path, write_files

PARTICIPANTS = {"participants.tsv": "participant_id\tdiagnosis\nsub-1\tAD"}
OASIS3_TABLE = {
    "OASIS3_UDSb4_cdr.csv": "OASISID,days_to_visit,age at visit,CDRTOT\nOAS39001,0,70,0\n"
}


def write_image(path, shape, affine):
    """Write a blank NIfTI file of `shape`. With `affine` None, its qform and sform codes are 0."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.Nifti1Image(np.zeros(shape, np.uint8), affine).to_filename(path)


def write_subject(root, subject, participant, sessions):
    """Write a subject's tables and an empty scan per session, and return `root`.

    Args:
        root: Output directory.
        subject: Subject label, without `sub-`.
        participant: A comma-separated header and row of `participants.tsv`, without the id.
        sessions: The comma-separated sessions table, without the header `session_id`.
    """
    header, values = participant.split("\n")
    tables = {
        "participants.tsv": f"participant_id,{header}\nsub-{subject},{values}",
        f"sub-{subject}/sub-{subject}_sessions.tsv": f"session_id,{sessions}",
    }
    names = [line.split(",")[0].removeprefix("ses-") for line in sessions.splitlines()[1:]]
    write_files(root, [make_bids_path(subject, name) for name in names])
    return write_files(root, {name: text.replace(",", "\t") for name, text in tables.items()})


def test_cdr_does_not_label_where_diagnoses_are_recorded(tmp_path):
    sessions = "diagnosis,cdr_global\nses-M000,MCI,n/a\nses-M012,n/a,0.5\nses-M024,MCI,0.5"
    write_subject(tmp_path, "ADNI999S9001", "diagnosis_sc\nLMCI", sessions)
    cohort = load_cohort("bids", root=tmp_path)
    assert list_outcomes(cohort) == [REASON_OUTSIDE_TASK, REASON_NO_DIAGNOSIS, REASON_OUTSIDE_TASK]
    assert set(cohort.table.site) == {"999"}
    assert list_outcomes(load_cohort("bids", "cdr_stages", root=tmp_path))[1] == "CDR0.5"


def test_subject_diagnosis_ends_when_the_cdr_changes(tmp_path):
    write_subject(tmp_path, 1, "group,age\nCN,70", "cdr\nses-M000,0\nses-M012,0\nses-M024,1")
    cohort = load_cohort("bids", root=tmp_path)
    assert list_outcomes(cohort) == ["CN", "CN", REASON_NO_DIAGNOSIS]
    assert list(cohort.table.age) == [70, 71, 72]


@pytest.mark.parametrize("task", ["ad_vs_cn", "three_class"])
@pytest.mark.parametrize("group", ["Demented", "Nondemented", "Converted"])
def test_clinica_oasis2_agrees_with_oasis2(tmp_path, task, group):
    sessions = (
        f"group,cdr,age,days_since_first_visit\nses-MR1,{group},0,76,0\nses-MR3,{group},0.5,79,1190"
    )
    converted = write_subject(tmp_path / "bids", "OAS29001", "sex\nF", sessions)
    columns = ["subject", "session", "label", "age", "day"]
    expected = select_included_scans(
        load_cohort(
            "oasis2", task, root=mock_downloads.make_oasis2_edge_cases(tmp_path / "raw")
        ).table
    )
    actual = select_included_scans(load_cohort("bids", task, root=converted).table)
    assert actual[columns].values.tolist() == expected[columns].values.tolist()


def test_clinica_oasis3_is_labeled_by_dx1(tmp_path):
    sessions = "source_session_id,cdr,dx1\nses-M000,d0010,0,.\nses-M024,d0700,1,Vascular Demt"
    cohort = load_cohort("bids", root=write_subject(tmp_path, "OAS39001", "sex\n2", sessions))
    assert list_outcomes(cohort) == ["CN", REASON_OUTSIDE_TASK]
    assert cohort.table[["sex", "day"]].values.tolist() == [["F", 10], ["F", 700]]


def test_levels_decode_numeric_codes(tmp_path):
    levels = {
        "sex": {"Levels": {"1": "female"}},
        "group": {"Levels": {"0": {"Description": "control"}}},
    }
    write_subject(tmp_path, 1, "sex,group\n1,0", "age\nses-1,70")
    table = load_cohort(
        "bids", root=write_files(tmp_path, {"participants.json": json.dumps(levels)})
    ).table
    assert table[["sex", "label"]].values.tolist() == [["F", "CN"]]


def test_invalid_row_raises_only_for_a_downloaded_subject(tmp_path):
    participants = "participant_id\tdiagnosis\tage\nsub-1\tAD\t70\nsub-2\tADHD\told"
    write_files(tmp_path, {"participants.tsv": participants, make_bids_path(1): ""})
    assert list_outcomes(load_cohort("bids", root=tmp_path)) == ["AD", "no image"]
    with pytest.raises(InputError, match='row 3: age "old"'):
        load_cohort("bids", root=write_files(tmp_path, [make_bids_path(2)]))


@pytest.mark.parametrize(
    ("sidecar", "expected_tesla"),
    [
        ("acq-fast_T1w.json", 1.5),
        ("sub-1/sub-1_T1w.json", 1.5),
        ("sub-1/ses-a/sub-1_ses-a_T1w.json", 1.5),
        ("sub-1/ses-a/anat/sub-1_ses-a_T1w.json", 1.5),
        ("acq-slow_T1w.json", 3),
        ("T2w.json", 3),
        ("sub-1/sub-1.json", 3),
        ("sub-1/sub-1_ses-b_T1w.json", 3),
    ],
)
def test_sidecars_follow_the_inheritance_principle(tmp_path, sidecar, expected_tesla):
    files = {
        make_bids_path(1, "a", "acq-fast_T1w"): "",
        "T1w.json": '{"Manufacturer": "Siemens", "MagneticFieldStrength":3,"InstitutionName":"X"}',
        sidecar: '{"MagneticFieldStrength": 1.5}',
    }
    (row,) = load_cohort(
        "bids", root=write_files(tmp_path, files | PARTICIPANTS)
    ).table.itertuples()
    assert (row.site, row.scanner, row.field_strength) == ("X", "Siemens", expected_tesla)


@pytest.mark.parametrize("is_derived", [False, True])
def test_run_with_full_coverage_is_preferred(tmp_path, is_derived):
    for entities, slice_count in [("acq-a", 4), ("acq-b_run-2", 14)]:
        name = make_bids_path(1, suffix=f"task-rest_{entities}_bold", datatype="func")
        write_image(tmp_path / name, (20, 20, slice_count, 2), np.diag([10, 10, 10, 1]))
        write_files(
            tmp_path / "derivatives", [name.replace("_bold", "_space-MNI_desc-preproc_bold")]
        )
    settings = {"modality": "bold", "derivatives": tmp_path / "derivatives" if is_derived else None}
    cohort = load_cohort("bids", root=write_files(tmp_path, PARTICIPANTS), **settings)
    (path,) = select_included_scans(cohort.table).path
    assert "acq-b" in path


def test_whole_brain_label_is_preferred_without_readable_headers(tmp_path):
    labels = ["acq-wholebrain_run-1", "acq-prefrontal"]
    write_files(
        tmp_path,
        [make_bids_path(1, None, f"task-rest_{label}_bold", "func") for label in labels],
    )
    cohort = load_cohort("bids", root=write_files(tmp_path, PARTICIPANTS), modality="bold")
    (path,) = select_included_scans(cohort.table).path
    assert "wholebrain" in path


def test_unoriented_oasis3_scan_requires_data_axes(tmp_path):
    write_files(tmp_path, OASIS3_TABLE)
    write_image(tmp_path / make_bids_path("OAS39001", "d0000"), (4, 5, 6), None)
    (row,) = load_cohort("oasis3", root=tmp_path).table.itertuples()
    assert (row.excluded, "data.axes" in row.detail) == (REASON_NO_ORIENTATION, True)
    table = load_cohort("oasis3", root=tmp_path, axes="RAS").table
    assert list(select_included_scans(table)["axes"]) == ["RAS"]


def test_invalid_axis_codes_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"data\.axes=RAR .*orientation"):
        load_cohort("oasis3", root=tmp_path, axes="RAR")


def test_unoriented_oasis3_scan_takes_axes_of_scans_with_its_shape(tmp_path):
    scans = {
        "d0000": ((4, 5, 6), None),
        "d0100": ((4, 5, 6), np.diag([-1, 1, 1, 1])),
        "d0200": ((6, 5, 4), np.eye(4)),
    }
    for session, (shape, affine) in scans.items():
        write_image(tmp_path / make_bids_path("OAS39001", session), shape, affine)
    table = load_cohort("oasis3", root=write_files(tmp_path, OASIS3_TABLE)).table
    assert list(select_included_scans(table)["axes"]) == ["LAS", "", ""]


@pytest.mark.parametrize("affine", [None, np.diag([-1, 1, 1.25, 1])])
def test_converted_oasis2_scan_gets_the_analyze_layout(tmp_path, affine):
    write_subject(tmp_path, "OAS29001", "sex\nF", "cdr\nses-MR1,0")
    write_image(tmp_path / make_bids_path("OAS29001", "MR1"), (256, 256, 128), affine)
    assert list(load_cohort("bids", root=tmp_path).table["axes"]) == ["ASL"]


def test_oasis3_selects_its_tables_among_others(tmp_path):
    tables = {
        "OASIS3_UDSb4_cdr.csv": OASIS3_TABLE["OASIS3_UDSb4_cdr.csv"] + "OAS39002,0,70,9",
        "subset.csv": "OASISID,days_to_visit,CDRTOT\nOAS39001,0,1",
        "OASIS3_MR_json.csv": "label,Manufacturer,MagneticFieldStrength\nOAS39001_MR_d0000,GE,3",
        make_bids_path("OAS39001", "d0000"): "",
    }
    cohort = load_cohort("oasis3", root=write_files(tmp_path, tables))
    assert cohort.table[["label", "scanner", "field_strength"]].values.tolist() == [["CN", "GE", 3]]
    assert "Invalid values in 1 row" in cohort.labeling_rule


def test_conflicting_label_columns_require_a_mapping(tmp_path):
    write_subject(tmp_path, 1, "group,diagnosis\nCN,AD", "age\nses-1,70")
    with pytest.raises(InputError, match=r"data\.columns\.diagnosis=group"):
        load_cohort("bids", root=tmp_path)
    cohort = load_cohort("bids", root=tmp_path, columns={"diagnosis": "group"})
    assert list_outcomes(cohort) == ["CN"]


def test_mapping_to_an_absent_column_is_rejected(tmp_path):
    write_subject(tmp_path, 1, "group,diagnosis\nCN,AD", "age\nses-1,70")
    with pytest.raises(InputError, match="site=clinic names no column"):
        load_cohort("bids", root=tmp_path, columns={"diagnosis": "group", "site": "clinic"})
