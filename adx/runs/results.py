"""The names of a run's result files, and access to its finished folds."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from adx.errors import InputError
from adx.storage.atomic import write_file
from adx.storage.checksums import CHECKSUMS_FILE, find_corrupt_file
from adx.storage.hashing import compute_file_digest
from adx.tabular.csv_io import read_table

PREDICTIONS_FILE = "predictions.csv"
VALIDATION_PREDICTIONS_FILE = "validation_predictions.csv"
REFERENCE_PREDICTIONS_FILE = "reference_predictions.csv"
PREDICTION_FILES = (PREDICTIONS_FILE, VALIDATION_PREDICTIONS_FILE, REFERENCE_PREDICTIONS_FILE)
COHORT_FILE = "cohort.csv"
SPLITS_FILE = "splits.csv"
QC_FILE = "qc.html"
REPORT_FILE = "report.html"
METRICS_FILE = "metrics.json"
CURVES_FILE = "curves.csv"
EXPLANATION_ARRAYS_FILE = "explanation.safetensors"
EXHIBITS_DIRECTORY = "exhibits"
FIGURES_DIRECTORY = "figures"
CAPTIONS_FILE = "captions.json"


@dataclass(frozen=True)
class FoldResults:
    """The result files of the fold `index` in `run_directory`."""

    run_directory: Path
    index: int

    @property
    def directory(self) -> Path:
        """The fold directory. It is created atomically when the fold finishes."""
        return self.run_directory / f"fold-{self.index}"

    def verify_checksums(self) -> None:
        """Raise InputError if a weights file or table is missing or fails its checksum."""
        if file := find_corrupt_file(self.directory):
            raise InputError(
                f"{self.directory} cannot be read: {file.name} is missing or has changed. Copy the "
                "whole run again, or delete that fold's directory and repeat the adx train command."
            )

    def read_metrics(self) -> dict[str, float]:
        """Return the fold's metrics, by name."""
        return json.loads((self.directory / METRICS_FILE).read_bytes())

    def read_predictions(self, name: str) -> pd.DataFrame:
        """Return the table `name`, which is one of `PREDICTION_FILES`."""
        return read_table(self.directory / name)

    def read_curves(self) -> pd.DataFrame:
        """Return the training curves, indexed by epoch; empty for a model without epochs."""
        path = self.directory / CURVES_FILE
        return pd.read_csv(path, index_col="epoch") if path.exists() else pd.DataFrame()

    def read_exhibits(self) -> list[dict[str, Any]]:
        """Return each exhibit's `title`, `caption` and `png` (bytes)."""
        directory = self.directory / EXHIBITS_DIRECTORY
        if not directory.exists():
            return []
        return [
            entry | {"png": (directory / Path(entry["file"]).name).read_bytes()}
            for entry in json.loads((directory / CAPTIONS_FILE).read_bytes())
        ]


def list_finished_folds(run_directory: Path) -> list[FoldResults]:
    """Return the finished folds in `run_directory`, by increasing index."""
    suffixes = (path.name.removeprefix("fold-") for path in run_directory.glob("fold-*"))
    indices = sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())
    return [FoldResults(run_directory, index) for index in indices]


def write_json(path: Path, value: Mapping[str, object] | list[dict[str, str]]) -> None:
    """Write JSON atomically, with sorted keys.

    Args:
        path: The destination.
        value: Must not contain NaN or infinity.
    """
    write_file(path, json.dumps(value, indent=2, sort_keys=True, allow_nan=False) + "\n")


def get_checksummed_path(fold: FoldResults, name: str) -> Path:
    """Return the path of one file of a fold, after verifying only that file's checksum.

    Args:
        fold: A finished fold.
        name: The file name.

    Raises:
        InputError: If the file or its checksum is missing, or if they disagree.
    """
    path = fold.directory / name
    with suppress(OSError, ValueError, LookupError, TypeError):
        checksums = json.loads((fold.directory / CHECKSUMS_FILE).read_bytes())
        if checksums[name] == compute_file_digest(path):
            return path
    raise InputError(
        f"{fold.directory.name}/{name} is missing or does not match its checksum. Copy the run "
        f"again, or delete {fold.directory.name} and repeat the run's command."
    )
