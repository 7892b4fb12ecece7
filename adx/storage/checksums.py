"""Write and verify a directory's `checksums.json`, which detects corrupt files before use."""

import json
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock

from adx.storage.atomic import fsync_file, remove_stale_temporary_files, write_atomically
from adx.storage.hashing import SMALL_FILE_BYTES, compute_file_digest

CHECKSUMS_FILE = "checksums.json"


def write_checksums(directory: Path, files: Iterable[Path]) -> None:
    """Write the checksums of `files`, which are direct children of `directory`.

    Args:
        directory: Receives `checksums.json`.
        files: The files to hash. They are recorded by name only.
    """
    checksums = {}
    for file in sorted(files):
        if file.stat().st_size > SMALL_FILE_BYTES:
            fsync_file(file)  # Its digest is cached, so it must survive a power failure.
        checksums[file.name] = compute_file_digest(file)
    (directory / CHECKSUMS_FILE).write_text(json.dumps(checksums))


def find_corrupt_file(directory: Path) -> Path | None:
    """Return a checksummed file in `directory` that is missing or modified, or None."""
    try:
        checksums = dict(json.loads((directory / CHECKSUMS_FILE).read_bytes()))
    except (OSError, ValueError, TypeError):
        return directory / CHECKSUMS_FILE
    for name, checksum in checksums.items():
        file = directory / Path(str(name)).name
        if not file.is_file() or compute_file_digest(file) != checksum:
            return file
    return None if checksums else directory / CHECKSUMS_FILE


def has_valid_checksums(directory: Path) -> bool:
    """Return whether `directory` exists and all its files match their checksums."""
    return find_corrupt_file(directory) is None


def get_or_build_directory(directory: Path, build: Callable[[Path], object]) -> Path:
    """Return `directory`, building it atomically if it is absent or corrupt.

    Args:
        directory: The result. Concurrent callers wait on its lock while one builds it.
        build: Writes the files into the empty directory that it is given.
    """
    if has_valid_checksums(directory):
        return directory
    directory.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(directory.with_name(f"{directory.name}.lock")):
        if not has_valid_checksums(directory):
            shutil.rmtree(directory, ignore_errors=True)
            remove_stale_temporary_files(directory)
            with write_atomically(directory) as temporary_path:
                temporary_path.mkdir()
                build(temporary_path)
                write_checksums(temporary_path, temporary_path.iterdir())
    return directory
