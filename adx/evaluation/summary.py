"""Aggregation of fold results into the metrics of a run, with their uncertainty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from adx.evaluation.calibration_metrics import compute_brier_score, compute_calibration_slope
from adx.evaluation.classification import compute_classification_metrics
from adx.evaluation.prediction_arrays import PredictionArrays
from adx.evaluation.sanity_checks import PROBES_FILE, compute_fold_stability
from adx.evaluation.training_variance import OverlapCorrection, get_max_overlap
from adx.runs import results
from adx.runs.reader import RunReader
from adx.runs.results import FoldResults, get_checksummed_path

CONFOUND_AUC_MARGIN = 0.05
"""A reference whose AUC is at most this far below the model's counts as a confound."""


@dataclass(frozen=True)
class RunSummary:
    """The results of a cross-validation.

    Attributes:
        folds: The finished folds, out of `planned_fold_count`.
        classes: The class names, in label order.
        tables: The test, validation and reference predictions of `folds`, by file name.
        metrics: The model's metrics, and every reference's as `reference/<name>/<metric>`.
    """

    folds: Sequence[FoldResults]
    planned_fold_count: int
    classes: Sequence[str]
    tables: Mapping[str, pd.DataFrame]
    metrics: Mapping[str, float]

    @property
    def references(self) -> list[str]:
        """The names of the reference predictors that were fitted."""
        return list(self.tables[results.REFERENCE_PREDICTIONS_FILE].reference.unique())

    @property
    def confounds(self) -> list[str]:
        """The names of the references for which `is_confound` is true."""
        model_auc = self.metrics.get("test/auc_pooled", np.nan)
        return [
            name
            for name in self.references
            if (key := f"reference/{name}/auc_pooled") in self.metrics
            and is_confound(self.metrics[key], self.metrics[f"{key}_low"], model_auc)
        ]


def is_confound(auc: float, lower_bound: float, model_auc: float) -> bool:
    """Return whether a reference is above chance and about as accurate as the model, or better.

    Args:
        auc: The AUC of the reference.
        lower_bound: The lower bound of the 95% interval of `auc`.
        model_auc: The AUC of the model.
    """
    return lower_bound > 0.5 and auc >= model_auc - CONFOUND_AUC_MARGIN


def summarize_folds(
    folds: Sequence[FoldResults], classes: Sequence[str], planned_fold_count: int
) -> RunSummary:
    """Concatenate the predictions of the finished folds and aggregate their metrics.

    Args:
        folds: The finished folds, at least one.
        classes: The class names, in label order.
        planned_fold_count: The number of folds in the split, finished or not.
    """
    tables = {
        name: pd.concat([fold.read_predictions(name) for fold in folds], ignore_index=True)
        for name in results.PREDICTION_FILES
    }
    test, validation, references = tables.values()
    subjects = pd.Index(pd.concat([test.subject, validation.subject]).unique())
    arrays = [PredictionArrays.from_table(table, classes, subjects) for table in (test, validation)]
    overlap = arrays[0].correct_for_overlap(arrays[1]).overlap
    by_prefix = {
        role: compute_pooled_auc(table, classes, overlap)
        | compute_brier_score(table, classes)
        | compute_calibration_slope(table, classes)
        for role, table in (("test", test), ("validation", validation))
    }
    for name, table in references.groupby("reference"):
        groups = table.groupby("fold")
        fold_metrics = [compute_classification_metrics(rows, classes) for _, rows in groups]
        pooled_auc = compute_pooled_auc(table, classes, get_max_overlap(len(folds)))
        by_prefix[f"reference/{name}"] = aggregate_fold_metrics(fold_metrics) | pooled_auc
    metrics = aggregate_fold_metrics([fold.read_metrics() for fold in folds])
    for prefix, values in by_prefix.items():
        metrics |= {f"{prefix}/{name}": value for name, value in values.items()}
    metrics |= compute_fold_stability([fold.directory for fold in folds])
    return RunSummary(folds, planned_fold_count, classes, tables, metrics)


def read_verified_metrics(run: RunReader) -> dict[str, float]:
    """Return the aggregated metrics of the finished folds, and the stability of their maps.

    Raises:
        InputError: If a file does not match its checksum.
    """
    means = aggregate_fold_metrics(run.read_fold_metrics())
    for fold in run.folds:
        if (fold.directory / PROBES_FILE).exists():
            get_checksummed_path(fold, PROBES_FILE)
    return means | compute_fold_stability([fold.directory for fold in run.folds])


def aggregate_fold_metrics(folds: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return each metric's mean over the folds that have it, and its sample standard deviation."""
    table = pd.DataFrame(list(folds))
    means, deviations = table.mean(), table.std().fillna(0).add_suffix("_std")
    return {str(name): float(value) for name, value in pd.concat([means, deviations]).items()}


def compute_pooled_auc(
    predictions: pd.DataFrame, classes: Sequence[str], overlap: OverlapCorrection | None = None
) -> dict[str, float]:
    """Return the AUC of the pooled predictions of all folds, with its uncertainty over subjects.

    Args:
        predictions: A table with the columns of `predictions.csv`.
        classes: The class names, in label order.
        overlap: The correction for cross-validated predictions; None for those of a fixed model.

    Returns:
        `auc_pooled`, its standard error (`_std`) and its 95% interval (`_low`, `_high`); empty if
        only one class is present. With a single subject in a class, the variance is undefined and
        the interval is [0, 1].
    """
    auc = PredictionArrays.from_pooled_table(predictions, classes).estimate_auc()
    if auc is None:
        return {}
    auc = replace(auc, overlap=overlap or OverlapCorrection())
    error, low, high = 0.0, 0.0, 1.0
    if auc.subject_count > 1:
        error, (low, high) = auc.standard_error, auc.compute_interval()
    return {
        "auc_pooled": auc.value,
        "auc_pooled_std": error,
        "auc_pooled_low": low,
        "auc_pooled_high": high,
    }
