"""Tests of the detection of one subject under several ids."""

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adx.cohort.schema import build_cohort_table
from adx.cohort.subject_ids import find_known_subjects, match_subject_ids, resolve_subject_ids
from adx.errors import InputError
from tests.support.cohort_choices import load_table_cohort

SUBJECT_COUNT = 12


def make_table(*templates, **columns):
    """Return a row per template and subject, with `#` replaced by the subject's number."""
    return build_cohort_table(
        {"subject": template.replace("#", f"{number:03d}")}
        | {name: values[index] for name, values in columns.items()}
        for number in range(SUBJECT_COUNT)
        for index, template in enumerate(templates)
    )


def assert_pairs_merged(table):
    assert list(table.subject[::2]) == list(table.subject[1::2])
    assert table.subject.nunique() == SUBJECT_COUNT


@pytest.mark.parametrize(
    "templates",
    [
        ("sub-#_ses-M00", "sub-#_ses-M12"),
        ("sub-#", "sub-#/ses-2"),
        ("sub#ses1", "sub#ses2"),
        ("P#_Visit 1", "P#_Visit 2"),
        ("P#-baseline", "P#-followup"),
        ("ses-1_P#", "ses-2_P#"),
        ("site1_year0_P#", "site1_year1_P#"),
        ("999_S_0#_I123", "sub-ADNI999S0#_ses-M12"),
    ],
)
def test_resolve_merges_ids_with_explicit_sessions(templates):
    assert_pairs_merged(resolve_subject_ids(make_table(*templates), "auto"))


@pytest.mark.parametrize(
    "templates",
    [
        ("#", "0#"),
        ("P#", "P-#"),
        ("#", "subject#"),
        ("P#_1", "P#_2"),
        ("P#_bl", "P#_m06"),
        ("P#V1", "P#V2"),
        ("P#", "P#b"),
        ("P#", "P# (2)"),
        ("v1_#", "v2_#"),
        ("P#_2019-03-04", "P#_2020-01-01"),
        ("P#_trio", "P#_prisma"),
        ("P#_v1_T1", "P#_v2_T1"),
        ("P#_Y1_3T", "P#_Y2_3T"),
        ("P#_2019-01-01_10_11", "P#_2020-01-01_09_30"),
        ("miriad_#_AD_M_01_MR_1", "miriad_#_AD_M_02_MR_1"),
        ("site1_M#_v1", "site1_M#_v2"),
    ],
)
def test_resolve_requires_a_mode_for_ambiguous_ids(templates):
    table = make_table(*templates)
    with pytest.raises(InputError, match=r"data\.subject_ids=merge.*data\.subject_ids=exact"):
        resolve_subject_ids(table, "auto")
    assert_pairs_merged(resolve_subject_ids(table, "merge"))
    assert resolve_subject_ids(table, "exact").equals(table)


@pytest.mark.parametrize(
    "templates",
    [
        ("AD#", "CN#"),
        ("site1_#", "site2_#"),
        ("site1_M#", "site2_M#"),
        ("site1_#_T1", "site2_#_T1"),
        ("AD_scan#", "CN_scan#"),
        ("AD_baseline_#", "CN_baseline_#"),
        ("AD_session_#", "CN_session_#"),
        ("998_S_0#", "999_S_0#"),
        ("sub-#_ses-M00",),
    ],
)
def test_resolve_keeps_distinct_subjects(templates):
    table = make_table(*templates)
    assert resolve_subject_ids(table, "auto").equals(table)


@pytest.mark.parametrize("columns", [{"sex": "FM"}, {"age": (60, 85)}])
def test_resolve_accepts_similar_ids_with_different_demographics(columns):
    table = make_table("#-01", "#-02", **columns)
    assert resolve_subject_ids(table, "auto").equals(table)


@settings(max_examples=20, derandomize=True)
@given(
    st.sets(st.integers(0, 99999), min_size=1, max_size=30),
    st.sampled_from(["{}", "sub-{:05d}", "P{}", "M{}", "v{}", "site3_{:02d}", "scan_{}", "{}_F"]),
)
def test_resolve_never_merges_different_numbers(numbers, template):
    table = build_cohort_table({"subject": template.format(number)} for number in numbers)
    assert resolve_subject_ids(table, "auto").equals(table)


def test_merge_removes_every_session_code():
    table = make_table("P#_v1_run1", "P#_v1_run2", "P#_v2_run1")
    resolved = resolve_subject_ids(table, "merge")
    assert resolved.subject.nunique() == SUBJECT_COUNT
    assert resolved.session.nunique() == 3


def test_merge_keeps_the_subject_number_after_a_site_number():
    resolved = resolve_subject_ids(make_table("#-01-1", "#-01-2", "#-02-1", "#-02-2"), "merge")
    assert resolved.subject.nunique() == 2 * SUBJECT_COUNT


def test_assemble_orders_visits_by_the_session_in_the_id(tmp_path):
    text = "subject,path,diagnosis\nsub-1_ses-M12,a.nii,AD\nsub-1_ses-bl,b.nii,CN"
    table = load_table_cohort(tmp_path, text).table
    assert table[["subject", "session", "label", "day"]].to_numpy().tolist() == [
        ["sub-1", "bl", "CN", 0],
        ["sub-1", "M012", "AD", 365],
    ]


def test_resolve_separates_visits_under_a_constant_session_column():
    table = resolve_subject_ids(make_table("P#_visit1", "P#_visit2", session="11"), "auto")
    assert not table.duplicated(["subject", "session"]).any()


def test_match_prefers_the_strictest_comparison():
    listed = ["7", "sub-008_ses-2", "9", "009", "P1_v1", "Q1_2"]
    assert match_subject_ids(["007", "008", "9", "009", "P1", "Q1_1"], listed) == {
        "7": "007",
        "sub-008_ses-2": "008",
        "9": "9",
        "009": "009",
        "P1_v1": "P1",
    }


def test_find_known_subjects_matches_other_spellings():
    ids = pd.Series(["sub-001_ses-M12", "2", "P3_m12", "004", "P5_m12"])
    is_known = find_known_subjects(ids, ["sub-001_ses-M00", "002", "P3_bl"])
    assert is_known.tolist() == [True, True, True, False, False]
