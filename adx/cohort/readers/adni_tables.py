"""Parsing of ADNI's tables: image collections, ADNIMERGE, DXSUM, PTDEMOG and MRI image lists."""

import re
from collections.abc import Callable
from datetime import UTC, datetime

from adx.cohort.columns import SEX_COLUMN
from adx.cohort.diagnoses import AD, CN, MCI, OTHER, map_diagnosis_to_stage
from adx.cohort.identifiers import normalize_subject_id
from adx.cohort.readers.adni_images import SUBJECT_ID_PATTERN
from adx.cohort.readers.discovery import TableSet, TableSpec
from adx.cohort.readers.scanners import SCANNER_COLUMNS, get_scanner_fields
from adx.tabular import parsers
from adx.tabular.dates import DAYS_PER_MONTH, DAYS_PER_YEAR, format_iso_date, parse_iso_date
from adx.tabular.reader import ColumnSpec, TableRecord

_FIRST_VALID_DATE = "2004-01-01"
_NO_DIAGNOSIS_CODES = ("10", "10.0", "TEAM_NODX")
_ENROLLMENT_VISIT = re.compile(r"4?(sc|scmri|bl)|v0[1-3]|[12]|.*(screening|baseline).*")
_FOLLOW_UP_MONTH = re.compile(r"(?:4?m|.*month)(\d+).*")


def _parse_roster_id(text: str) -> int:
    """Parse a RID, given alone or as the last part of a subject id."""
    return parsers.parse_integer(text.rpartition("_")[2])


def _parse_image_id(text: str) -> int:
    return parsers.parse_integer(text.lstrip("Ii"))


def _parse_age(text: str) -> float | None:
    """Parse an age in years. The archive encodes an unknown age as 0."""
    return parsers.parse_age(text) if parsers.parse_number(text) else None


def _parse_diagnosis(text: str) -> str | None:
    """Parse a diagnosis, or the final stage of a conversion such as `MCI to Dementia`."""
    if text.upper() in _NO_DIAGNOSIS_CODES:
        return None
    stage = map_diagnosis_to_stage(re.split(r"\sto\s", text, flags=re.I)[-1])
    if stage not in (CN, MCI, AD):
        raise ValueError("is not an ADNI diagnosis.")
    return stage


def _make_code_parser(*stages: str) -> Callable[[str], str | None]:
    """Return a diagnosis parser that also accepts the 1-based indices of `stages`."""
    codes = {str(code): stage for code, stage in enumerate(stages, 1)}
    return lambda text: codes.get(text.removesuffix(".0")) or _parse_diagnosis(text)


def _parse_group(text: str) -> str | None:
    """Return a research group unchanged, or None if it is no diagnosis (such as `Patient`)."""
    return text if map_diagnosis_to_stage(text) and _parse_diagnosis(text) else None


def _parse_days_since_enrollment(visit_code: str) -> float:
    """Return a visit's nominal days since enrollment; infinity if the code does not encode them."""
    code = parsers.normalize_token(visit_code.removesuffix(".0"))
    if _ENROLLMENT_VISIT.fullmatch(code):
        return 0.0
    month = _FOLLOW_UP_MONTH.fullmatch("m03" if code == "v04" else code)
    return int(month[1]) * DAYS_PER_MONTH if month else float("inf")


def _parse_birth_day(text: str) -> int | None:
    """Return the middle of PTDOB's month (`03/1932`), or else of the year, in days since 1970."""
    if not (year := re.search(r"19\d\d", text)):
        raise ValueError("is not a month or year of birth.")
    month = re.fullmatch(r"(\d\d?)/\d{4}", text)
    return parse_iso_date(f"{year[0]}-{int(month[1]):02d}-15" if month else f"{year[0]}-07-01")


def _make_file_pattern(stem: str) -> str:
    """Return the pattern of a table's file names, such as `All_DXSUM_03Feb2024 (1).csv`."""
    return rf"(.*_)?{stem}(_\d\d[a-z]{{3}}\d{{4}})?( ?\(\d+\))?\."


