"""Outer joins of scans with table rows, and merging of duplicate rows."""

from collections.abc import Callable, Hashable, Iterable

from adx.cohort.diagnoses import map_diagnosis_to_stage
from adx.cohort.identifiers import make_session_key, make_subject_key
from adx.errors import InputError
from adx.tabular.parsers import normalize_token
from adx.tabular.reader import TableRecord

REASON_NO_TABLE_ROW = "no row in the table"


def make_visit_key(row: TableRecord) -> tuple[str, str]:
    """Return the normalized `(subject, session)`; the session of a subject-level row is empty."""
    return make_subject_key(row["subject"]), make_session_key(row.get("session", ""))


def merge_records[Key: Hashable](
    rows: Iterable[TableRecord], key: Callable[[TableRecord], Key]
) -> dict[Key, TableRecord]:
    """Merge rows into one record per key. The row with more clinical fields takes precedence.

    Args:
        rows: Rows with `subject` and `origin`.
        key: Maps a row to its key.

    Raises:
        InputError: Two rows with the same key differ in subject, diagnosis, MCI course or CDR.
    """
    records: dict[Key, TableRecord] = {}
    for row in rows:
        previous = records.setdefault(key(row), row)
        if previous is row:
            continue
        old_fields, new_fields = _get_clinical_fields(previous), _get_clinical_fields(row)
        for name, value in old_fields.items():
            if new_fields.get(name, value) != value:
                raise InputError(
                    f"Two rows about one scan or visit of {previous['subject']} disagree on the "
                    f"{name}: {previous['origin']} and {row['origin']}. Correct or delete one."
                )
        records[key(row)] = row | previous if len(new_fields) < len(old_fields) else previous | row
    return records


def join_scans_with_rows[Key: Hashable](
    scans: list[TableRecord], rows: Iterable[TableRecord], key: Callable[[TableRecord], Key]
) -> list[TableRecord]:
    """Return each scan merged with its row, followed by the rows that have no scan.

    Args:
        scans: Scan records. A scan without a row is marked as excluded.
        rows: Table rows. Duplicates are merged by `merge_records`.
        key: Maps a scan or a row to the join key.

    Raises:
        InputError: A scan and its row have different subjects.
    """
    records = merge_records(rows, key)
    joined = []
    for scan in scans:
        row = records.get(key(scan), {"subject": scan["subject"], "excluded": REASON_NO_TABLE_ROW})
        if make_subject_key(row["subject"]) != make_subject_key(scan["subject"]):
            raise InputError(
                f"{row['origin']} assigns to {row['subject']} an image that is stored under "
                f"{scan['subject']}: {scan['path']}. Correct the row or move the image."
            )
        joined.append(row | scan)
    scan_keys = set(map(key, scans))
    return joined + [row for row_key, row in records.items() if row_key not in scan_keys]


def attach_t1_scans(
    runs: Iterable[TableRecord], t1_scans: Iterable[TableRecord], visit_field: str
) -> list[TableRecord]:
    """Return fMRI runs with `t1`, the path of the same visit's preferred T1 scan or "".

    Args:
        runs: Records of the fMRI runs.
        t1_scans: Candidate scans. The lowest `preference`, then the first path, is selected.
        visit_field: The field that identifies a visit within a subject.
    """
    ordered = sorted(t1_scans, key=lambda t1: (t1["preference"], t1["path"]), reverse=True)
    paths = {(t1["subject"], t1[visit_field]): t1["path"] for t1 in ordered if visit_field in t1}
    return [run | {"t1": paths.get((run["subject"], run.get(visit_field)), "")} for run in runs]


def _get_clinical_fields(row: TableRecord) -> dict[str, object]:
    """Return the non-empty fields to compare. ClinicaDL's sMCI and pMCI are courses of MCI."""
    diagnosis = row.get("diagnosis", "")
    course = normalize_token(diagnosis)
    fields = {
        "subject": make_subject_key(row["subject"]),
        "diagnosis": map_diagnosis_to_stage(diagnosis),
        "course": course if course in ("smci", "pmci") else "",
        "cdr": row.get("cdr", ""),
    }
    return {name: value for name, value in fields.items() if value != ""}
