"""The manifest of result files, by which adx preserves a user's edits but never reads them."""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from adx.errors import InputError
from adx.runs.migrations.integrity import is_consistent_with_folds
from adx.storage.output_directory import OutputDirectory, get_alternate_path

MANIFEST_FILE = ".adx-files"


def get_output_directory(directory: Path) -> OutputDirectory:
    """Return the `OutputDirectory` of a run, fold, sweep or `adx prepare` directory."""
    return OutputDirectory(directory, MANIFEST_FILE, ("**/*",), preserve_modified=True)


@contextmanager
def stage_files(directory: Path, inputs: Mapping[str, Path] | None = None) -> Iterator[Path]:
    """Yield a staging directory whose files are moved on exit. Modified files are not replaced.

    Args:
        directory: The destination. If other processes may write to it, the caller holds its lock.
        inputs: Files that the block reads from the staging directory, by their name there.
            They are not moved.
    """
    with get_output_directory(directory).stage_files(complete=False) as staging:
        for name, path in (inputs or {}).items():
            shutil.copyfile(path, staging / name)
        yield staging
        for name in inputs or ():
            (staging / name).unlink()


def get_verified_path(run_directory: Path, name: str) -> Path:
    """Return the path of the unmodified version of a run's file: `name`, or its alternate.

    A format 1 run has no manifest. Its metrics and prediction tables are checked against its
    folds, and its other files are accepted.

    Args:
        run_directory: A run, sweep or `adx prepare` directory.
        name: Relative to `run_directory`, such as `cohort.csv` or `inputs/grid.json`.

    Raises:
        InputError: If the file is missing, or is modified and has no unmodified alternate.
    """
    path = candidate = run_directory / name
    if not path.exists():
        raise InputError(f"{path} is missing. Copy the whole run again.")
    while candidate.exists():
        if select_verified_files(run_directory, [candidate]):
            return candidate
        candidate = get_alternate_path(candidate)
    raise InputError(
        f"{path} has been changed since adx wrote it, so it is not used as a result. Undo the "
        f"change, or repeat the run's command, which preserves it and writes {candidate.name}."
    )


def select_verified_files(directory: Path, files: Iterable[Path]) -> list[Path]:
    """Return the files that adx wrote and that are unmodified.

    Args:
        directory: The run or fold directory that holds the manifest.
        files: Paths within `directory`.
    """
    output = get_output_directory(directory)
    if manifest := output.read_manifest():
        return [file for file in files if output.hash_file(file) in manifest]
    return [file for file in files if is_consistent_with_folds(file, directory)]


def require_unmodified_files(directory: Path, files: Iterable[Path]) -> None:
    """Raise InputError if a file that adx wrote has been modified. Other files are ignored.

    Args:
        directory: The run directory that holds the manifest.
        files: Paths within `directory`.
    """
    output = get_output_directory(directory)
    manifest = output.read_manifest()
    for file in files:
        if output.hash_name(file) in manifest and output.hash_file(file) not in manifest:
            raise InputError(
                f"{file} has been changed since adx wrote it. Undo the change, or move the file "
                "away and repeat the run's command."
            )
