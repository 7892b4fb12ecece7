"""Assembly of a cohort from a reader and a task: ids, order, labels and exclusions."""

from dataclasses import dataclass
from itertools import count
from pathlib import Path

import pandas as pd

from adx.cohort import identifiers
from adx.cohort.age_matching import REASON_NO_AGE_MATCH, match_by_age
from adx.cohort.diagnoses import map_diagnosis_to_stage
from adx.cohort.readers.base import CohortReader
from adx.cohort.readers.discovery import find_missing_file
from adx.cohort.schema import check_scan_count, exclude_scans, select_included_scans
from adx.cohort.subject_ids import resolve_subject_ids
from adx.cohort.tasks import Task
from adx.errors import InputError

REASON_DUPLICATE = "duplicate of another scan of the visit"
SELECTION_REASONS = (
    f"{REASON_DUPLICATE}|later visit|younger than .*|{REASON_NO_AGE_MATCH}"
    "|not a T1 scan|not a resting-state run|another phase|another field strength"
)
"""A pattern for the exclusion reasons that follow from the study design, not from a defect."""


@dataclass(frozen=True)
class Cohort:
    """All scans of a data source, each labeled or excluded.

    Attributes:
        table: A cohort table, sorted by subject and then by time.
        classes: The class names. Of two, the second is the positive class.
        labeling_rule: A description of how the labels were assigned.
        location: The path that the cohort was read from, for messages.
    """

    table: pd.DataFrame
    classes: tuple[str, ...]
    labeling_rule: str
    location: str = "The cohort"


def assemble_cohort(reader: CohortReader, task: Task) -> Cohort:
    """Read and label a cohort. It may be too small to cross-validate.

    Args:
        reader: The data source, with its selection options.
        task: The labeling rule.

    Raises:
        InputError: If one scan has two subjects or two labels.
    """
    table = reader.read_scans()
    check_scan_count(len(table), reader.location)
    table = resolve_subject_ids(table, reader.subject_ids)
    subjects = table.subject.map(identifiers.normalize_subject_id)
    table = table.assign(
        subject=_unify_spelling(subjects, table.subject.map(identifiers.make_subject_key)),
        origin=table.get("origin", pd.Series("", table.index)).fillna(""),
        preference=table.get("preference", 0),
    )
    for column in ("site", "scanner"):
        keys = table[column].map(identifiers.normalize_text).str.rstrip(".")
        table[column] = _unify_spelling(table[column], keys)
    table = _assign_sessions(_sort_scans(table))
    table = _exclude_missing_files(exclude_scans(table, table.path == "", "no image"))
    table = task.assign_labels(table)
    _check_conflicts(table)
    if reader.min_age:
        table = exclude_scans(table, table.age < reader.min_age, f"younger than {reader.min_age:g}")
        table = exclude_scans(table, table.age.isna(), "no age to compare with data.min_age")
    table = _exclude_duplicates(table, ["path"], REASON_DUPLICATE)
    ranked = table.sort_values("preference", kind="stable")
    table = _exclude_duplicates(ranked, ["subject", "session"], REASON_DUPLICATE).loc[table.index]
    if reader.visits == "first":
        table = _exclude_duplicates(table, ["subject"], "later visit")
    if reader.match_age:
        table = match_by_age(table)
    rule = f"{task.describe_rule(table)} {reader.describe_provenance(table)}".strip()
    classes = task.get_classes(table)
    return Cohort(table.drop(columns=["origin", "preference"]), classes, rule, reader.location)


def _exclude_missing_files(table: pd.DataFrame) -> pd.DataFrame:
    details = {}
    for index, path, origin in select_included_scans(table)[["path", "origin"]].itertuples():
        if (missing_path := find_missing_file(path)) == path:
            details[index] = f"No such file. Restore it{origin and f', or correct {origin}'}."
        elif missing_path:
            details[index] = f"The paired file {Path(missing_path).name} is missing. Restore it."
    detail = pd.Series(details, table.index, str)
    table = table.assign(detail=detail.fillna(table.detail))
    return exclude_scans(table, detail.notna(), "file is missing")


