"""Preprocessing of a cohort of fMRI runs: the job of each run, then the checks across runs."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import pandas as pd

from adx.cohort.schema import build_cohort_table, select_included_scans
from adx.console import track_progress
from adx.errors import InputError
from adx.imaging.atlas import Atlas
from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array
from adx.imaging.template import Template
from adx.preprocess.fmri import sidecars
from adx.preprocess.fmri.config import FmriConfig
from adx.preprocess.fmri.copies import find_copied_runs
from adx.preprocess.fmri.extraction import BoldSource
from adx.preprocess.fmri.job import SERIES_ARRAYS_FILE, SERIES_TABLE_FILE, FmriJob, SeriesTable
from adx.preprocess.fmri.regions import select_atlas_regions
from adx.preprocess.jobs import QcResults, ScanQcResult
from adx.preprocess.pipeline import PreprocessingPipeline
from adx.preprocess.results import PreprocessedCohort, add_qc_columns
from adx.preprocess.runner import JobQueue, ScreeningResult, preprocess_cohort
from adx.preprocess.screening import screen_jobs
from adx.scans import Series, is_same_repetition_time
from adx.tabular.formatting import format_name_list
from adx.tabular.matrix import is_table


@dataclass(frozen=True)
class PreprocessedFmriCohort(PreprocessedCohort):
    """A cohort of runs after preprocessing. `table.prepared` is the path of each run's series.

    Attributes:
        fmri: The configuration.
        arrays: By row, for each run that was cleaned: `series`, shape (samples, regions); the
            region `names`; `repetition_time` in seconds; and `moves`, the framewise displacement
            in mm.
        t1_cache_directories: By row, the cache directory of the T1 scan used for registration.
    """

    fmri: FmriConfig
    arrays: Mapping[int, Mapping[str, Array]]
    t1_cache_directories: Mapping[int, Path]

    @cached_property
    def series(self) -> Series:
        """The series of the included runs."""
        runs = [self.arrays[row] for row in select_included_scans(self.table).index]
        names = tuple(runs[0]["names"].tolist()) if runs else ()
        values = np.array([run["series"] for run in runs], np.float32)
        times = np.array([run["repetition_time"] for run in runs], np.float64)
        return Series(values.reshape(len(runs), self.fmri.samples, len(names)), names, times)

    def find_duplicates(self) -> Iterator[tuple[int, int]]:
        """Yield pairs of included rows with one recording and different subjects or labels."""
        table = select_included_scans(self.table)
        group_ids = (table.subject + "\n" + table.label).to_numpy()
        for first, second in find_copied_runs(self.series.values, group_ids):
            yield table.index[first], table.index[second]

    def get_t1_cache_directories(self) -> Mapping[int, Path]:
        """Return the cache entry of the T1 scan of each row that has one."""
        return self.t1_cache_directories


def screen_fmri_cohort(
    table: pd.DataFrame, pipeline: PreprocessingPipeline, fmri: FmriConfig, atlas: Atlas
) -> ScreeningResult[PreprocessedFmriCohort]:
    """Read and validate each included BOLD image. An error excludes only its run.

    Args:
        table: A cohort table, optionally with the columns `confounds`, `t1` and `tr`.
        pipeline: The template, and the preprocessing of T1 scans.
        fmri: The preprocessing of runs.
        atlas: The regions to extract.

    Raises:
        InputError: If the atlas is unusable, or the space of an image is unknown.
    """
    runs = select_included_scans(table)
    runs = runs.reindex(columns=runs.columns.union(["confounds", "t1", "tr"])).astype(object)
    runs = runs.fillna({"confounds": "", "t1": ""})
    jobs = _build_jobs(runs, pipeline, fmri, atlas)
    image_jobs = {row: job for row, job in jobs.items() if isinstance(job.source, BoldSource)}
    screened = screen_jobs(FmriJob.screen_inputs, image_jobs) if len(image_jobs) > 1 else {}
    failures = {row: result for row, result in screened.items() if result.excluded}
    results = {row: screened.get(row, ScanQcResult()) for row in jobs}
    cohort = PreprocessedCohort(add_qc_columns(table, results, {}, ""), pipeline, results, {})
    run_jobs = partial(_run_jobs, table, pipeline, fmri, jobs, runs.t1, failures)
    return ScreeningResult(cohort if screened else None, run_jobs)


def _run_jobs(
    table: pd.DataFrame,
    pipeline: PreprocessingPipeline,
    fmri: FmriConfig,
    jobs: dict[int, FmriJob],
    t1_paths: pd.Series,
    failures: QcResults,
) -> PreprocessedFmriCohort:
    """Run the jobs that passed screening, then apply the checks across runs."""
    jobs = {row: job for row, job in jobs.items() if row not in failures}
    t1_entries, t1_errors = _attach_t1_scans(jobs, t1_paths, pipeline)
    table_jobs = [job for job in jobs.values() if isinstance(job.source, SeriesTable)]
    # Processing a table is faster than starting a worker.
    for job in track_progress("Reading series", table_jobs, len(table_jobs)):
        with suppress(ScanError):  # A missing file, which JobQueue records.
            job.write_cache_entry()
    queue = JobQueue(jobs)
    queue.run_pending_jobs(FmriJob.write_cache_entry)
    results, directories = queue.get_qc_results() | failures, queue.get_cache_directories()
    if not fmri.repetition_time:  # Otherwise the jobs have resampled every run.
        _unify_repetition_times(jobs, results, directories, fmri)
    arrays = {}
    for row, directory in directories.items():
        with suppress(FileNotFoundError), np.load(directory / SERIES_ARRAYS_FILE) as archive:
            arrays[row] = dict(archive)
    for row, reason in t1_errors.items():
        results[row].warnings.append(f"Its T1 is unusable ({reason}); it was registered directly.")
    _unify_regions(results, arrays)
    table = add_qc_columns(table, results, directories, SERIES_TABLE_FILE)
    return PreprocessedFmriCohort(table, pipeline, results, directories, fmri, arrays, t1_entries)


def _build_jobs(
    runs: pd.DataFrame, pipeline: PreprocessingPipeline, fmri: FmriConfig, atlas: Atlas
) -> dict[int, FmriJob]:
    """Return each run's job, without its T1 scan, by row."""
    registration = pipeline.registration
    template = registration.template if registration else Template(image=None, mask=None)
    regions, atlas_names = select_atlas_regions(atlas, fmri), [*atlas.region_names.values()]
    selected_names, jobs = [*regions.values()], {}
    for row, run in runs.iterrows():
        path, confounds = Path(run["path"]), run["confounds"]
        source: BoldSource | SeriesTable = SeriesTable(run["path"], atlas_names, selected_names)
        # No confounds file is looked up for a table: one derived from fMRIPrep is already denoised.
        if not is_table(run["path"]):
            confounds = confounds or sidecars.find_confounds_file(path)
            source = BoldSource(
                path=run["path"],
                axes=run["axes"],
                mask=run["mask"] or sidecars.find_mask_file(path),
                aligned=_is_aligned(path, pipeline, fmri, atlas),
                t1=None,
                template=template,
                atlas=replace(atlas),  # A copy has no cached voxels to send to the worker.
                regions=regions,
            )
        jobs[row] = FmriJob(source, confounds, float(run["tr"]), fmri)
    return jobs


