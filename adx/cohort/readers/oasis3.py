"""Reader for `data=oasis3`: scans and clinical visits, dated in days since study entry."""

import re
from dataclasses import dataclass
from typing import ClassVar

import pandas as pd

from adx.cohort.columns import CDR_COLUMN
from adx.cohort.diagnoses import AD, CN, MCI, OTHER
from adx.cohort.identifiers import normalize_subject_id
from adx.cohort.readers.discovery import DirectoryListing, DownloadReader, TableSet, TableSpec
from adx.cohort.readers.headers import assign_oasis_axes
from adx.cohort.readers.oasis import ACCESS_INSTRUCTIONS
from adx.cohort.readers.scanners import SCANNER_COLUMNS, get_scanner_fields
from adx.cohort.readers.sidecars import SidecarIndex
from adx.cohort.schema import build_cohort_table, exclude_scans
from adx.cohort.visits import REASON_NO_ASSESSMENT, add_follow_up_columns, find_nearest_visits
from adx.constraints import NonNegativeInt
from adx.tabular import parsers
from adx.tabular.dates import DAYS_PER_YEAR
from adx.tabular.reader import ColumnSpec, TableRecord

_T1_FILE = re.compile(
    r"sub-(?P<subject>OAS3\d{4})_sess?-(?P<session>d\d+)(?:_(?!run-)[a-z]+-[^_]+)*"
    r"(?:_run-(?P<run>\d+))?(?:_[a-z]+-[^_]+)*_T1w\.nii(?:\.gz)?"
)
_CT_VISIT = re.compile(
    r"(?P<subject>OAS3\d{4})_(?:CT_d(?P<day>\d+)|sess?-d(?P<file_day>\d+)(?:_.*)?_[Cc][Tt]\.)"
)
_NIFTI_FILE = re.compile(r".*\.nii(?:\.gz)?")
_DIAGNOSIS_PATTERNS = {
    CN: r"cognitively normal|no dementia",
    AD: r"(ad dem|dat\b)(?!.*cannot be primary)",
    MCI: r"uncertain dementia|unc:|0[.,]5 in memory only",
}


def parse_diagnosis_stage(dx1: str) -> str:
    """Map the clinician's free-text diagnosis to a stage. The substring "AD" is insufficient."""
    text = " ".join(dx1.lower().split())
    stages = (stage for stage, pattern in _DIAGNOSIS_PATTERNS.items() if re.match(pattern, text))
    return next(stages, OTHER)


def complete_normal_diagnoses(rows: list[TableRecord]) -> list[TableRecord]:
    """Return `rows` with CN for a blank dx1 at CDR 0, which is equivalent on form B4."""
    if not any("diagnosis" in row for row in rows):
        return rows
    return [{"diagnosis": CN} | row if row.get("cdr") == 0 else row for row in rows]


def _find_ct_scans(listing: DirectoryListing) -> pd.DataFrame:
    """Return the CT scans, identified by file name or visit directory, in path order."""
    return build_cohort_table(
        {"subject": match["subject"], "day": int(match["day"] or match["file_day"]), "path": path}
        for path, _ in listing.match_files(_NIFTI_FILE)
        if (match := _CT_VISIT.search(path, len(str(listing.root.parent))))
    )


_ENTRY_AGE = ColumnSpec(["AgeatEntry"], parsers.parse_age)
_CLINICAL = TableSpec(
    "OASIS-3's table OASIS3_UDSb4_cdr",
    "OASIS3_UDSb4",
    {
        "subject": ColumnSpec(["OASISID", "Subject"], normalize_subject_id),
        "day": ColumnSpec(
            ["days_to_visit", "OASIS_session_label", "ADRC_ADRCCLINICALDATA ID"],
            lambda text: parsers.parse_integer(text.lower().rpartition("_d")[2]),
            missing_codes=(),
        ),
        "cdr": CDR_COLUMN,
        "diagnosis": ColumnSpec(["dx1"], parse_diagnosis_stage),
        "age": ColumnSpec(["age at visit"], parsers.parse_number),
        "entry_age": _ENTRY_AGE,
    },
    required=[["subject"], ["day"], ["cdr"]],
)
_DEMOGRAPHICS = TableSpec(
    "OASIS-3's table OASIS3_demographics",
    "OASIS3_demographics",
    {
        "subject": ColumnSpec(["OASISID"], normalize_subject_id),
        "entry_age": _ENTRY_AGE,
        "sex": ColumnSpec(["GENDER"], parsers.parse_coded_sex),
    },
    required=[["subject"], ["entry_age"]],
)
_SCANNERS = TableSpec(
    "OASIS-3's table OASIS3_MR_json",
    "OASIS3_MR_json",
    {"visit": ColumnSpec(["label"]), **SCANNER_COLUMNS},
    required=[["visit"]],
    key=["visit"],
    is_optional=True,
)


