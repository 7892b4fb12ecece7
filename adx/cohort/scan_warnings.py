"""The `warning` column of a cohort table, grouped by message."""

import re
from collections import defaultdict
from dataclasses import dataclass

import pandas as pd

from adx.cohort.schema import select_included_scans

_SENTENCE_BOUNDARY = re.compile(r"(?<=[.!?])\s+(?=[A-Z\d])")
_NUMBER = re.compile(r"((?<![\w.])-?\d+(?:\.\d+)?)")


@dataclass(frozen=True)
class WarningGroup:
    """One warning and the included scans that have it.

    Attributes:
        text: The message. A number that varies between scans appears as a range.
        scans: Their rows of the cohort table.
    """

    text: str
    scans: pd.DataFrame


def group_warnings(table: pd.DataFrame) -> list[WarningGroup]:
    """Return the distinct warnings of the included scans, by descending frequency."""
    if "warning" not in table:
        return []
    # A cell joins a scan's warnings with spaces, so sentences are the only reliable unit.
    numbers: dict[tuple[str, ...], dict[object, list[str]]] = defaultdict(dict)
    for index, cell in select_included_scans(table).warning.items():
        for sentence in filter(None, _SENTENCE_BOUNDARY.split(cell)):
            parts = _NUMBER.split(sentence)
            numbers[tuple(parts[::2])][index] = parts[1::2]
    sentences = defaultdict(list)
    for fragments, numbers_by_scan in numbers.items():
        ranges = [_format_range(values) for values in zip(*numbers_by_scan.values(), strict=True)]
        pairs = zip(fragments, [*ranges, ""], strict=True)
        sentences[tuple(numbers_by_scan)].append("".join(text + value for text, value in pairs))
    groups = [
        WarningGroup(" ".join(texts), table.loc[list(rows)]) for rows, texts in sentences.items()
    ]
    return sorted(groups, key=lambda group: -len(group.scans))


def _format_range(values: tuple[str, ...]) -> str:
    minimum, maximum = min(values, key=float), max(values, key=float)
    return minimum if minimum == maximum else f"{minimum} to {maximum}"
