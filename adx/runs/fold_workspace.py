"""Lock, stage and commit folds, so that several processes can train the folds of one run."""

import shutil
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from adx.console import console
from adx.runs.manifest import get_output_directory
from adx.runs.results import FoldResults
from adx.storage.atomic import fsync_file
from adx.storage.checksums import CHECKSUMS_FILE, write_checksums


@dataclass(frozen=True)
class FoldWorkspace:
    """The hidden working directory of an unfinished fold."""

    fold: FoldResults

    @property
    def directory(self) -> Path:
        """`.fold-<index>` in the run directory."""
        return self.fold.run_directory / f".{self.fold.directory.name}"

    @property
    def checkpoint_directory(self) -> Path:
        """Holds the training checkpoints, which persist across interruptions."""
        return self.directory / "checkpoints"

    @property
    def staging_directory(self) -> Path:
        """Empty at the start of each attempt, and renamed to the fold directory on commit."""
        return self.directory / "results"

    def reset_staging(self) -> None:
        """Delete the staged files of an earlier attempt."""
        shutil.rmtree(self.staging_directory, ignore_errors=True)
        self.staging_directory.mkdir(parents=True)

    def commit_results(self) -> None:
        """Checksum and fsync the staged files, and publish them with one atomic rename."""
        staging = self.staging_directory
        files = list(filter(Path.is_file, staging.rglob("*")))
        # Maps and HTML pages show subjects. They get no fold checksum, so users can delete them.
        write_checksums(staging, [f for f in files if f.parent == staging and f.suffix != ".html"])
        files.append(staging / CHECKSUMS_FILE)
        for file in files:
            fsync_file(file)
        get_output_directory(staging).record_files(files)
        staging.rename(self.fold.directory)
        shutil.rmtree(self.directory, ignore_errors=True)


def acquire_pending_folds(folds: Sequence[FoldResults]) -> Iterator[FoldWorkspace]:
    """Yield a workspace for each unfinished fold, holding its file lock until the next iteration.

    Folds that another process has locked are retried last, blocking.
    """
    queue = deque((FoldWorkspace(fold), False) for fold in folds)
    while queue:
        workspace, is_retry = queue.popleft()
        fold = workspace.fold
        if is_retry:
            console.print(f"Another adx process is training fold {fold.index}. Waiting for it.")
        try:
            lock = FileLock(f"{workspace.directory}.lock").acquire(blocking=is_retry)
        except Timeout:
            queue.append((workspace, True))
            continue
        with lock:
            if not fold.directory.exists():
                workspace.reset_staging()
                yield workspace
