"""`adx edit`: copy a run with some prototypes disabled, and evaluate it without training."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol, runtime_checkable

import pandas as pd

from adx.errors import InputError
from adx.evaluation.sanity_checks import UNTRAINED_PREFIX
from adx.experiment.cross_validation import write_run_summary
from adx.experiment.dataset import Dataset, load_dataset
from adx.experiment.fold import build_fold_config, evaluate_fold
from adx.experiment.prepare import write_qc_files
from adx.experiment.stage_configs import DatasetConfig, FoldConfig
from adx.experiment.tracked_run import create_tracker
from adx.experiment.trained_run import TrainedRun
from adx.report import metric_tables
from adx.runs import metadata
from adx.runs.assets import ASSETS_DIRECTORY
from adx.runs.directory import check_no_external_symlinks, create_results_directory, stage_run_files
from adx.runs.fold_workspace import acquire_pending_folds
from adx.runs.migrations.integrity import compute_format1_data_digest
from adx.runs.results import COHORT_FILE, CURVES_FILE, SPLITS_FILE, FoldResults
from adx.storage.hashing import compute_digest
from adx.tabular.csv_io import ESCAPED_FORMULA_PATTERN, write_table

_FIT_METRIC_PREFIXES = ("speed/", "selection/", UNTRAINED_PREFIX)


@runtime_checkable
class Editable(Protocol):
    """A method whose prototypes can be disabled after training."""

    def disable_prototypes(self, prototypes: Sequence[int]) -> None:
        """Remove the prototypes with these indices from the model's decision."""


def edit_run(run: TrainedRun, disabled: Mapping[int, Sequence[int]], directory: Path) -> Path:
    """Write an edited copy of a run, with a refitted decision rule, and return its directory.

    Args:
        run: The source run, which is not modified.
        disabled: The prototype indices to disable, by fold index. Indices differ between folds.
        directory: The destination.

    Raises:
        InputError: If the model has no prototypes, or the data differ from the training data.
    """
    check_no_external_symlinks(run.directory)
    config, bundles = run.config, run.load_bundles()
    edits = list(run.metadata.get("edited", []))
    for index, prototypes in sorted(disabled.items()):
        if index not in bundles:
            raise InputError(f"{run.directory} has no fold {index}. Choose from {list(bundles)}.")
        if not isinstance(method := bundles[index].method, Editable):
            raise InputError(f"model={method.name} has no prototypes to disable.")
        method.disable_prototypes(prototypes)
        edits += [f"{index}:{prototype}" for prototype in prototypes]
    digest = compute_digest(run.metadata["digest"], edits)
    create_results_directory(directory, run.metadata, "--out")
    _require_no_other_run(directory, digest)
    dataset = _load_original_dataset(run)

    changes = {"format_version": metadata.RUN_FORMAT_VERSION, "data_digest": dataset.digest}
    changes |= {"digest": digest, "edited": edits}
    with stage_run_files(directory) as staging:
        _require_no_other_run(directory, digest)  # Loading the scans may have taken hours.
        metadata.ensure_run_metadata(directory, run.metadata | changes)
        shutil.copytree(run.directory / ASSETS_DIRECTORY, staging / ASSETS_DIRECTORY)
        write_table(staging / SPLITS_FILE, dataset.splits)
    write_qc_files(directory, dataset.preprocessed, dataset.cohort.classes, config.data.synthetic)
    for workspace in acquire_pending_folds([FoldResults(directory, index) for index in bundles]):
        source = FoldResults(run.directory, workspace.fold.index)
        if (curves_path := source.directory / CURVES_FILE).exists():
            shutil.copyfile(curves_path, workspace.staging_directory / CURVES_FILE)
        bundle = bundles[source.index].refit_rule(*dataset.get_fit_partitions(source.index))
        bundle.save(workspace.staging_directory)
        metrics = source.read_metrics()
        fit_metrics = {k: v for k, v in metrics.items() if k.startswith(_FIT_METRIC_PREFIXES)}
        fold_config = build_fold_config(
            FoldConfig.from_experiment(config), run.metadata, source.index
        )
        evaluate_fold(bundle, fold_config, dataset, workspace, fit_metrics)
        workspace.commit_results()
    tracker = create_tracker(directory, config, edited=" ".join(edits))
    write_run_summary(directory, config, dataset, tracker)
    print(*metric_tables.format_edit_notice(edits))
    return directory


def _load_original_dataset(run: TrainedRun) -> Dataset:
    """Load the dataset of `run`, and raise InputError unless it matches the stored data digest."""
    # Read as text: the format 1 digest covers the cells as they were written.
    stored_cohort = pd.read_csv(run.directory / COHORT_FILE, dtype=str, keep_default_na=False)
    stored_cohort = stored_cohort.replace(ESCAPED_FORMULA_PATTERN, "", regex=True)
    dataset = load_dataset(DatasetConfig.from_experiment(run.config), stored_cohort)
    digest: str | None = dataset.digest
    if run.metadata["format_version"] <= 1:
        digest = compute_format1_data_digest(
            dataset.preprocessed.digest, dataset.cohort.table, dataset.splits, stored_cohort
        )
    if digest != run.metadata["data_digest"]:
        raise InputError(
            f"The scans or labels have changed since {run.directory} was trained, so its folds "
            "cannot be evaluated again. Restore them, or train a new run."
        )
    return dataset


def _require_no_other_run(directory: Path, digest: str) -> None:
    path = directory / metadata.CONFIG_FILE
    if path.exists() and metadata.parse_run_metadata(path).get("digest") != digest:
        raise InputError(f"{directory} holds another run. Choose another --out.")
