"""Select the modality of a cohort, T1 or fMRI, and dispatch its reading and preprocessing."""

from collections.abc import Callable
from dataclasses import replace
from typing import cast, get_args

import nibabel as nib
import pandas as pd

from adx.cohort.readers.base import CohortReader
from adx.cohort.readers.table import TableReader
from adx.cohort.schema import select_included_scans
from adx.errors import InputError
from adx.experiment.stage_configs import ScanConfig
from adx.preprocess.results import PreprocessedCohort
from adx.preprocess.runner import ScreeningResult, screen_cohort
from adx.scans import Volume
from adx.tabular.matrix import is_table

_SAMPLED_FILE_COUNT = 9

type CohortValidator = Callable[[PreprocessedCohort], None]
"""Raises InputError if a screened or preprocessed cohort is unusable."""


def configure_reader(config: ScanConfig) -> CohortReader:
    """Return `config.data`, with `modality=bold` if `config.model` reads fMRI."""
    reader = config.data
    if "series" not in config.model.needs:
        return reader
    if reader.modality == "t1" or not reader.has_bold:
        raise InputError(
            f"model={config.model.name} reads fMRI, and data={reader.name} gives T1 scans. "
            "Use data=adni_fmri, bids, table or phantom, without data.modality=t1."
        )
    return replace(reader, modality="bold")


def is_fmri_cohort(reader: CohortReader, table: pd.DataFrame) -> bool:
    """Return whether a cohort consists of fMRI runs.

    Args:
        reader: Its `modality` gives the answer, except for `data=table` with `modality=auto`.
        table: The cohort table. In that case the majority type of its first files is used.
    """
    if reader.modality != "auto" or not isinstance(reader, TableReader):
        return reader.modality == "bold"
    paths = select_included_scans(table).path[:_SAMPLED_FILE_COUNT]
    return 2 * sum(map(_is_time_series, paths)) > len(paths)


def get_required_volumes(config: ScanConfig) -> frozenset[Volume]:
    """Return the volumes that preprocessing must compute for `config.model`."""
    return cast(frozenset[Volume], config.model.needs & {*get_args(Volume)} - {"guide"})


def preprocess_scans(
    config: ScanConfig,
    table: pd.DataFrame,
    volumes: frozenset[Volume],
    is_fmri: bool,
    validate_cohort: CohortValidator | None = None,
) -> PreprocessedCohort:
    """Screen and preprocess the included scans of a cohort.

    Args:
        config: The preprocessing groups.
        table: The cohort table.
        volumes: The volumes to compute for T1 scans.
        is_fmri: Whether the files are fMRI runs.
        validate_cohort: Called after screening, to fail before the slow steps, and at the end.
    """
    screening: ScreeningResult[PreprocessedCohort]
    if is_fmri:
        from adx.preprocess.fmri.runner import screen_fmri_cohort

        screening = screen_fmri_cohort(table, config.preprocess, config.fmri, config.atlas)
    else:
        screening = screen_cohort(table, config.preprocess, volumes)
    if validate_cohort and screening.cohort:
        validate_cohort(screening.cohort)
    preprocessed = screening.finish_preprocessing()
    if validate_cohort:
        validate_cohort(preprocessed)
    return preprocessed


def _is_time_series(path: str) -> bool:
    try:
        return is_table(path) or nib.load(path).shape[3] > 1  # type: ignore[attr-defined]
    except Exception:  # A 3D image, or an unreadable file that preprocessing will report.
        return False
