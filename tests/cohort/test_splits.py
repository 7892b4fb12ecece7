"""Tests of subject-level cross-validation splits, generated or read from a file."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adx.cohort.assemble import Cohort
from adx.cohort.schema import build_cohort_table, exclude_scans
from adx.cohort.splits import CrossValidation, check_class_coverage
from adx.errors import InputError

CLASSES = ("CN", "AD")


def make_cohort(control_count, patient_count, visit_counts=(1,), site_count=7):
    """Return a cohort in which every later visit is AD, as for converters."""
    rows = [
        {
            "subject": f"p{index:03d}",
            "session": str(visit),
            "label": "CN" if index < control_count and visit == 0 else "AD",
            "site": f"site{index % site_count}",
        }
        for index in range(control_count + patient_count)
        for visit in range(visit_counts[index % len(visit_counts)])
    ]
    return Cohort(build_cohort_table(rows), CLASSES, "")


@given(
    control_count=st.integers(7, 40),
    patient_count=st.integers(7, 40),
    visit_counts=st.lists(st.integers(1, 4), min_size=1, max_size=5),
    folds=st.integers(2, 6),
    seed=st.integers(0, 2**32 - 1),
    group=st.sampled_from([None, "site"]),
)
def test_splits_have_no_subject_leakage(
    control_count, patient_count, visit_counts, folds, seed, group
):
    cohort = make_cohort(control_count, patient_count, visit_counts)
    splits = CrossValidation(folds=folds, seed=seed, group=group).make_splits(cohort)
    scans = splits.merge(cohort.table)
    test_scans = scans[scans.role == "test"]

    assert len(splits) == folds * len(cohort.table)
    assert (splits.groupby(["fold", "subject"]).role.nunique() == 1).all()
    assert sorted(test_scans.subject + test_scans.session) == sorted(
        cohort.table.subject + cohort.table.session
    )
    assert (test_scans.groupby(group or "subject").fold.nunique() == 1).all()
    check_class_coverage(cohort.table, CLASSES, splits)


def test_splits_are_stratified_by_first_visit():
    cohort = make_cohort(100, 25, visit_counts=(1, 3))
    first_visits = CrossValidation().make_splits(cohort).merge(cohort.table).query("session == '0'")
    for _, fold in first_visits.groupby("fold"):
        assert pd.crosstab(fold.role, fold.label).to_dict() == {
            "CN": {"train": 64, "validation": 16, "test": 20},
            "AD": {"train": 16, "validation": 4, "test": 5},
        }


@pytest.mark.parametrize("group", [None, "site"])
def test_seed_determines_the_folds(group):
    cohort = make_cohort(28, 28, site_count=14)
    splits, same_seed_splits, other_seed_splits = (
        CrossValidation(seed=seed, group=group).make_splits(cohort) for seed in (0, 0, 1)
    )
    assert splits.equals(same_seed_splits)
    assert not (splits.role == "test").equals(other_seed_splits.role == "test")


@pytest.mark.parametrize(
    ("cohort", "options", "message"),
    [
        (make_cohort(9, 4), {}, "AD has 4"),
        (make_cohort(9, 0), {}, "Only the class CN"),
        (make_cohort(0, 0), {}, "No scan is left"),
        (make_cohort(9, 9, site_count=3), {"group": "site"}, "the cohort has 3"),
    ],
)
def test_too_small_cohort_is_rejected(cohort, options, message):
    with pytest.raises(InputError, match=message):
        CrossValidation(**options).make_splits(cohort)


def test_coverage_error_lists_the_exclusions():
    cohort = make_cohort(10, 10)
    splits = CrossValidation().make_splits(cohort)
    failed_subjects = splits.query("fold == 0 and role == 'validation'").subject
    table = cohort.table
    table = exclude_scans(
        table, table.subject.isin(failed_subjects) & (table.label == "AD"), "blank image"
    )
    with pytest.raises(InputError, match=r"(?s)validation set of fold 0 has no AD.*2: blank image"):
        check_class_coverage(table, CLASSES, splits)


def test_cv_only_selects_folds():
    splits = CrossValidation().make_splits(make_cohort(9, 9))
    assert CrossValidation().select_folds(splits) == [0, 1, 2, 3, 4]
    assert CrossValidation(only=[3, 0, 3]).select_folds(splits) == [0, 3]


def test_cv_only_rejects_an_unknown_fold():
    splits = CrossValidation().make_splits(make_cohort(9, 9))
    with pytest.raises(InputError, match=r"cv\.only is \[5\]"):
        CrossValidation(only=[5]).select_folds(splits)


def test_saved_splits_are_reproduced_under_another_seed(tmp_path):
    cohort = make_cohort(12, 12, visit_counts=(1, 2))
    splits = CrossValidation(folds=3).make_splits(cohort)
    splits.to_csv(tmp_path / "splits.csv", index=False)
    repeated = CrossValidation(seed=9, file=tmp_path / "splits.csv").make_splits(cohort)
    pd.testing.assert_frame_equal(repeated, splits)


def test_file_of_test_folds_implies_the_other_roles(tmp_path):
    cohort = make_cohort(12, 12)
    rows = "".join(f"sub-P{index:03d};{index % 2 + 1}\n" for index in range(30))
    (tmp_path / "folds.csv").write_text(f"Subject;Fold\n{rows}")
    splits = CrossValidation(file=tmp_path / "folds.csv").make_splits(cohort)
    assert list(splits.query("role == 'test'").sort_values("subject").fold) == [1, 2] * 12
    check_class_coverage(cohort.table, CLASSES, splits)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("p000,a,0,train\nP000,b,0,test", "row 3: P000 is in both train and test"),
        ("p000,a,0,train\np000,b,0,val", "row 3: p000 is in both train and validation"),
        ("p000,a,0,test\np000,b,1,test", "row 3: p000 is tested in both"),
        ("p000,a,0,holdout", 'row 2: role "holdout"'),
        ("p000,a,0,", 'row 2: "role" is empty'),
        ("p000,a,0,test", "3 of the cohort's subjects no role in fold 0: p001"),
    ],
)
def test_invalid_split_file_is_rejected(tmp_path, rows, message):
    (tmp_path / "splits.csv").write_text(f"subject,session,fold,role\n{rows}")
    with pytest.raises(InputError, match=message):
        CrossValidation(file=tmp_path / "splits.csv").make_splits(make_cohort(2, 2))