def _is_aligned(run: Path, pipeline: PreprocessingPipeline, fmri: FmriConfig, atlas: Atlas) -> bool:
    if "_space-MNI" in run.name:  # As in the names of fMRIPrep's outputs.
        return True
    if fmri.aligned is not None:
        return fmri.aligned
    if not (pipeline.registration or atlas.trust_headers):
        raise InputError(
            f"With preprocess={pipeline.name}, the transform from {run} to the template is "
            "unknown. Use preprocess=affine, or add fmri.aligned=true if the runs are realigned "
            "and in MNI space."
        )
    return not pipeline.registration


def _attach_t1_scans(
    jobs: dict[int, FmriJob], t1_paths: pd.Series, pipeline: PreprocessingPipeline
) -> tuple[dict[int, Path], dict[int, str]]:
    """Preprocess the T1 scan of each unaligned image, and add it to the run's item in `jobs`.

    Returns:
        By row, the cache directory of each usable T1 scan, and the exclusion reason of the others.
    """
    sources = {
        row: job.source
        for row, job in jobs.items()
        if t1_paths[row] and isinstance(job.source, BoldSource) and not job.source.aligned
    }
    if not (sources and pipeline.registration):
        return {}, {}
    table = build_cohort_table({"path": t1_paths[row]} for row in sources).set_axis([*sources])
    pipeline = replace(pipeline, keep="brain", filters={}, warped=False)
    cohort = preprocess_cohort(table, pipeline, frozenset({"image"}))
    errors = cohort.table.excluded[cohort.table.excluded != ""].to_dict()
    directories = {row: cohort.cache_directories[row] for row in sources if row not in errors}
    for row, directory in directories.items():
        jobs[row] = replace(jobs[row], source=replace(sources[row], t1=directory))
    return directories, errors


