"""Normalization of subject and session ids, so that different spellings compare equal."""

import re
import unicodedata
from functools import cache

from adx.tabular.dates import DAYS_PER_MONTH

_COHORT_ID_FORMATS = (
    (re.compile(r"(?:sub-)?(?:ADNI_?)?(\d{3})_?S_?(\d{4,5})", re.I), r"\1_S_\2"),
    (re.compile(r"(?:sub-)?OAS(?:IS)?([12])_?(\d{4})(?:_MR\d+)?", re.I), r"OAS\1_\2"),
    (re.compile(r"(?:sub-)?OAS(?:IS)?3_?(\d{4})(?:_MR_d\d+)?", re.I), r"OAS3\1"),
)


@cache
def normalize_subject_id(text: str) -> str:
    """Return an ADNI or OASIS id in its canonical form, and any other id unchanged."""
    for pattern, replacement in _COHORT_ID_FORMATS:
        if match := pattern.fullmatch(text):
            return match.expand(replacement)
    return text


@cache
def make_subject_key(text: str) -> str:
    """Return the comparison key of a subject id, which ignores case and a `sub-` prefix."""
    return normalize_subject_id(normalize_text(text)).casefold().removeprefix("sub-")


@cache
def normalize_session_id(text: str) -> str:
    """Return a BIDS session without its prefix, with Clinica's old `M06` converted to `M006`."""
    name = re.sub(r"^sess?-", "", text, flags=re.I)
    months = re.fullmatch(r"M(\d{1,3})", name, re.I)
    return f"M{int(months[1]):03d}" if months else name


@cache
def make_session_key(text: str) -> str:
    """Return the comparison key of a session id, which ignores case and a `ses-` prefix."""
    return normalize_session_id(normalize_text(text)).casefold()


def parse_session_day(text: str) -> float | None:
    """Return the days since baseline for a session such as `bl`, `m06` or `d0140`, or None."""
    key = make_session_key(text)
    if key in ("sc", "screening", "bl", "baseline"):
        return 0.0
    if match := re.fullmatch(r"([md])(\d{3,5})", key):
        return float(round(int(match[2]) * (DAYS_PER_MONTH if match[1] == "m" else 1)))
    return None


def make_natural_sort_key(text: str) -> str:
    """Return a sort key that puts `MR2` before `MR10`."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), text.casefold())


@cache
def normalize_text(text: str) -> str:
    """Return `text` case-folded, with collapsed whitespace and no unprintable characters."""
    words = unicodedata.normalize("NFKC", text).casefold().split()
    return "".join(filter(str.isprintable, " ".join(words)))
