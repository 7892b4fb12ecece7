"""Tests of the reader of user-provided manifests."""

import os

import pandas as pd
import pytest
from openpyxl import Workbook

from adx.cohort.assemble import REASON_DUPLICATE
from adx.errors import InputError
from tests.support.cohort_choices import list_outcomes, load_cohort, load_table_cohort

MANIFEST = """subject,path,cdr,age,sex,site
007,a.nii,0.5,74.5,F,Zürich
NA,b.nii,0,68,M,Zürich
s3,c.nii,,30,F,Málaga
"""
HEADER, *ROWS = MANIFEST.splitlines()
NOTES_TEMPLATE = "subject,path,cdr,note\n1,a.nii,0,{}\n2,b.nii,1,\n3,c.nii,0,{}\n4,d.nii,1,"
CSV_VARIANTS = {
    "semicolons": MANIFEST.replace(",", ";").replace(".5", ",5").encode(),
    "tabs in UTF-16": MANIFEST.replace(",", "\t").encode("utf-16"),
    "byte-order mark": MANIFEST.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows": MANIFEST.encode("cp1252"),
    "old Mac": MANIFEST.replace("\n", "\r").encode(),
    "case": MANIFEST.replace(HEADER, "Subject ID,PATH,Cdr,Age (years),Gender,Site").encode(),
    "padding": MANIFEST.replace(",", " , ").encode(),
    "empty rows": MANIFEST.replace("\n", "\n\n,,,,,\n").encode(),
    "title": f"Our cohort; May, 2024\n\n{MANIFEST}".encode(),
    "totals": f"{MANIFEST}Total,,0.5,172.5,,".encode(),
    "typed dash": MANIFEST.replace(",,", ",\N{EN DASH},").encode(),
    "row order": "\n".join([HEADER, *reversed(ROWS)]).encode(),
    "two tables joined": "\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]).encode(),
    "words": MANIFEST.replace(",F", ",female").replace(",,", ",n/a,").encode(),
    "dotted paths": MANIFEST.replace("a.nii", ".\\a.nii").encode(),
}


def test_clean_table_is_read_exactly(tmp_path):
    cohort = load_table_cohort(tmp_path, MANIFEST)
    assert list(cohort.table.subject) == ["007", "NA", "s3"]
    assert list(cohort.table.age) == [74.5, 68, 30]
    assert cohort.table.path[0] == str(tmp_path / "a.nii")
    assert list_outcomes(cohort) == ["AD", "CN", "no diagnosis"]


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_cohort_is_independent_of_csv_dialect(tmp_path, variant):
    expected = load_table_cohort(tmp_path, MANIFEST).table
    (tmp_path / "saved.csv").write_bytes(CSV_VARIANTS[variant])
    pd.testing.assert_frame_equal(load_cohort("table", path=tmp_path / "saved.csv").table, expected)


