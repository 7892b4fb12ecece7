"""Readers for `data=bids` and `data=caps`: BIDS datasets, raw or processed by Clinica."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar

import pandas as pd

from adx.cohort import identifiers
from adx.cohort.column_roles import NO_COLUMN, list_assigned_roles
from adx.cohort.identifiers import make_natural_sort_key, normalize_session_id, normalize_subject_id
from adx.cohort.readers import merge
from adx.cohort.readers.adni_images import SUBJECT_ID_PATTERN
from adx.cohort.readers.bids_tables import CLINICAL_FIELDS, read_dataset_tables, read_labels
from adx.cohort.readers.discovery import DirectoryListing, DownloadReader
from adx.cohort.readers.headers import assign_oasis_axes, measure_coverage
from adx.cohort.readers.scanners import get_scanner_fields
from adx.cohort.readers.sidecars import SidecarIndex
from adx.cohort.schema import build_cohort_table
from adx.cohort.visits import add_follow_up_columns, assign_visit_days
from adx.errors import InputError
from adx.tabular.dates import DAYS_PER_YEAR
from adx.tabular.reader import TableRecord

_ENTITIES = r"(?P<subject>sub-[^_]+)(?:_sess?-(?P<session>[^_]+))?(?P<rest>(?:_[^_]+)*)"
_T1W, _BOLD = (re.compile(rf"{_ENTITIES}_{suffix}\.nii(?:\.gz)?") for suffix in ("T1w", "bold"))
_SESSIONS_FILE = re.compile(r"(sub-[^_]+)_sessions\.tsv")
_DERIVATIVE_ENTITIES = re.compile(r"_(?:space|cohort|res|desc)-[^_]+|\.gz$")
_DEFAULT_SESSION = "1"
_MIN_RELATIVE_COVERAGE = 0.8
_PARTIAL_COVERAGE_PENALTY = 10**4
_ENTRY_COLUMNS = ["entry_age", "entry_diagnosis"]
_TEMPORARY_COLUMNS = ["is_assessed", "is_diagnosed", "institution", "date", *_ENTRY_COLUMNS]


@dataclass(frozen=True, kw_only=True)
class BidsReader(DownloadReader):
    """Reader of the T1w scans or BOLD runs of a BIDS dataset.

    Attributes:
        labels: A table or ClinicaDL directory whose diagnoses replace those of the dataset.
        bold_task: Only runs whose task name contains this text are read.
        derivatives: An fMRIPrep output directory whose runs replace the raw runs.
        columns: Header by role, for the columns that are not to be detected automatically.
    """

    labels: Path | None
    bold_task: str = "rest"
    derivatives: Path | None = None
    columns: dict[str, str | None] = field(default_factory=dict)

    has_bold: ClassVar[bool] = True
    download_instructions: ClassVar[str] = (
        "A BIDS dataset has scans named like sub-01/ses-M000/anat/sub-01_ses-M000_T1w.nii.gz, and "
        "a diagnosis or cdr column in participants.tsv or in its sessions tables. Its fMRI is "
        "named like func/sub-01_task-rest_bold.nii.gz; data.bold_task chooses another task."
    )
    skipped_directories: ClassVar[tuple[str, ...]] = ("derivatives", "sourcedata", "code")
    scan_directory: ClassVar[str] = "anat"

    def find_scans(self, listing: DirectoryListing) -> list[TableRecord]:
        t1_scans = self._match_scans(listing, _T1W, self.scan_directory)
        _penalize_partial_coverage(t1_scans)
        if self.modality != "bold":
            assign_oasis_axes(t1_scans, self.axes)
            return t1_scans
        if self.derivatives and not self.derivatives.is_dir():
            raise InputError(f"data.derivatives={self.derivatives} is not a directory. Correct it.")
        runs = self._find_runs(listing)
        _penalize_partial_coverage(runs)
        if self.derivatives:
            raw_runs = {_get_raw_name(run["path"]): run for run in runs}
            derivatives = DirectoryListing(self.derivatives.resolve(), self.skipped_directories)
            runs = self._find_runs(derivatives)
            for run in runs:  # fMRIPrep records neither the scanner nor the field of view.
                run |= raw_runs.get(_get_raw_name(run["path"]), {}) | {"path": run["path"]}
        for run in runs:
            name = Path(run["path"]).name
            run["preference"] -= 10**6 * ("_space-MNI" in name) + 10**5 * ("_desc-preproc" in name)
        return merge.attach_t1_scans(runs, t1_scans, "session")

    def _find_runs(self, listing: DirectoryListing) -> list[TableRecord]:
        task = re.compile(rf"_task-[^_]*{re.escape(self.bold_task)}[^\\/]*$", re.I)
        runs = self._match_scans(listing, _BOLD, "func")
        return [run for run in runs if task.search(run["path"])]

    def _match_scans(
        self, listing: DirectoryListing, pattern: re.Pattern[str], directory_name: str
    ) -> list[TableRecord]:
        sidecars = SidecarIndex()
        return [
            {
                "subject": normalize_subject_id(match["subject"]),
                "session": normalize_session_id(match["session"] or _DEFAULT_SESSION),
                "path": path,
                "preference": self._rank_entities(match["rest"]),
                **_get_acquisition_fields(sidecars.read_metadata(path)),
            }
            for path, match in listing.match_files(pattern)
            if path.endswith(f"{os.sep}{directory_name}{os.sep}{match[0]}")
            and not re.search(r"_part-(?!mag)", match["rest"])
        ]

    def _rank_entities(self, entities: str) -> int:
        """Return the `preference`: fewer entities first, then whole-brain labels, then by run."""
        run = re.search(r"_run-(\d+)", entities)
        is_whole_brain = re.search(r"_acq-[^_]*(full|whole)", entities, re.I)
        entity_count = entities.count("_") - bool(run)
        return 1000 * entity_count - 500 * bool(is_whole_brain) + (int(run[1]) if run else 1)

    def add_metadata(self, scans: list[TableRecord], listing: DirectoryListing) -> pd.DataFrame:
        matches = listing.match_files(_SESSIONS_FILE)
        files = {Path(path): normalize_subject_id(match[1]) for path, match in matches}
        subjects = {scan["subject"] for scan in scans}
        is_derived = self.derivatives and self.modality == "bold"
        dataset = listing.root if is_derived else _find_dataset_root(scans)
        if self.labels:
            mapping = {"diagnosis": NO_COLUMN, "cdr": NO_COLUMN}
            rows = read_dataset_tables(dataset, files, subjects, mapping)
            rows = [_drop_fields(row, CLINICAL_FIELDS) for row in rows]
            rows += read_labels(self.labels, subjects, self.columns)
        else:
            rows = read_dataset_tables(dataset, files, subjects, self.columns)
        for (role,) in list_assigned_roles(self.columns):
            if not any(role in row for row in rows):
                raise InputError(
                    f"data.columns.{role}={self.columns[role]} names no column with values in the "
                    f"tables of {self.labels or dataset}. Correct the header."
                )
        if not self.labels and not any(name in row for row in rows for name in CLINICAL_FIELDS):
            raise InputError(
                f"{listing.root} has scans but no diagnosis or cdr in a participants.tsv or a "
                "sessions table. Name a table with data.labels=FILE: it needs the columns "
                "participant_id and diagnosis, and may have session_id."
            )
        return _build_table(scans, rows)


@dataclass(frozen=True, kw_only=True)
class CapsReader(BidsReader):
    """Reader of the output of Clinica's t1-linear pipeline, which contains no labels."""

    has_bold: ClassVar[bool] = False
    download_instructions: ClassVar[str] = (
        "A CAPS directory is the output of `clinica run t1-linear`, with scans in "
        "subjects/sub-01/ses-M000/t1_linear/. Name the diagnoses with data.labels=FILE."
    )
    scan_directory: ClassVar[str] = "t1_linear"

    def _rank_entities(self, entities: str) -> int:
        return super()._rank_entities(entities) + 10**6 * ("_desc-Crop" not in entities)


