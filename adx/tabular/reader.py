"""The table reader. It detects the encoding, delimiter and header of a text file or workbook."""

import csv
import gzip
import io
import logging
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit
from python_calamine import CalamineError, CalamineWorkbook

from adx.errors import InputError
from adx.tabular.csv_io import unescape_cell
from adx.tabular.parsers import ADNI_MISSING_CODES, is_missing, normalize_token

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", *WORKBOOK_SUFFIXES)
DELIMITERS = ",\t;|"
MAX_HEADER_ROW_NUMBER = 30
MAX_FILE_SIZE_MB = 500
MAX_ROW_COUNT = 1_000_000
MAX_CELL_COUNT = 50_000_000
MAX_LISTED_ROW_COUNT = 10

logging.getLogger("bs4.dammit").disabled = True  # Its warnings do not name the file.

# A row's non-missing values by column name, and "origin": its file and row number, for messages.
TableRecord = dict[str, Any]
type NumberedRow = tuple[int, list[str]]
"""A row's number, counted from 1 as in a spreadsheet, and its cells."""
type _HeaderAndRows = tuple[list[str], Iterator[NumberedRow]]


@dataclass(frozen=True)
class ColumnSpec:
    """The accepted headers of a column, and how to parse its cells.

    Attributes:
        headers: In order of preference. Case, spaces, punctuation and a bracketed unit are ignored.
        parse: One of the parsers of `adx.tabular.parsers`.
        verbatim: Only an empty cell is missing. Use it for ids, where `NA` is a valid value.
        missing_codes: The numbers that denote a missing value.
        qualifier: A pattern for the normalized text that a header may have in brackets.
        description: The column's content, for messages, if its name does not suffice.
    """

    headers: Sequence[str]
    parse: Callable[[str], Any] = str
    verbatim: bool = False
    missing_codes: Sequence[str] = ADNI_MISSING_CODES
    qualifier: str = ".*"
    description: str = ""

    def get_rank(self, header: str) -> int | None:
        """Return the index in `headers` that a header cell matches, or None."""
        name, qualifier = _split_header(header)
        if name not in self._names or (qualifier and not re.fullmatch(self.qualifier, qualifier)):
            return None
        return self._names.index(name)

    @cached_property
    def _names(self) -> list[str]:
        return [_split_header(header)[0] for header in self.headers]

    def is_valid(self, text: str) -> bool:
        """Return whether `parse_cell` accepts a cell."""
        try:
            self.parse_cell(text)
        except ValueError:
            return False
        return True

    def parse_cell(self, text: str) -> Any:
        """Return a cell's value, or None if it is missing. Raise ValueError if it is invalid."""
        is_empty = not text if self.verbatim else is_missing(text, self.missing_codes)
        return None if is_empty else self.parse(text)


