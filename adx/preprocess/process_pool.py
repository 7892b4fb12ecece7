"""A pool of single-threaded worker processes, in which a crash fails only one job."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from typing import Any

import loky

WORKER_ENVIRONMENT = {
    # ANTs is deterministic only with one thread and a seed, both set before it is imported.
    "ANTS_RANDOM_SEED": "1",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    # Otherwise glibc returns each large array to the kernel, and the next one causes page faults.
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**31),
    "PYTHONSAFEPATH": "1",
}
IDLE_TIMEOUT_SECONDS = 20
"""An idle worker exits after this time, so a killed run leaves no orphan processes."""


def run_in_workers[Job](
    function: Callable[[Job], object], jobs: Sequence[Job], worker_count: int | None = None
) -> Iterator[tuple[Job, BaseException | None]]:
    """Run jobs in parallel. A job that is killed or runs out of memory is retried once, alone.

    Args:
        function: Called with each job.
        jobs: Picklable arguments of `function`.
        worker_count: The number of processes; None for one per CPU.

    Yields:
        Each job on completion, with its exception or None.
    """
    retries = []
    for job, error in _run_jobs(function, jobs, worker_count or loky.cpu_count()):
        if isinstance(error, loky.BrokenProcessPool | MemoryError):
            retries.append(job)
        else:
            yield job, error
    yield from _run_jobs(function, retries, 1)


def _run_jobs[Job](
    function: Callable[[Job], object], jobs: Sequence[Job], worker_count: int
) -> Iterator[tuple[Job, BaseException | None]]:
    pending = list(reversed(jobs))
    # An executor fails all its jobs when one of its processes dies, so each has one process.
    executors = [_create_executor() for _ in range(min(worker_count, len(jobs)))]
    idle_indices = list(range(len(executors)))
    running: dict[Future[object], tuple[Job, int]] = {}

    @_enable_safe_path()
    def submit_job(job: Job, index: int) -> Future[object]:
        try:
            return executors[index].submit(function, job)
        except loky.BrokenProcessPool:
            executors[index].shutdown()
            executors[index] = _create_executor()
            return executors[index].submit(function, job)

    try:
        while pending or running:
            while pending and idle_indices:
                job, index = pending.pop(), idle_indices.pop()
                running[submit_job(job, index)] = job, index
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, index = running.pop(future)
                idle_indices.append(index)
                yield job, future.exception()
    finally:
        for executor in executors:
            executor.shutdown(kill_workers=True)


def _create_executor() -> Any:
    with _enable_safe_path():
        return loky.ProcessPoolExecutor(1, timeout=IDLE_TIMEOUT_SECONDS, env=WORKER_ENVIRONMENT)


@contextmanager
def _enable_safe_path() -> Iterator[None]:
    """Stop loky's subprocesses from importing from the working directory, which is untrusted."""
    was_set = "PYTHONSAFEPATH" in os.environ
    os.environ.setdefault("PYTHONSAFEPATH", "1")
    try:
        yield
    finally:
        if not was_set:
            os.environ.pop("PYTHONSAFEPATH", None)
