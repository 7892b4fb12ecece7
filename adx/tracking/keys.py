"""Metric and parameter names that MLflow accepts."""

import re

from adx.storage.hashing import compute_digest

_MAX_KEY_LENGTH = 250
_SUFFIX_LENGTH = 12
_INVALID_CHARACTER_PATTERN = re.compile(r"[^/\w.\- :]")


def make_valid_key(name: str) -> str:
    """Return `name` if MLflow accepts it, else a sanitized form that ends in a digest of `name`.

    The digest keeps the keys of the classes `MCI+AD`, `MCI&AD` and `MCI_AD` distinct.
    """
    segments = _INVALID_CHARACTER_PATTERN.sub("_", name).split("/")
    key = "/".join(segment for segment in segments if segment.strip(".")).lstrip(".")
    if key == name and 0 < len(name) <= _MAX_KEY_LENGTH:
        return name
    return f"{key[: _MAX_KEY_LENGTH - _SUFFIX_LENGTH - 1]}-{compute_digest(name)[:_SUFFIX_LENGTH]}"