_PHASE = ColumnSpec(["COLPROT", "PHASE"], lambda text: parsers.normalize_token(text).upper())
_RID = ColumnSpec(["RID", "PTID"], _parse_roster_id)
_VISIT_COLUMNS = {"rid": _RID, "day": ColumnSpec(["EXAMDATE"]), "phase": _PHASE}
_DXSUM_CODES = {
    "diagnosis": ColumnSpec(["DIAGNOSIS"], _make_code_parser(CN, MCI, AD)),
    "current": ColumnSpec(["DXCURREN"], _make_code_parser(CN, MCI, AD)),
    "change": ColumnSpec(["DXCHANGE"], _make_code_parser(CN, MCI, AD, MCI, AD, AD, CN, MCI, CN)),
}
_DXSUM_CAUSES = {
    "cause": ColumnSpec(["DXDDUE"]),
    "alzheimer": ColumnSpec(["DXAD"]),
    "other_dementia": ColumnSpec(["DXOTHDEM"]),
}

COLLECTION = TableSpec(
    "the CSV file of the image collection",
    r"ADNI\w*_[\d.]+T_\d+_\d+_\d{4}\.",
    {
        "image": ColumnSpec(["Image Data ID", "Image ID"], _parse_image_id),
        "subject": ColumnSpec(["Subject", "Subject ID"], normalize_subject_id),
        "diagnosis": ColumnSpec(["Group", "Research Group"], _parse_group),
        "day": ColumnSpec(["Acq Date", "Study Date"]),
        "days_since_enrollment": ColumnSpec(["Visit"], _parse_days_since_enrollment),
        "age": ColumnSpec(["Age"], _parse_age),
        "sex": SEX_COLUMN,
        "series": ColumnSpec(["Description"]),
        "protocol": ColumnSpec(["Imaging Protocol"]),
        "phase": _PHASE,
    },
    required=[["image"], ["subject"], ["diagnosis"]],
    key=["image", "subject"],
    date_fields=["day"],
    has_parts=True,
)
ADNIMERGE = TableSpec(
    "ADNIMERGE",
    _make_file_pattern("ADNIMERGE"),
    {
        **_VISIT_COLUMNS,
        "diagnosis": ColumnSpec(["DX"], _parse_diagnosis),
        "entry_age": ColumnSpec(["AGE"], _parse_age),
        "entry_day": ColumnSpec(["EXAMDATE_bl"]),
        "years": ColumnSpec(["Years_bl"], parsers.parse_number),
        "sex": SEX_COLUMN,
        "field_strength": ColumnSpec(["FLDSTRENG"], parsers.parse_field_strength),
        "image": ColumnSpec(["IMAGEUID"], _parse_image_id),
    },
    required=[["rid"], ["day"], ["diagnosis"]],
    key=["rid"],
    signature=["Years_bl", "Month_bl"],
    date_fields=["day", "entry_day"],
)
DXSUM = TableSpec(
    "DXSUM",
    _make_file_pattern("DXSUM(_PDXCONV)?(_ADNIALL)?"),
    _VISIT_COLUMNS | _DXSUM_CODES | _DXSUM_CAUSES,
    required=[["rid"], ["day"], list(_DXSUM_CODES)],
    key=["rid"],
    signature=["DXCURREN", "DXNORM", "DXMDES", "DXDDUE"],
    date_fields=["day"],
)
PTDEMOG = TableSpec(
    "PTDEMOG",
    _make_file_pattern("PTDEMOG"),
    {
        "rid": _RID,
        "birth": ColumnSpec(["PTDOB", "PTDOBYY"], _parse_birth_day),
        "sex": ColumnSpec(["PTGENDER"], parsers.parse_coded_sex),
    },
    required=[["rid"]],
    key=["rid"],
    is_optional=True,
)
IMAGE_LIST = TableSpec(
    "Key_MRI or MRIQC",
    _make_file_pattern("(Key_MRI|MRIQC)"),
    {"image": ColumnSpec(["image_id", "LONIImage"], _parse_image_id), **SCANNER_COLUMNS},
    required=[["image"]],
    key=["image"],
    is_optional=True,
)


