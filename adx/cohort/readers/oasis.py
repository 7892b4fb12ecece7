"""Readers for `data=oasis1` and `data=oasis2`: Analyze images and one table row per visit."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePath
from typing import ClassVar, Literal

import pandas as pd

from adx.cohort.columns import AGE_COLUMN, CDR_COLUMN, SEX_COLUMN
from adx.cohort.readers.discovery import DirectoryListing, DownloadReader, TableSet, TableSpec
from adx.cohort.readers.headers import assign_oasis_axes
from adx.cohort.readers.merge import join_scans_with_rows, make_visit_key
from adx.cohort.schema import build_cohort_table
from adx.tabular import parsers
from adx.tabular.reader import ColumnSpec, TableRecord

ACCESS_INSTRUCTIONS = "Request access at https://sites.wustl.edu/oasisbrains."

_IMAGE_SUFFIX = r"\.(?:hdr|img|nii|nii\.gz)"
_OASIS1_FILE = re.compile(
    r"(?P<visit>OAS1_\d{4}_MR\d+)_mpr(?:-(?P<repeat>\d+)_anon|_n\d_anon_"
    rf"(?P<product>sbj_111|111_t88_gfc|111_t88_masked_gfc)){_IMAGE_SUFFIX}"
)
_OASIS1_PRODUCTS = {"111_t88_gfc": "atlas", "111_t88_masked_gfc": "atlas_masked"}
_OASIS2_FILE = re.compile(rf"mpr-(?P<repeat>\d+)(?:\.nifti)?{_IMAGE_SUFFIX}")
_OASIS2_VISIT = re.compile(r"OAS2_\d{4}_MR\d+")
_SCANNER_FIELDS = {"scanner": "Siemens Vision", "field_strength": 1.5}  # Both studies used one.


def _make_table_spec(
    study: int, name: str, file_pattern: str, visit_header: str, delay_header: str
) -> TableSpec:
    def parse_visit_id(text: str) -> str:
        if not re.fullmatch(rf"OAS{study}_\d{{4}}_MR\d+", text.upper()):
            raise ValueError(f"is not like OAS{study}_0001_MR1. Correct it, or delete the row.")
        return text.upper()

    visit = ColumnSpec([visit_header], parse_visit_id)
    day = ColumnSpec([delay_header], parsers.parse_integer)
    columns = {"visit": visit, "cdr": CDR_COLUMN, "age": AGE_COLUMN, "sex": SEX_COLUMN, "day": day}
    title = f"OASIS-{study}'s table {name}"
    return TableSpec(title, file_pattern, columns, required=[["visit"], ["cdr"]], key=["visit"])


def _split_visit_id(visit_id: str) -> TableRecord:
    subject, _, session = visit_id.rpartition("_")
    return {"subject": subject, "session": session}


@dataclass(frozen=True, kw_only=True)
class _AnalyzeReader(DownloadReader):
    """Base class of the OASIS-1 and OASIS-2 readers, which differ in file names and table."""

    table_spec: ClassVar[TableSpec]

    @abstractmethod
    def _find_images(self, listing: DirectoryListing) -> Iterator[tuple[str, str, str, int]]:
        """Yield the path, visit id, actual axis codes and preference of each image file."""

    def find_scans(self, listing: DirectoryListing) -> list[TableRecord]:
        scans = {}
        for path, visit_id, axes, preference in self._find_images(listing):
            path = re.sub(r"\.hdr$", ".img", path)  # An Analyze pair is one scan.
            axes = axes if path.endswith(".img") else ""  # A NIfTI header has the orientation.
            fields = {"path": path, "axes": axes, "preference": preference}
            scans[path] = _split_visit_id(visit_id) | fields | _SCANNER_FIELDS
        return list(scans.values())

    def add_metadata(self, scans: list[TableRecord], listing: DirectoryListing) -> pd.DataFrame:
        rows = TableSet(listing, self.table_spec).read_records(self.table_spec)
        rows = [_split_visit_id(row.pop("visit")) | row for row in rows]
        assign_oasis_axes([scan for scan in scans if not scan["axes"]], self.axes)
        table = build_cohort_table(join_scans_with_rows(scans, rows, make_visit_key))
        return table.assign(day=table.day.mask(table.session == "MR1", 0))


@dataclass(frozen=True, kw_only=True)
class Oasis1Reader(_AnalyzeReader):
    """Reader of the cross-sectional study.

    Attributes:
        image: `native` is the average of a visit's repeats, or else its first repeat. `atlas` is
            OASIS's version in Talairach space, and `atlas_masked` its skull-stripped variant.
    """

    image: Literal["native", "atlas", "atlas_masked"]

    download_instructions: ClassVar[str] = (
        f"{ACCESS_INSTRUCTIONS} Download and unpack OASIS-1's twelve oasis_cross-sectional_disc "
        "archives, and add its clinical table, oasis_cross-sectional, as CSV or xlsx."
    )
    table_spec: ClassVar[TableSpec] = _make_table_spec(
        1, "oasis_cross-sectional", r"oasis_cross-sectional(-[0-9a-f]+)?\.", "ID", "Delay"
    )

    def _find_images(self, listing: DirectoryListing) -> Iterator[tuple[str, str, str, int]]:
        axes = "ASL" if self.image == "native" else "LAS"
        for path, match in listing.match_files(_OASIS1_FILE):
            if _OASIS1_PRODUCTS.get(match["product"], "native") == self.image:
                yield path, match["visit"], axes, int(match["repeat"] or 0)


@dataclass(frozen=True, kw_only=True)
class Oasis2Reader(_AnalyzeReader):
    """Reader of the longitudinal study. Labels come from the CDR, as Group spans all visits."""

    download_instructions: ClassVar[str] = (
        f"{ACCESS_INSTRUCTIONS} Download and unpack OASIS-2's OAS2_RAW_PART1 and OAS2_RAW_PART2, "
        "and add its table oasis_longitudinal_demographics as xlsx or CSV."
    )
    skipped_directories: ClassVar[tuple[str, ...]] = ("OLD",)
    table_spec: ClassVar[TableSpec] = _make_table_spec(
        2, "oasis_longitudinal_demographics", "oasis_longitudinal", "MRI ID", "MR Delay"
    )

    def _find_images(self, listing: DirectoryListing) -> Iterator[tuple[str, str, str, int]]:
        for path, match in listing.match_files(_OASIS2_FILE):
            for visit_id in filter(_OASIS2_VISIT.fullmatch, PurePath(path).parts[-3:]):
                yield path, visit_id, "ASL", int(match["repeat"])
