"""The tracking URI, and the client that connects to it."""

import logging
import os
import re
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from filelock import FileLock

from adx.errors import InputError
from adx.tracking import database
from adx.tracking.database import DATABASE_FILE, make_sqlite_uri

_EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}
_SCHEDULER_VARIABLES = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID")
_CLIENT_DEFAULTS = {
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    # MLflow's defaults would block training for minutes while a server is down.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}


def is_default_store() -> bool:
    """Return whether the store is the one in `outputs`."""
    return not os.environ.get("MLFLOW_TRACKING_URI")


def get_tracking_uri(outputs: Path) -> str:
    """Return `$MLFLOW_TRACKING_URI`, or the URI of the SQLite store in `outputs`."""
    return os.environ.get("MLFLOW_TRACKING_URI") or make_sqlite_uri(outputs / DATABASE_FILE)


def is_default_store_missing(outputs: Path) -> bool:
    """Return whether the store is the one in `outputs`, and has not been created."""
    return is_default_store() and not (outputs / DATABASE_FILE).exists()


def is_sqlite_store(outputs: Path) -> bool:
    """Return whether the store is a SQLite file."""
    return urlsplit(get_tracking_uri(outputs)).scheme == "sqlite"


def is_server_store(outputs: Path) -> bool:
    """Return whether the store is an MLflow server."""
    return urlsplit(get_tracking_uri(outputs)).scheme in ("http", "https")


def is_safe_to_write(outputs: Path) -> bool:
    """Return False for SQLite in a cluster job, since its locks are unreliable on NFS."""
    return not is_sqlite_store(outputs) or os.environ.keys().isdisjoint(_SCHEDULER_VARIABLES)


def redact_credentials(text: str) -> str:
    """Return `text` with the user name and password removed from each URI."""
    return re.sub(r"(?<=://)\S*@", "", text)


def format_ui_hint(outputs: Path) -> str:
    """Return the server's URI, or the command that shows the runs of `outputs`."""
    uri = redact_credentials(get_tracking_uri(outputs))
    return uri if is_server_store(outputs) else format_store_command("ui", outputs)


def format_store_command(command: str, outputs: Path, *arguments: str) -> str:
    """Return the command line that runs the subcommand `command` on the store of `outputs`.

    Args:
        command: `ui` or `track`.
        outputs: The directory of the default store.
        *arguments: Further arguments of the subcommand.
    """
    option = [] if outputs == Path("outputs") else ["--outputs", str(outputs)]
    return shlex.join(["adx", command, *option, *arguments])


def format_store_error(outputs: Path, error: Exception) -> str:
    """Return a message for an `error` of the store of `outputs`, without credentials.

    Args:
        outputs: The directory of the default store.
        error: Its first line is included, truncated to 200 characters.
    """
    uri = redact_credentials(get_tracking_uri(outputs))
    store = outputs / DATABASE_FILE if is_default_store() else uri
    cause = redact_credentials(str(error)).strip().partition("\n")[0][:200]
    if is_default_store() and re.search("malformed|not a database|no such table", cause):
        return f"The tracking store {store} is corrupt. Delete it, and adx track rebuilds it."
    return f"The tracking store {store} failed ({cause})."


@contextmanager
def lock_tracking_store(outputs: Path) -> Iterator[None]:
    """Hold the lock for setting up the store, and initialize the default store's database."""
    outputs.mkdir(parents=True, exist_ok=True)
    # Processes that create one database at the same moment break its migration.
    with FileLock(outputs / f".{DATABASE_FILE}.lock"):
        if is_default_store():
            database.initialize_database(outputs)
        yield


@contextmanager
def open_store(outputs: Path) -> Iterator[Any]:
    """Yield an MLflow client for the store of `outputs`, under `lock_tracking_store`."""
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    # MLflow logs tracebacks of exceptions that it also raises, which adx reports itself.
    logging.getLogger("mlflow").setLevel(logging.CRITICAL)
    for name, value in _CLIENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    with lock_tracking_store(outputs):
        try:
            client = MlflowClient(get_tracking_uri(outputs))
        except MlflowException as error:
            if is_default_store():
                raise
            raise InputError(
                f"The tracking store cannot be opened: {redact_credentials(error.message)}\n"
                f"Correct MLFLOW_TRACKING_URI, or unset it to use {outputs / DATABASE_FILE}."
            ) from None
        yield client


def connect_to_store(outputs: Path, experiment: str) -> tuple[Any, str]:
    """Return a client for the store of `outputs`, and the id of `experiment`, created if absent.

    Args:
        outputs: The directory of the default store.
        experiment: The experiment's name. A deleted experiment is restored.
    """
    with open_store(outputs) as client:
        if existing := client.get_experiment_by_name(experiment):
            if existing.lifecycle_stage == "deleted":
                client.restore_experiment(existing.experiment_id)
            return client, existing.experiment_id
        artifacts = database.get_artifact_uri(outputs) if is_sqlite_store(outputs) else None
        return client, client.create_experiment(experiment, artifacts, _EXPERIMENT_TAGS)