def _unify_regions(results: QcResults, arrays: dict[int, dict[str, Array]]) -> None:
    """Reorder each run's regions to the most common list, or exclude the run if its set differs."""
    runs = {row: run for row, run in arrays.items() if not results[row].excluded}
    counts = Counter(tuple(run["names"].tolist()) for run in runs.values())
    expected = max(counts, key=counts.__getitem__, default=())
    for row, run in runs.items():
        names = run["names"].tolist()
        if difference := sorted(set(names) ^ set(expected)):
            detail = (
                f"It has {len(names)} regions and the cohort {len(expected)}; they differ in "
                f"{format_name_list(difference)}. Export all runs with one atlas."
            )
            results[row].record_error(ScanError(ExclusionReason.OTHER_REGIONS, detail))
        else:
            run["series"] = run["series"][:, [*map(names.index, expected)]]
            run["names"] = np.array(expected)


def _unify_repetition_times(
    jobs: Mapping[int, FmriJob], results: QcResults, directories: dict[int, Path], fmri: FmriConfig
) -> None:
    """Resample each run to the training or the most common repetition time.

    The resampled runs' items in `results` and `directories` are replaced.
    """
    times = {row: results[row].scores.get("repetition_time", np.nan) for row in directories}
    counts = Counter(
        round(time, 3) for row, time in times.items() if time > 0 and not results[row].excluded
    )
    # A tie selects the shorter time, so that no run loses samples.
    most_common = min(counts, key=lambda time: (-counts[time], time), default=None)
    if not (target := fmri.training_repetition_time or most_common):
        return
    source = "training data" if fmri.training_repetition_time else "cohort"
    reference = f"the {source}'s {target:g} s"
    for row, time in times.items():
        if not is_same_repetition_time(time, target):
            job = replace(jobs[row], fmri=replace(fmri, repetition_time=target))
            job.write_cache_entry()  # The region means are cached, so no worker is needed.
            directories[row] = job.cache_directory
            results[row] = ScanQcResult.load(job.cache_directory)
            results[row].warnings.append(
                f"Its repetition time of {time:g} s was resampled to {reference}."
                + f" It has no signal above {0.5 / time:.2g} Hz." * (time > target)
            )
        elif np.isnan(time) and not results[row].excluded:
            results[row].warnings.append(
                f"Its repetition time is unknown, and was assumed to be {reference}. "
                "State it in the cohort table's tr column or in a JSON sidecar."
            )
