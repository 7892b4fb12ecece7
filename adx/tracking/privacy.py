"""Exclude subject-level data from uploads to a server, unless `tracking.share_people` is set."""

import re

SHAREABLE_FILES = (
    "metrics.json",
    "curves.csv",
    "roc.png",
    "curves.png",
    "relevance_density.png",
    "relevance_by_region.csv",
)
PATH_PLACEHOLDER = "(path withheld)"
_PATH_KEY_PATTERN = re.compile(r"outputs|.*\.(path|root|file|dir|derivatives|twins)")
_PATH_PATTERN = re.compile(r"[/\\]|\w\.[A-Za-z]")


def redact_paths(key: str, value: object) -> object:
    """Return the `value` of `key`, or a placeholder for a path, which may hold a subject id.

    `data.twins` is a list of subject ids, and is withheld in the same way.

    Args:
        key: The dotted configuration key.
        value: A scalar or a list.
    """
    texts = value if isinstance(value, list) else [value]
    is_path = _PATH_KEY_PATTERN.fullmatch(key) or any(map(_PATH_PATTERN.search, map(str, texts)))
    return PATH_PLACEHOLDER if is_path and value not in (None, []) else value
