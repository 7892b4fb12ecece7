"""The default store: a SQLite file in `outputs`, with its artifacts beside it."""

import sqlite3
from collections.abc import Iterable
from contextlib import closing
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from adx.errors import InputError, check_format_version
from adx.storage.atomic import create_temporary_directory, write_file
from adx.storage.checksums import get_or_build_directory
from adx.storage.paths import get_cache_root, reject_external_symlinks

STORE_FORMAT_VERSION = 1
"""Version of the layout of adx's runs in MLflow, stored as SQLite's `user_version`."""
DATABASE_FILE = "mlflow.db"
ARTIFACTS_DIRECTORY = "mlflow-artifacts"


def make_sqlite_uri(file: Path) -> str:
    """Return the SQLAlchemy URI of a SQLite file."""
    return f"sqlite:///{quote(file.absolute().as_posix(), safe='/:')}"


def get_artifact_uri(outputs: Path) -> str:
    """Return the URI of the artifact directory in `outputs`."""
    return (outputs / ARTIFACTS_DIRECTORY).absolute().as_uri()


def initialize_database(outputs: Path) -> None:
    """Create the store, or update its schema and artifact paths. The caller holds its lock.

    An interrupted MLflow migration cannot be resumed, so migrations run on a copy.
    """
    file = outputs / DATABASE_FILE
    reject_external_symlinks(outputs, [file])
    if not file.exists() or not file.stat().st_size:
        key = f"{STORE_FORMAT_VERSION}-mlflow-{version('mlflow')}"
        template = get_or_build_directory(get_cache_root() / "tracking" / key, _migrate_schema)
        write_file(file, (template / DATABASE_FILE).read_bytes())
    with closing(sqlite3.connect(file, timeout=60)) as database:
        (stored_version,) = database.execute("PRAGMA user_version").fetchone()
        check_format_version(file, stored_version, STORE_FORMAT_VERSION)
        if not stored_version or _read_mlflow_version(database) != version("mlflow"):
            _upgrade_database(database, file)
        _relocate_artifacts(database, get_artifact_uri(outputs))


def check_artifact_location(outputs: Path, artifacts: str) -> None:
    """Raise InputError if the URI `artifacts` is outside `outputs`, as in another user's store.

    Args:
        outputs: The directory of the default store.
        artifacts: The `artifact_uri` of an MLflow run.
    """
    root = outputs.resolve() / ARTIFACTS_DIRECTORY
    path = Path.from_uri(artifacts).resolve() if artifacts.startswith("file:") else None
    if path is None or not path.is_relative_to(root):
        raise InputError(
            f"{outputs / DATABASE_FILE} stores a run's files at {artifacts}, which is not within "
            f"{root}. Move that store elsewhere; adx track rebuilds it."
        )
    reject_external_symlinks(root, [path])


def delete_metrics(uri: str, run_id: str, keys: Iterable[str]) -> None:
    """Delete the history of some metrics of a run, which MLflow's API cannot do.

    Args:
        uri: The URI of a SQLite store.
        run_id: The MLflow run.
        keys: The metric names.
    """
    from sqlalchemy import make_url

    rows = [(run_id, key) for key in keys]
    with closing(sqlite3.connect(str(make_url(uri).database), timeout=60)) as database, database:
        for table in ("metrics", "latest_metrics"):
            database.executemany(f"DELETE FROM {table} WHERE run_uuid = ? AND key = ?", rows)


def _migrate_schema(directory: Path) -> None:
    from mlflow.db import upgrade

    file = directory / DATABASE_FILE
    upgrade.main([make_sqlite_uri(file)], standalone_mode=False)
    with closing(sqlite3.connect(file)) as database, database:
        database.execute("CREATE TABLE IF NOT EXISTS adx_migrations (mlflow TEXT)")
        database.execute("INSERT INTO adx_migrations VALUES (?)", (version("mlflow"),))
        database.execute(f"PRAGMA user_version = {STORE_FORMAT_VERSION}")


def _read_mlflow_version(database: sqlite3.Connection) -> str:
    return database.execute("SELECT mlflow FROM adx_migrations ORDER BY rowid DESC").fetchone()[0]


def _upgrade_database(database: sqlite3.Connection, file: Path) -> None:
    from alembic.util import CommandError

    with (
        create_temporary_directory() as directory,
        closing(sqlite3.connect(directory / DATABASE_FILE)) as copy,
    ):
        database.backup(copy)
        try:
            _migrate_schema(directory)
        except CommandError:
            raise InputError(
                f"{file} was written by a later MLflow than {version('mlflow')}. Upgrade MLflow, "
                "or choose other outputs."
            ) from None
        copy.backup(database)


def _relocate_artifacts(database: sqlite3.Connection, artifact_uri: str) -> None:
    """Replace the absolute artifact paths of a store that has been moved."""
    with database:
        stale_uris = database.execute(
            "SELECT DISTINCT artifact_location FROM experiments "
            "WHERE artifact_location LIKE ? AND artifact_location != ?",
            (f"%/{ARTIFACTS_DIRECTORY}", artifact_uri),
        ).fetchall()
        for (stale_uri,) in stale_uris:
            for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
                statement = f"UPDATE {table} SET {column} = replace({column}, ?, ?)"
                database.execute(statement, (stale_uri, artifact_uri))
