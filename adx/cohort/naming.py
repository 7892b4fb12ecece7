"""The cohort's name, as titles, tables and MLflow show it."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from adx.cohort.readers.base import CohortReader

_DEFAULT_TABLE_NAME = "table"
_GENERIC_NAME_PATTERN = re.compile(
    r"(cohort|data|dataset|image|input|label|list|manifest|metadata|participant|scan|subject|table)"
    r"s?|index|tmp|downloads|desktop|documents|\W*",
    re.IGNORECASE,
)
_STUDY_PHASE_PATTERN = re.compile(r"(adni|oasis)[ _-]?[1-4](?!\d)", re.IGNORECASE)
_SUBJECT_ID_PATTERN = re.compile(r"\d|(?<![a-z])sub-", re.IGNORECASE)


def get_cohort_name(data: CohortReader | Mapping[str, Any]) -> str:
    """Return `data.name` or, for a table without one, a name derived from `data.path`.

    The derived name is the file's stem or, if that is generic like `scans`, the name of its
    directory. A name that may be a subject id is skipped: one with `sub-`, or with a digit outside
    a study phase such as `adni3`. The result is part of a path, so a tracking server gets
    `data.name` instead, unless `tracking.share_people` is set.

    Args:
        data: The reader, or the `data` node of a composed or stored configuration.
    """
    settings = data if isinstance(data, Mapping) else vars(data)
    name, path = str(settings["name"]), settings.get("path")
    if name != _DEFAULT_TABLE_NAME or not path:
        return name
    file = PurePath(str(path))
    for candidate in (file.stem, file.parent.name):
        may_be_subject_id = _SUBJECT_ID_PATTERN.search(_STUDY_PHASE_PATTERN.sub("", candidate))
        if not (may_be_subject_id or _GENERIC_NAME_PATTERN.fullmatch(candidate)):
            return candidate
    return name
