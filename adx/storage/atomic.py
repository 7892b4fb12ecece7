"""Atomic writes and temporary directories."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from adx.storage.hashing import compute_digest

TEMPORARY_PREFIX = ".partial-"


def fsync_file(file: Path) -> None:
    """Flush `file` to disk. A network file system may report a full disk only at this point."""
    with file.open("r+b") as stream:
        os.fsync(stream)


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, and rename it to `target` on success.

    A file replaces an existing one. A directory that another process completed first is retained.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    path = Path(tempfile.mkdtemp(prefix=_get_prefix(target), dir=target.parent), target.name)
    try:
        yield path
        if path.is_file():
            fsync_file(path)
        try:
            path.replace(target)
        except OSError:
            if not (target.is_dir() and path.is_dir()):
                raise
    except OSError as error:
        if error.errno:  # A failed write does not name its file.
            error.filename = error.filename or str(target)
        raise
    finally:
        shutil.rmtree(path.parent, ignore_errors=True)


def write_file(target: Path, content: str | bytes) -> None:
    """Replace the file `target` atomically with `content`; text is encoded as UTF-8.

    Args:
        target: The destination. Its parent directories are created.
        content: The complete content of the file.
    """
    with write_atomically(target) as path:
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def remove_stale_temporary_files(path: Path, *, within: bool = False) -> None:
    """Remove the temporary directories of killed writers. The caller holds the lock of `path`.

    Args:
        path: The target of `write_atomically`.
        within: Treats `path` as a directory, and cleans up after all targets in it.
    """
    directory, prefix = (path, TEMPORARY_PREFIX) if within else (path.parent, _get_prefix(path))
    for stale_directory in directory.glob(f"{prefix}*"):
        shutil.rmtree(stale_directory, ignore_errors=True)


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a directory for a program that ignores write errors, and raise if the disk is full."""
    with tempfile.TemporaryDirectory() as name:
        try:
            yield Path(name)
        finally:
            write_file(Path(name, "free-space-probe"), bytes(2**16))


def _get_prefix(target: Path) -> str:
    return f"{TEMPORARY_PREFIX}{compute_digest(target.name)[:8]}-"
