"""Tests of age matching between classes."""

from itertools import permutations

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from adx.cohort.age_matching import REASON_NO_AGE_MATCH, match_by_age
from adx.cohort.schema import build_cohort_table, select_included_scans
from tests.support.cohort_choices import list_outcomes, load_table_cohort

AGES = st.lists(st.integers(60, 75), min_size=1, max_size=4)


def match_subjects(labels, ages):
    """Return the rows that age matching includes, for one subject per label and age."""
    pairs = enumerate(zip(labels, ages, strict=True))
    rows = [{"subject": index, "label": label, "age": age} for index, (label, age) in pairs]
    return select_included_scans(match_by_age(build_cohort_table(rows)))


@given(AGES, AGES)
def test_pair_count_equals_brute_force_maximum(patient_ages, control_ages):
    labels = ["AD"] * len(patient_ages) + ["CN"] * len(control_ages)
    included = match_subjects(labels, patient_ages + control_ages)
    smaller_class, larger_class = sorted([patient_ages, control_ages], key=len)
    max_pair_count = max(
        sum(abs(first - second) <= 3 for first, second in zip(smaller_class, order, strict=False))
        for order in permutations(larger_class)
    )
    class_ages = [sorted(included.age[included.label == label]) for label in ("AD", "CN")]
    assert list(map(len, class_ages)) == [max_pair_count, max_pair_count]
    assert all(abs(first - second) <= 3 for first, second in zip(*class_ages, strict=True))


def test_matching_equalizes_mean_ages():
    ages = np.random.default_rng(0).normal([77, 69], 7, (200, 2)).ravel()
    included = match_subjects(["AD", "CN"] * 200, ages)
    assert len(included) > 200
    assert np.ptp(included.groupby("label").age.mean()) < 0.3


def test_first_visit_must_match_in_every_class(tmp_path):
    text = """subject,path,diagnosis,age
        1,a.nii,AD,70.1
        1,b.nii,AD,80
        2,c.nii,AD,80
        3,d.nii,CN,73.1
        4,e.nii,CN,80
        5,f.nii,MCI,68
        6,g.nii,MCI,71
        7,h.nii,MCI,"""
    outcomes = list_outcomes(load_table_cohort(tmp_path, text, "three_class", match_age=True))
    unmatched = REASON_NO_AGE_MATCH
    assert outcomes == ["AD", "AD", unmatched, "CN", unmatched, unmatched, "MCI", unmatched]
