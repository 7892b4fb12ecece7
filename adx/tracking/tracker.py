"""Log a run while it trains. Training neither waits for the store nor stops when that fails."""

import os
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from operator import methodcaller
from pathlib import Path

from adx.console import console
from adx.errors import InputError
from adx.runs.results import FoldResults
from adx.tracking import client, sync, worker
from adx.tracking.description import TrackedRun
from adx.tracking.run_logger import EpochMetrics, MlflowRunLogger
from adx.tracking.system_metrics import SystemSampler

_EPOCH_LOG_INTERVAL_SECONDS = 5
_RETRY_DELAY_SECONDS = 60

type _Operation = Callable[[MlflowRunLogger], object]


@dataclass(frozen=True)
class _WorkerContext:
    """What the worker needs to log a run as this process would. `key` identifies the tracker."""

    outputs: Path
    tracked_run: TrackedRun = field(compare=False)
    working_directory: Path = field(default_factory=Path.cwd)
    environment: dict[str, str] = field(default_factory=os.environ.copy, compare=False)
    key: uuid.UUID = field(default_factory=uuid.uuid4)


class Tracker:
    """Logs a run asynchronously, and keeps it marked as pending until the store has all of it.

    Args:
        outputs: The directory of the default store and of the pending entries.
        tracked_run: The run to log.

    Raises:
        InputError: Before any training, if the tracking URI is invalid or the store is newer.
    """

    def __init__(self, outputs: Path, tracked_run: TrackedRun) -> None:
        self._outputs, self._tracked_run = outputs, tracked_run
        self._context = _WorkerContext(outputs, tracked_run)
        self._executor = ThreadPoolExecutor(1)
        self._retry_time = self._next_epoch_log_time = 0.0
        self._entry_path = sync.mark_run_pending(outputs, tracked_run)
        if client.is_safe_to_write(outputs) and not client.is_default_store_missing(outputs):
            try:
                worker.call_in_worker(_get_run_logger, self._context)
            except RuntimeError as error:
                self._pause_logging(error)

    @contextmanager
    def track_fold(self, fold: FoldResults) -> Iterator[Callable[[EpochMetrics], None]]:
        """Yield a callback for the fold's epoch metrics so far, and log the fold at the end."""
        sampler = SystemSampler(fold.run_directory)

        def log_epochs(rows: EpochMetrics) -> None:
            if time.monotonic() > self._next_epoch_log_time:
                self._submit_call(methodcaller("log_epoch_metrics", fold.index, list(rows)))
                sampler.record_sample()
                self._submit_call(methodcaller("log_system_metrics"))
                self._next_epoch_log_time = time.monotonic() + _EPOCH_LOG_INTERVAL_SECONDS

        self._submit_call(methodcaller("set_status", "RUNNING", fold.index))
        try:
            yield log_epochs
        except BaseException as error:
            status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
            self._submit_call(methodcaller("set_status", status, fold.index)).result()
            raise
        sampler.record_sample()
        self._mark_pending()
        self._submit_call(methodcaller("log_fold", fold))

    def finish_run(self) -> None:
        """Log everything that the store lacks, and wait for that."""
        self._mark_pending()
        self._submit_call(partial(sync.sync_run, self._entry_path), force=True).result()

    def _mark_pending(self) -> None:
        with suppress(OSError):  # The first entry remains, and the run may be on another disk.
            sync.mark_run_pending(self._outputs, self._tracked_run)

    def _submit_call(self, operation: _Operation, *, force: bool = False) -> Future[None]:
        """Queue `operation` for the worker. It is dropped during a retry delay, unless `force`."""

        def call_worker() -> None:
            is_due = force or time.monotonic() >= self._retry_time
            if is_due and client.is_safe_to_write(self._outputs):
                try:
                    worker.call_in_worker(_apply_operation, self._context, operation)
                except (InputError, RuntimeError, OSError) as error:
                    self._pause_logging(error)

        return self._executor.submit(call_worker)

    def _pause_logging(self, error: Exception) -> None:
        cause = client.format_store_error(self._outputs, error)
        command = client.format_store_command("track", self._outputs)
        console.print(f"{cause} The run directory has all results, and `{command}` logs them.")
        self._retry_time = time.monotonic() + _RETRY_DELAY_SECONDS


def _apply_operation(context: _WorkerContext, operation: _Operation) -> None:
    operation(_get_run_logger(context))


@lru_cache(maxsize=1)
def _get_run_logger(context: _WorkerContext) -> MlflowRunLogger:
    """Runs in the worker, whose previous run may have had another directory and environment."""
    os.chdir(context.working_directory)
    os.environ.clear()
    os.environ.update(context.environment)
    return MlflowRunLogger(context.outputs, context.tracked_run)
