"""Base class of the methods that classify selected features of selected brain regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from adx.constraints import PositiveInt
from adx.errors import InputError
from adx.methods.one_vs_rest import get_one_vs_rest_classes
from adx.methods.protocol import Need, Prediction
from adx.methods.serialization import load_state, save_state
from adx.methods.series_reference import SeriesReference, get_series
from adx.methods.znn.features import ZnnFeatures
from adx.methods.znn.membership import Array
from adx.methods.znn.selection import RegionSelection
from adx.methods.znn.targets import merge_class_probabilities
from adx.scans import Scans


@dataclass(frozen=True)
class SelectionSummary:
    """A one-vs-rest `RegionSelection` with the names of its classes, regions and features.

    Attributes:
        positive_class: Name of the target class.
        negative_class: Name of the other class, or "the rest".
        regions: Names of the selected regions, best first.
        features: Names of the selected features of each region, best first.
        selection: The indices, scores and membership functions that the names refer to.
    """

    positive_class: str
    negative_class: str
    regions: list[str]
    features: list[list[str]]
    selection: RegionSelection


@dataclass(kw_only=True)
class RegionMethod:
    """A method with one binary model per one-vs-rest problem, each with a separate selection.

    A subclass's `fit` sets `state_` to a `state_type` dataclass with the fields `reference` (a
    `SeriesReference`) and `models` (objects with `selection` and `predict_probability`).

    Attributes:
        name: Method name.
        features: The feature extractor.
        regions: Number of regions to select.
        per_region: Number of features to select in each region.
    """

    name: str
    features: ZnnFeatures
    regions: PositiveInt
    per_region: PositiveInt

    state_type: ClassVar[type]
    needs = frozenset[Need]({"series"})

    def predict(self, scans: Scans) -> Prediction:
        """Return the merged one-vs-rest probabilities, with outlier flags."""
        values = self.extract_features(scans, self.state_.reference)
        probabilities = [model.predict_probability(values) for model in self.state_.models]
        is_outlier = self.state_.reference.flag_outliers(scans)
        return Prediction(merge_class_probabilities(probabilities), unusual=is_outlier)

    def save(self, directory: Path) -> None:
        save_state(directory, self.state_)

    def load(self, directory: Path) -> None:
        self.state_: Any = load_state(directory, self.state_type)

    def build_series_reference(self, train: Scans, min_subject_count: int) -> SeriesReference:
        """Validate the class sizes, and return the statistics of the training runs.

        Args:
            train: The training runs.
            min_subject_count: Subjects per class that the inner folds require.

        Raises:
            InputError: A class has fewer than `min_subject_count` subjects.
        """
        for label, name in enumerate(train.classes):
            if (count := len(set(train.subjects[train.labels == label]))) < min_subject_count:
                raise InputError(
                    f"model={self.name} needs {min_subject_count} training subjects per class, and "
                    f"a fold has {count} with {name}. Add subjects, or increase cv.folds."
                )
        return SeriesReference.from_scans(train)

    def extract_features(self, scans: Scans, reference: SeriesReference) -> Array:
        """Return the features, shape (scans, regions, features).

        Args:
            scans: Runs with region series.
            reference: Defines the order of the regions.
        """
        region_indices = reference.get_region_indices(scans)
        return get_series(scans).compute_cached(self.features, scans.rows)[:, region_indices]

    def summarize_selections(self, classes: Sequence[str]) -> list[SelectionSummary]:
        """Return the selection summary of each fitted model, given the class names."""
        reference, labels = self.state_.reference, get_one_vs_rest_classes(len(classes))
        feature_names = np.array(self.features.get_names(reference.sample_count))
        return [
            SelectionSummary(
                classes[label],
                classes[0] if len(classes) == 2 else "the rest",
                [reference.names[index] for index in model.selection.regions],
                feature_names[model.selection.features].tolist(),
                model.selection,
            )
            for label, model in zip(labels, self.state_.models, strict=True)
        ]
