"""Reading of a user's split file (`cv.file`), with checks for subject leakage."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pandas as pd

from adx.cohort import column_roles
from adx.cohort.columns import SUBJECT_COLUMN
from adx.cohort.subject_ids import match_subject_ids
from adx.errors import InputError
from adx.tabular.parsers import normalize_token, parse_integer
from adx.tabular.reader import ColumnSpec, TableFile, TableRecord, TableSchema

TRAIN, VALIDATION, TEST = "train", "validation", "test"
MAX_FOLD_COUNT = 1000
_ROLE_ALIASES = {"training": TRAIN, "val": VALIDATION, "valid": VALIDATION, "testing": TEST}


def _parse_role(text: str) -> str:
    token = normalize_token(text)
    if (role := _ROLE_ALIASES.get(token, token)) not in (TRAIN, VALIDATION, TEST):
        raise ValueError(f"is unknown. Write {TRAIN}, {VALIDATION} or {TEST}.")
    return role


def _parse_fold(text: str) -> int:
    if not 0 <= (fold := parse_integer(text)) <= MAX_FOLD_COUNT:
        raise ValueError(f"is outside 0 to {MAX_FOLD_COUNT}. Number the folds from 0.")
    return fold


_FOLD_HEADERS = ["fold", "test_fold", "cv_fold", "fold_id", "fold_index", "kfold"]
_COLUMNS = {
    "subject": SUBJECT_COLUMN,
    "fold": ColumnSpec(_FOLD_HEADERS, _parse_fold),
    "role": ColumnSpec(["role", "split", "set", "subset", "partition"], _parse_role),
}


def read_roles(
    path: Path, subjects: pd.Index, mapping: column_roles.HeaderMapping
) -> dict[int, pd.Series]:
    """Return, by fold, the role of each subject.

    Args:
        path: The split file. Without a `role` column, `fold` is a subject's test fold. Without a
            `fold` column, the file is a single split.
        subjects: The cohort's subject ids.
        mapping: The value of `cv.columns`.

    Raises:
        InputError: If a subject has no role or two roles in a fold, or has two test folds.
    """
    file = TableFile(path)
    required = [["subject"], ["fold", "role"], *column_roles.list_assigned_roles(mapping)]
    schema = column_roles.apply_mapping(TableSchema(_COLUMNS, required), mapping, "cv.columns")
    schema = replace(schema, key=list(schema.locate_columns(file.read_cells(schema)[0])))
    (records,) = column_roles.read_user_tables([file], schema, mapping, "cv.columns")
    if not records:
        raise InputError(f"{path} has no rows below its header. List each subject in it.")
    matches = match_subject_ids(subjects, (record["subject"] for record in records))
    listed_roles = sorted(_group_roles(records, matches).items())
    defaults = {} if "role" in schema.key else dict.fromkeys(matches.values(), TRAIN)
    folds = {fold: subjects.to_series().map(defaults | roles) for fold, roles in listed_roles}
    for fold, roles in folds.items():
        if len(unassigned := subjects[roles.isna()]):
            raise InputError(
                f"{path} gives {len(unassigned)} of the cohort's subjects no role in fold {fold}: "
                f"{', '.join(unassigned[:5])}. Add a row for each, or remove them from the cohort."
            )
    return folds


def _group_roles(records: list[TableRecord], matches: dict[str, str]) -> dict[int, dict[str, str]]:
    """Return the role by fold and subject. `matches` maps the file's ids to the cohort's."""
    roles: dict[int, dict[str, str]] = defaultdict(dict)
    test_folds: dict[str, int] = {}
    for record in records:
        subject, fold, role = record["subject"], record.get("fold", 0), record.get("role", TEST)
        key = matches.get(subject, f"\n{subject}")  # An unmatched id must collide with no subject.
        if roles[fold].setdefault(key, role) != role:
            raise InputError(
                f"{record['origin']}: {subject} is in both {roles[fold][key]} and {role} of "
                f"fold {fold}. Give all of a subject's scans the same role."
            )
        if role == TEST and test_folds.setdefault(key, fold) != fold:
            raise InputError(
                f"{record['origin']}: {subject} is tested in both fold {test_folds[key]} and "
                f"fold {fold}. Test each subject in one fold only."
            )
    return roles
