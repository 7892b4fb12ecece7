"""Fault injection helpers, importable by the subprocesses that tests start."""

import os
import resource
import signal
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from adx.methods.baselines.logistic import AgeBaseline

CORRUPTIONS = ("truncated", "zeroed", "flipped", "missing")


def kill_process():
    """Send SIGKILL to the current process."""
    os.kill(os.getpid(), signal.SIGKILL)


@dataclass(kw_only=True)
class FailingBaseline(AgeBaseline):
    """An age baseline whose `fit` fails on request.

    Attributes:
        failure_mode: "raise" raises an exception and "kill" kills the process. With any other
            value the fit succeeds.
    """

    failure_mode: str

    def fit(self, train, validation, context):
        if self.failure_mode == "raise":
            raise ZeroDivisionError("injected")
        if self.failure_mode == "kill":
            kill_process()
        return super().fit(train, validation, context)


def train_until_killed(arguments, environment, file_name, write_count):
    """Run adx, and SIGKILL the process during a file write.

    Args:
        arguments: The command line of adx.
        environment: The environment variables to set first.
        file_name: The name of the file whose writes are counted.
        write_count: The write that is interrupted, counted from 1.
    """
    from adx.cli import main
    from adx.training import checkpoint

    os.environ.update(environment)
    checkpoint.MAX_CHECKPOINT_TIME_FRACTION = 1e9
    written_paths, original_open = [], Path.open

    def open_with_partial_write(path, mode="r", *args, **kwargs):
        written_paths.extend([path] * (path.name == file_name and "w" in mode))
        if len(written_paths) == write_count:
            with original_open(path, "wb") as stream:
                stream.write(b"partial")
            kill_process()
        return original_open(path, mode, *args, **kwargs)

    Path.open = open_with_partial_write
    main(arguments)


def corrupt_file(path, corruption):
    """Corrupt or delete a file.

    Args:
        path: The file to change.
        corruption: One of `CORRUPTIONS`.
    """
    data = path.read_bytes()
    match corruption:
        case "truncated":
            path.write_bytes(data[: len(data) // 2])
        case "zeroed":
            path.write_bytes(bytes(len(data)))
        case "flipped":
            path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])
        case "missing":
            path.unlink()
        case _:
            raise ValueError(f"corruption={corruption!r} is not one of {CORRUPTIONS}")


@contextmanager
def limit_file_size(max_bytes):
    """Make writes beyond `max_bytes` fail, to simulate a full disk without mounting one."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, limits[1]))
    try:
        with pytest.MonkeyPatch.context() as patch:
            # Otherwise Python caches truncated bytecode for modules first imported in the block.
            patch.setattr("sys.dont_write_bytecode", True)
            patch.setenv("PYTHONDONTWRITEBYTECODE", "1")
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
