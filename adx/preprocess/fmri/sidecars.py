"""Lookup of a run's BIDS sidecars and fMRIPrep derivatives, and of its repetition time."""

import math
import re
from pathlib import Path
from typing import Any

from adx.cohort.readers.scanners import read_json_metadata
from adx.cohort.readers.sidecars import SidecarIndex
from adx.tabular.parsers import MAX_REPETITION_TIME_SECONDS, MIN_REPETITION_TIME_SECONDS

MAX_INHERITANCE_DEPTH = 4
"""The directories from a run up to the dataset: func, session, subject and root."""

_EXTENSION = re.compile(r"\.[^._]+(\.gz)?$", re.I)
_DERIVATIVE_ENTITIES = re.compile(r"_(space|res|den|desc|cohort)-[^_]+|_bold$")
_TIMING_KEYS = ("RepetitionTime", "SliceTiming", "SliceEncodingDirection", "SliceTimingCorrected")


def find_confounds_file(run: Path) -> str:
    """Return the path of fMRIPrep's confounds table for a run, or ''."""
    stem = _DERIVATIVE_ENTITIES.sub("", _get_stem(run))
    return _find_sibling(run, f"{stem}_desc-confounds_", ["timeseries.tsv", "regressors.tsv"])


def find_mask_file(run: Path) -> str:
    """Return the path of fMRIPrep's brain mask for a run, or ''."""
    stem = re.sub(r"(_desc-[^_]+)?_bold$", "", _get_stem(run))
    return _find_sibling(run, f"{stem}_desc-brain_mask", [".nii.gz", ".nii"])


def read_sidecar_timing(run: Path) -> dict[str, Any]:
    """Return the timing fields of a run's JSON sidecar and of those that it inherits from."""
    stem = _get_stem(run)
    directories = run.parents[:MAX_INHERITANCE_DEPTH] if "bold" in stem.split("_") else ()
    fields = SidecarIndex().merge_sidecars(run, "bold", list(reversed(directories)))
    fields |= read_json_metadata(run.parent / f"{stem}.json")
    return {key: fields[key] for key in _TIMING_KEYS if key in fields}


def select_repetition_time(*candidates: float) -> float:
    """Return the first of `candidates` that is a plausible repetition time in seconds, or NaN."""
    for seconds in candidates:
        if MIN_REPETITION_TIME_SECONDS <= seconds <= MAX_REPETITION_TIME_SECONDS:
            return float(seconds)
    return math.nan


def resolve_repetition_time(candidates: dict[str, Any]) -> tuple[float, list[str]]:
    """Return the first usable repetition time in seconds, or NaN, and warnings about its unit.

    The plausible range spans less than a factor of 1000, so a wrong unit is never ambiguous.

    Args:
        candidates: The value in seconds by source, such as `header`. None, NaN and 0 denote a
            missing value.
    """
    warnings = []
    for source, value in candidates.items():
        try:
            seconds = float(value or math.nan)
        except (TypeError, ValueError):
            warnings.append(f"The {source}'s repetition time is not a number, and was ignored.")
            continue
        corrected = select_repetition_time(seconds, seconds / 1000, seconds * 1000)
        if corrected != seconds and not math.isnan(seconds):
            outcome = "ignored" if math.isnan(corrected) else f"read as {corrected:g} s"
            warnings.append(
                f"The {source}'s repetition time of {seconds:g} s is outside "
                f"{MIN_REPETITION_TIME_SECONDS:g} to {MAX_REPETITION_TIME_SECONDS:g} s, and was "
                f"{outcome}. The cohort table's tr column overrides it."
            )
        if not math.isnan(corrected):
            return corrected, warnings
    return math.nan, warnings


def _get_stem(run: Path) -> str:
    return _EXTENSION.sub("", run.name)


def _find_sibling(run: Path, prefix: str, suffixes: list[str]) -> str:
    paths = (run.parent / (prefix + suffix) for suffix in suffixes)
    return str(next(filter(Path.is_file, paths), ""))
