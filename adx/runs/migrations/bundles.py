"""Build model bundles for format 1 folds (release 0.1.0), which stored no decision rule.

That release wrote raw probabilities to `predictions.csv` and evaluated their argmax. `adx predict`
applied Platt scaling, fitted on the pooled validation predictions of all folds. The arithmetic
here reproduces it, and must not change.
"""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Self, override

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax

from adx.methods.bundle import BUNDLE_FILE, ModelBundle, compute_age_range
from adx.methods.calibration import Array, DecisionRule
from adx.methods.outliers import OutlierDetector
from adx.methods.protocol import Method
from adx.methods.weights import WEIGHTS_FILE, load_weights
from adx.runs import results
from adx.runs.results import FoldResults
from adx.scans import Scans, compute_subject_weights
from adx.tabular.csv_io import read_table

_MIN_PROBABILITY = 1e-7


class _Format1Rule(DecisionRule):
    """Platt scaling of clipped log-probabilities."""

    @classmethod
    def from_platt_parameters(cls, scale: float, offsets: Array) -> Self:
        """Return the rule whose thresholds select the argmax of the raw probabilities."""
        return cls(scale, offsets, np.exp(log_softmax(offsets)))

    @override
    def calibrate_probabilities(self, probabilities: Array) -> Array:
        log_probabilities = np.log(probabilities.clip(_MIN_PROBABILITY))
        return np.exp(log_softmax(self.scale * log_probabilities + self.offsets, axis=-1))


class _Format1Bundle(ModelBundle):
    """An edited copy stays in format 1, so that it differs from its source only by the edit."""

    @override
    def refit_rule(self, train: Scans, validation: Scans) -> Self:
        identity = _Format1Rule.from_platt_parameters(1.0, np.zeros(len(train.classes)))
        return replace(self, rule=identity)

    @override
    def save(self, directory: Path) -> None:
        super().save(directory)
        (directory / BUNDLE_FILE).unlink()


def upgrade_format1_folds(methods: Mapping[FoldResults, Method]) -> dict[int, ModelBundle]:
    """Return a bundle by fold index, for a run's format 1 folds and their loaded `methods`."""
    if not methods:
        return {}
    tables = [fold.read_predictions(results.VALIDATION_PREDICTIONS_FILE) for fold in methods]
    rule = _fit_platt_scaling(pd.concat(tables, ignore_index=True))
    # No checksummed file of format 1 holds the ages.
    cohort = read_table(next(iter(methods)).run_directory / results.COHORT_FILE)
    cohort = cohort.reindex(columns=["age", "excluded"])
    ages = pd.to_numeric(cohort.age[cohort.excluded == ""], errors="coerce")
    age_range = compute_age_range(ages.to_numpy(float))
    bundles: dict[int, ModelBundle] = {}
    for fold, method in methods.items():
        detector = OutlierDetector.load(fold.directory) if "image" in method.needs else None
        bundles[fold.index] = _Format1Bundle(method, rule, detector, age_range)
    return bundles


def read_format1_repetition_time(fold: FoldResults) -> float:
    """Return the training repetition time in seconds, or NaN. Only the weights file has it."""
    arrays = load_weights(fold.directory) if (fold.directory / WEIGHTS_FILE).exists() else {}
    return float(arrays.get("state.known.repetition_time", np.nan))


def _fit_platt_scaling(predictions: pd.DataFrame) -> _Format1Rule:
    columns = predictions.filter(regex="^p_")
    class_count = columns.shape[1]
    log_probabilities = np.log(columns.to_numpy(float).clip(_MIN_PROBABILITY))
    one_hot = np.eye(class_count)[columns.columns.get_indexer("p_" + predictions.label)]
    weights = compute_subject_weights(predictions.subject.to_numpy(str))
    subject_counts = (one_hot @ (weights @ one_hot))[:, None]
    targets = (subject_counts * one_hot + 1) / (subject_counts + class_count)

    def compute_loss(parameters: Array) -> float:
        logits = parameters[0] * log_probabilities + parameters[1:]
        return -weights @ (targets * log_softmax(logits, axis=1)).sum(1)

    bounds = [(0, None), (0, 0), *[(None, None)] * (class_count - 1)]
    scale, *offsets = minimize(compute_loss, [1.0, *[0.0] * class_count], bounds=bounds).x
    return _Format1Rule.from_platt_parameters(float(scale), np.array(offsets))