def test_workbook_preamble_is_ignored(tmp_path):
    workbook = Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet()
    for row in (["Our cohort"], [], HEADER.split(","), *(row.split(",") for row in ROWS)):
        sheet.append(row)
    sheet["C4"], sheet["D5"] = 0.5, 68
    workbook.save(tmp_path / "scans.xlsx")
    expected = load_table_cohort(tmp_path, MANIFEST).table
    pd.testing.assert_frame_equal(
        load_cohort("table", path=tmp_path / "scans.xlsx").table, expected
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("s,a.nii,AD,90+", r'row 4: age "90\+" is not a number'),
        ("s,a.nii,AD,0", "row 4: age .* outside"),
        ("s,a.nii,AD,734", "row 4: age .* outside"),
        ("s,a.nii,AD,73,4", "row 4 has more cells"),
        ("s,a.nii,sick,70", 'row 4: the diagnosis "sick" is unknown'),
        (",a.nii,AD,70", 'row 4: "subject" is empty'),
        ('s,"a.nii,AD,70\nt,b.nii,CN,70', "row 4: a quote is not closed"),
        ("s,h.nii,CN,70", "under two subjects.*row 2.*row 4"),
        ("first,./h.nii,AD,70", "two labels.*row 4.*row 2"),
    ],
)
def test_invalid_row_error_gives_the_spreadsheet_row_number(tmp_path, rows, message):
    with pytest.raises(InputError, match=message):
        load_table_cohort(tmp_path, f"subject,path,diagnosis,age\nfirst,h.nii,CN,70\n\n{rows}\n")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"subject,path,cdr\n", "no rows"),
        ("t.csv", b"subject;path;mmse\n1;a;3", 'no column "diagnosis" or "cdr"'),
        ("t.csv", b"subject,path,cdr,CDR\n1,a,0,1", "two columns"),
        ("t.csv", bytes(range(256)), "not a text table"),
        ("t.xlsx", b"PK broken", "not a readable workbook"),
        ("t.csv", None, "No such file"),
    ],
)
def test_invalid_file_error_gives_the_cause(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        load_cohort("table", path=tmp_path / name)


def test_missing_path_error_names_the_config_key():
    with pytest.raises(InputError, match=r"data\.path=FILE"):
        load_cohort("table")


def test_excluded_scans_have_specific_reasons(tmp_path):
    (tmp_path / "half.hdr").touch()
    text = """subject,session,path,diagnosis,age
        1,v2,a.nii,CN,70
        1,V2,b.nii,CN,70
        1,v10,c.nii,AD,70
        2,,missing.nii,AD,70
        3,,half.hdr,AD,70
        4,,,AD,70
        5,,d.nii,CN,59.9
        6,,e.nii,CN,n/a
        7,,f.nii,MCI,70"""
    assert list_outcomes(load_table_cohort(tmp_path, text, min_age=60, visits="first")) == [
        *("CN", REASON_DUPLICATE, "later visit", "file is missing", "file is missing", "no image"),
        *("younger than 60", "no age to compare with data.min_age", "diagnosis outside the task"),
    ]


def test_id_spellings_are_merged_into_one_subject(tmp_path):
    text = """subject,path,diagnosis,age
        sub-ADNI999S9001,a.nii,AD,72
        999_S_9001,b.nii,CN,70
        sub-P1,c.nii,CN,70
        p1,d.nii,CN,71"""
    table = load_table_cohort(tmp_path, text).table
    assert list(table.subject) == ["999_S_9001", "999_S_9001", "p1", "p1"]
    assert list(table.session + table.label) == ["1CN", "2AD", "1CN", "2CN"]


def test_invisible_characters_are_normalized(tmp_path):
    text = "subject,path,cdr,site\np1,a.nii,0,St Mary\np1\u200b,b.nii,0,st\u00a0mary"
    table = load_table_cohort(tmp_path, text).table
    assert (set(table.subject), set(table.site)) == ({"p1"}, {"St Mary"})


def test_dates_define_the_sessions(tmp_path):
    text = "subject,path,cdr,date\n1,a.nii,1,21.3.2008\n1,b.nii,0,1.4.2006\n1,c.nii,0,1.4.2006"
    cohort = load_table_cohort(tmp_path, text)
    assert list(cohort.table.session) == ["2006-04-01", "2006-04-01", "2008-03-21"]
    assert list_outcomes(cohort) == ["CN", REASON_DUPLICATE, "AD"]


@pytest.mark.parametrize(
    ("name", "unassessed_count", "control_count"), [("axial", 0, 80), ("coronal", 144, 109)]
)
def test_real_oasis_manifests_have_expected_class_counts(
    real_data, name, unassessed_count, control_count
):
    outcomes = list_outcomes(
        load_cohort("table", path=real_data / f"oasis1-{name}/participants.csv")
    )
    counts = [outcomes.count(text) for text in ("no diagnosis", "CN", "AD")]
    assert counts == [unassessed_count, control_count, 79]


def test_unbalanced_quotes_are_rejected(tmp_path):
    for first_note, second_note in [('"moved', '"see above'), ('"', '"')]:
        with pytest.raises(InputError, match="row 2: a quote is not closed"):
            load_table_cohort(tmp_path, NOTES_TEMPLATE.format(first_note, second_note))


def test_quoted_cell_may_span_lines(tmp_path):
    text = NOTES_TEMPLATE.format('"moved,\na bit"', '"very" noisy')
    assert len(load_table_cohort(tmp_path, text).table) == 4


def test_second_worksheet_cannot_add_subjects(tmp_path):
    workbook = Workbook()
    for sheet in (workbook.active, workbook.create_sheet()):
        sheet.append(["subject", "path", "cdr"])
        sheet.append([1, "a.nii", 0])
    workbook.save(tmp_path / "t.xlsx")
    assert len(load_cohort("table", path=tmp_path / "t.xlsx").table) == 1

    sheet.append([2, "b.nii", 1])
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="row 3 of a later worksheet"):
        load_cohort("table", path=tmp_path / "t.xlsx")


def test_missing_value_codes_depend_on_the_column(tmp_path):
    text = "subject,path,diagnosis,age,day\n1,a.nii,-1,-1,-4\n2,b.nii,1,70,-1\n3,c.nii,-4,-4,0"
    cohort = load_table_cohort(tmp_path, text, "labels")
    assert list_outcomes(cohort) == ["-1", "1", "no diagnosis"]
    assert cohort.table.day.tolist() == [-4, -1, 0]
    assert cohort.table.age.isna().tolist() == [True, False, True]


def test_formula_escaped_ids_are_unescaped(tmp_path):
    table = load_table_cohort(tmp_path, "subject,path,cdr\n'-12,a.nii,0\n'=a,b.nii,0").table
    assert list(table.subject) == ["-12", "=a"]


def test_non_utf8_directory_name_is_rejected(tmp_path):
    (directory := tmp_path / os.fsdecode(b"Z\xfcrich")).mkdir()
    with pytest.raises(InputError, match=r"rich/a\.nii has a character that is not UTF-8"):
        load_table_cohort(directory, "subject,path,cdr\n1,a.nii,0")
