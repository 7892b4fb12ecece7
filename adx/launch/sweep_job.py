"""Run one sweep job in isolation: any failure becomes a stored result instead of an exception."""

import os
import traceback
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count
from pathlib import Path

import loky
from filelock import BaseFileLock, FileLock, Timeout
from hydra.conf import HydraConf
from omegaconf import OmegaConf

from adx.errors import InputError, translate_disk_errors
from adx.preprocess.process_pool import IDLE_TIMEOUT_SECONDS
from adx.runs.sweep_status import JobResult, SweepStatusStore


@dataclass(frozen=True)
class JobFailure:
    """The error message of a job, and the exit code of `adx` for that job alone."""

    message: str
    status: int = 1


def run_sweep_job(
    hydra_config: HydraConf, function: Callable[[str], Path], settings: str = ""
) -> None:
    """Run a job, and store its result in the sweep directory.

    Args:
        hydra_config: The job's `hydra` node.
        function: Runs the job, given its `JobResult.settings`, and returns its run directory.
        settings: Replaces the overrides that distinguish the job within its sweep.
    """
    store, index = SweepStatusStore(Path(hydra_config.sweep.dir)), hydra_config.job.num
    sweep_overrides = OmegaConf.load(store.directory / "multirun.yaml").hydra.overrides.task
    shared = OmegaConf.to_container(sweep_overrides) or []
    overrides = hydra_config.overrides.task
    swept = [item for item in overrides if item not in shared and not item.startswith("outputs=")]
    job = JobResult(index, settings or " ".join(swept).replace("\\", ""))
    value = run_isolated(hydra_config, partial(function, job.settings))
    if isinstance(value, JobFailure):
        return store.write_result(replace(job, message=value.message, status=value.status))
    return store.write_result(replace(job, run=value))


def run_isolated[Value](
    hydra_config: HydraConf, function: Callable[[], Value]
) -> Value | JobFailure:
    """Return the value of a job, or its failure.

    Args:
        hydra_config: The job's `hydra` node. Under the joblib launcher, it runs in a subprocess.
        function: Runs the job.
    """
    store = SweepStatusStore(Path(hydra_config.sweep.dir))
    log_path = store.get_log_path(hydra_config.job.num)
    if hydra_config.runtime.choices["hydra/launcher"] != "joblib":
        return _capture_failure(function, log_path)
    try:
        return _get_executor(store.directory).submit(_run_logged, function, log_path).result()
    except loky.BrokenProcessPool:
        return JobFailure("Its process was killed. If memory ran out, lower hydra.launcher.n_jobs.")


def _capture_failure[Value](function: Callable[[], Value], log_path: Path) -> Value | JobFailure:
    try:
        with translate_disk_errors():
            return function()
    except InputError as error:
        return JobFailure(str(error), error.status)
    except Exception as error:
        with log_path.open("a", encoding="utf-8") as stream:
            traceback.print_exc(file=stream)
        return JobFailure(f"{type(error).__name__}: {error}\nThe traceback is in {log_path}.")


def _run_logged[Value](function: Callable[[], Value], log_path: Path) -> Value | JobFailure:
    stream = log_path.open("a", buffering=1, encoding="utf-8")
    with stream, redirect_stdout(stream), redirect_stderr(stream):
        return _capture_failure(function, log_path)


def _get_executor(sweep_directory: Path) -> loky.Executor:
    """Return this worker's subprocess. joblib would abort all jobs if the worker itself died."""
    # joblib sets each worker's thread count. Preprocessing uses the same number of processes.
    core_count = os.environ.get("OMP_NUM_THREADS", str(loky.cpu_count()))
    worker_index, _ = _acquire_worker_index(sweep_directory)
    environment = {"ADX_WORKER": str(worker_index), "LOKY_MAX_CPU_COUNT": core_count}
    return loky.get_reusable_executor(1, timeout=IDLE_TIMEOUT_SECONDS, env=environment)


@cache
def _acquire_worker_index(sweep_directory: Path) -> tuple[int, BaseFileLock]:
    """Return the lowest free worker index, and the lock that reserves it for this process."""
    for index in count():
        with suppress(Timeout):
            (lock := FileLock(sweep_directory / f".worker-{index}.lock")).acquire(blocking=False)
            break
    return index, lock
