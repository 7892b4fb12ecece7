"""Store the result of each sweep job in the sweep directory, which all cluster nodes can read."""

import json
import os
import shutil
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from adx.errors import InputError
from adx.storage.atomic import write_file
from adx.storage.hashing import compute_digest

_RESULTS_DIRECTORY = ".outcomes"
_IDENTITY_FILE = ".sweep"


@dataclass(frozen=True)
class JobResult:
    """The result of one sweep job. The field names are the stored JSON keys.

    Attributes:
        job: Hydra's job index.
        settings: The overrides that distinguish the job within its sweep.
        message: The error message, if the job failed.
        status: The exit code of `adx` for this job alone.
        run: The run directory, if the job succeeded.
    """

    job: int
    settings: str
    message: str = ""
    status: int = 0
    run: Path | None = None

    def __str__(self) -> str:
        overrides = f" ({self.settings})" if self.settings else ""
        if self.status:
            return f"adx: Job {self.job} failed{overrides}. {self.message}"
        return f"Job {self.job} is done{overrides}: {self.run}"


@dataclass(frozen=True)
class SweepStatusStore:
    """The job results and logs in a sweep directory."""

    directory: Path

    def clear_results(self) -> None:
        """Delete the job results of an earlier sweep in the same directory."""
        shutil.rmtree(self.directory / _RESULTS_DIRECTORY, ignore_errors=True)

    def write_identity(self, overrides: Sequence[str], scope: Path | None = None) -> None:
        """Store the input of `read_sweep_id`: a digest of a directory and of `overrides`.

        Args:
            overrides: Distinguish the sweeps within that directory.
            scope: The directory, if it is not the sweep's. A search's outlasts its command.
        """
        identity = compute_digest(str((scope or self.directory).resolve()), sorted(overrides))
        write_file(self.directory / _IDENTITY_FILE, identity)

    def read_sweep_id(self) -> str:
        """Return 8 hex digits, which change if another command reuses the directory."""
        path = self.directory / _IDENTITY_FILE
        identity = path.read_text("latin-1") if path.is_file() else self.directory.resolve().name
        return compute_digest(identity)[:8]

    def get_log_path(self, job_index: int) -> Path:
        """Return the path of a job's log file, creating its parent directory."""
        (self.directory / "logs").mkdir(parents=True, exist_ok=True)
        return self.directory / "logs" / f"{job_index}.txt"

    def write_result(self, result: JobResult) -> None:
        """Store `result` with a relative run path, so the sweep and its runs can move together."""
        run = result.run and os.path.relpath(result.run.resolve(), self.directory.resolve())
        path = self.directory / _RESULTS_DIRECTORY / f"{result.job}.json"
        write_file(path, json.dumps(asdict(result) | {"run": run}))

    def read_results(self) -> list[JobResult]:
        """Return the stored results, by increasing job index."""
        paths = self.directory.glob(f"{_RESULTS_DIRECTORY}/*.json")
        return sorted(map(self._read_result, paths), key=lambda result: result.job)

    def get_overrides_by_run(self) -> dict[Path, str]:
        """Return the distinguishing overrides of each successful job, by run directory."""
        return {result.run: result.settings for result in self.read_results() if result.run}

    def list_run_directories(self) -> list[Path]:
        """Return the distinct run directories of the successful jobs."""
        return list(self.get_overrides_by_run())

    def _read_result(self, path: Path) -> JobResult:
        try:
            result = JobResult(**json.loads(path.read_bytes()))
            run = result.run and (self.directory / result.run).resolve()
            return replace(result, job=int(result.job), run=run)
        except (ValueError, TypeError):
            raise InputError(f"{path} is corrupt. Delete it, and name that job's run.") from None
