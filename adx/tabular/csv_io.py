"""Reading and writing of CSV files, with escaping against spreadsheet formula injection."""

import re
from pathlib import Path

import pandas as pd

from adx.storage.atomic import write_atomically

_TEXT_COLUMNS = ("subject", "session", "label", "predicted", "site", "sex")

# Many spreadsheets start a new cell at a semicolon or a tab too.
FORMULA_PATTERN = re.compile(r"(?:^|(?<=[;\t]))(?='*[=+\-@])|^(?='*[\t\r])")
"""Matches each position at which `escape_cell` inserts an apostrophe."""
ESCAPED_FORMULA_PATTERN = re.compile(r"(?:^|(?<=[;\t]))'(?='*[=+\-@])|^'(?='*[\t\r])")
"""Matches each apostrophe that `escape_cell` inserted."""


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Write a CSV file atomically, escaping text that a spreadsheet would run as a formula.

    Args:
        path: The output file.
        table: The data. Its index is not written.
    """
    escaped = table.replace(FORMULA_PATTERN, "'", regex=True).rename(columns=str)
    with write_atomically(path) as temporary_path:
        escaped.rename(columns=escape_cell).to_csv(temporary_path, index=False)


def read_table(path: Path) -> pd.DataFrame:
    """Read a file that `write_table` wrote, reversing its escaping."""
    table = pd.read_csv(path, dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False)
    return table.replace(ESCAPED_FORMULA_PATTERN, "", regex=True).rename(columns=unescape_cell)


def escape_cell(text: str) -> str:
    """Return `text` with an apostrophe before each character that could start a formula."""
    return FORMULA_PATTERN.sub("'", text)


def unescape_cell(cell: str) -> str:
    """Return `cell` without the apostrophes that `escape_cell` inserted."""
    return ESCAPED_FORMULA_PATTERN.sub("", cell)
