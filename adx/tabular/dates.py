"""Parsing of date columns. The order of day and month is inferred from the whole column."""

from collections.abc import Sequence
from datetime import date, timedelta

import pandas as pd

from adx.errors import InputError
from adx.tabular.reader import TableRecord

DAYS_PER_YEAR = 365.25
DAYS_PER_MONTH = DAYS_PER_YEAR / 12

_EPOCH = date(1970, 1, 1)
_SPREADSHEET_EPOCH_DAY = (date(1899, 12, 30) - _EPOCH).days
_FIXED_FORMATS = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y")
_FORMAT_HINT = "Write dates as 2006-03-21."


def parse_date_column(
    records: Sequence[TableRecord], name: str, *, month_first: bool = False, tolerant: bool = False
) -> list[TableRecord]:
    """Return the records with the dates in one column converted to days since 1970-01-01.

    Args:
        records: The rows of one table.
        name: The key of the date column.
        month_first: Read 3/07/2006 as March 7 if the column is valid in both orders.
        tolerant: Omit an invalid date and describe it in the record's `error`, instead of raising.

    Raises:
        InputError: If a date is invalid, or the order of day and month is ambiguous.
    """
    origins = {record[name]: record["origin"] for record in reversed(records) if name in record}
    if not origins:
        return list(records)
    texts = pd.Series(list(origins), index=list(origins)).iloc[::-1]
    dates = texts.str.replace(r"[T ]\d\d?:\d\d.*", "", regex=True)
    fields = dates.str.replace(r"[-/., ]+", " ", regex=True)
    serials = pd.to_numeric(dates.where(dates.str.fullmatch(r"[1-6]\d{4}(\.\d+)?")))
    unambiguous = _fill_days(serials // 1 + _SPREADSHEET_EPOCH_DAY, fields, _FIXED_FORMATS)
    undotted = fields.mask(dates.str.match(r"\d\d?\.\d\d?\."))  # Dotted dates are day-first.
    as_month_day = _fill_days(unambiguous, undotted, ("%m %d %Y", "%m %d %y"))
    as_day_month = _fill_days(unambiguous, fields, ("%d %m %Y", "%d %m %y"))
    days = min(as_month_day, as_day_month, key=lambda parsed: parsed.isna().sum())
    days_by_text = days.dropna().to_dict()

    def convert_record(record: TableRecord) -> TableRecord:
        if name not in record:
            return record
        if record[name] in days_by_text:
            return record | {name: days_by_text[record[name]]}
        cause = f'"{record[name]}" is not a date, or not written like the others.'
        message = f"{record['origin']}: {cause} {_FORMAT_HINT}"
        if not tolerant:
            raise InputError(message)
        return {"error": message} | {key: value for key, value in record.items() if key != name}

    converted = list(map(convert_record, records))
    if not month_first and as_month_day.isna().equals(as_day_month.isna()):
        for text in texts[(as_month_day != as_day_month) & days.notna()]:
            cause = f'"{text}" could have the day or the month first.'
            raise InputError(f"{origins[text]}: {cause} {_FORMAT_HINT}")
    return converted


def format_iso_date(day: float) -> str:
    """Return a number of days since 1970-01-01 as an ISO 8601 date."""
    return (_EPOCH + timedelta(days=day)).isoformat()


def parse_iso_date(text: str) -> int | None:
    """Return an ISO 8601 date as days since 1970-01-01, or None if `text` is invalid."""
    try:
        return (date.fromisoformat(text) - _EPOCH).days
    except ValueError:
        return None


def _fill_days(days: pd.Series, texts: pd.Series, formats: Sequence[str]) -> pd.Series:
    """Fill each NaN in `days` by parsing its text with the first of `formats` that matches."""
    for date_format in formats:
        if days.isna().any():
            parsed = pd.to_datetime(texts[days.isna()], format=date_format, errors="coerce")
            plausible = parsed[parsed.dt.year.between(1700, 2100)]
            days = days.fillna((plausible - pd.Timestamp(_EPOCH)).dt.days)
    return days
