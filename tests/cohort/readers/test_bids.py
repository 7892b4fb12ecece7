"""Tests of the BIDS and CAPS readers on mock datasets with edge cases."""

import pytest

from adx.cohort.assemble import REASON_DUPLICATE
from adx.cohort.readers.merge import REASON_NO_TABLE_ROW
from adx.cohort.schema import select_included_scans
from adx.cohort.tasks import REASON_NO_DIAGNOSIS
from adx.errors import InputError
from tests.support import mock_downloads
from tests.support.cohort_choices import list_outcomes, load_cohort, summarize_cohort
from tests.support.mock_downloads import make_bids_path, write_files


@pytest.mark.parametrize("subdirectory", [".", "study"])
def test_session_values_override_participant_values(tmp_path, subdirectory):
    mock_downloads.make_bids_edge_cases(tmp_path / "study")
    cohort = load_cohort("bids", "three_class", root=tmp_path / subdirectory)
    assert summarize_cohort(cohort) == [
        ("999_S_9006", "M000", "CN"),
        ("999_S_9006", "M048", REASON_NO_DIAGNOSIS),
        ("OAS1_9007", "M000", REASON_NO_DIAGNOSIS),
        ("OAS1_9008", "M000", "CN"),
        ("sub-9001", "M000", "MCI"),
        ("sub-9001", "M000", REASON_DUPLICATE),
        ("sub-9001", "M000", REASON_DUPLICATE),
        ("sub-9001", "M012", REASON_NO_DIAGNOSIS),
        ("sub-9001", "M024", "AD"),
        ("sub-9001", "M036", "no image"),
        ("sub-9002", "1", "CN"),
        ("sub-9003", "1", REASON_NO_DIAGNOSIS),
        ("sub-9004", "", "no image"),
        ("sub-9005", "1", REASON_NO_TABLE_ROW),
    ]
    assert list(select_included_scans(cohort.table).age) == [70, 80, 72, 74, 89]
    assert cohort.table.age[1] == 74
    assert select_included_scans(cohort.table).path.iloc[2].endswith("run-01_T1w.nii.gz")


def test_label_file_replaces_dataset_diagnoses(tmp_path):
    write_files(
        mock_downloads.make_bids_edge_cases(tmp_path), {"mine.csv": "subject,diagnosis\n9003,AD"}
    )
    scans = select_included_scans(
        load_cohort("bids", root=tmp_path, labels=tmp_path / "mine.csv").table
    )
    assert scans[["subject", "label", "age"]].values.tolist() == [["sub-9003", "AD", 70]]


def test_subject_level_diagnosis_is_not_follow_up_data(tmp_path):
    write_files(
        tmp_path,
        [make_bids_path(1, "M000"), make_bids_path(1, "M048")],
    )
    write_files(tmp_path, {"participants.tsv": "participant_id\tdiagnosis\nsub-1\tMCI"})
    assert (
        list_outcomes(load_cohort("bids", "mci_conversion", root=tmp_path))[0]
        == "follow-up too short"
    )


def test_other_disorders_are_classes_only_for_the_labels_task(tmp_path):
    write_files(tmp_path, [make_bids_path(1, "a")])
    write_files(tmp_path, {"sub-1/sub-1_sessions.tsv": "session_id\tgroup\nses-a\tADHD"})
    assert list_outcomes(load_cohort("bids", "labels", root=tmp_path)) == ["ADHD"]
    with pytest.raises(InputError, match=r'sessions.tsv, row 2: the diagnosis "ADHD"'):
        load_cohort("bids", root=tmp_path)


def test_multiple_datasets_are_rejected(tmp_path):
    write_files(tmp_path, [f"{study}/{make_bids_path(1)}" for study in "ab"])
    with pytest.raises(InputError, match="separate datasets"):
        load_cohort("bids", root=tmp_path)


@pytest.mark.parametrize("subdirectory", [".", "caps", "caps/subjects"])
def test_caps_reads_cropped_scans_with_clinicadl_labels(tmp_path, subdirectory):
    settings = {
        "root": mock_downloads.make_caps_edge_cases(tmp_path) / subdirectory,
        "labels": tmp_path / "labels",
    }
    cohort = load_cohort("caps", "three_class", **settings)
    assert summarize_cohort(cohort) == [
        ("999_S_9001", "M000", "MCI"),
        ("999_S_9001", "M000", REASON_DUPLICATE),
        ("999_S_9002", "M000", "MCI"),
        ("999_S_9003", "M000", "AD"),
        ("999_S_9004", "M000", REASON_NO_TABLE_ROW),
        ("999_S_9005", "M000", "no image"),
    ]
    assert all(select_included_scans(cohort.table).path.str.contains("desc-Crop"))
    conversion = load_cohort("caps", "mci_conversion", **settings)
    assert list(select_included_scans(conversion.table).label) == ["sMCI", "pMCI"]


def test_caps_without_labels_is_rejected(tmp_path):
    mock_downloads.make_caps_edge_cases(tmp_path)
    with pytest.raises(InputError, match=r"data\.labels=FILE"):
        load_cohort("caps", root=tmp_path)


def test_caps_with_conflicting_labels_is_rejected(tmp_path):
    labels = mock_downloads.make_caps_edge_cases(tmp_path) / "labels"
    (labels / "CN.tsv").write_text((labels / "AD.tsv").read_text().replace("\tAD", "\tCN"))
    with pytest.raises(InputError, match=r"AD\.tsv, row 2 and .*CN\.tsv, row 2"):
        load_cohort("caps", root=tmp_path, labels=labels)
