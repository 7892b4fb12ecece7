"""Fit, save and evaluate the model of one fold."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adx.config.schema import build_config_field
from adx.evaluation import classification
from adx.evaluation.baselines import predict_reference_baselines
from adx.experiment.dataset import Dataset
from adx.experiment.explanations import write_explanations
from adx.experiment.stage_configs import FoldConfig
from adx.experiment.untrained import evaluate_untrained_network
from adx.methods.bundle import ModelBundle
from adx.methods.protocol import Context, Prediction
from adx.runs import results
from adx.runs.fold_workspace import FoldWorkspace
from adx.runs.metadata import SEARCH_KEY
from adx.runs.search_metadata import apply_fold_settings
from adx.scans import Scans
from adx.tabular.csv_io import write_table


def build_fold_config(
    config: FoldConfig, raw_config: Mapping[str, Any], fold_index: int
) -> FoldConfig:
    """Return `config` with the settings that a search selected for one fold, if there are any.

    Args:
        config: The instantiated `raw_config`.
        raw_config: A run's configuration or metadata, with or without a `search` entry.
        fold_index: The fold.
    """
    if SEARCH_KEY not in raw_config:
        return config
    tree = apply_fold_settings(raw_config, fold_index)
    return replace(config, **{key: build_config_field(tree, key) for key in ("trainer", "model")})


def fit_fold(
    config: FoldConfig, dataset: Dataset, fold_index: int, context: Context | None = None
) -> tuple[ModelBundle, Mapping[str, float]]:
    """Fit a copy of `config.model` to one fold, as `adx train` does. No test scan is read.

    Args:
        config: The model, the trainer and the run's seed.
        dataset: The scans and their splits.
        fold_index: The fold whose training and validation scans are used.
        context: Replaces the default, which has the fold's seed and writes no file.

    Returns:
        The fitted bundle, and the metrics of the fit.
    """
    train, validation = dataset.get_fit_partitions(fold_index)
    context = context or create_context(config, fold_index)
    return ModelBundle.fit(copy.deepcopy(config.model), train, validation, context)


def run_fold(
    config: FoldConfig,
    dataset: Dataset,
    workspace: FoldWorkspace,
    on_curves: Callable[[Sequence[Mapping[str, float]]], None],
    on_progress: Callable[[float], None],
) -> None:
    """Fit, save and evaluate one fold.

    Args:
        config: The model, the trainer and the run's seed.
        dataset: The scans and their splits.
        workspace: Identifies the fold. Its staging directory receives the results.
        on_curves: Called after each epoch with the metrics of all epochs so far.
        on_progress: Called with the completed fraction of the training, from 0 to 1.
    """
    curves: list[dict[str, float]] = []

    def on_epoch(epoch: int, metrics: Mapping[str, float]) -> None:
        curves.append({"epoch": epoch, **metrics})
        on_curves(curves)

    context = create_context(config, workspace.fold.index, workspace.checkpoint_directory)
    context = replace(context, on_epoch=on_epoch, on_progress=on_progress)
    bundle, fit_metrics = fit_fold(config, dataset, workspace.fold.index, context)
    if curves:
        write_table(workspace.staging_directory / results.CURVES_FILE, pd.DataFrame(curves))
    bundle.save(workspace.staging_directory)
    untrained_metrics = evaluate_untrained_network(config, dataset, workspace.fold.index, context)
    evaluate_fold(bundle, config, dataset, workspace, {**fit_metrics, **untrained_metrics})


def evaluate_fold(
    bundle: ModelBundle,
    config: FoldConfig,
    dataset: Dataset,
    workspace: FoldWorkspace,
    fit_metrics: Mapping[str, float],
) -> None:
    """Write the predictions, explanations and metrics of a fitted model.

    Args:
        bundle: The model, already saved in `workspace.staging_directory`.
        config: The configuration that it was fitted with.
        dataset: The scans and their splits.
        workspace: Identifies the fold. Its staging directory receives the results.
        fit_metrics: Stored with the evaluation metrics.
    """
    fold_index, directory = workspace.fold.index, workspace.staging_directory
    train, validation = dataset.get_fit_partitions(fold_index)
    test = dataset.get_partition(fold_index, "test").hide_labels()
    context = create_context(config, fold_index, workspace.checkpoint_directory)
    thresholds = bundle.rule.thresholds.tolist()
    metrics = {**fit_metrics, **classification.get_threshold_metrics(thresholds)}

    def build_table(scans: Scans, prediction: Prediction) -> pd.DataFrame:
        rows = dataset.included_scans.iloc[scans.rows]
        return classification.build_fold_predictions(rows, prediction, scans.classes, fold_index)

    tables = {}
    for role, scans, file_name in (
        ("validation", validation, results.VALIDATION_PREDICTIONS_FILE),
        ("test", test, results.PREDICTIONS_FILE),
    ):
        tables[role] = build_table(scans, bundle.predict(scans))
        write_table(directory / file_name, tables[role])
        scores = classification.compute_classification_metrics(tables[role], scans.classes)
        metrics |= {f"{role}/{name}": value for name, value in scores.items()}

    baselines = predict_reference_baselines(dataset.included_scans, train, test, context)
    references = [build_table(test, baselines[name]).assign(reference=name) for name in baselines]
    write_table(directory / results.REFERENCE_PREDICTIONS_FILE, pd.concat(references))

    metrics |= write_explanations(bundle, tables["test"], config, dataset, workspace, context)
    finite_metrics = {name: float(value) for name, value in metrics.items() if np.isfinite(value)}
    results.write_json(directory / results.METRICS_FILE, finite_metrics)


def create_context(config: FoldConfig, index: int, checkpoints: Path | None = None) -> Context:
    """Return the context of the fold `index`, whose seed derives from the run's seed."""
    seed = int(np.random.SeedSequence([config.seed, index]).generate_state(1)[0])
    return Context(config.trainer, seed, checkpoints=checkpoints)