def _get_raw_name(path: str) -> str:
    return _DERIVATIVE_ENTITIES.sub("", Path(path).name)


def _get_acquisition_fields(metadata: TableRecord) -> TableRecord:
    institution = str(metadata.get("InstitutionName") or "")
    return get_scanner_fields(metadata) | {"institution": institution}


def _penalize_partial_coverage(scans: list[TableRecord]) -> None:
    """Increase `preference` in place for scans with a smaller field of view than their visit's."""
    scans_by_visit = defaultdict(list)
    for scan in scans:
        scans_by_visit[merge.make_visit_key(scan)].append(scan)
    for candidates in scans_by_visit.values():
        if len(candidates) > 1:
            coverages = [measure_coverage(scan["path"]) for scan in candidates]
            for scan, coverage in zip(candidates, coverages, strict=True):
                if coverage < _MIN_RELATIVE_COVERAGE * max(coverages):
                    scan["preference"] += _PARTIAL_COVERAGE_PENALTY


def _find_dataset_root(scans: list[TableRecord]) -> Path:
    """Return the common parent of the subject directories, or raise InputError if it differs."""
    scan_suffix = re.compile(r"[\\/]sub-[^\\/]+(?:[\\/]sess?-[^\\/]+)?[\\/][^\\/]+[\\/][^\\/]+$")
    root, *other_roots = sorted({scan_suffix.split(scan["path"])[0] for scan in scans})
    if other_roots:
        raise InputError(
            f"{root} and {other_roots[0]} are separate datasets, whose ids could collide. "
            "Set data.root to one of them."
        )
    return Path(root)


