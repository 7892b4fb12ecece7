"""Parsing of the participants, sessions and label tables of a BIDS or CAPS dataset."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from adx.cohort.column_roles import HeaderMapping, apply_mapping, read_user_tables
from adx.cohort.columns import AGE_COLUMN, SEX_COLUMN, VISIT_COLUMNS
from adx.cohort.diagnoses import AD, CN, MCI, OTHER, map_diagnosis_to_stage
from adx.cohort.identifiers import make_subject_key
from adx.cohort.readers.oasis3 import complete_normal_diagnoses, parse_diagnosis_stage
from adx.cohort.readers.scanners import read_json_metadata
from adx.errors import InputError
from adx.tabular import parsers
from adx.tabular.dates import parse_date_column
from adx.tabular.reader import ColumnSpec, TableFile, TableRecord, TableSchema

CLINICAL_FIELDS = ("diagnosis", "cdr", "entry_diagnosis")


def _parse_age(text: str) -> float:
    """Parse an age in years. BIDS de-identifies ages from 89 upward as `89+`."""
    return parsers.parse_age("89" if text == "89+" else text)


_COLUMNS = {
    **VISIT_COLUMNS,
    "age": replace(AGE_COLUMN, parse=_parse_age),
    "entry_age": ColumnSpec(["age_bl"], _parse_age),
    "entry_diagnosis": ColumnSpec(["diagnosis_bl"]),
    "screening_diagnosis": ColumnSpec(["diagnosis_sc"]),
    "date": ColumnSpec(["acq_time"]),
    "day": ColumnSpec(["days_since_first_visit"], parsers.parse_integer, missing_codes=()),
}
_LABELS_SCHEMA = TableSchema(_COLUMNS, required=[["subject"], ["diagnosis", "cdr"]], tolerant=True)
# The columns that Clinica's converter copies from OASIS-3's tables.
_OASIS3_COLUMNS = {
    "sex": replace(SEX_COLUMN, parse=parsers.parse_coded_sex),
    "dx1": ColumnSpec(["dx1"], parse_diagnosis_stage),
    "day": ColumnSpec(["source_session_id"], lambda text: parsers.parse_integer(text.lstrip("d"))),
}


def read_dataset_tables(
    dataset: Path, sessions_files: dict[Path, str], subjects: set[str], mapping: HeaderMapping
) -> list[TableRecord]:
    """Return the rows of the participants and sessions tables.

    Args:
        dataset: The directory of `participants.tsv`.
        sessions_files: The subject of each sessions table, by path.
        subjects: The subjects that have a scan.
        mapping: The headers that the user assigned to roles.
    """
    is_oasis3 = all(subject.startswith("OAS3") for subject in subjects)
    columns = _COLUMNS | (_OASIS3_COLUMNS if is_oasis3 else {})
    rows = []
    for path in filter(Path.exists, [dataset / "participants.tsv", dataset / "sessions.tsv"]):
        decoding_columns = _add_levels(columns, path.with_suffix(".json"), mapping)
        schema = TableSchema(decoding_columns, required=[["subject"]], tolerant=True)
        rows += read_user_tables([TableFile(path)], schema, mapping)[0]
    decoding_columns = _add_levels(columns, dataset / "sessions.json", mapping)
    schema = TableSchema(decoding_columns, required=[["session"]], key=["session"], tolerant=True)
    tables = read_user_tables(map(TableFile, sessions_files), schema, mapping)
    for table, subject in zip(tables, sessions_files.values(), strict=True):
        rows += [row | {"subject": subject} for row in table]
    rows = _validate_rows(rows, subjects)
    if is_oasis3:
        for row in rows:
            if "dx1" in row:
                row.setdefault("diagnosis", row.pop("dx1"))
        return complete_normal_diagnoses(rows)
    _drop_derived_diagnoses(rows)
    return rows


def read_labels(labels: Path, subjects: set[str], mapping: HeaderMapping) -> list[TableRecord]:
    """Return the rows of a label table.

    Args:
        labels: A table file, or a ClinicaDL directory with one table per label.
        subjects: The subjects that have a scan.
        mapping: The headers that the user assigned to roles.

    Raises:
        InputError: There are no rows, or an invalid row may refer to one of `subjects`.
    """
    labels = labels.absolute()
    files = [TableFile(labels)]
    if labels.is_dir():
        schema = apply_mapping(_LABELS_SCHEMA, mapping, "data.columns")
        paths = list(labels.glob("labels.tsv")) or sorted(labels.glob("[!.]*.tsv"))
        files = [file for file in map(TableFile, paths) if file.matches_schema(schema)]
    rows = [row for table in read_user_tables(files, _LABELS_SCHEMA, mapping) for row in table]
    if not rows:
        raise InputError(
            f"{labels} has no labels. Set data.labels to a table with the columns "
            "participant_id, session_id and diagnosis, or to a directory of such TSV files."
        )
    return _validate_rows(rows, subjects)


def _add_levels(
    columns: Mapping[str, ColumnSpec], sidecar: Path, mapping: HeaderMapping
) -> dict[str, ColumnSpec]:
    """Return the columns, with numeric codes of sex and diagnosis decoded by `Levels`."""
    decoding_columns = dict(columns)
    for header, field in read_json_metadata(sidecar).items():
        if not isinstance(field, dict) or not isinstance(field.get("Levels"), dict):
            continue
        levels = {
            code: str(level.get("Description", code) if isinstance(level, dict) else level)
            for code, level in field["Levels"].items()
            if code.isdigit()
        }
        for name in ("sex", "diagnosis"):
            column = columns[name]
            if levels and (header == mapping.get(name) or column.get_rank(header) is not None):
                decoding_columns[name] = _decode_column(column, levels)
    return decoding_columns


def _decode_column(column: ColumnSpec, levels: Mapping[str, str]) -> ColumnSpec:
    return replace(column, parse=lambda text: column.parse(levels.get(text, text)))


def _validate_rows(rows: list[TableRecord], subjects: set[str]) -> list[TableRecord]:
    """Return the rows with dates as days, and without invalid values of subjects with no scan.

    Raises:
        InputError: A row is invalid, and may refer to one of `subjects`.
    """
    subject_keys = set(map(make_subject_key, subjects))
    rows = parse_date_column(rows, "date", tolerant=True)
    for row in rows:
        error = row.pop("error", None)
        if "screening_diagnosis" in row:
            row.setdefault("entry_diagnosis", row.pop("screening_diagnosis"))
        if "subject" in row and make_subject_key(row["subject"]) not in subject_keys:
            for name in ("diagnosis", "entry_diagnosis"):
                if map_diagnosis_to_stage(row.get(name, CN)) not in (CN, MCI, AD, OTHER):
                    del row[name]
        elif error:
            raise InputError(error)
    return rows


def _drop_derived_diagnoses(rows: list[TableRecord]) -> None:
    """Delete in place the diagnoses that Clinica synthesizes for OASIS-1 and OASIS-2.

    Both studies assess only the CDR. OASIS-2's `group` describes the whole follow-up, and Clinica
    writes CN for the subjects that OASIS-1 never assessed.
    """
    is_oasis = all(row["subject"].startswith(("OAS1_", "OAS2_")) for row in rows)
    diagnoses = {parsers.normalize_token(row.get("diagnosis", "")) for row in rows}
    rated_subjects = {row["subject"] for row in rows if "cdr" in row}
    is_labeled_by_cdr = rated_subjects and (is_oasis or "converted" in diagnoses)
    for row in rows:
        is_unassessed = row["subject"].startswith("OAS1_") and row["subject"] not in rated_subjects
        for name in ("diagnosis", "entry_diagnosis"):
            is_placeholder = is_unassessed and map_diagnosis_to_stage(row.get(name, "")) == CN
            if is_labeled_by_cdr or is_placeholder:
                row.pop(name, None)