@dataclass(frozen=True)
class TableSchema:
    """The columns to read from one kind of table.

    Attributes:
        columns: The specification for each key of a record.
        required: Groups of column names. The table needs at least one column of each group.
        key: The names of the columns that must have a value in every row.
        mapping: Headers that the user assigned, by column name. An empty one matches no column.
        setting: The config key of `mapping`, for messages; empty for a publisher's table.
        tolerant: Omit an invalid cell and describe it in the record's `error`, instead of raising.
    """

    columns: Mapping[str, ColumnSpec]
    required: Sequence[Sequence[str]]
    key: Sequence[str] = ("subject",)
    mapping: Mapping[str, str] = field(default_factory=dict)
    setting: str = ""
    tolerant: bool = False

    def locate_columns(self, header: Sequence[str]) -> dict[str, int]:
        """Return the index of each column that occurs in `header`."""
        return {name: indices[0] for name, indices in self.find_matches(header).items()}

    def find_matches(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Return the indices of the best-matching header cells of each column that has any."""
        tokens = [cell.casefold().split() for cell in header] if self.mapping else []
        assigned = {
            name: [i for i, cell in enumerate(tokens) if text and cell == text.casefold().split()]
            for name, text in self.mapping.items()
        }
        assigned_indices = set(chain.from_iterable(assigned.values()))
        matches = {}
        for name, column in self.columns.items():
            ranks = {
                index: rank
                for index, cell in enumerate(header)
                if index not in assigned_indices and (rank := column.get_rank(cell)) is not None
            }
            best_indices = [index for index, rank in ranks.items() if rank == min(ranks.values())]
            if indices := assigned.get(name, best_indices):
                matches[name] = indices
        return matches

    def list_missing_columns(self, header: Sequence[str]) -> list[str]:
        """Return the required columns that `header` lacks, formatted for a message."""
        positions = self.locate_columns(header)
        return [
            " or ".join(
                f'"{self.mapping.get(key) or self.columns[key].headers[0]}"' for key in keys
            )
            for keys in self.required
            if positions.keys().isdisjoint(keys)
        ]

    def parse_record(
        self, cells: dict[str, str], titles: dict[str, str], origin: str
    ) -> TableRecord:
        """Return a row's record. Its `error` describes the first invalid cell, if there is one.

        Args:
            cells: The row's text, by column name.
            titles: The file's header cells, by column name, for messages.
            origin: The file and row number, for messages.
        """
        record: TableRecord = {"origin": origin}
        for name, text in cells.items():
            try:
                if (value := self._parsers[name](text)) is not None:
                    record[name] = value
            except ValueError as error:
                record.setdefault("error", f'{origin}: {titles[name]} "{text}" {error}')
        for name in self.key:
            if name not in record:
                message = f'{origin}: "{titles[name]}" is empty. Fill it in, or delete the row.'
                record.setdefault("error", message)
        return record

    @cached_property
    def _parsers(self) -> dict[str, Callable[[str], Any]]:
        """Each column's `parse_cell`, memoized because cell values repeat."""
        return {name: lru_cache(4096)(column.parse_cell) for name, column in self.columns.items()}

    @property
    def mapping_hint(self) -> str:
        """A clause for error messages that names `setting`; empty for a publisher's table."""
        return self.setting and f", or assign a header to a role with {self.setting}.ROLE=HEADER"


class TableFile:
    """A table file. Its content is cached, so several schemas can be tried at the cost of one."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._is_workbook = path.suffix.lower() in WORKBOOK_SUFFIXES

    def matches_schema(self, schema: TableSchema) -> bool:
        """Return whether the file has a header with the required columns of `schema`."""
        return any(not schema.list_missing_columns(row) for row, _ in self._iterate_headers())

    def read_records(self, schema: TableSchema) -> list[TableRecord]:
        """Return the parsed rows below the header, except empty rows and a row of totals.

        Raises:
            InputError: If the file is unreadable, or lacks a required column or a valid cell.
        """
        tables = (self._parse_rows(schema, table) for table in self._iterate_tables(schema))
        records = next(tables)
        keys = {tuple(map(record.get, schema.key)) for record in records}
        for record in chain.from_iterable(tables if self._is_workbook else ()):
            if tuple(map(record.get, schema.key)) not in keys:
                raise InputError(
                    f"{record['origin']} of a later worksheet is not in the first worksheet. Join "
                    "the worksheets into one, or save the one to use as a separate file."
                )
        return records

    def read_cells(self, schema: TableSchema) -> tuple[list[str], dict[str, list[str]]]:
        """Return the header that `read_records` uses, and each row's text by its origin."""
        header, rows = next(self._iterate_tables(schema))
        padding = [""] * len(header)
        return [cell.strip() for cell in header], {
            f"{self.path}, row {number}": [*map(_clean_cell, row), *padding[len(row) :]]
            for number, row in rows
        }

    def read_best_grid(self, score: Callable[[list[NumberedRow]], float]) -> list[NumberedRow]:
        """Return the rows of a table whose header is unknown. A space may be the delimiter too.

        Cells are stripped. Empty rows, totals and empty leading columns are dropped.

        Args:
            score: Rates the rows that one worksheet or delimiter gives. The highest is returned.
        """
        grids = []
        for grid in self._list_grids(DELIMITERS + " "):
            with suppress(InputError):  # Quotes may be unbalanced under the wrong delimiter.
                rows = [(number, [cell.strip() for cell in row]) for number, row in grid]
                rows = [(number, row) for number, row in rows if any(row) and not _is_total(row)]
                start = min((row.index(next(filter(None, row))) for _, row in rows), default=0)
                grids.append([(number, row[start:]) for number, row in rows])
        return max(grids, key=score, default=[])

    def _parse_rows(self, schema: TableSchema, table: _HeaderAndRows) -> list[TableRecord]:
        header, rows = table
        positions = schema.locate_columns(header)
        for name, indices in schema.find_matches(header).items():
            if len(indices) > 1:
                raise InputError(
                    f'{self.path} has two columns for {name}: "{header[indices[0]]}" and '
                    f'"{header[indices[1]]}". Rename one of them{schema.mapping_hint}.'
                )
        titles = {name: header[index].strip() for name, index in positions.items()}
        required_names = {*schema.key, *chain.from_iterable(schema.required)}
        records, errors = [], {}
        for row_number, row in rows:
            origin = f"{self.path}, row {row_number}"
            cells = {name: _clean_cell(row[i]) for name, i in positions.items() if i < len(row)}
            if "".join(row[len(header) :]).strip():
                if not schema.tolerant:
                    raise InputError(
                        f"{origin} has more cells than the header. Put quotes around a value that "
                        "contains the delimiter, such as a decimal comma."
                    )
                records.append({"origin": origin, "error": f"{origin} has too many cells."})
            elif any(map(cells.get, required_names)) and row != header and not _is_total(row):
                records.append(record := schema.parse_record(cells, titles, origin))
                if "error" in record and not schema.tolerant:
                    errors[row_number] = record["error"]
                if len(errors) > MAX_LISTED_ROW_COUNT:
                    break
        if errors:
            first_number, *other_numbers = errors
            numbers = ", ".join(map(str, other_numbers))
            numbers += ", ..." * (len(errors) > MAX_LISTED_ROW_COUNT)
            raise InputError(errors[first_number] + (numbers and f" More invalid rows: {numbers}"))
        return records

    def _list_grids(self, delimiters: str) -> list[Iterator[NumberedRow]]:
        """Return the rows of each worksheet, or of the text split by each of `delimiters`."""
        if self._is_workbook:
            return [enumerate(worksheet, start=1) for worksheet in self._worksheets]
        return [self._split_text(char) for char in delimiters if char in self._text or char == ","]

    def _iterate_headers(self) -> Iterator[_HeaderAndRows]:
        """Yield each candidate header row of each grid, with the rows below it."""
        for rows in self._list_grids(DELIMITERS):
            with suppress(InputError):  # Quotes may be unbalanced under the wrong delimiter.
                for _, header in islice(rows, MAX_HEADER_ROW_NUMBER):
                    yield header, rows

    def _iterate_tables(self, schema: TableSchema) -> Iterator[_HeaderAndRows]:
        """Yield each header that matches `schema`, with its rows. Raise InputError if none does."""
        if not self.matches_schema(schema):
            raise InputError(f"{self.path} {self._describe_header_error(schema)}")
        candidates = self._iterate_headers()
        return (table for table in candidates if not schema.list_missing_columns(table[0]))

    def _describe_header_error(self, schema: TableSchema) -> str:
        headers = [[*filter(None, map(str.strip, row))] for row, _ in self._iterate_headers()]
        if not any(headers):
            return "is empty. Save the table again."
        if "\0" in "".join(chain.from_iterable(headers)):
            return "is not a text table. Save it as CSV UTF-8 or as xlsx."
        closest = max(headers, key=lambda header: (len(schema.locate_columns(header)), len(header)))
        qualifier_errors = "".join(
            f'"{cell}" is not {column.description}. '
            for column in schema.columns.values()
            for cell in closest
            if column.get_rank(cell) is None and column.get_rank(_split_header(cell)[0]) is not None
        )
        return (
            f"has no column {' and no column '.join(schema.list_missing_columns(closest))}. "
            f"The closest header is: {', '.join(closest)[:300]}. {qualifier_errors}"
            f"Add or rename the column{schema.mapping_hint}."
        )

    def _split_text(self, delimiter: str) -> Iterator[NumberedRow]:
        # After an unclosed quote, the csv module silently merges the rows up to the next quote or
        # the end of the text. The sentinel reveals the second case.
        sentinel = "\N{END OF TEXT}"
        lines = io.StringIO(f"{self._text}\n{sentinel}", newline=None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        row_count = line_count = 0
        with suppress(csv.Error):
            for row in reader:
                if row == [sentinel]:
                    return
                is_multiline = reader.line_num > line_count + 1
                if is_multiline and (
                    row[-1].endswith(sentinel) or _has_merged_rows(row, delimiter)
                ):
                    break
                row_count, line_count = row_count + 1, reader.line_num
                yield row_count, row
        raise InputError(
            f"{self.path}, row {row_count + 1}: a quote is not closed on its line, so the rows "
            "below become part of the cell. Remove it."
        )

    def _read_bytes(self) -> bytes:
        open_file: Callable[..., Any] = gzip.open if self.path.suffix.lower() == ".gz" else open
        try:
            with open_file(self.path, "rb") as file:
                data: bytes = file.read(MAX_FILE_SIZE_MB * 2**20 + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{self.path} is corrupt ({error}). Save it again.") from error
        except OSError as error:
            message = f"Cannot read the table {self.path}: {error.strerror}. Check the path."
            raise InputError(message) from error
        self._check_size(len(data) / 2**20, MAX_FILE_SIZE_MB, "MB")
        return data

    def _check_size(self, size: float, limit: float, unit: str) -> None:
        if size > limit:
            raise InputError(
                f"{self.path} has over {limit:,} {unit}, the limit for a table. Save only the rows "
                "and columns that adx needs."
            )

    @cached_property
    def _text(self) -> str:
        decoded = UnicodeDammit(self._read_bytes(), user_encodings=["utf-8", "cp1252"])
        text = decoded.unicode_markup or ""
        self._check_size(max(map(text.count, "\r\n")), MAX_ROW_COUNT, "rows")
        return text

    @cached_property
    def _worksheets(self) -> list[list[list[str]]]:
        grids = []
        try:
            workbook = CalamineWorkbook.from_filelike(io.BytesIO(self._read_bytes()))
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                cell_count = math.prod(sheet.end or [0])
                self._check_size(cell_count, MAX_CELL_COUNT, "cells in a worksheet")
                rows = sheet.to_python(skip_empty_area=False)
                grids.append([list(map(_format_cell, row)) for row in rows])
        except CalamineError as error:
            message = f"is not a readable workbook ({error}). Save it again as xlsx or CSV."
            raise InputError(f"{self.path} {message}") from error
        return grids


def _has_merged_rows(row: list[str], delimiter: str) -> bool:
    """Return whether a cell has a whole row's delimiters for each of its line breaks."""
    return any(
        (break_count := len(re.findall(r"\n+", cell.strip()))) > 0
        and cell.count(delimiter) >= break_count * max(len(row) - 1, 1)
        for cell in row
    )


def _is_total(row: list[str]) -> bool:
    return normalize_token(row[0]) == "total"


def _clean_cell(cell: str) -> str:
    return unescape_cell(cell).strip()


def _format_cell(cell: object) -> str:
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


@lru_cache(maxsize=4096)
def _split_header(cell: str) -> tuple[str, str]:
    """Return the normalized text of a header cell before and after its first bracket."""
    name, *qualifier = re.split(r"(?<=.)[(\[\uff08]", cell, maxsplit=1)
    return normalize_token(name), normalize_token("".join(qualifier))
