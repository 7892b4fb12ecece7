"""Synchronize the store with the run directories.

Each run has a JSON entry in `outputs`: under `.untracked` while the store may lack some of its
results, and then under `.tracked`. `outputs` may be another user's, so entries are validated.
"""

import json
import os
import sqlite3
import uuid
from contextlib import suppress
from pathlib import Path

from adx.console import console
from adx.errors import InputError
from adx.runs.directory import check_no_external_symlinks
from adx.runs.external import ExternalValidation, is_external_validation
from adx.runs.manifest import get_verified_path
from adx.runs.metadata import read_run_metadata
from adx.runs.results import METRICS_FILE, list_finished_folds
from adx.runs.sweep_status import SweepStatusStore
from adx.storage.atomic import write_file
from adx.storage.hashing import compute_digest
from adx.storage.paths import reject_external_symlinks
from adx.tracking import client
from adx.tracking.database import DATABASE_FILE
from adx.tracking.description import TrackedRun
from adx.tracking.run_logger import MlflowRunLogger, get_or_create_run_key, read_run_key
from adx.tracking.sweeps import SweepMembership, add_membership

_PENDING_DIRECTORY = ".untracked"
_SYNCED_DIRECTORY = ".tracked"


def mark_run_pending(outputs: Path, tracked_run: TrackedRun) -> Path:
    """Mark `tracked_run` as pending in `outputs`, and return the path of its entry.

    Args:
        outputs: The directory that holds the entries.
        tracked_run: The run directory, with its tracking settings.
    """
    _requeue_if_store_is_new(outputs)
    relative_path = _get_relative_path(outputs, tracked_run.directory)
    entry = {
        "folder": relative_path,
        "key": get_or_create_run_key(tracked_run.directory),
        "experiment": tracked_run.experiment,
        "tags": dict(tracked_run.tags),
        "name": tracked_run.name,
        "unused_keys": list(tracked_run.unused_keys),
        "shared_with": _hash_tracking_uri(outputs) if tracked_run.share_people else None,
        "nonce": uuid.uuid4().hex,  # Lets a concurrent sync detect that the entry was rewritten.
    }
    entry_path = outputs / _PENDING_DIRECTORY / f"{compute_digest(relative_path)}.json"
    write_file(entry_path, json.dumps(entry))
    return entry_path


def register_sweep(outputs: Path, store: SweepStatusStore) -> None:
    """Record a sweep in those of its runs that lack the record, and mark them as pending.

    A job records its sweep itself, so these are runs that the sweep lists without having run them,
    and those of release 0.1.0.

    Args:
        outputs: The directory that holds the entries. A run without an entry is not modified.
        store: The sweep's job results.
    """
    for directory, overrides in store.get_overrides_by_run().items():
        name = f"{compute_digest(_get_relative_path(outputs, directory))}.json"
        for state in (_PENDING_DIRECTORY, _SYNCED_DIRECTORY):
            if tracked_run := _read_entry(outputs, entry_path := outputs / state / name):
                check_no_external_symlinks(tracked_run.directory)
                membership = SweepMembership.from_job(store, overrides)
                if add_membership(tracked_run.directory, membership):
                    _requeue_if_store_is_new(outputs)
                    _move_entry(entry_path, _PENDING_DIRECTORY)
                break


def find_outputs_directory(run_directory: Path) -> Path:
    """Return the parent of `run_directory` if runs are tracked there, else `outputs`."""
    parent = run_directory.resolve().parent
    is_tracked = any((parent / name).is_dir() for name in (_PENDING_DIRECTORY, _SYNCED_DIRECTORY))
    return parent if is_tracked and parent != Path("outputs").resolve() else Path("outputs")


