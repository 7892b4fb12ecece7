"""Column roles in a user's table: assignment, checks against competing columns, and the log."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from adx.cohort.diagnoses import AD, CN, MCI, OTHER, map_diagnosis_to_stage
from adx.cohort.identifiers import make_subject_key, normalize_text
from adx.errors import InputError
from adx.tabular.formatting import format_name_list
from adx.tabular.parsers import ADNI_MISSING_CODES, is_missing, normalize_token
from adx.tabular.reader import TableFile, TableRecord, TableSchema

type HeaderMapping = Mapping[str, str | None]
type _RowsByOrigin = Mapping[str, list[str]]

NO_COLUMN = "none"
MAX_LISTED_HEADER_COUNT = 40
_STAGES = {CN, MCI, AD, OTHER}

# Words in an ignored header that suggest a role.
_ROLE_KEYWORDS = {
    "diagnosis": r"diagnos\w*|diag|dx|group|label|class",
    "cdr": r"cdr\w*",
    "session": r"session|visit|viscode\d?|timepoint|wave",
    "age": r"age",
    "sex": r"sex|gender",
    "site": r"site|cent(re|er)|hospital|clinic|institution|cohort|dataset|study",
    "scanner": r"scanner|manufacturer|vendor|device|machine",
    "field_strength": r"field|tesla|fldstreng",
    "date": r"\w*date",
    "fold": r"\w*fold\w*",
}


def read_user_tables(
    files: Iterable[TableFile],
    schema: TableSchema,
    mapping: HeaderMapping,
    setting: str = "data.columns",
) -> list[list[TableRecord]]:
    """Read tables whose headers the user chose, and print which column has which role.

    Args:
        files: The files. Those with equal headers are logged once.
        schema: The roles, with the headers that are recognized by default.
        mapping: The header of each role that the user assigned; `none` for no column.
        setting: The config key of `mapping`, for messages.

    Returns:
        The records of each file.

    Raises:
        InputError: If a required column is missing, or two candidates for a role disagree.
    """
    schema = apply_mapping(schema, mapping, setting)
    tables, logged_headers = [], set()
    for file in files:
        records = file.read_records(schema)
        header, rows = file.read_cells(schema)
        indices = schema.locate_columns(header)
        ignored = [i for i, name in enumerate(header) if name and i not in indices.values()]
        if tuple(header) not in logged_headers:
            logged_headers.add(tuple(header))
            print(f"Columns of {file.path}:")
            print(_format_roles(header, ignored, schema))
        for role in ("subject", "diagnosis", "cdr", "fold", "role"):
            if role in schema.columns and not mapping.get(role):
                cells = {row["origin"]: rows[row["origin"]] for row in records}
                _check_candidates(role, header, cells, ignored, schema)
        tables.append(records)
    return tables


def list_assigned_roles(mapping: HeaderMapping) -> list[list[str]]:
    """Return the roles that `mapping` gives a header, as entries for `TableSchema.required`."""
    return [[role] for role, header in mapping.items() if header and not _is_disabled(header)]


def apply_mapping(schema: TableSchema, mapping: HeaderMapping, setting: str) -> TableSchema:
    """Return `schema` with the user's headers instead of the default ones.

    Args:
        schema: The roles, with the headers that are recognized by default.
        mapping: The header of each role that the user assigned; `none` for no column.
        setting: The config key of `mapping`, for messages.

    Raises:
        InputError: If `mapping` has a role that `schema` lacks.
    """
    assigned = {role: header for role, header in mapping.items() if header is not None}
    if unknown := assigned.keys() - schema.columns.keys():
        raise InputError(
            f"{setting}.{min(unknown)} is not a role. The roles are: {', '.join(schema.columns)}."
        )
    headers = {role: "" if _is_disabled(text) else text for role, text in assigned.items()}
    return replace(schema, mapping=headers, setting=setting)


def _is_disabled(header: str) -> bool:
    return normalize_token(header) == NO_COLUMN


def _format_roles(header: list[str], ignored: list[int], schema: TableSchema) -> str:
    indices = schema.locate_columns(header)
    roles = ", ".join(f'{role}="{header[index]}"' for role, index in indices.items())
    names = format_name_list([f'"{header[index]}"' for index in ignored], MAX_LISTED_HEADER_COUNT)
    lines = [f"  Roles: {roles}", f"  Ignored: {names or 'no column'}"]
    for role in schema.columns:
        candidates = [header[index] for index in ignored if _has_keyword(header[index], role)]
        if candidates and role not in indices and role not in schema.mapping:
            lines.append(
                f'  No column has the role {role}. If "{candidates[0]}" is '
                f"{schema.columns[role].description or f'the {role}'}, "
                f'add "{schema.setting}.{role}={candidates[0]}".'
            )
    return "\n".join(lines)


def _has_keyword(header: str, role: str) -> bool:
    tokens = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))
    return any(re.fullmatch(_ROLE_KEYWORDS.get(role, ""), token, re.I) for token in tokens)


def _check_candidates(
    role: str, header: list[str], rows: _RowsByOrigin, ignored: list[int], schema: TableSchema
) -> None:
    """Raise InputError if an ignored column could have `role` and would change the result."""
    column, selected = schema.columns[role], schema.locate_columns(header).get(role)
    for index in ignored:
        is_synonym = column.get_rank(header[index]) is not None
        has_role = any(spec.get_rank(header[index]) is not None for spec in schema.columns.values())
        if not is_synonym and (has_role or role not in ("diagnosis", "role")):
            continue  # Only a column whose header has no role is recognized by its values.
        cells = {
            origin: (row[index if selected is None else selected], row[index])
            for origin, row in rows.items()
        }
        values = {text for _, text in cells.values() if not is_missing(text, ADNI_MISSING_CODES)}
        if role == "diagnosis":
            stages = [stage for stage in map(map_diagnosis_to_stage, values) if stage in _STAGES]
            is_recognized = len(stages) > len(values) / 2 and (
                _has_keyword(header[index], role) or len({*stages} - {OTHER}) > 1
            )
        else:
            is_recognized = bool(values) and all(map(column.is_valid, values))
        if not (is_synonym or is_recognized):
            continue
        setting = f"{schema.setting}.{role}"
        if selected is None:
            raise InputError(
                f'{next(iter(rows))}: "{header[index]}" has {role} values, but its header is not '
                f'recognized. Add "{setting}={header[index]}" to use it, or '
                f"{setting}={NO_COLUMN} to ignore it."
            )
        if origin := _find_disagreement(role, cells, schema):
            raise InputError(
                f'{origin}: the columns "{header[selected]}" and "{header[index]}" could both be '
                f'the {role}, and disagree ("{cells[origin][0]}" and "{cells[origin][1]}"). '
                f'Choose one with "{setting}={header[selected]}" or "{setting}={header[index]}".'
            )


def _find_disagreement(role: str, cells: Mapping[str, tuple[str, str]], schema: TableSchema) -> str:
    """Return the first row in which the selected and another column disagree, or ''."""
    column = schema.columns[role]
    rows: list[tuple[Any, ...]] = [
        (origin, *pair)
        for origin, pair in cells.items()
        if not any(is_missing(text, column.missing_codes) for text in pair)
    ]
    if role == "subject":  # Another id scheme matters only if it joins rows that this one splits.
        return _find_conflict((origin, key, make_subject_key(text)) for origin, text, key in rows)
    parse = map_diagnosis_to_stage if role == "diagnosis" else column.parse_cell
    rows = [
        (origin, *map(parse, pair)) for origin, *pair in rows if all(map(column.is_valid, pair))
    ]
    for origin, value, other in rows:
        if value != other and (role != "diagnosis" or {value, other} <= _STAGES):
            return origin
    if role != "diagnosis":
        return ""
    # Two codings, such as CN/AD and 0/1, agree if one is a function of the other.
    rows = [row for row in rows if all(row)]
    swapped = [(origin, other, value) for origin, value, other in rows]
    return _find_conflict(swapped) and _find_conflict(rows)


def _find_conflict(rows: Iterable[tuple[str, ...]]) -> str:
    """Return the origin of the first (origin, key, value) that redefines a key, or ''."""
    values: dict[str, str] = {}
    for origin, key, value in rows:
        if values.setdefault(normalize_text(key), value) != value:
            return origin
    return ""
