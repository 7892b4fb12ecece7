"""Reading of a numeric matrix, with optional row and column labels, from a table file."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adx.errors import InputError
from adx.tabular import parsers
from adx.tabular.reader import TABLE_SUFFIXES, NumberedRow, TableFile

MATRIX_SUFFIXES = (*TABLE_SUFFIXES, ".txt", ".1d", ".dat", ".npy", ".mat")
_DECIMAL_NUMBER = re.compile(r"\d[.,]\d")
_GROUPED_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


@dataclass(frozen=True)
class NumericTable:
    """A matrix and its labels.

    Attributes:
        values: Shape (rows, columns), with NaN for a missing value.
        rows: The row labels, or empty.
        columns: The column labels, or empty.
        is_indexed: Whether the file has a leading column of row labels or row numbers.
    """

    values: NDArray
    rows: Sequence[str] = ()
    columns: Sequence[str] = ()
    is_indexed: bool = False


def is_table(path: str) -> bool:
    """Return whether the suffix of `path` denotes a table rather than an image."""
    return path.lower().removesuffix(".gz").endswith(MATRIX_SUFFIXES)


def read_numeric_table(path: Path) -> NumericTable:
    """Read a text file, workbook, `.npy` or `.mat` file. Raise InputError if it is invalid."""
    if path.suffix.lower() in (".npy", ".mat"):
        return NumericTable(_read_binary_matrix(path))
    rows = TableFile(path).read_best_grid(lambda rows: sum(map(_count_numbers, rows[-5:])))
    header_row, body = _locate_body(rows, path)
    width = max(map(_get_width, [*(row for _, row in body), header_row[: len(body[0][1])]]))
    cells = np.array([(row + [""] * width)[:width] for _, row in body], object)
    header = [name for cell in header_row if (name := cell.lstrip("# "))]
    row_labels, cells = _split_index_columns(cells, len(header))
    column_count = cells.shape[1]
    header = header[-column_count:] if column_count <= len(header) <= width else []
    while cells.shape[1] > 1 and _is_label_column(cells[:, -1]):  # Trailing columns of comments.
        cells, header = cells[:, :-1], header[:-1]
    values = _parse_cells(cells, [number for number, _ in body], path)
    return NumericTable(values, row_labels, header, is_indexed=column_count < width)


def _read_binary_matrix(path: Path) -> NDArray:
    from scipy.io import loadmat

    try:
        variables = loadmat(path) if path.suffix.lower() == ".mat" else {"": np.load(path)}
    except Exception as error:  # A corrupt file raises many unrelated exception types.
        raise InputError(f"{path} cannot be read ({error}). Save it again as CSV.") from None
    matrices = [
        array
        for array in map(np.asarray, variables.values())
        if array.ndim == 2 and min(array.shape) > 1 and array.dtype.kind in "iuf"
    ]
    if len(matrices) != 1:
        raise InputError(f"{path} contains {len(matrices)} numeric matrices. Save one per file.")
    return matrices[0].astype(np.float64)


def _parse_cell(cell: str) -> float | None:
    """Return a cell's number, NaN for a missing value, and None for other text."""
    with suppress(ValueError):
        return float(cell)
    with suppress(ValueError):
        return parsers.parse_number(cell)
    return np.nan if parsers.is_missing(cell) else None


def _count_numbers(row: NumberedRow) -> int:
    return sum(bool(cell) and _parse_cell(cell) is not None for cell in row[1])


def _locate_body(rows: list[NumberedRow], path: Path) -> tuple[list[str], list[NumberedRow]]:
    """Return the row above the numeric rows, which may be their header, and the numeric rows."""
    threshold = max(map(_count_numbers, rows[-10:]), default=0) / 2
    if not threshold:
        raise InputError(f"{path} contains no table of numbers. Save it again as CSV.")
    start = next(index for index, row in enumerate(rows) if _count_numbers(row) > threshold)
    end = len(rows)
    while threshold >= 1 and _count_numbers(rows[end - 1]) <= 1:
        end -= 1
    header, first_row = rows[start - 1][1] if start else [], rows[start][1]
    if start + 1 < end and (_is_ascending_index(first_row[1:]) or _is_permuted_index(first_row)):
        header, start = first_row, start + 1
    body = [(number, row) for number, row in rows[start:end] if row != header]
    return header, body or rows[start:end]


def _split_index_columns(cells: NDArray, header_length: int) -> tuple[Sequence[str], NDArray]:
    """Return the row labels, if any, and `cells` without leading label, index or empty columns."""
    labels: Sequence[str] = ()
    while cells.shape[1] > 1:
        column = cells[:, 0].tolist()
        # An empty column that has a header is a data column without values.
        is_padding = not any(column) and header_length != cells.shape[1]
        if _is_label_column(cells[:, 0]):
            labels = column
        elif not (is_padding or _is_ascending_index(column)):
            break
        cells = cells[:, 1:]
    return labels, cells


def _get_width(row: list[str]) -> int:
    return next((width for width in range(len(row), 0, -1) if row[width - 1]), 0)


def _is_ascending_index(cells: Sequence[str]) -> bool:
    """Return whether `cells` increase evenly, like times, or over many steps, like region codes."""
    steps = np.diff(np.array([_parse_cell(cell) for cell in cells if cell], float))
    if len(steps) < 2 or not (steps > 0).all():
        return False
    return bool(np.allclose(steps, steps[0], rtol=0.01) or len(steps) >= 15)


def _is_permuted_index(cells: Sequence[str]) -> bool:
    """Return whether `cells` are consecutive integers out of order, as after a sort as text."""
    numbers = [int(cell) for cell in cells if cell.isdecimal()]
    if len(numbers) < max(len(cells) - 1, 10) or numbers == sorted(numbers):
        return False
    return sorted(numbers) == list(range(min(numbers), min(numbers) + len(numbers)))


def _is_label_column(cells: NDArray) -> bool:
    is_text = [_parse_cell(cell) is None and not _DECIMAL_NUMBER.search(cell) for cell in cells]
    return 2 * sum(is_text) > len(cells) or _is_permuted_index(cells.tolist())


def _parse_cells(cells: NDArray, row_numbers: list[int], path: Path) -> NDArray:
    with suppress(ValueError):
        return cells.astype(np.float64)
    values = np.vectorize(_parse_cell, otypes=[object])(cells)
    has_decimal_points = bool(re.search(r"\d\.\d", " ".join(cells.flat)))
    for (row, column), value in np.ndenumerate(values):
        text = str(cells[row, column])
        if value is None or (has_decimal_points and _GROUPED_THOUSANDS.fullmatch(text)):
            raise InputError(
                f'{path}, row {row_numbers[row]}: "{text[:40]}" is not a plain '
                "number. Correct it, or save the table without thousands separators."
            )
    return values.astype(np.float64)