def sync_run(entry_path: Path, run_logger: MlflowRunLogger) -> None:
    """Log a run with `run_logger`. It stays pending if `entry_path` is rewritten meanwhile.

    Args:
        entry_path: The result of `mark_run_pending`.
        run_logger: The logger of the entry's run.
    """
    entry = None
    with suppress(FileNotFoundError):
        entry = entry_path.read_bytes()
    run_logger.log_run()
    with suppress(FileNotFoundError):  # Another process has synchronized it.
        if entry_path.read_bytes() == entry:
            _move_entry(entry_path, _SYNCED_DIRECTORY)


def sync_pending_runs(outputs: Path) -> int:
    """Log every pending run that is unmodified, and return their count.

    Raises:
        InputError: If the store cannot be opened or written.
    """
    _requeue_if_store_is_new(outputs)
    if client.is_default_store() and (outputs / DATABASE_FILE).exists():
        try:
            with client.lock_tracking_store(outputs):
                pass  # Detects a corrupt or newer store, even with no pending run.
        except sqlite3.Error as error:
            raise InputError(client.format_store_error(outputs, error)) from None
    run_count = 0
    for entry_path in sorted((outputs / _PENDING_DIRECTORY).glob("*.json")):
        tracked_run = _read_entry(outputs, entry_path)
        if tracked_run and _is_run_unmodified(tracked_run.directory):
            try:
                sync_run(entry_path, MlflowRunLogger(outputs, tracked_run))
            except InputError:
                raise
            except Exception as error:
                message = client.format_store_error(outputs, error)
                raise InputError(f"{message} Then run adx track.") from None
            run_count += 1
    return run_count


def _read_entry(outputs: Path, entry_path: Path) -> TrackedRun | None:
    """Return the entry's run, or None unless its directory exists and has the entry's key."""
    with suppress(FileNotFoundError, LookupError, TypeError, ValueError):
        entry = json.loads(entry_path.read_bytes())
        run_directory = (outputs.resolve() / entry["folder"]).resolve()
        if entry["key"] and entry["key"] == read_run_key(run_directory):
            is_shared = entry["shared_with"] == _hash_tracking_uri(outputs)
            settings = dict(entry["tags"]), entry.get("name", ""), entry.get("unused_keys", [])
            return TrackedRun(run_directory, entry["experiment"], is_shared, *settings)
    return None


def _is_run_unmodified(run_directory: Path) -> bool:
    """Return whether a run's settings and results are as adx wrote them. If not, print why."""
    try:
        check_no_external_symlinks(run_directory)
        if is_external_validation(run_directory):
            return bool(ExternalValidation.load(run_directory))
        read_run_metadata(run_directory)
        for fold in list_finished_folds(run_directory):
            fold.verify_checksums()
        if (run_directory / METRICS_FILE).exists():
            get_verified_path(run_directory, METRICS_FILE)
    except InputError as error:
        console.print(f"{run_directory.name} is not logged. {error}")
        return False
    return True


def _get_relative_path(outputs: Path, run_directory: Path) -> str:
    return os.path.relpath(run_directory.resolve(), outputs.resolve())


def _hash_tracking_uri(outputs: Path) -> str:
    """Return a digest of the URI. `tracking.share_people` applies only to that tracking URI."""
    return compute_digest(client.redact_credentials(client.get_tracking_uri(outputs)))


def _requeue_if_store_is_new(outputs: Path) -> None:
    directories = (outputs / _PENDING_DIRECTORY, outputs / _SYNCED_DIRECTORY)
    reject_external_symlinks(outputs, filter(Path.is_symlink, directories))
    if client.is_default_store_missing(outputs):
        for entry_path in (outputs / _SYNCED_DIRECTORY).glob("*.json"):
            _move_entry(entry_path, _PENDING_DIRECTORY)


def _move_entry(entry_path: Path, directory_name: str) -> None:
    (directory := entry_path.parent.with_name(directory_name)).mkdir(exist_ok=True)
    with suppress(FileNotFoundError):  # Another process has moved it.
        entry_path.replace(directory / entry_path.name)
