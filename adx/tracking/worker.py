"""The worker subprocess that calls MLflow.

Importing MLflow and creating a store take seconds, which overlap with the run's own start-up here.
"""

import atexit
import gc
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from adx.errors import InputError

_CALL_LOCK = threading.Lock()


@cache
def start_worker() -> Any:
    """Return the worker, which serves every run of this process and ends with it."""
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        start_new_session=True,  # It must survive Ctrl-C, to set the run's status to KILLED.
    )
    atexit.register(_kill_worker, process)
    return process


def call_in_worker(function: Callable[..., object], *arguments: object) -> None:
    """Call `function(*arguments)` in the worker, and wait for it to return.

    Args:
        function: Must be picklable. Its return value is discarded.
        *arguments: Must be picklable.

    Raises:
        InputError: If `function` raised one.
        RuntimeError: With the message of any other exception, or if the worker died.
    """
    with _CALL_LOCK:
        process = start_worker()
        try:
            process.stdin.write(pickle.dumps((function, arguments)))
            process.stdin.flush()
            error = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError):
            start_worker.cache_clear()
            error = RuntimeError("the process that writes to it was killed")
        except KeyboardInterrupt:  # The next call would read this call's reply.
            start_worker.cache_clear()
            atexit.unregister(_kill_worker)
            _kill_worker(process)
            raise
    if error:
        raise error


def _kill_worker(process: Any) -> None:
    process.kill()  # It is idle, or logs a run that was rejected or interrupted.
    process.communicate()


def _serve_calls() -> None:
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # Keeps what libraries print out of the replies.
    gc.disable()
    import mlflow.store.tracking.sqlalchemy_store  # noqa: F401

    import adx.tracking.sync  # noqa: F401

    gc.freeze()
    gc.enable()
    while sys.stdin.buffer.peek():  # type: ignore[union-attr]
        function, arguments = pickle.load(sys.stdin.buffer)
        reply = None
        try:
            function(*arguments)
        except Exception as error:  # Those of requests, SQL and cloud libraries may not pickle.
            reply = error if isinstance(error, InputError) else RuntimeError(str(error))
        try:
            replies.write(pickle.dumps(reply))
        except BrokenPipeError:  # The parent was killed.
            return


if __name__ == "__main__":
    _serve_calls()
