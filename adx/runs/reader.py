"""Read a stored run, verifying each file. Nothing that its configuration names is imported."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from adx.runs import results
from adx.runs.manifest import get_verified_path
from adx.runs.metadata import read_run_metadata
from adx.runs.results import FoldResults, get_checksummed_path, list_finished_folds
from adx.tabular.csv_io import read_table


@dataclass(frozen=True)
class RunReader:
    """Lazy, read-only access to a run directory.

    Every member raises `InputError` if a file that it reads is missing or modified.
    """

    directory: Path

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The content of `config.yaml`, upgraded to the current format."""
        return read_run_metadata(self.directory)

    @cached_property
    def folds(self) -> list[FoldResults]:
        """The finished folds, by increasing index. Their files are verified when they are read."""
        return list_finished_folds(self.directory)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The class names, in label order. Requires a finished fold."""
        columns = read_table(get_checksummed_path(self.folds[0], results.PREDICTIONS_FILE)).columns
        return tuple(name.removeprefix("p_") for name in columns if name.startswith("p_"))

    def get_path(self, name: str) -> Path:
        """Return the verified path of a top-level file or an asset, such as `inputs/grid.json`."""
        return get_verified_path(self.directory, name)

    def read_table(self, name: str) -> pd.DataFrame:
        """Return a verified top-level table, such as `cohort.csv`."""
        return read_table(self.get_path(name))

    def get_fold_paths(self, name: str) -> list[Path]:
        """Return the verified path of the file `name` in each finished fold."""
        return [get_checksummed_path(fold, name) for fold in self.folds]

    def read_fold_tables(self, name: str) -> pd.DataFrame:
        """Return the verified tables `name` of all finished folds, concatenated."""
        return pd.concat(map(read_table, self.get_fold_paths(name)), ignore_index=True)

    def read_fold_metrics(self) -> list[dict[str, float]]:
        """Return the verified metrics of each finished fold."""
        self.get_fold_paths(results.METRICS_FILE)
        return [fold.read_metrics() for fold in self.folds]
