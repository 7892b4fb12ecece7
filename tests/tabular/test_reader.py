"""Property tests of the table reader."""

import csv
import io

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from adx.errors import InputError
from adx.tabular import parsers
from adx.tabular.csv_io import escape_cell
from adx.tabular.reader import DELIMITERS, ColumnSpec, TableFile, TableSchema
from tests.support.cohort_choices import load_cohort

SCHEMA = TableSchema(
    {
        "subject": ColumnSpec(["subject"], verbatim=True),
        "age": ColumnSpec(["age"], parsers.parse_age),
    },
    required=[["subject"], ["age"]],
)
NAMES = st.text("aNA007 ,;|\t\"'éüß#_-脑я", min_size=1).map(str.strip).filter(bool)


@pytest.fixture(scope="module")
def table_path(tmp_path_factory):
    return tmp_path_factory.mktemp("parsers") / "table.csv"


@given(
    rows=st.lists(st.tuples(NAMES, st.floats(1, 120)), min_size=1, max_size=6),
    delimiter=st.sampled_from(DELIMITERS),
    decimal_mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_records_round_trip_in_any_dialect(
    table_path, rows, delimiter, decimal_mark, quoting, encoding
):
    text = io.StringIO()
    lines = [(escape_cell(name), str(age).replace(".", decimal_mark)) for name, age in rows]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([("Subject", "AGE"), *lines])
    table_path.write_bytes(text.getvalue().encode(encoding))
    assert [
        (row["subject"], row["age"]) for row in TableFile(table_path).read_records(SCHEMA)
    ] == rows


CELLS = st.sampled_from(["", "1", "0.5", "AD", "m06", "2006-03-21", "~x", "\0", '"', "é" * 300])


@given(st.lists(st.lists(CELLS | st.text(max_size=3), max_size=7), max_size=3))
@example([["1", "\0/../a"], ["2", "é" * 300]])
@pytest.mark.integration
def test_arbitrary_table_gives_a_cohort_or_an_input_error(table_path, rows):
    lines = ["subject,path,session,diagnosis,cdr,age,date", *map(",".join, rows)]
    table_path.write_text("\n".join(lines), encoding="utf-8")
    try:
        table = load_cohort("table", path=table_path).table
    except InputError as error:
        assert table_path.name in str(error)
    else:
        assert all((table.label != "") | (table.excluded != ""))
