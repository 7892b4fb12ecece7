"""Preprocess a cohort in two phases: fast screening of each file, then the jobs in workers."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from adx.cohort.schema import select_included_scans
from adx.cohort.summary import format_exclusion_lines, format_warning_lines
from adx.console import console, track_progress
from adx.errors import InputError
from adx.imaging.errors import ExclusionReason, ScanError
from adx.preprocess.jobs import IMAGE_FILE, QcResults, ScanJob, ScanQcResult
from adx.preprocess.pipeline import PreprocessingPipeline
from adx.preprocess.process_pool import run_in_workers
from adx.preprocess.results import PreprocessedCohort, PreprocessedT1Cohort, add_qc_columns
from adx.preprocess.screening import screen_jobs
from adx.preprocess.structural import run_scan_job, screen_scan_job
from adx.scans import Volume
from adx.storage.checksums import has_valid_checksums


@dataclass(frozen=True)
class ScreeningResult[Cohort: PreprocessedCohort]:
    """The state between screening and preprocessing, in which a caller can reject the cohort.

    Attributes:
        cohort: The QC results so far; None if at most one scan needed screening.
        run_jobs: Runs the remaining steps and returns the preprocessed cohort.
    """

    cohort: PreprocessedCohort | None
    run_jobs: Callable[[], Cohort]

    def finish_preprocessing(self) -> Cohort:
        """Print the exclusions and warnings from screening, then run the remaining steps."""
        if self.cohort:
            table = self.cohort.table
            lines = format_exclusion_lines(table[table.detail != ""]) + format_warning_lines(table)
            if lines:
                console.print("\n".join(["Continuing, but input validation found:", *lines]))
        return self.run_jobs()


def preprocess_cohort(
    table: pd.DataFrame, pipeline: PreprocessingPipeline, volumes: frozenset[Volume]
) -> PreprocessedT1Cohort:
    """Run both phases without validation between them.

    Args:
        table: The cohort table.
        pipeline: The preprocessing configuration.
        volumes: As for `screen_cohort`.
    """
    return screen_cohort(table, pipeline, volumes).finish_preprocessing()


def screen_cohort(
    table: pd.DataFrame, pipeline: PreprocessingPipeline, volumes: frozenset[Volume]
) -> ScreeningResult[PreprocessedT1Cohort]:
    """Read and validate each included scan that is not cached. An error excludes only its scan.

    Args:
        table: The cohort table.
        pipeline: The preprocessing configuration.
        volumes: The requested volumes. The Jacobians, `ct` and `lesion` are computed only on
            request.
    """
    jobs = {}
    for row, scan in select_included_scans(table).iterrows():
        ct = scan["ct"] if volumes & {"ct", "ct_jacobian"} else ""
        jobs[row] = ScanJob(
            path=scan["path"],
            axes=scan["axes"],
            mask=scan["mask"],
            lesion=scan["lesion"] if "lesion" in volumes else "",
            ct=ct,
            jacobian="jacobian" in volumes,
            ct_jacobian=bool(ct) and "ct_jacobian" in volumes,
            pipeline=pipeline,
        )
    queue = JobQueue(jobs)

    def build_cohort(screened: QcResults) -> PreprocessedT1Cohort:
        results = queue.get_qc_results() | screened
        results = _exclude_grid_mismatches({row: results[row] for row in jobs})
        directories = queue.get_cache_directories()
        qc_table = add_qc_columns(table, results, directories, IMAGE_FILE)
        qc_table = _add_mixed_skull_warnings(qc_table, results)
        return PreprocessedT1Cohort(qc_table, pipeline, results, directories)

    def run_jobs() -> PreprocessedT1Cohort:
        queue.run_pending_jobs(run_scan_job)
        return build_cohort({})

    if len(queue.pending) <= 1:
        return ScreeningResult(None, run_jobs)
    screened = screen_jobs(screen_scan_job, queue.pending)
    for row, result in screened.items():
        if result.excluded:
            queue.mark_done(row)
    return ScreeningResult(build_cohort(screened), run_jobs)


class JobQueue:
    """A cohort's jobs. Each has a `path` and a `cache_directory`.

    Attributes:
        pending: The jobs without a valid cache entry, by row.
    """

    def __init__(self, jobs: Mapping[int, Any]) -> None:
        self._jobs = jobs
        self._results: QcResults = {}
        self._directories: dict[int, Path] = {}
        self.pending = dict(jobs)
        for row, job in track_progress("Reading scans", jobs.items(), len(jobs)):
            try:
                if has_valid_checksums(job.cache_directory):
                    self.mark_done(row)
            except ScanError as error:
                self._mark_failed(row, error)

    def mark_done(self, row: int) -> None:
        """Load the result of `row` from its cache entry, which must exist."""
        self._directories[row] = self.pending.pop(row).cache_directory
        self._results[row] = ScanQcResult.load(self._directories[row])

    def _mark_failed(self, row: int, error: ScanError) -> None:
        del self.pending[row]
        self._results[row] = ScanQcResult().record_error(error)

    def run_pending_jobs(self, run_job: Callable[[Any], None]) -> None:
        """Call `run_job` on each pending job in a worker, printing exclusions as they occur."""
        rows_by_directory = defaultdict(list)
        for row, job in self.pending.items():
            rows_by_directory[job.cache_directory].append(row)
        jobs = [self.pending[rows[0]] for rows in rows_by_directory.values()]
        # Otherwise, concurrent runs that share a cache would all block on the same scan.
        random.SystemRandom().shuffle(jobs)
        title = f"Preparing {len(jobs)} scans"
        # Do not assign the generator to a variable: a traceback would keep its workers alive.
        for job, error in track_progress(title, run_in_workers(run_job, jobs), len(jobs)):
            if isinstance(error, InputError | OSError):  # A template or cache error.
                raise error
            for row in rows_by_directory[job.cache_directory]:
                if error:  # Nothing is cached, so the next run retries the job.
                    self._mark_failed(row, _convert_crash(error))
                else:
                    self.mark_done(row)
            if self.pending and (reason := self._results[row].excluded):
                console.print(f"Excluded {job.path}: {reason}.")

    def get_qc_results(self) -> QcResults:
        """Return the result of each row that is not pending, in table order."""
        return {row: self._results[row] for row in self._jobs if row in self._results}

    def get_cache_directories(self) -> dict[int, Path]:
        """Return the cache entry of each row that has one, in table order."""
        return {row: self._directories[row] for row in self._jobs if row in self._directories}


def _convert_crash(error: BaseException) -> ScanError:
    cause = " ".join(str(error).split())[:200]
    detail = f"{type(error).__name__}: {cause} If memory ran out, set LOKY_MAX_CPU_COUNT lower."
    return ScanError(ExclusionReason.CRASH, detail)


def _exclude_grid_mismatches(results: QcResults) -> QcResults:
    """Return a copy of `results` that excludes the scans that are not on the most common grid."""
    grids = {row: qc.grid for row, qc in results.items() if qc.shape and not qc.excluded}
    counts = Counter(map(str, grids.values()))
    expected = max(grids.values(), key=lambda grid: counts[str(grid)], default=None)
    return results | {
        row: replace(
            results[row],
            excluded=ExclusionReason.OTHER_GRID.value,
            detail=f"Its output grid is {grid}, but the cohort's is {expected}. "
            "Use preprocess=affine for scans that are not aligned yet.",
        )
        for row, grid in grids.items()
        if expected and not grid.is_close_to(expected)
    }


def _add_mixed_skull_warnings(table: pd.DataFrame, results: QcResults) -> pd.DataFrame:
    """Return `table` with a warning on the minority of skull-stripped and whole-head scans."""
    rows = select_included_scans(table).index
    has_skull = pd.Series([results[row].scores.get("has_skull") for row in rows], rows, float)
    if has_skull.nunique() < 2:
        return table
    minority = int(has_skull.mean() < 0.5)
    kinds = ["skull-stripped", "whole-head"]
    message = (
        f" The cohort mixes this {kinds[minority]} scan with {kinds[1 - minority]} scans, and a "
        "model can learn that difference. Set preprocess.keep=brain."
    )
    is_minority = has_skull.reindex(table.index) == minority
    warnings = table.warning.mask(is_minority, (table.warning + message).str.strip())
    return table.assign(warning=warnings)
