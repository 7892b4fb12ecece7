"""Demographics and exclusion tables."""

import pytest

from adx.cohort.schema import build_cohort_table
from adx.report.demographics import build_demographics_table, build_exclusions_table


@pytest.fixture
def cohort():
    columns = ("subject", "label", "age", "sex", "excluded")
    rows = [
        ("a", "CN", 75, "F", ""),
        ("a", "CN", 70, "F", ""),
        ("b", "CN", 80, "M", ""),
        ("c", "AD", None, "", ""),
        ("d", "AD", 90, "F", "blank image"),
        ("e", "", 20, "F", "no label"),
        ("e", "", 21, "F", "no label"),
    ]
    return build_cohort_table(dict(zip(columns, row, strict=True)) for row in rows)


def test_demographics_count_subject_once_by_first_scan(cohort):
    controls, patients = build_demographics_table(cohort, ["CN", "AD"])
    assert [*controls.values()] == ["CN", 2, 3, "75.0 ± 7.1 (70 to 80)", "50%", "unknown"]
    assert [*patients.values()] == ["AD", 1, 1, "unknown", "unknown", "unknown"]


def test_exclusions_are_sorted_by_scan_count(cohort):
    assert build_exclusions_table(cohort) == [
        {"reason": "no label", "scan_count": 2, "subject_count": 1},
        {"reason": "blank image", "scan_count": 1, "subject_count": 1},
    ]
