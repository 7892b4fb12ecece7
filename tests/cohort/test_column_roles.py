"""Tests of the assignment of a user's table columns to roles."""

import pytest

from adx.cohort.splits import CrossValidation
from adx.cohort.tasks import REASON_CONTRADICTS_CDR
from adx.config.schema import build_config_field
from adx.errors import InputError
from tests.cohort.test_splits import make_cohort
from tests.support.cohort_choices import list_outcomes, load_table_cohort
from tests.support.config import make_config


def make_table(header, *cells):
    """Return a table with the columns subject, path and `header`, and a row per entry."""
    rows = [f"s{index},{'abcdefgh'[index]}.nii,{text}" for index, text in enumerate(cells)]
    return "\n".join([f"subject,path,{header}", *rows])


def test_reader_prints_every_column(tmp_path, capsys):
    load_table_cohort(tmp_path, make_table("Group,Hospital,Age at onset,MMSE", "AD,x,60,20"))
    output = capsys.readouterr().out
    assert 'diagnosis="Group", site="Hospital"' in output
    assert 'Ignored: "Age at onset", "MMSE"' in output
    assert "data.columns.age=Age at onset" in output


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("Group,Current diagnosis", ["AD,AD", "CN,AD"]),
        ("diagnosis,Befund", ["AD,dementia", "CN,MCI"]),
        ("dx,DX_followup", ["AD,AD", "CN,AD"]),
        ("diagnosis,label", ["AD,1", "CN,1", "CN,0"]),
        ("cdr,CDGLOBAL", ["1,1.0", "0,0.5"]),
    ],
)
def test_reader_rejects_disagreeing_label_columns(tmp_path, header, cells):
    first_header, second_header = header.split(",")
    message = f'row [34]: the columns "{first_header}" and "{second_header}"'
    with pytest.raises(InputError, match=message):
        load_table_cohort(tmp_path, make_table(header, *cells))


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("diagnosis,group", ["AD,Demented", "CN,control", "CN,"]),
        ("diagnosis,label", ["AD,1", "CN,0", "CN,0"]),
        ("diagnosis,MRI read", ["AD,normal", "CN,normal", "CN,lesion"]),
        ("CDR (sum of boxes),CDR (global)", ["3,1", "0.5,0", "0,0"]),
    ],
)
def test_reader_accepts_consistent_columns(tmp_path, header, cells):
    cohort = load_table_cohort(tmp_path, make_table(header, *cells))
    assert list_outcomes(cohort) == ["AD", "CN", "CN"]


def test_reader_rejects_a_subject_column_that_splits_patients(tmp_path):
    with pytest.raises(InputError, match=r"data\.columns\.subject=patient_id"):
        load_table_cohort(tmp_path, make_table("cdr,patient_id", "0,p1", "0,p1"))


def test_bare_id_header_is_not_the_subject_column(tmp_path):
    with pytest.raises(InputError, match='no column "subject"'):
        load_table_cohort(tmp_path, "ID,RID,path,diagnosis\n1,7,a.nii,AD\n2,7,b.nii,AD")


def test_mapping_overrides_recognized_headers(tmp_path):
    text = make_table("Group,Current diagnosis,age", "CN,AD,old")
    columns = {"diagnosis": "current diagnosis", "site": "Group", "age": "none"}
    cohort = load_table_cohort(tmp_path, text, columns=columns)
    assert (list_outcomes(cohort), cohort.table.site[0]) == (["AD"], "CN")


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"age": "Alter"}, 'no column "Alter"'), ({"mmse": "x"}, r"columns\.mmse is not a role")],
)
def test_invalid_mapping_is_rejected(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        load_table_cohort(tmp_path, make_table("cdr", "0"), columns=columns)


@pytest.mark.parametrize("header", ["Age (years, at MRI)", "Âge, 2019", "1e3"])
def test_mapping_override_is_taken_verbatim(header):
    reader = build_config_field(make_config("data=table", f"data.columns.age={header}"), "data")
    assert reader.columns["age"] == header


def test_sum_of_boxes_is_not_the_global_cdr(tmp_path):
    with pytest.raises(InputError, match=r'"CDR \(sum of boxes\)" is not the global CDR'):
        load_table_cohort(tmp_path, make_table("CDR (sum of boxes)", "0.5", "2"))


@pytest.mark.parametrize("diagnosis", ["AD?", "?AD", "AD-", "(AD)", "CN*", "MCI+"])
def test_qualified_diagnosis_is_rejected(tmp_path, diagnosis):
    with pytest.raises(InputError, match=r"row 2: the diagnosis .* is unknown"):
        load_table_cohort(tmp_path, make_table("diagnosis", diagnosis))


def test_diagnosis_that_contradicts_the_cdr_is_excluded(tmp_path):
    text = make_table("diagnosis,cdr", "CN,2", "AD,0", "MCI,3", "CN,0.5", "AD,0.5", "MCI,1")
    cohort = load_table_cohort(tmp_path, text, "three_class")
    assert list_outcomes(cohort) == [*[REASON_CONTRADICTS_CDR] * 3, "CN", "AD", "MCI"]
    assert "row 2" in cohort.table.detail[0]


def list_test_subjects(directory, header, **options):
    rows = ["p000,0,train", "p001,0,test", "P2_ses-1,0,train", "p003,0,test"]
    (directory / "splits.csv").write_text("\n".join([header, *rows]))
    splits = CrossValidation(file=directory / "splits.csv", **options).make_splits(
        make_cohort(2, 2)
    )
    return list(splits.subject[splits.role == "test"])


def test_split_file_reads_subset_as_the_role(tmp_path):
    assert list_test_subjects(tmp_path, "subject,fold,subset") == ["p001", "p003"]


def test_split_file_needs_a_mapping_for_an_unknown_role_header(tmp_path):
    with pytest.raises(InputError, match=r"cv\.columns\.role=usage"):
        list_test_subjects(tmp_path, "subject,fold,usage")
    columns = {"role": "usage"}
    assert list_test_subjects(tmp_path, "subject,fold,usage", columns=columns) == ["p001", "p003"]
