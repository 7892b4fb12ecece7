"""The cohort's name."""

from pathlib import Path

import pytest

from adx.cohort.naming import get_cohort_name
from adx.cohort.readers.table import TableReader


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/data/memory_clinic.csv", "memory_clinic"),
        ("~/miriad/Scans.xlsx", "miriad"),
        ("oasis2/participants.tsv", "oasis2"),
        ("ADNI-3 baseline.csv", "ADNI-3 baseline"),
        ("clinic/P017.csv", "clinic"),
        ("scans.csv", "table"),
        ("../data/scans.csv", "table"),
        ("~/scans.csv", "table"),
        ("sub-abc/scans.csv", "table"),
        ("OAS2_0001/002_S_0295.csv", "table"),
        ("sub-OASIS10001.csv", "table"),
        ("ADNI002S0295.csv", "table"),
    ],
)
def test_table_name_is_derived_from_path(path, expected):
    assert get_cohort_name({"name": "table", "path": path}) == expected
    assert get_cohort_name(TableReader(name="table", path=Path(path))) == expected


def test_configured_name_takes_precedence():
    assert get_cohort_name({"name": "wave 2", "path": "clinic.csv"}) == "wave 2"
    assert get_cohort_name({"name": "adni1", "root": "/data/download"}) == "adni1"
