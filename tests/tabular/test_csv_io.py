"""Tests of CSV escaping against spreadsheet formula injection."""

import csv

import pandas as pd
from hypothesis import example, given
from hypothesis import strategies as st

from adx.tabular.csv_io import escape_cell, read_table, unescape_cell, write_table


@given(st.text("=+-@' ,\"\nNA07é", max_size=6))
@example("007")
@example("NA")
@example("=SUM(A1)")
def test_table_round_trips_with_formulas_escaped(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("table") / "predictions.csv"
    write_table(path, pd.DataFrame({"subject": [name], "p_AD": [-0.25]}))
    with path.open(encoding="utf-8", newline="") as stream:
        assert not next(csv.DictReader(stream))["subject"].startswith(("=", "+", "-", "@"))
    assert read_table(path).iloc[0].tolist() == [name, -0.25]


@given(st.text("=+-@';,\t\r\n\" a"))
def test_escape_cell_round_trips(text):
    assert unescape_cell(escape_cell(text)) == text


@given(st.text("=+-@';,\t\r\n\" a"))
def test_escaped_cell_starts_no_formula(text):
    for part in escape_cell(text).replace("\t", ";").split(";"):
        assert not part.startswith(tuple("=+-@"))
