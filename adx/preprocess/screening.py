"""Input validation of every file, which detects unusable scans before the slow steps start."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

import loky

from adx.console import track_progress
from adx.errors import InputError
from adx.imaging.errors import ScanError
from adx.preprocess.cache import get_cache_directory
from adx.preprocess.jobs import QcResults, ScanQcResult, collect_qc_result
from adx.storage.checksums import get_or_build_directory

MAX_THREAD_COUNT = 8


def screen_jobs[Job](
    screen_job: Callable[[Job], ScanQcResult], jobs: Mapping[int, Job]
) -> QcResults:
    """Screen jobs in threads, which suffice because decompression dominates the time.

    Args:
        screen_job: Returns the QC result of one job, or raises ScanError.
        jobs: The jobs by row.
    """

    def get_result(job: Job) -> ScanQcResult:
        try:
            return screen_job(job)
        except ScanError as error:
            return ScanQcResult().record_error(error)
        except (InputError, OSError):  # A template or cache error.
            raise
        except Exception:  # A worker retries the job, and a crash there excludes only this scan.
            return ScanQcResult()

    pool = ThreadPoolExecutor(min(loky.cpu_count(), MAX_THREAD_COUNT))
    try:
        results = track_progress("Checking files", pool.map(get_result, jobs.values()), len(jobs))
        return dict(zip(jobs, results, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)


def run_cached_screening(
    validate_scan: Callable[[ScanQcResult], object], key: str | None
) -> ScanQcResult:
    """Return the screening result of one scan.

    Args:
        validate_scan: Fills in an empty result. A ScanError that it raises is recorded there.
        key: The cache key; None disables caching.
    """
    if key is None:
        return collect_qc_result(validate_scan)
    directory = get_cache_directory("screened", key)
    get_or_build_directory(directory, lambda path: collect_qc_result(validate_scan).save(path))
    return ScanQcResult.load(directory)