def _drop_fields(row: TableRecord, names: Collection[str]) -> TableRecord:
    return {name: value for name, value in row.items() if name not in names}


def _build_table(scans: list[TableRecord], rows: list[TableRecord]) -> pd.DataFrame:
    """Return the outer join of `scans` with the visit-level and subject-level `rows`."""
    records = merge.merge_records(rows, merge.make_visit_key)
    visits_by_subject = defaultdict(list)
    for scan in scans:
        key = merge.make_visit_key(scan)
        visits_by_subject[key[0]].append(records.get(key, {}) | scan)
    scan_keys = set(map(merge.make_visit_key, scans))
    # Visit-level rows come first: a subject-level row is listed only for a subject without visits.
    for (subject, session), row in sorted(records.items(), key=lambda item: not item[0][1]):
        if (subject, session) not in scan_keys and (session or subject not in visits_by_subject):
            session_id = normalize_session_id(row.get("session", ""))
            visits_by_subject[subject].append(row | {"session": session_id})
    table = build_cohort_table(
        row
        for subject, visits in visits_by_subject.items()
        for row in _complete_visits(visits, records.get((subject, ""), {}))
    )
    if (table.site == "").all():
        adni_sites = table.subject.str[:3].where(table.subject.str.fullmatch(SUBJECT_ID_PATTERN))
        table = table.assign(site=adni_sites.fillna(table.institution).fillna(""))
    # A subject-level diagnosis is no evidence of its duration, so it is not follow-up data.
    is_follow_up = table.is_assessed & (table.is_diagnosed | (table.diagnosis == "").all())
    table = add_follow_up_columns(table, table[is_follow_up])
    return table.drop(columns=_TEMPORARY_COLUMNS, errors="ignore")


def _complete_visits(visits: list[TableRecord], participant: TableRecord) -> Iterator[TableRecord]:
    """Yield one subject's `visits` in order, completed from its row in the participants table.

    A subject-level diagnosis applies at study entry. It applies to later visits only if no visit
    has a diagnosis, and only while the CDR equals its first value.
    """
    assign_visit_days(visits)
    visits.sort(key=lambda row: (row["day"] or 0, make_natural_sort_key(row["session"])))
    first_day, first_session = visits[0]["day"], visits[0]["session"]
    first_cdr = next((row["cdr"] for row in [*visits, participant] if "cdr" in row), None)
    has_diagnoses = any("diagnosis" in row for row in visits)
    has_ratings = any("cdr" in row for row in visits)
    is_unchanged = not has_diagnoses
    for row in visits:
        elapsed_days = None if None in (row["day"], first_day) else row["day"] - first_day
        if (study_day := identifiers.parse_session_day(row["session"])) is None:
            study_day = 0 if row["session"] == first_session else elapsed_days
        is_unchanged = is_unchanged and row.get("cdr", first_cdr) == first_cdr
        outdated = ["diagnosis"] * (not is_unchanged) + ["cdr"] * (has_diagnoses or has_ratings)
        merged = (participant if study_day == 0 else _drop_fields(participant, outdated)) | row
        merged["is_diagnosed"] = "diagnosis" in row
        merged["is_assessed"] = "diagnosis" in row or "cdr" in row
        if study_day == 0 and "entry_diagnosis" in merged:
            merged.setdefault("diagnosis", merged["entry_diagnosis"])
        if study_day is not None and "entry_age" in merged:
            merged.setdefault("age", round(merged["entry_age"] + study_day / DAYS_PER_YEAR, 2))
        elif "age" in participant and "age" not in row and elapsed_days is not None:
            merged["age"] = round(participant["age"] + elapsed_days / DAYS_PER_YEAR, 2)
        if "origin" not in merged:
            merged["excluded"] = merge.REASON_NO_TABLE_ROW
        yield merged
