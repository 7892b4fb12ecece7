"""Combine the fold models of a run into one classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from adx.methods.bundle import ModelBundle
from adx.methods.calibration import NO_CLASS, select_classes
from adx.methods.protocol import Case, Explanation, Prediction
from adx.scans import Scans

MIN_UNCONFIRMED_AUC = 0.7
"""The minimum validation AUC for predicting classes when the AUC's interval includes 0.5."""


@dataclass(frozen=True)
class Ensemble:
    """The predictions of every fold's model for `scans`.

    Attributes:
        scans: The scans to predict.
        bundles: The models, by fold index.
        metrics: The run's cross-validation metrics, from its checksummed folds.
    """

    scans: Scans
    bundles: Mapping[int, ModelBundle]
    metrics: Mapping[str, float]

    @property
    def is_above_chance(self) -> bool:
        """Whether the 95% interval of the pooled validation AUC lies above 0.5."""
        return self.metrics.get("validation/auc_pooled_low", 0) > 0.5

    @property
    def is_at_chance(self) -> bool:
        """Whether no class is predicted. False if the validation AUC is undefined."""
        mean_auc = self.metrics.get("validation/auc", np.nan)
        return not self.is_above_chance and mean_auc < MIN_UNCONFIRMED_AUC

    @cached_property
    def predictions(self) -> dict[int, Prediction]:
        """Each fold's calibrated prediction."""
        return {fold: bundle.predict(self.scans) for fold, bundle in self.bundles.items()}

    @cached_property
    def thresholds(self) -> NDArray[np.float64]:
        """The mean of the folds' thresholds, shape (classes,)."""
        return np.mean([bundle.rule.thresholds for bundle in self.bundles.values()], axis=0)

    @cached_property
    def prediction(self) -> Prediction:
        """The mean probabilities and thresholds. A flag is set if half of the models set it."""
        members = self.predictions.values()
        probabilities = np.mean([member.probabilities for member in members], axis=0)
        abstained = self._compute_majority_vote([member.abstained for member in members])
        abstained |= select_classes(probabilities, self.thresholds) == NO_CLASS
        unusual = self._compute_majority_vote([member.unusual for member in members])
        return Prediction(probabilities, abstained | self.is_at_chance, unusual, self.thresholds)

    @property
    def age_range(self) -> tuple[float, float]:
        """The ages in years that any model was fitted on; unbounded if they are unknown."""
        ages = [age for bundle in self.bundles.values() for age in bundle.age_range or ()]
        return min(ages, default=-np.inf), max(ages, default=np.inf)

    @cached_property
    def explanations(self) -> dict[int, Explanation]:
        """Each fold's explanation."""
        return {fold: bundle.explain(self.scans) for fold, bundle in self.bundles.items()}

    def compute_evidence(self, index: int) -> NDArray[np.float32] | None:
        """Return the mean map of the scan at `index`, shape (X, Y, Z); None without maps."""
        maps = [member.evidence(index) for member in self.explanations.values() if member.evidence]
        return np.mean(maps, axis=0, dtype=np.float32) if maps else None

    def select_case(self, index: int) -> tuple[int, Case | None, bool]:
        """Return a fold, its case for the scan at `index`, and whether it predicts the same class.

        The fold is the one nearest to the mean probabilities, preferring folds that predict the
        ensemble's class.
        """
        ensemble = self.prediction

        def compute_mismatch(fold: int) -> tuple[bool, float]:
            member = self.predictions[fold]
            distance = np.abs(member.probabilities[index] - ensemble.probabilities[index]).sum()
            return member.class_indices[index] != ensemble.class_indices[index], distance

        fold = min(self.predictions, key=compute_mismatch)
        get_case = self.explanations[fold].case
        return fold, get_case(index) if get_case else None, not compute_mismatch(fold)[0]

    def _compute_majority_vote(self, flags: list[NDArray[np.bool_] | None]) -> NDArray[np.bool_]:
        unset = np.zeros(len(self.scans), bool)
        return np.mean([unset if flag is None else flag for flag in flags], axis=0) >= 0.5
