"""The record that makes the output directory of an external validation a run."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from adx.errors import InputError, check_format_version
from adx.storage.atomic import write_file
from adx.storage.output_directory import OutputDirectory

EXTERNAL_FILE = "external.json"
EXTERNAL_FORMAT_VERSION = 1
PREDICT_MANIFEST_FILE = ".adx-predict"


@dataclass(frozen=True)
class ExternalValidation:
    """A trained run's scores on another cohort. The field names are the stored JSON keys.

    Attributes:
        metadata: The trained run's `config.yaml`. `data`, `task` and the digests are those of the
            external cohort, and `training_data` holds the trained run's `data`.
        training_run: The name of the trained run's directory.
        classes: The class names, in label order.
        validation_auc: The trained run's `validation/auc`, if it is defined.
        finished_fraction: The fraction of the trained run's folds that were finished.
        metrics: The content of `metrics.json`.
        columns: The labeled scans, by column: those of a run's `predictions.csv`, with `age`,
            `sex` and `site`.
        labeled_scans: The subject and session of every labeled scan, excluded ones included.
        fingerprints: The image fingerprints of the scans in `columns`.
    """

    metadata: Mapping[str, Any]
    training_run: str
    classes: list[str]
    validation_auc: float | None
    finished_fraction: float
    metrics: Mapping[str, float]
    columns: Mapping[str, list[Any]]
    labeled_scans: list[list[str]]
    fingerprints: list[list[int]]

    @property
    def scans(self) -> pd.DataFrame:
        """`columns` as a table."""
        return pd.DataFrame(self.columns).astype({"age": float})

    def save(self, directory: Path) -> None:
        """Write the record into `directory`."""
        content = {"format_version": EXTERNAL_FORMAT_VERSION, **asdict(self)}
        write_file(directory / EXTERNAL_FILE, json.dumps(content))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the record in `directory`, or raise InputError if it is modified or malformed."""
        path = directory / EXTERNAL_FILE
        try:
            if path not in list_unmodified_files(directory, path.name):
                raise ValueError
            content = json.loads(path.read_bytes())
            check_format_version(path, content.pop("format_version"), EXTERNAL_FORMAT_VERSION)
            return cls(**content)
        except (OSError, ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                f"{path} has been changed since adx wrote it, or was copied without "
                f"{PREDICT_MANIFEST_FILE}. Repeat its adx predict command with another --out."
            ) from None


def is_external_validation(directory: Path) -> bool:
    """Return whether `directory` holds the record of an external validation."""
    return (directory / EXTERNAL_FILE).is_file()


def list_unmodified_files(directory: Path, pattern: str) -> list[Path]:
    """Return the regular files that match `pattern` and are as `adx predict` wrote them.

    Args:
        directory: The output directory of `adx predict`.
        pattern: A glob, relative to `directory`.
    """
    output = OutputDirectory(directory, PREDICT_MANIFEST_FILE, ())
    manifest = output.read_manifest()
    paths = [path for path in directory.glob(pattern) if not path.is_symlink()]
    return [path for path in paths if output.hash_file(path) in manifest]
