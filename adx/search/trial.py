"""Train one sample on one fold. A trial reads no test scan, and stores no weights or report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import pandas as pd

from adx.config.schema import ExperimentConfig
from adx.errors import InputError
from adx.evaluation.classification import build_fold_predictions, compute_classification_metrics
from adx.experiment.dataset import Dataset
from adx.experiment.fold import create_context, fit_fold
from adx.experiment.stage_configs import FoldConfig
from adx.experiment.tracked_run import create_tracker
from adx.methods.epoch_selection import compute_validation_scores
from adx.runs import results
from adx.runs.directory import claim_run_directory, stage_run_files
from adx.runs.fold_workspace import FoldWorkspace, acquire_pending_folds
from adx.runs.sweep_status import SweepStatusStore
from adx.search.config import LOSS_METRIC
from adx.search.plan import SearchPlan
from adx.search.study import EpochPruner, TrialResult
from adx.search.trial_store import TRIAL_FILE, TrialRequest
from adx.tabular.csv_io import write_table
from adx.tracking.sweeps import SweepMembership, add_membership

_MIN_PROBABILITY = 1e-12
_cached_dataset: dict[tuple[str, str, str], Dataset] = {}


def run_trial(
    request: TrialRequest, raw_config: Mapping[str, Any], config: ExperimentConfig, sweep: str
) -> None:
    """Train a trial, resuming from its checkpoint, and store and log its `TrialResult`.

    Args:
        request: The fold, the directory and the pruner's reference.
        raw_config: The composed configuration, with the sample's values.
        config: The instantiated `raw_config`.
        sweep: The directory of the job's sweep.
    """
    plan, fold = request.plan, request.fold
    plan.check_inputs(raw_config, config)
    dataset = _get_dataset(plan, config, sweep)
    claim_run_directory(fold.run_directory, raw_config, dataset.digest)
    membership = SweepMembership.from_job(SweepStatusStore(Path(sweep)), request.swept_overrides)
    add_membership(fold.run_directory, membership)
    tags = {"search": plan.directory.name, "search_fold": str(fold.index)}
    tracker = create_tracker(fold.run_directory, config, **tags)
    for workspace in acquire_pending_folds([fold]):
        with tracker.track_fold(fold) as on_curves:
            _train_trial(request, FoldConfig.from_experiment(config), dataset, workspace, on_curves)
            workspace.commit_results()
    with stage_run_files(fold.run_directory) as staging:
        results.write_json(staging / results.METRICS_FILE, fold.read_metrics())
    tracker.finish_run()


def _get_dataset(plan: SearchPlan, config: ExperimentConfig, sweep: str) -> Dataset:
    """Return the dataset, which consecutive trials in one process load once."""
    if (key := (sweep, plan.data_digest, plan.inputs_digest)) not in _cached_dataset:
        _cached_dataset.clear()
        _cached_dataset[key] = plan.load_dataset(config)
    return _cached_dataset[key]


class _EpochMonitor:
    """Records the learning curves, and raises `optuna.TrialPruned` when the pruner says so.

    It raises only when training continues, so that a trial is never pruned after its last epoch.
    """

    def __init__(
        self, pruner: EpochPruner | None, on_curves: Callable[[Sequence[Mapping[str, float]]], None]
    ) -> None:
        self.curves: list[dict[str, float]] = []
        self.losses: list[float] = []
        self._pruner, self._on_curves, self._is_pruned = pruner, on_curves, False

    def on_epoch(self, epoch: int, metrics: Mapping[str, float]) -> None:
        self.on_progress(0.0)
        self.curves.append({"epoch": epoch, **metrics})
        self._on_curves(self.curves)
        losses = [value for name, value in metrics.items() if name.endswith("validation_loss")]
        if losses and np.isfinite(losses[0]):
            self.losses.append(float(losses[0]))
            self._is_pruned = bool(self._pruner and self._pruner.should_prune(self.losses))

    def on_progress(self, fraction: float) -> None:
        if self._is_pruned and fraction < 1:
            raise optuna.TrialPruned


def _train_trial(
    request: TrialRequest,
    config: FoldConfig,
    dataset: Dataset,
    workspace: FoldWorkspace,
    on_curves: Callable[[Sequence[Mapping[str, float]]], None],
) -> None:
    index, directory = workspace.fold.index, workspace.staging_directory
    pruner = EpochPruner(request.pruner, request.reference_losses) if request.pruner else None
    monitor = _EpochMonitor(pruner, on_curves)
    context = create_context(config, index, workspace.checkpoint_directory)
    context = replace(context, on_epoch=monitor.on_epoch, on_progress=monitor.on_progress)
    try:
        bundle, _ = fit_fold(config, dataset, index, context)
    except optuna.TrialPruned:
        result = TrialResult("pruned", losses=monitor.losses)
    except InputError as error:
        result = TrialResult("failed", message=str(error))
    else:
        scans = dataset.get_partition(index, "validation")
        prediction, rows = bundle.predict(scans), dataset.included_scans.iloc[scans.rows]
        table = build_fold_predictions(rows, prediction, scans.classes, index)
        scores = compute_classification_metrics(table, scans.classes)
        log_probabilities = np.log(np.maximum(prediction.probabilities, _MIN_PROBABILITY))
        metrics = {f"validation/{name}": value for name, value in scores.items()}
        metrics[LOSS_METRIC] = compute_validation_scores(scans, log_probabilities)["loss"]
        result = TrialResult("complete", metrics, monitor.losses)
    if monitor.curves:
        write_table(directory / results.CURVES_FILE, pd.DataFrame(monitor.curves))
    flags = {f"search/{state}": float(result.state == state) for state in ("pruned", "failed")}
    results.write_json(directory / results.METRICS_FILE, {**result.metrics, **flags})
    results.write_json(directory / TRIAL_FILE, asdict(result))
