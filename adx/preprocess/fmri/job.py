"""The preprocessing job of one run, from its file to the cached series that a model reads."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path

import numpy as np

from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.fingerprints import compute_fingerprint
from adx.imaging.image import Array
from adx.preprocess import cache, jobs
from adx.preprocess.fmri import confounds, sidecars
from adx.preprocess.fmri.cleaning import check_run_length, clean_series, lacks_low_frequencies
from adx.preprocess.fmri.config import FmriConfig
from adx.preprocess.fmri.extraction import BoldSource
from adx.preprocess.fmri.regions import RegionSignals, read_series
from adx.preprocess.fmri.registration import check_bold_registration
from adx.preprocess.jobs import ScanQcResult
from adx.preprocess.screening import run_cached_screening
from adx.storage.checksums import get_or_build_directory
from adx.storage.hashing import compute_digest
from adx.tabular.csv_io import escape_cell
from adx.tabular.formatting import format_name_list

VERSION = 2
"""Increment this whenever the same files and configuration would give different series."""

SERIES_TABLE_FILE = "series.tsv"
SERIES_ARRAYS_FILE = "series.npz"
NON_STEADY_STATE_VOLUME_COUNT = 10
WARNING_DISPLACEMENT_MM = 0.5


@dataclass(frozen=True)
class SeriesTable:
    """A run that is stored as a table of region time series.

    Attributes:
        path: The table file.
        atlas_names: The names of all the atlas's regions.
        selected_names: The names of the regions to use.
    """

    path: str
    atlas_names: Sequence[str]
    selected_names: Sequence[str]


@dataclass(frozen=True)
class FmriJob:
    """The inputs for preprocessing one run.

    Attributes:
        source: The run.
        confounds: The path of its confounds table, or empty.
        repetition_time: In seconds, from the cohort table; NaN to read it from the run's files.
        fmri: The configuration.
    """

    source: BoldSource | SeriesTable
    confounds: str
    repetition_time: float
    fmri: FmriConfig

    @property
    def path(self) -> str:
        return self.source.path

    @property
    def drop_count(self) -> int:
        """The number of leading volumes to discard."""
        default = NON_STEADY_STATE_VOLUME_COUNT if isinstance(self.source, BoldSource) else 0
        return default if self.fmri.drop is None else self.fmri.drop

    @cached_property
    def cache_directory(self) -> Path:
        """The cache directory of the result."""
        if isinstance(source := self.source, BoldSource):
            source_key: object = source.cache_directory.name
        else:
            digests = jobs.compute_image_digests(source.path)
            timing = sidecars.read_sidecar_timing(Path(source.path))
            source_key = digests, timing, source.atlas_names, source.selected_names
        confounds_key = jobs.compute_image_digests(self.confounds, ExclusionReason.CONFOUNDS)
        key = source_key, confounds_key, self.repetition_time, repr(self.fmri)
        return cache.get_cache_directory("series", VERSION, *key)

    def write_cache_entry(self) -> None:
        """Write the run's series, or the reason for its exclusion, to the cache."""

        def write_result(directory: Path) -> None:
            jobs.collect_qc_result(partial(_write_series, self, directory)).save(directory)

        get_or_build_directory(self.cache_directory, write_result)

    def screen_inputs(self) -> ScanQcResult:
        """Return the result of the checks on a BOLD image that precede realignment."""
        return run_cached_screening(self._check_inputs, self.cache_directory.name)

    def _check_inputs(self, result: ScanQcResult) -> None:
        assert isinstance(self.source, BoldSource)
        image, file_time, result.warnings = self.source.read_run()
        volume_count = image.data.shape[3]
        repetition_time = sidecars.select_repetition_time(self.repetition_time, file_time)
        check_run_length(volume_count, self.drop_count, repetition_time, self.fmri)
        self.source.read_user_mask(image.like(image.data[..., 0]))
        if self.confounds:
            confounds.read_confounds(Path(self.confounds), volume_count, self.fmri.confounds)


