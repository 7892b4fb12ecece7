"""All fitted components of one model, as used by evaluation, `adx predict` and `adx edit`."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from adx.errors import InputError
from adx.methods.calibration import NO_CLASS, DecisionRule, select_classes
from adx.methods.outliers import OutlierDetector
from adx.methods.protocol import Case, Context, Explanation, Method, Prediction
from adx.scans import Scans

BUNDLE_FILE = "bundle.json"


@dataclass(frozen=True)
class ModelBundle:
    """A trained method with its decision rule and outlier detector.

    Attributes:
        method: The fitted classifier.
        rule: Calibrates its probabilities, and selects the class.
        outlier_detector: None for a method that reads no image.
        age_range: The minimum and maximum age in years of the training and validation scans, or
            None if no age is known.
    """

    method: Method
    rule: DecisionRule
    outlier_detector: OutlierDetector | None
    age_range: tuple[float, float] | None

    @classmethod
    def fit(
        cls, method: Method, train: Scans, validation: Scans, context: Context
    ) -> tuple[Self, Mapping[str, float]]:
        """Train a method, and fit its decision rule and outlier detector.

        Args:
            method: An unfitted method. It is trained in place.
            train: The training scans.
            validation: The scans for model selection and calibration.
            context: Passed to `method.fit`.

        Returns:
            The bundle, and the metrics that `method.fit` returned.
        """
        metrics = method.fit(train, validation, context)
        detector = OutlierDetector.fit(train, validation) if "image" in method.needs else None
        age_range = compute_age_range(np.concatenate([train.ages, validation.ages]))
        return cls(method, fit_rule(method, train, validation), detector, age_range), metrics

    @classmethod
    def load(cls, method: Method, directory: Path) -> Self:
        """Read a bundle written by `save`.

        Args:
            method: A method that has already loaded its weights.
            directory: The directory of the fold.
        """
        stored = json.loads((directory / BUNDLE_FILE).read_bytes())
        offsets, thresholds = np.array(stored["offsets"]), np.array(stored["thresholds"])
        rule = DecisionRule(stored["scale"], offsets, thresholds)
        detector = OutlierDetector.load(directory) if "image" in method.needs else None
        return cls(method, rule, detector, stored["age_range"] and tuple(stored["age_range"]))

    def save(self, directory: Path) -> None:
        """Write every component into an existing `directory`."""
        self.method.save(directory)
        if self.outlier_detector:
            self.outlier_detector.save(directory)
        stored = {
            "scale": self.rule.scale,
            "offsets": self.rule.offsets.tolist(),
            "thresholds": self.rule.thresholds.tolist(),
            "age_range": self.age_range,
        }
        (directory / BUNDLE_FILE).write_text(json.dumps(stored, indent=2) + "\n", encoding="utf-8")

    def refit_rule(self, train: Scans, validation: Scans) -> Self:
        """Return the bundle with a new decision rule, after its method has been edited.

        Args:
            train: The training scans; see `fit_rule`.
            validation: The scans to fit the rule on.
        """
        return replace(self, rule=fit_rule(self.method, train, validation))

    def predict(self, scans: Scans) -> Prediction:
        """Return calibrated probabilities with their thresholds, abstentions and outlier flags."""
        raw = _predict_and_validate(self.method, scans)
        probabilities, unusual = self.rule.calibrate_probabilities(raw.probabilities), raw.unusual
        abstained = select_classes(probabilities, self.rule.thresholds) == NO_CLASS
        if raw.abstained is not None:
            abstained |= raw.abstained
        if self.outlier_detector:
            outliers = self.outlier_detector.flag_outliers(scans)
            unusual = outliers if unusual is None else outliers | unusual
        return Prediction(probabilities, abstained, unusual, self.rule.thresholds)

    def explain(self, scans: Scans) -> Explanation:
        """Return the method's explanation, with each case reconciled with the decision rule."""
        explanation = self.method.explain(scans)
        if (get_case := explanation.case) is None:
            return explanation

        def get_reconciled_case(index: int) -> Case:
            case = get_case(index)
            note = self._describe_threshold_effect(scans[index : index + 1])
            return replace(case, summary=note + case.summary)

        return replace(explanation, case=get_reconciled_case)

    def _describe_threshold_effect(self, scan: Scans) -> str:
        """Return a paragraph if the rule selects another class than the highest raw output."""
        raw = self.method.predict(scan)
        (selected,) = select_classes(
            self.rule.calibrate_probabilities(raw.probabilities), self.rule.thresholds
        )
        highest = raw.probabilities.argmax()
        if selected in (highest, NO_CLASS) or (raw.abstained is not None and raw.abstained[0]):
            return ""
        return (
            f"The raw output below is highest for {scan.classes[highest]}, but its lead is too "
            f"small: it lies on the {scan.classes[selected]} side of the decision threshold that "
            "was fitted on this model's validation scans.\n\n"
        )


def fit_rule(method: Method, train: Scans, validation: Scans) -> DecisionRule:
    """Fit a trained method's decision rule.

    Args:
        method: A fitted method.
        train: The training scans. Only their subject counts are used, for the class prevalences.
        validation: The scans to fit the rule on.
    """
    counts = sum(
        np.bincount(part.labels, part.weights, len(part.classes)) for part in (train, validation)
    )
    counts = np.maximum(counts, 0.5)  # An absent class must not get a threshold of 0.
    probabilities = _predict_and_validate(method, validation).probabilities
    prevalences = counts / counts.sum()
    return DecisionRule.fit(probabilities, validation.labels, validation.weights, prevalences)


def compute_age_range(ages: NDArray[np.float64]) -> tuple[float, float] | None:
    """Return the minimum and maximum of the finite `ages`, or None if there are none."""
    ages = ages[np.isfinite(ages)]
    return (float(ages.min()), float(ages.max())) if len(ages) else None


def _predict_and_validate(method: Method, scans: Scans) -> Prediction:
    """Return `method.predict(scans)`, or raise `InputError` for invalid probabilities."""
    prediction = method.predict(scans)
    probabilities, expected_shape = prediction.probabilities, (len(scans), len(scans.classes))
    if not np.isfinite(probabilities).all():
        raise InputError(
            f"model={method.name} gives probabilities that are not numbers: its training diverged. "
            "Lower trainer.learning_rate."
        )
    if probabilities.shape != expected_shape or (probabilities < 0).any():
        raise InputError(
            f"model={method.name}: predict must return non-negative probabilities of shape "
            f"{expected_shape}, but returned shape {probabilities.shape} with a minimum of "
            f"{probabilities.min():g}. Apply a softmax to logits."
        )
    return prediction
