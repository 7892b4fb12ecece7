"""Detection of runs on the same data, independent of their models and preprocessing."""

from collections.abc import Sequence

import pandas as pd

from adx.comparison.config_diff import flatten_run_config
from adx.comparison.loading import RunResults
from adx.imaging.fingerprints import match_fingerprints

_MAX_AGE_DIFFERENCE_YEARS = 1


def have_same_data(run: RunResults, others: Sequence[RunResults]) -> bool:
    """Return whether a run had the same subjects, labels and images as others, except exclusions.

    Args:
        run: The run to check.
        others: The runs of an existing study.
    """
    digest = run.config["data_digest"]
    if any(other.config["data_digest"] != digest and _are_reruns(run, other) for other in others):
        return False
    # Files of equal content are parsed into one object, so a sweep needs few comparisons.
    by_tables = {(id(run.scans), id(run.split_scans), id(run.fingerprints)): run for run in others}
    return all(_have_same_scans(run, other) for other in by_tables.values())


def _have_same_scans(first: RunResults, second: RunResults) -> bool:
    if not _have_same_split_scans(first, second):
        return False
    shared_count = len(first.scans)
    if first.scans is not second.scans:
        shared_scans = first.scans.align(second.scans, join="inner", axis=0)
        shared_count = len(shared_scans[0])
        if not shared_count or _have_conflicting_metadata(*shared_scans):
            return False
    if not (first.fingerprints and second.fingerprints) or _has_fmri_mismatch(first, second):
        return True
    if first.fingerprints == second.fingerprints:
        return True
    return sum(match_fingerprints(first.fingerprints, second.fingerprints)) >= shared_count


def _are_reruns(first: RunResults, second: RunResults) -> bool:
    """Return whether the runs agree in all that `data_digest` covers apart from the data."""
    keys = ("model", "cv", "files", "format_version")
    is_same = all(first.config[key] == second.config[key] for key in keys)
    return is_same and flatten_run_config(first.config) == flatten_run_config(second.config)


def _have_same_split_scans(first: RunResults, second: RunResults) -> bool:
    """Return whether the splits list the same scans, except visits omitted by `data` settings."""
    scans, other_scans = first.split_scans, second.split_scans
    if scans is None or other_scans is None or scans == other_scans:
        return True
    same_subjects = {subject for subject, _ in scans} == {subject for subject, _ in other_scans}
    return same_subjects and first.config["data"] != second.config["data"]


def _have_conflicting_metadata(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    """Return whether label, age or sex differ, as when two cohorts reuse subject ids."""
    sex_differs = (first.sex != second.sex) & (first.sex != "") & (second.sex != "")
    age_differs = (first.age - second.age).abs() > _MAX_AGE_DIFFERENCE_YEARS
    return bool(((first.label != second.label) | age_differs | sex_differs).any())


def _has_fmri_mismatch(first: RunResults, second: RunResults) -> bool:
    """Return whether fMRI preprocessing differs. Only fMRI is fingerprinted after that step."""
    keys = ("fmri", "atlas", "preprocess", "format_version")
    configs_differ = any(first.config.get(key) != second.config.get(key) for key in keys)
    return first.is_fmri != second.is_fmri or (first.is_fmri and configs_differ)
