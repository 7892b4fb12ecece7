"""Reader for `data=table`: a user-provided manifest of scans."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import ClassVar

import pandas as pd

from adx.cohort.column_roles import list_assigned_roles, read_user_tables
from adx.cohort.columns import VISIT_COLUMNS
from adx.cohort.readers.base import CohortReader
from adx.cohort.readers.discovery import resolve_path
from adx.cohort.schema import build_cohort_table, check_scan_count
from adx.cohort.visits import assign_visit_days
from adx.errors import InputError
from adx.tabular import parsers
from adx.tabular.dates import format_iso_date, parse_date_column
from adx.tabular.reader import ColumnSpec, TableFile, TableSchema

_PATH_COLUMNS = {
    "path": ColumnSpec(["path", "file", "file_path", "image_path", "filename", "image"]),
    "mask": ColumnSpec(["mask", "mask_path"]),
    "ct": ColumnSpec(["ct", "ct_path"]),
    "lesion": ColumnSpec(["lesion", "lesion_path", "lesion_mask"]),
    "confounds": ColumnSpec(["confounds", "confounds_path"]),
    "t1": ColumnSpec(["t1", "t1_path", "t1w"]),
}
_MANIFEST_SCHEMA = TableSchema(
    {
        **VISIT_COLUMNS,
        **_PATH_COLUMNS,
        "day": ColumnSpec(
            ["day", "days"],
            parsers.parse_integer,
            missing_codes=(),
            qualifier="d|days?|(days?)?(since|from|after).*",
            description="the time of the visit in days",
        ),
        "date": ColumnSpec(["date", "scan_date"]),
        "axes": ColumnSpec(["axes"], parsers.parse_axis_codes),
        "tr": ColumnSpec(["tr", "repetition_time"], parsers.parse_repetition_time),
    },
    required=[["subject"], ["path"], ["diagnosis", "cdr"]],
)


@dataclass(frozen=True, kw_only=True)
class TableReader(CohortReader):
    """Reader of a CSV, TSV or xlsx file with one row per scan.

    Attributes:
        path: The table file. Relative paths in it refer to its directory.
        requires_labels: Whether the table must have a diagnosis or CDR column.
        columns: Header by role, for the columns that are not to be detected automatically.
    """

    path: Path | None
    requires_labels: bool = True
    columns: dict[str, str | None] = field(default_factory=dict)

    has_bold: ClassVar[bool] = True

    @property
    def location(self) -> str:
        return str(self.path)

    def read_scans(self) -> pd.DataFrame:
        if self.path is None:
            raise InputError(
                "data=table needs data.path=FILE: a CSV, TSV or xlsx file with the columns "
                "subject, path, and diagnosis or cdr."
            )
        path = self.path.absolute()
        required = _MANIFEST_SCHEMA.required if self.requires_labels else [["subject"], ["path"]]
        schema = replace(_MANIFEST_SCHEMA, required=[*required, *list_assigned_roles(self.columns)])
        (rows,) = read_user_tables([TableFile(path)], schema, self.columns)
        check_scan_count(len(rows), path)  # Before the per-file lookups.
        rows = parse_date_column(rows, "date")
        if not rows:
            raise InputError(f"{path} has no rows below its header. Add one for each scan.")
        assign_visit_days(rows)
        for row in rows:
            if "date" in row:
                row.setdefault("session", format_iso_date(row["date"]))
            for name in _PATH_COLUMNS.keys() & row.keys():
                row[name] = resolve_path(row[name], path.parent)
        return build_cohort_table(rows).drop(columns="date", errors="ignore")