def _unify_spelling(texts: pd.Series, keys: pd.Series) -> pd.Series:
    """Replace each text by the lexicographically first one that has the same key."""
    return keys.map(dict(sorted(zip(keys, texts, strict=True), reverse=True))).astype(str)


def _sort_scans(table: pd.DataFrame) -> pd.DataFrame:
    """Sort by subject and time. `day` and `age` are used only if set in all of a subject's rows."""
    times = table[["day", "age"]]
    times = times.where(times.notna().groupby(table.subject).transform("all"))
    names = table[["path"]].assign(session=table.session.map(identifiers.make_session_key))
    names = names[["session", "path"]].map(identifiers.make_natural_sort_key)
    # All other columns break ties, so the result is independent of the input order.
    keys = pd.concat([table.subject, times, names, table.drop(columns="origin")], axis=1)
    keys.columns = pd.RangeIndex(keys.shape[1])
    return table.loc[keys.sort_values(list(keys.columns)).index].reset_index(drop=True)


def _assign_sessions(table: pd.DataFrame) -> pd.DataFrame:
    """Unify the spelling of sessions, and give a scan without one the lowest unused number."""
    keys = table.subject + "\n" + table.session.map(identifiers.make_session_key)
    sessions = _unify_spelling(table.session, keys)
    used_pairs = set(zip(table.subject, sessions, strict=True))
    scans = list(zip(table.subject, table.path, strict=True))
    session_by_scan: dict[tuple[str, str], str] = {}
    for (subject, path), session in zip(scans, sessions, strict=True):
        if path and not session and (subject, path) not in session_by_scan:
            new_session = str(next(i for i in count(1) if (subject, str(i)) not in used_pairs))
            used_pairs.add((subject, new_session))
            session_by_scan[subject, path] = new_session
    new_sessions = pd.Series([session_by_scan.get(scan, "") for scan in scans], dtype=str)
    return table.assign(session=sessions.where(sessions != "", new_sessions))


def _check_conflicts(table: pd.DataFrame) -> None:
    """Raise InputError if a file has two subjects, or a file or a visit has two labels."""
    scans = table[table.path != ""]
    if rows := _find_conflicting_rows(scans, ["path"], scans.subject):
        raise InputError(
            f"{rows[0].path} is listed under two subjects, {_format_cells(rows, 'subject')}. "
            "It would be in both the training and the test set. Correct or delete one of the rows."
        )
    staged = scans.assign(diagnosis=scans.diagnosis.map(map_diagnosis_to_stage))
    for column in ("diagnosis", "cdr", "label"):
        for key_columns in (["path"], ["subject", "session"]):
            if rows := _find_conflicting_rows(scans, key_columns, staged[column]):
                raise InputError(
                    f"One scan or visit of {rows[0].subject} has two labels: {column} "
                    f"{_format_cells(rows, column)}. Correct one, or give the visits different "
                    "sessions."
                )


def _find_conflicting_rows(
    table: pd.DataFrame, key_columns: list[str], values: pd.Series
) -> list[pd.Series]:
    """Return two rows with equal `key_columns` and different `values`, or an empty list."""
    distinct = table[key_columns].assign(value=values.mask(values == "")).dropna().drop_duplicates()
    conflicts = distinct[distinct.duplicated(key_columns, keep=False)]
    return [table.loc[row] for row in conflicts.sort_values(key_columns, kind="stable").index[:2]]


def _format_cells(rows: list[pd.Series], column: str) -> str:
    return " and ".join(f'"{row[column]}" ({row.origin or row.path})' for row in rows)


def _exclude_duplicates(table: pd.DataFrame, key_columns: list[str], reason: str) -> pd.DataFrame:
    """Exclude each included row that repeats the `key_columns` of an earlier included row."""
    return exclude_scans(table, table.duplicated([*key_columns, "excluded"]), reason)
