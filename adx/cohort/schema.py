"""The columns of the cohort table, which has one row per scan, and its basic operations."""

import os
import re
from collections.abc import Iterable, Mapping

import pandas as pd

from adx.errors import InputError

TEXT_COLUMNS = (
    "subject",  # Normalized, so that a subject has one id.
    "session",  # Unique among a subject's included scans.
    "path",  # Absolute path of an image file or a DICOM series directory.
    "label",  # The class that the task assigns.
    "excluded",  # The exclusion reason; empty for an included scan.
    "detail",  # The cause and the fix, if an invalid file caused the exclusion.
    "diagnosis",  # As recorded at the time of the scan.
    "sex",  # F or M.
    "site",
    "scanner",
    "axes",  # The true axis codes, such as ASL, if a download's headers are known to be wrong.
    "mask",  # Path of the user's brain mask, on the scan's grid.
    "ct",  # Path of the subject's CT: an image file or a DICOM series directory.
    "lesion",  # Path of the ground-truth lesion map, on the scan's grid.
)
NUMBER_COLUMNS = (
    "age",  # Years, at the scan.
    "cdr",
    "day",  # Days from an arbitrary per-subject origin, which order the visits.
    "field_strength",  # Tesla.
)

MAX_SCAN_COUNT = 100_000
_SURROGATE_ESCAPE = re.compile("[\udc80-\udcff]")


def check_scan_count(count: int, location: object) -> None:
    """Raise InputError if a cohort has more than `MAX_SCAN_COUNT` rows.

    Args:
        count: The number of scans and visits.
        location: The file or directory to name in the message.
    """
    if count > MAX_SCAN_COUNT:
        raise InputError(
            f"{location} has {count:,} scans and visits; the limit is {MAX_SCAN_COUNT:,}. "
            "Use a subset of the cohort."
        )


def build_cohort_table(rows: Iterable[Mapping[str, object]]) -> pd.DataFrame:
    """Return `rows` as a cohort table. Missing text is empty and a missing number is NaN."""
    rows = list(rows)
    for path in filter(_SURROGATE_ESCAPE.search, (str(row.get("path")) for row in rows)):
        printable = os.fsencode(path).decode(errors="replace")
        raise InputError(f"{printable} has a character that is not UTF-8. Rename the file.")
    table = pd.DataFrame(rows)
    columns = [*TEXT_COLUMNS, *NUMBER_COLUMNS]
    table = table.reindex(columns=[*columns, *table.columns.difference(columns)])
    texts = {name: table[name].astype(object).fillna("").astype(str) for name in TEXT_COLUMNS}
    return table.assign(**texts).astype(dict.fromkeys(NUMBER_COLUMNS, float))


def exclude_scans(table: pd.DataFrame, mask: pd.Series, reason: str) -> pd.DataFrame:
    """Return a copy of a cohort table with more scans excluded.

    Args:
        table: A cohort table.
        mask: True for each row to exclude.
        reason: The value for `excluded`. It does not replace an earlier reason.
    """
    return table.assign(excluded=table.excluded.mask(mask & (table.excluded == ""), reason))


def select_included_scans(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows that are not excluded."""
    return table[table.excluded == ""]


def select_first_visits(table: pd.DataFrame) -> pd.DataFrame:
    """Return each subject's first included row, indexed by subject."""
    return select_included_scans(table).drop_duplicates("subject").set_index("subject")
