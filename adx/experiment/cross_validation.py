"""`adx train`: load the dataset, train the pending folds, and write the run's summary."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from adx.cohort.summary import format_cohort_summary
from adx.config.schema import ExperimentConfig
from adx.console import console, show_progress
from adx.evaluation.summary import summarize_folds
from adx.experiment.dataset import Dataset, load_dataset
from adx.experiment.fold import build_fold_config, run_fold
from adx.experiment.prepare import write_qc_files
from adx.experiment.stage_configs import DatasetConfig, FoldConfig
from adx.experiment.tracked_run import create_tracker
from adx.preprocess.training_scans import write_descriptors, write_fingerprints
from adx.report.sections.cohort_checks import CohortChecks
from adx.report.terminal import print_results
from adx.runs import results
from adx.runs.assets import ASSETS_DIRECTORY, GRID_FILE, copy_assets
from adx.runs.digests import compute_run_digest
from adx.runs.directory import (
    claim_run_directory,
    lock_run_directory,
    sanitize_file_name,
    stage_run_files,
)
from adx.runs.fold_workspace import acquire_pending_folds
from adx.runs.manifest import get_verified_path, stage_files
from adx.runs.metadata import CONFIG_FILE, get_metadata_path, read_run_metadata
from adx.runs.results import COHORT_FILE, SPLITS_FILE, FoldResults, list_finished_folds
from adx.runs.sweep_status import SweepStatusStore
from adx.runs.variants import ModelLabel
from adx.tabular.csv_io import write_table
from adx.tracking.client import format_ui_hint
from adx.tracking.sweeps import SweepMembership, add_membership
from adx.tracking.tracker import Tracker


def cross_validate(
    raw_config: Mapping[str, Any],
    directory: Path | None = None,
    sweep: str = "",
    swept_overrides: str = "",
    *,
    validated: ExperimentConfig | None = None,
) -> Path:
    """Train the unfinished folds, summarize all finished folds, and return the run directory.

    Args:
        raw_config: The composed configuration, which the run stores.
        directory: The run directory, or None for one in `outputs` named by the run digest.
        sweep: The directory of the job's sweep. With `fresh=true`, its jobs share one new run.
        swept_overrides: The job's `JobResult.settings`, which name the run in MLflow.
        validated: `ExperimentConfig.from_config(raw_config)`, if the caller has built it.
    """
    config = validated or ExperimentConfig.from_config(raw_config)
    if preflight := getattr(config.model, "preflight", None):
        preflight()
    dataset = load_dataset(DatasetConfig.from_experiment(config))
    console.print(format_cohort_summary(dataset.cohort.table, dataset.cohort.classes))
    if directory is None:
        name = sanitize_file_name(f"{config.model.name}-{config.data.name}")
        directory = config.outputs / f"{name}-{compute_run_digest(raw_config, dataset.digest)[:8]}"
    directory = claim_run_directory(directory, raw_config, dataset.digest, sweep)
    if sweep:
        membership = SweepMembership.from_job(SweepStatusStore(Path(sweep)), swept_overrides)
        add_membership(directory, membership)
    if config.fresh:
        console.print(f"To resume this run, replace fresh=true by hydra.run.dir={directory}")
    write_qc_files(directory, dataset.preprocessed, dataset.cohort.classes, config.data.synthetic)
    with stage_run_files(directory) as staging:
        write_table(staging / SPLITS_FILE, dataset.splits)
        copy_assets(staging, raw_config)
        _write_training_scan_summary(staging, dataset)

    folds = [FoldResults(directory, index) for index in config.cv.select_folds(dataset.splits)]
    pending_folds = [fold for fold in folds if not fold.directory.exists()]
    if count := len(folds) - len(pending_folds):
        console.print(f"{count} of {len(folds)} folds are finished. fresh=true starts another run.")
    tracker = create_tracker(directory, config)
    get_config = partial(build_fold_config, FoldConfig.from_experiment(config), raw_config)
    _train_folds(pending_folds, config.model.name, get_config, dataset, tracker)
    write_run_summary(directory, config, dataset, tracker)
    return directory


def write_run_summary(
    directory: Path, config: ExperimentConfig, dataset: Dataset, tracker: Tracker
) -> None:
    """Write the tables, metrics and report of the finished folds, then log and print them.

    Args:
        directory: The run directory.
        config: The run's configuration.
        dataset: The dataset that the folds were evaluated on.
        tracker: The result of `create_tracker`.
    """
    from adx.report.run_report import write_report  # Keeps matplotlib out of the start-up time.

    model_name, cohort = config.model.name, dataset.cohort
    with lock_run_directory(directory):
        folds = list_finished_folds(directory)
        summary = summarize_folds(folds, cohort.classes, dataset.splits.fold.nunique())
        inputs = {name: get_verified_path(directory, name) for name in (COHORT_FILE, SPLITS_FILE)}
        inputs[CONFIG_FILE] = get_metadata_path(directory)
        with stage_files(directory, inputs) as staging:
            for name, table in summary.tables.items():
                write_table(staging / name, table)
            write_report(
                staging,
                summary,
                cohort,
                dataset.atlas,
                model_name,
                config.data,
                export_figures=config.figures,
            )
            results.write_json(staging / results.METRICS_FILE, summary.metrics)
        tracker.finish_run()
    print_results(summary, ModelLabel.from_config(read_run_metadata(directory)), config.data)
    CohortChecks.from_table(cohort.table, cohort.classes, dataset.splits).print_summary()
    print(f"Run:         {directory}")
    print(f"Report:      {get_verified_path(directory, results.REPORT_FILE)}")
    print(f"MLflow:      {format_ui_hint(config.outputs)}")


def _write_training_scan_summary(directory: Path, dataset: Dataset) -> None:
    """Write what `adx predict` compares new scans with: the grid, fingerprints and descriptors."""
    scans, table, preprocessed = dataset.scans, dataset.included_scans, dataset.preprocessed
    if scans.volumes:
        grid = {"shape": scans.shape, "affine": scans.affine.tolist()}
        results.write_json(directory / GRID_FILE, grid)
    elif scans.series and (times := [time for time in scans.series.repetition_times if time > 0]):
        results.write_json(directory / GRID_FILE, {"repetition_time": statistics.median(times)})
    assets = directory / ASSETS_DIRECTORY
    write_fingerprints(assets, [preprocessed.qc_results[row].fingerprint for row in table.index])
    write_descriptors(assets, preprocessed.load_descriptors(), table.subject.tolist())


def _train_folds(
    folds: Sequence[FoldResults],
    model_name: str,
    get_config: Callable[[int], FoldConfig],
    dataset: Dataset,
    tracker: Tracker,
) -> None:
    with show_progress(f"Training {model_name}") as set_progress:

        def on_progress(finished_count: int, fraction: float) -> None:
            set_progress((finished_count + fraction) / len(folds))

        for count, workspace in enumerate(acquire_pending_folds(folds)):
            config = get_config(workspace.fold.index)
            with tracker.track_fold(workspace.fold) as on_curves:
                run_fold(config, dataset, workspace, on_curves, partial(on_progress, count))
                workspace.commit_results()
            auc = workspace.fold.read_metrics().get("validation/auc", float("nan"))
            console.print(f"Fold {workspace.fold.index} is done: validation AUC {auc:.3f}")