def _load_signals(job: FmriJob, result: ScanQcResult, directory: Path) -> RegionSignals:
    source, path = job.source, Path(job.path)
    if isinstance(source, BoldSource):
        signals = source.extract_signals()
        shutil.copy(source.cache_directory / jobs.THUMBNAIL_FILE, directory)
        result.scores |= signals.scores
        result.warnings += check_bold_registration(signals.scores, source.aligned)
    else:
        signals = read_series(path, source.atlas_names, source.selected_names, job.fmri.rows)
        candidates = {"sidecar": sidecars.read_sidecar_timing(path).get("RepetitionTime")}
        signals.repetition_time, signals.warnings = sidecars.resolve_repetition_time(candidates)
    result.warnings += signals.warnings
    if job.confounds:
        path, volume_count = Path(job.confounds), len(signals.values)
        signals.confounds |= confounds.read_confounds(path, volume_count, job.fmri.confounds)
    return signals


def _write_series(job: FmriJob, directory: Path, result: ScanQcResult) -> None:
    """Clean a run's signals, write them to `directory`, and record their quality in `result`."""
    signals = _load_signals(job, result, directory)
    fmri, values, names = job.fmri, signals.values, np.array(signals.names)
    input_time = sidecars.select_repetition_time(job.repetition_time, signals.repetition_time)
    result.scores["volumes"] = len(values)
    if np.isfinite(input_time):
        result.scores["repetition_time"] = input_time
    check_run_length(len(values), job.drop_count, input_time, fmri)
    displacements = confounds.compute_framewise_displacement(signals.confounds)[job.drop_count :]
    requested = fmri.confounds if signals.confounds else ()
    if isinstance(job.source, BoldSource) and job.source.aligned and not job.confounds:
        requested = tuple(name for name in requested if name in signals.confounds)
        result.warnings.append("No table of confounds was found, so motion is not regressed out.")
    regressors = confounds.select_regressors(signals.confounds, requested)
    series = clean_series(values, regressors, job.drop_count, input_time, fmri).astype(np.float32)

    output_time = fmri.repetition_time or input_time
    path = directory / SERIES_ARRAYS_FILE
    np.savez(path, series=series, names=names, moves=displacements, repetition_time=output_time)
    _write_tsv(directory / SERIES_TABLE_FILE, dict(zip(signals.names, series.T, strict=True)))
    if isinstance(job.source, BoldSource):
        _write_tsv(directory / "confounds.tsv", signals.confounds)
    series_digest = sha256(series.tobytes()).hexdigest()
    result.content_digest = compute_digest(series_digest, signals.names, output_time)
    result.fingerprint = compute_fingerprint(series[:, names.argsort(), None])
    if displacements.size:
        _check_motion(displacements, fmri, result)
    _check_regions(series, names, fmri, result)


def _check_motion(displacements: Array, fmri: FmriConfig, result: ScanQcResult) -> None:
    mean_mm = float(displacements.mean())
    result.scores |= {"mean_motion": mean_mm, "most_motion": float(displacements.max())}
    message = f"The mean framewise displacement is {mean_mm:.2f} mm."
    if mean_mm > fmri.most_motion:
        raise ScanError(ExclusionReason.MOTION, f"{message} To include it, raise fmri.most_motion.")
    if mean_mm > WARNING_DISPLACEMENT_MM:
        result.warnings.append(message)


def _check_regions(series: Array, names: Array, fmri: FmriConfig, result: ScanQcResult) -> None:
    is_empty = ~series.any(axis=0)
    message = f"Empty or constant: {format_name_list(names[is_empty].tolist())}."
    if is_empty.mean() > fmri.most_dead or is_empty.all():
        message += " To include the run, raise fmri.most_dead."
        raise ScanError(ExclusionReason.EMPTY_REGIONS, message)
    if is_empty.any():
        result.warnings.append(f"{message} Such a region is set to zero.")
    if lacks_low_frequencies(series[:, ~is_empty]):
        result.warnings.append("The series seem high-pass filtered, which empties the band a4.")


def _write_tsv(path: Path, columns: Mapping[str, Array]) -> None:
    """Write numeric columns, with the header escaped against formula injection."""
    header = "\t".join(escape_cell(" ".join(name.split())) for name in columns)
    values = np.column_stack(list(columns.values()))
    np.savetxt(path, values, "%.6g", "\t", header=header, comments="", encoding="utf-8")
