"""The errors that end a command with one message and no traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_PATH_ERRNOS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EEXIST, errno.ENOTDIR, errno.EISDIR)
_LOCATION_HINT = (
    "Results go to outputs=DIR or --out, the cache to $ADX_CACHE, temporary files to $TMPDIR"
)


class InputError(Exception):
    """An error in the user's input. Its message names the file, the cause and the fix."""

    status = 2


class JobError(Exception):
    """A failure that the input did not cause, such as a cluster job that was killed."""

    status = 1


@contextmanager
def translate_disk_errors() -> Iterator[None]:
    """Convert an OSError for a full disk or an unwritable directory into an InputError."""
    try:
        yield
    except OSError as error:
        cause = f"{f' {error.filename}' if error.filename else ''}: {error.strerror}."
        if error.errno in _DISK_FULL_ERRNOS:
            advice = "Free disk space and run the same command again; finished work is reused."
            raise InputError(f"Cannot write{cause} {advice}\n{_LOCATION_HINT}.") from None
        if error.errno in _PATH_ERRNOS:
            advice = "each must be a writable directory"
            raise InputError(f"Cannot use{cause} {_LOCATION_HINT}; {advice}.") from None
        raise


def check_format_version(path: object, version: int, max_version: int) -> None:
    """Reject data that a later release stored.

    Args:
        path: The file or directory, for the message.
        version: Its stored format version.
        max_version: The latest format version that this release reads.
    """
    if version > max_version:
        raise InputError(
            f"{path} was written by a later version of adx (format {version}; this one reads up to "
            f"{max_version}). Upgrade adx to read it."
        )