def read_collections(tables: TableSet, subjects: set[str]) -> list[TableRecord]:
    """Return the rows of all image collections.

    The file name of a standard collection supplies the phase and the field strength.

    Args:
        tables: The download's tables.
        subjects: The downloaded subjects. An image of another subject gets at most one row.
    """
    rows, other_rows = [], {}
    for file in tables.files[COLLECTION]:
        phase = re.match(r"ADNI[ _]?(\d|GO)[_ :]", file.path.name, re.I)
        tesla = re.search(r"(?<![^_ ])(1[._]5|3)T(?![^_ .])", file.path.name)
        for row in tables.read_records(COLLECTION, files=[file]):
            if tesla:
                row["field_strength"] = parsers.parse_field_strength(tesla[1].replace("_", "."))
            protocol = re.findall(r"([^;=]+)=([^;]*)", row.pop("protocol", ""))
            row |= get_scanner_fields(dict(protocol))
            if phase:
                row.setdefault("phase", f"ADNI{phase[1].upper()}")
            if row["subject"] in subjects:
                rows.append(row)
            elif re.fullmatch(SUBJECT_ID_PATTERN, row["subject"]):  # Omit scanner phantoms.
                other_rows[row["image"]] = row
    return rows + list(other_rows.values())


def read_subject_rows(tables: TableSet, spec: TableSpec, subjects: set[str]) -> list[TableRecord]:
    """Return rows of a clinical table. Dates outside the study period are dropped and reported.

    Args:
        tables: The download's tables.
        spec: A table with a `rid` column.
        subjects: The subjects whose rows to return.
    """
    subject_by_rid = {_parse_roster_id(subject): subject for subject in sorted(subjects)}
    rows = tables.read_records(spec, lambda row: row["rid"] in subject_by_rid)
    today = datetime.now(UTC).date().isoformat()
    for row in rows:
        row |= {"subject": subject_by_rid[row.pop("rid")], "diagnosis_from": spec.title}
        dates = {name: format_iso_date(row[name]) for name in spec.date_fields if name in row}
        invalid = [name for name, date in dates.items() if not _FIRST_VALID_DATE <= date <= today]
        for name in invalid:
            del row[name]
        if invalid:
            error = f"{dates[invalid[0]]} is not between {_FIRST_VALID_DATE} and today."
            tables.listing.row_errors.append(f"{row['origin']}: {error}")
    return rows


def read_visits(tables: TableSet, subjects: set[str]) -> list[TableRecord]:
    """Return the clinical visits in DXSUM, followed by those in ADNIMERGE.

    Args:
        tables: The download's tables.
        subjects: The subjects whose visits to return.
    """
    dxsum, adnimerge = (read_subject_rows(tables, spec, subjects) for spec in (DXSUM, ADNIMERGE))
    for row in dxsum:  # In old releases, each phase uses a different diagnosis column.
        diagnosis = next((row[name] for name in _DXSUM_CODES if name in row), "")
        row["diagnosis"] = OTHER if diagnosis == AD and _has_other_etiology(row) else diagnosis
    for row in adnimerge:  # AGE is the baseline age in every row, so derive the day of birth.
        if "day" in row and "years" in row:
            row.setdefault("entry_day", row["day"] - row["years"] * DAYS_PER_YEAR)
        if "entry_age" in row and "entry_day" in row:
            row["birth"] = row["entry_day"] - row["entry_age"] * DAYS_PER_YEAR
    return dxsum + adnimerge


def _has_other_etiology(row: TableRecord) -> bool:
    """Return whether DXSUM attributes a dementia to another cause, as a code or as text."""
    cause, *flags = (row.get(name, "").lower().removesuffix(".0") for name in _DXSUM_CAUSES)
    is_alzheimer, is_other = (flag in ("1", "yes") for flag in flags)
    return cause == "2" or "other" in cause or (is_other and not is_alzheimer)
