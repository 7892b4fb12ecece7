"""Parsers for the text of one table cell.

Each parser takes a cell that is not missing, and raises `ValueError` with the cause and the fix.
"""

import math
import re
import unicodedata
from collections.abc import Collection
from functools import lru_cache

MAX_AGE_YEARS = 120
CDR_VALUES = (0, 0.5, 1, 2, 3)
MIN_REPETITION_TIME_SECONDS, MAX_REPETITION_TIME_SECONDS = 0.05, 30
ADNI_MISSING_CODES = ("-1", "-4")
"""The codes for a missing value in ADNI's tables and in tables derived from them."""

_DASHES = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{EM DASH}", "---")
_MISSING_TEXTS = {"", "n/a", "na", "n.a.", "nan", "null", "unknown", "missing", "?", ".", "-", "--"}
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_EXCEL_ERROR = re.compile(r"#(N/A|[A-Z/0]+[!?])")
_SEXES = {
    **dict.fromkeys(["f", "female", "w", "woman"], "F"),
    **dict.fromkeys(["m", "male", "man"], "M"),
    **dict.fromkeys(["o", "other", "u", "x", "d"], ""),
}


@lru_cache(maxsize=4096)
def normalize_token(text: str) -> str:
    """Return the case-folded letters and digits of `text`, as a comparison key."""
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())


def is_missing(text: str, codes: Collection[str] = ()) -> bool:
    """Return whether a cell denotes a missing value. Excel errors such as `#N/A` do.

    Args:
        text: The cell.
        codes: Integers, as text, that also denote a missing value.
    """
    normalized = text.lower().translate(_DASHES)
    is_code = normalized.removesuffix(".0") in codes
    return normalized in _MISSING_TEXTS or is_code or bool(_EXCEL_ERROR.fullmatch(text))


def parse_number(text: str, unit: str = "") -> float:
    """Parse a finite number with a decimal point or comma.

    Args:
        text: The cell.
        unit: A pattern for a unit that may follow the number.
    """
    normalized = unicodedata.normalize("NFKC", text).replace(",", ".").translate(_DASHES)
    match = re.fullmatch(rf"({_NUMBER})\s*(?:{unit})?", normalized, re.I)
    if not match or not math.isfinite(float(match[1])):
        raise ValueError("is not a number. Write one number, or leave the cell empty.")
    return float(match[1])


def parse_integer(text: str) -> int:
    """Parse an integer. A comma, period or space before three digits is a thousands separator."""
    if re.fullmatch(r"-?[1-9]\d{0,2}([,.\s]\d{3})+", text):
        text = re.sub(r"[,.\s]", "", text)
    value = parse_number(text, unit="d|days?")
    if not value.is_integer():
        raise ValueError("is not an integer. Correct the cell.")
    return int(value)


def parse_age(text: str) -> float:
    """Parse an age in years."""
    if bound := re.fullmatch(r"(?:>=?|≥)\s*(\d+)|(\d+)\s*\+", text):
        raise ValueError(
            f"is not a number, but a bound. Write the true age or {bound[1] or bound[2]}, or "
            "leave the cell empty."
        )
    years = parse_number(text, unit=r"y|yrs?\.?|years?")
    if not 1 <= years <= MAX_AGE_YEARS:
        hint = "Give the age in years (73.4), or leave the cell empty."
        raise ValueError(f"is outside 1 to {MAX_AGE_YEARS}. {hint}")
    return years


def parse_cdr(text: str) -> float:
    """Parse a global Clinical Dementia Rating."""
    rating = parse_number(text)
    if rating not in CDR_VALUES:
        raise ValueError(
            "is not a global CDR. Write 0, 0.5, 1, 2 or 3 (not the sum of boxes), "
            "or leave the cell empty."
        )
    return abs(rating)


def parse_sex(text: str) -> str:
    """Return F, M, or '' for another sex. Numeric codes are rejected: they vary by cohort."""
    if normalize_token(text) not in _SEXES or "?" in text:
        raise ValueError("is not a known sex. Write F, M or other, or leave the cell empty.")
    return _SEXES[normalize_token(text)]


def parse_coded_sex(text: str) -> str:
    """Parse a sex given as a word or as an ADNI or OASIS-3 code (1 is male, 2 is female)."""
    return {"1": "M", "2": "F"}.get(text.removesuffix(".0")) or parse_sex(text)


def parse_field_strength(text: str) -> float:
    """Parse `1.5`, `3T` or `3 Tesla MRI` as tesla, rounded to the nominal value (2.89 to 3)."""
    strength = parse_number(text, unit=r"t|tesla(?: mri)?")
    if strength >= 1000:  # Some scanners write gauss.
        strength /= 10_000
    return strength - math.remainder(strength, 0.5)


def parse_repetition_time(text: str) -> float:
    """Parse a repetition time in seconds."""
    seconds = parse_number(text, unit="s|sec")
    if not MIN_REPETITION_TIME_SECONDS <= seconds <= MAX_REPETITION_TIME_SECONDS:
        raise ValueError(
            f"is outside {MIN_REPETITION_TIME_SECONDS} to {MAX_REPETITION_TIME_SECONDS}. "
            "Give it in seconds (3, not 3000)."
        )
    return seconds


def parse_axis_codes(text: str) -> str:
    """Parse the directions in which an image's three indices increase, such as ASL."""
    codes = text.upper()
    if len(codes) != 3 or not all(set(pair) & set(codes) for pair in ("LR", "AP", "SI")):
        raise ValueError("is not an orientation. Write one each of L/R, A/P and S/I, as in ASL.")
    return codes
