"""Discovery and validation of the runs to compare. No class named by a run is imported."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adx.cohort.identifiers import make_natural_sort_key
from adx.cohort.schema import select_included_scans
from adx.errors import InputError
from adx.evaluation.summary import read_verified_metrics
from adx.preprocess import training_scans
from adx.runs import results
from adx.runs.assets import ASSETS_DIRECTORY
from adx.runs.external import EXTERNAL_FILE, ExternalValidation, is_external_validation
from adx.runs.metadata import CONFIG_FILE
from adx.runs.reader import RunReader
from adx.runs.sweep_status import SweepStatusStore
from adx.tabular.csv_io import read_table

_SCAN_KEY = ["subject", "session"]
_REQUIRED_COLUMNS = [*_SCAN_KEY, "fold", "label", "predicted"]
_FINGERPRINTS_PATH = f"{ASSETS_DIRECTORY}/{training_scans.FINGERPRINTS_FILE}"

type Fingerprints = list[list[int]]


@dataclass(frozen=True, eq=False)
class RunResults:
    """The results of a run with at least one finished fold, or of an external validation.

    Attributes:
        config: The content of `config.yaml`.
        scans: `label`, `age`, `sex` and `site` of every included scan, by subject and session.
        test_fold_by_subject: The test fold of every subject in the split, or -1 for none.
        test: The test predictions of the finished folds.
        validation: Their validation predictions.
        references: Their reference predictions, by reference name.
        metrics: Means over the finished folds.
        finished_fraction: The fraction of the folds that are finished.
        split_scans: The subject and session of every scan before exclusions; None if unknown.
        fingerprints: The image fingerprints of the included scans; None if unknown.
        cohort_ignored: Whether `cohort.csv` is modified or missing; `scans` then has only labels.
        external: The record of an external validation. It has one fold and no validation scans.
    """

    directory: Path
    config: Mapping[str, Any]
    classes: tuple[str, ...]
    scans: pd.DataFrame
    test_fold_by_subject: pd.Series
    test: pd.DataFrame
    validation: pd.DataFrame
    references: Mapping[str, pd.DataFrame]
    metrics: Mapping[str, float]
    finished_fraction: float
    split_scans: frozenset[tuple[str, str]] | None
    fingerprints: Fingerprints | None
    cohort_ignored: bool
    external: ExternalValidation | None = None

    @property
    def control(self) -> str:
        """The choice in the `control` group."""
        return self.config["control"]["name"]

    @property
    def is_fmri(self) -> bool:
        """Whether it read region series, whose fingerprints have the shape (time, regions, 1)."""
        return self.fingerprints is not None and self.fingerprints[0][2] == 1

    @property
    def start_time(self) -> float:
        """The modification time of the stored configuration, in seconds since the epoch."""
        return (self.directory / (EXTERNAL_FILE if self.external else CONFIG_FILE)).stat().st_mtime


def read_runs(paths: Sequence[Path]) -> tuple[list[RunResults], list[str]]:
    """Read the runs at or below `paths`.

    Returns:
        The runs without duplicates, and notes on skipped runs and ignored files.

    Raises:
        InputError: If a path does not exist or is itself an invalid run, or if no run is finished.
    """
    paths = [path.resolve() for path in paths]
    directories, notes = _find_run_directories(paths)
    loader, runs, names_by_reason = _RunLoader(), [], defaultdict(list)
    for directory in directories:
        try:
            if is_external_validation(directory):
                runs.append(_load_external_validation(directory))
            elif not (directory / CONFIG_FILE).exists():
                names_by_reason["listed by a sweep, but missing."].append(directory.name)
            elif run := loader.load_run(RunReader(directory)):
                runs.append(run)
            else:
                names_by_reason["unfinished. Its command resumes it."].append(directory.name)
        except InputError as error:
            if directory in paths:
                raise InputError(f"Cannot compare {directory}: {error}") from None
            names_by_reason[str(error)].append(directory.name)
    notes += [f"Skipped {', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]
    if not runs:
        raise InputError("\n".join(["There is no finished run to compare.", *notes]))
    if names := [run.directory.name for run in runs if run.cohort_ignored]:
        notes.append(
            f"cohort.csv is modified or missing in {', '.join(names)}, so age, sex and site count "
            "as unknown there. The other scores are unaffected."
        )
    if any(run.external for run in runs):
        notes.append(
            "An external validation scores one fixed ensemble on the whole cohort, and is ranked "
            "by its training run's validation AUC. A test between single runs compares those "
            "ensembles, not their methods: it omits the variance of training."
        )
    return _deduplicate_runs(runs), notes


def _find_run_directories(paths: Sequence[Path]) -> tuple[list[Path], list[str]]:
    """Return the runs in `paths`, their children and their sweeps, and notes on skipped ones."""
    directories: list[Path] = []
    notes: list[str] = []
    for path in paths:
        if not path.exists():
            raise InputError(f"There is no {path}. Pass run directories, or their parents.")
        counts_before = len(directories), len(notes)
        children = sorted(path.glob("*/"), key=lambda child: make_natural_sort_key(child.name))
        for directory in [path] if _is_run_directory(path) else [path, *children]:
            if _is_run_directory(directory):
                directories.append(directory.resolve())
            sweep = SweepStatusStore(directory)
            directories += sweep.list_run_directories()
            if jobs := ", ".join(str(job.job) for job in sweep.read_results() if job.status):
                notes.append(f"Skipped the failed jobs of the sweep {directory.name}: {jobs}.")
        if (len(directories), len(notes)) == counts_before:
            notes.append(f"Skipped {path.name}: it contains no run.")
    return list(dict.fromkeys(directories)), notes


def _is_run_directory(directory: Path) -> bool:
    return (directory / CONFIG_FILE).exists() or is_external_validation(directory)


def _load_external_validation(directory: Path) -> RunResults:
    record = ExternalValidation.load(directory)
    with _translate_parse_errors(EXTERNAL_FILE):
        table = record.scans
        test = table.drop(columns=["age", "sex", "site"])
        return RunResults(
            directory=directory,
            config=_validate_metadata(record.metadata),
            classes=tuple(record.classes),
            scans=table.set_index(_SCAN_KEY)[["label", "sex", "site", "age"]],
            test_fold_by_subject=test.groupby("subject").fold.max(),
            test=test,
            validation=test[:0],
            references={},
            metrics={"test/coverage": record.metrics["external/coverage"]},
            finished_fraction=record.finished_fraction,
            split_scans=frozenset((subject, session) for subject, session in record.labeled_scans),
            fingerprints=record.fingerprints,
            cohort_ignored=False,
            external=record,
        )


def _deduplicate_runs(runs: Sequence[RunResults]) -> list[RunResults]:
    """Drop runs with the same digest and test predictions as an earlier one."""
    by_digest: dict[str, list[RunResults]] = defaultdict(list)
    for run in runs:
        others = by_digest[run.config["digest"]]
        if not any(other.test.equals(run.test) for other in others):
            others.append(run)
    return [run for others in by_digest.values() for run in others]


class _RunLoader:
    """Caches parsed files by content, because the runs of a sweep have most tables in common."""

    def __init__(self) -> None:
        self._cache: dict[tuple[object, ...], Any] = {}

    def load_run(self, reader: RunReader) -> RunResults | None:
        """Return a run's results, with scores from the folds' files only; None if it has none."""
        with _translate_parse_errors(CONFIG_FILE):
            config = _validate_metadata(reader.metadata)
        if not reader.folds or not (reader.directory / results.METRICS_FILE).exists():
            return None
        parsers = _parse_predictions, _parse_predictions, _parse_references
        test, validation, references = (
            self._parse_files(parser, *reader.get_fold_paths(name))
            for parser, name in zip(parsers, results.PREDICTION_FILES, strict=True)
        )
        predictions = pd.concat([test, validation.assign(fold=-1)]).drop_duplicates(_SCAN_KEY)
        labels = predictions.set_index(_SCAN_KEY).label
        test_folds = predictions.groupby("subject").fold.max()

        scans = self._parse_optional_file(_parse_cohort, reader, results.COHORT_FILE)
        if cohort_ignored := scans is None or not _is_superset(scans.label, labels):
            scans = labels.to_frame().assign(age=np.nan, sex="", site="")
        split_scans = None
        fold_count = len(reader.folds) if config["cv"]["file"] else config["cv"]["folds"]
        splits = self._parse_optional_file(_parse_splits, reader, results.SPLITS_FILE)
        if splits and _is_superset(splits[0].where(splits[0].isin(test.fold), -1), test_folds):
            test_folds, split_scans = splits
            fold_count = test_folds[test_folds >= 0].nunique()
        return RunResults(
            directory=reader.directory,
            config=config,
            classes=reader.classes,
            scans=scans,
            test_fold_by_subject=test_folds,
            test=test,
            validation=validation,
            references=references,
            metrics=read_verified_metrics(reader),
            finished_fraction=len(reader.folds) / fold_count,
            split_scans=split_scans,
            fingerprints=self._parse_optional_file(_parse_fingerprints, reader, _FINGERPRINTS_PATH),
            cohort_ignored=cohort_ignored,
        )

    def _parse_optional_file(self, parser: Callable[..., Any], reader: RunReader, name: str) -> Any:
        """Return the parsed file `name`, or None if it is missing, modified or malformed."""
        try:
            return self._parse_files(parser, reader.get_path(name))
        except InputError:
            return None

    def _parse_files(self, parser: Callable[..., Any], *paths: Path) -> Any:
        with _translate_parse_errors(paths[0].name):
            key = (parser, *(path.read_bytes() for path in paths))
            if key not in self._cache:
                self._cache[key] = parser(*paths)
        return self._cache[key]


@contextmanager
def _translate_parse_errors(file_name: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{file_name} is missing or malformed.") from None


def _is_superset(actual: pd.Series, expected: pd.Series) -> bool:
    """Return whether `actual` has the value of `expected` at every index of the latter."""
    return actual.reindex(expected.index).tolist() == expected.tolist()


def _validate_metadata(config: Mapping[str, Any]) -> Mapping[str, Any]:
    names = [config[group]["name"] for group in ("model", "data", "task", "control")]
    values = [*names, config["digest"], config["data_digest"], config["versions"]["adx"]]
    if not (all(values) and "seed" in config["cv"] and isinstance(config["files"], dict)):
        raise ValueError
    return config


def _parse_predictions(*paths: Path) -> pd.DataFrame:
    table = pd.concat(map(read_table, paths), ignore_index=True)
    probabilities = table.filter(regex="^p_").to_numpy(float)
    if table[_REQUIRED_COLUMNS].empty or table.fold.dtype.kind != "i" or table.fold.min() < 0:
        raise ValueError
    if probabilities.shape[1] < 2 or not np.isfinite(probabilities).all():
        raise ValueError
    return table


def _parse_references(*paths: Path) -> dict[str, pd.DataFrame]:
    return {str(name): table for name, table in _parse_predictions(*paths).groupby("reference")}


def _parse_cohort(path: Path) -> pd.DataFrame:
    scans = select_included_scans(read_table(path)).set_index(_SCAN_KEY)
    if not scans.index.is_unique:
        raise ValueError
    return scans[["label", "sex", "site"]].assign(age=pd.to_numeric(scans.age, errors="coerce"))


def _parse_splits(path: Path) -> tuple[pd.Series, frozenset[tuple[str, str]]]:
    """Return `RunResults.test_fold_by_subject` and `RunResults.split_scans`."""
    splits = read_table(path)
    test_folds = splits.fold.where(splits.role == "test", -1).groupby(splits.subject).max()
    return test_folds.astype(int), frozenset(zip(splits.subject, splits.session, strict=True))


def _parse_fingerprints(path: Path) -> Fingerprints:
    fingerprints = np.array(json.loads(path.read_bytes()), int)
    if fingerprints.shape[1] <= 3:  # The first three values are the image's shape.
        raise ValueError
    return fingerprints.tolist()