@dataclass(frozen=True, kw_only=True)
class Oasis3Reader(DownloadReader):
    """Reader of T1 scans from the web download, the download script or its BIDS variant.

    Attributes:
        window: Maximum interval in days between a scan and the clinical visit that labels it.
        ct_window: Maximum interval in days between a scan and its paired CT.
    """

    window: NonNegativeInt
    ct_window: NonNegativeInt

    download_instructions: ClassVar[str] = (
        f"{ACCESS_INSTRUCTIONS} Download OASIS-3's T1w scans, and from OASIS3_data_files the "
        "tables OASIS3_UDSb4_cdr.csv and OASIS3_demographics.csv."
    )

    def find_scans(self, listing: DirectoryListing) -> list[TableRecord]:
        return [
            {
                "subject": match["subject"],
                "session": match["session"],
                "day": int(match["session"][1:]),
                "path": path,
                "preference": int(match["run"] or 0),
            }
            for path, match in listing.match_files(_T1_FILE)
        ]

    def add_metadata(self, scans: list[TableRecord], listing: DirectoryListing) -> pd.DataFrame:
        tables = TableSet(listing, _CLINICAL, _DEMOGRAPHICS, _SCANNERS)
        tables.require_table(_CLINICAL)
        subjects = {scan["subject"] for scan in scans}
        rows = tables.read_records(_CLINICAL, lambda row: row["subject"] in subjects)
        demographics = tables.read_records(_DEMOGRAPHICS, lambda row: row["subject"] in subjects)
        assign_oasis_axes(scans, self.axes)
        scanner_rows = {row["visit"]: row for row in tables.read_records(_SCANNERS)}
        sidecars = SidecarIndex()
        for scan in scans:
            metadata = scanner_rows.get(f"{scan['subject']}_MR_{scan['session']}", {})
            scan |= get_scanner_fields(metadata | sidecars.read_metadata(scan["path"]))
        visits = build_cohort_table(complete_normal_diagnoses(rows))
        visits = visits[(visits.diagnosis != "") | visits.cdr.notna()]
        table = build_cohort_table(scans)
        nearest = find_nearest_visits(table, visits[visits.diagnosis != ""], self.window)
        undiagnosed = table[nearest.day.isna()]
        nearest.loc[undiagnosed.index] = find_nearest_visits(undiagnosed, visits, self.window)
        ct_scans = find_nearest_visits(table, _find_ct_scans(listing), self.ct_window)
        entry_ages = {
            row["subject"]: row["age"] - row["day"] / DAYS_PER_YEAR
            for row in reversed(rows)
            if "day" in row and row.get("age", 0) > 0
        } | {row["subject"]: row["entry_age"] for row in rows + demographics if "entry_age" in row}
        sexes = {row["subject"]: row.get("sex", "") for row in demographics}
        table = exclude_scans(table, nearest.day.isna(), REASON_NO_ASSESSMENT).assign(
            diagnosis=nearest.diagnosis.fillna(""),
            cdr=nearest.cdr,
            assessment_gap=nearest.day - table.day,
            ct=ct_scans.path.fillna(""),
            ct_gap=ct_scans.day - table.day,
            age=(table.subject.map(entry_ages) + table.day / DAYS_PER_YEAR).round(2),
            sex=[sexes.get(subject, "") for subject in table.subject],
        )
        return add_follow_up_columns(table, visits)

    def describe_provenance(self, table: pd.DataFrame) -> str:
        return (
            f"The diagnosis is dx1 of the nearest visit within {self.window} days; uncertain "
            "dementia counts as MCI, and other disorders are excluded. "
            f"{super().describe_provenance(table)}"
        ).strip()
