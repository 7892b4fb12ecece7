"""Tests of date column parsing."""

from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adx.errors import InputError
from adx.tabular.dates import format_iso_date, parse_date_column

DATES = st.dates(date(1990, 1, 1), date(2040, 1, 1))


def read_dates(texts, **options):
    rows = parse_date_column([{"origin": "row", "day": text} for text in texts], "day", **options)
    return [format_iso_date(row["day"]) for row in rows]


@given(
    st.lists(DATES, max_size=3),
    st.sampled_from(
        ["%Y-%m-%d", "%m/%d/%Y", "%d/%m/%Y", "%d.%m.%Y", "%d-%b-%y", "%B %d, %Y", "%Y/%m/%d 09:14"]
    ),
)
def test_unambiguous_date_determines_the_field_order(days, date_format):
    days = [*days, date(2006, 3, 21)]
    assert read_dates(day.strftime(date_format) for day in days) == list(map(str, days))


def test_month_first_resolves_ambiguous_dates():
    assert read_dates(["3/07/2006", "38797"], month_first=True) == ["2006-03-07", "2006-03-21"]


def test_ambiguous_date_is_rejected():
    with pytest.raises(InputError, match="day or the month first"):
        read_dates(["3/07/2006"])


def test_mixed_field_orders_are_rejected():
    with pytest.raises(InputError, match="not written like the others"):
        read_dates(["3/21/2006", "21/3/2006"])
