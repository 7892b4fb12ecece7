"""`NEWFM` and `ZNN` as scikit-learn classifiers for tabular features."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, check_random_state, check_scalar
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from adx.methods.one_vs_rest import get_one_vs_rest_classes
from adx.methods.znn import membership
from adx.methods.znn.membership import Array, Indices, MinMaxScaling
from adx.methods.znn.network import NetworkConfig, ZoomInNetwork
from adx.methods.znn.targets import BinaryTargets, derive_inner_seed, merge_class_probabilities

UpdateSchedule = Literal["batch", "online"]
Stacking = Literal["in_sample", "out_of_fold"]


class _Classifier(ClassifierMixin, BaseEstimator):
    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Return the most probable class of each row of `X`. A tie goes to the first class."""
        indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[indices]

    def _validate_training_data(self, X: ArrayLike, y: ArrayLike) -> tuple[Array, Indices]:
        table, y = validate_data(self, X, y, dtype=np.float64)
        check_classification_targets(y)
        self.classes_, labels = np.unique(y, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("y contains only one class; at least two are required.")
        return table, labels

    def _validate_inputs(self, X: ArrayLike) -> Array:
        check_is_fitted(self)
        return validate_data(self, X, dtype=np.float64, reset=False)

    def _validate_option(self, name: str, literal: Any) -> str:
        """Return the parameter `name`, or raise ValueError if it is no value of `literal`."""
        value, allowed = getattr(self, name), get_args(literal)
        if value not in allowed:
            raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}, not {value!r}.")
        return value


class NEWFM(_Classifier):
    """A neural network with weighted fuzzy membership functions: a reconstruction of Lim 2009.

    It uses no class priors, and its probabilities are not calibrated.

    Args:
        n_features: Number of features to select by importance; all by default.
        schedule: `batch` runs 20 full-batch updates; `online` runs one update per row.
        random_state: Seed of the row order in the online schedule.

    Attributes:
        feature_importances_: The non-overlap area measure of every feature.
        selected_: Indices of the selected features, best first.
        scaling_: Training ranges of the selected features.
        profiles_: Membership functions of the selected features.
    """

    def __init__(
        self,
        n_features: int | None = None,
        *,
        schedule: UpdateSchedule = "batch",
        random_state: Any = 0,
    ) -> None:
        self.n_features = n_features
        self.schedule = schedule
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the membership functions, and select the features.

        Args:
            X: Shape (rows, features).
            y: Class labels, shape (rows,).
            sample_weight: Non-negative row weights, shape (rows,); uniform by default.
        """
        table, labels = self._validate_training_data(X, y)
        weights = np.ones(len(table)) if sample_weight is None else np.asarray(sample_weight, float)
        if weights.shape != labels.shape or not (weights >= 0).all() or not weights.any():
            raise ValueError("sample_weight must be one non-negative weight per row, not all zero.")
        if self.n_features is not None:
            check_scalar(self.n_features, "n_features", Integral, min_val=1)
        online = self._validate_option("schedule", UpdateSchedule) == "online"
        rng = check_random_state(self.random_state) if online else None
        scaling = MinMaxScaling.from_rows(table[weights > 0])
        counts = membership.build_class_counts(labels, weights, len(self.classes_))
        model = membership.fit_membership_functions(scaling(table), counts, rng)
        self.feature_importances_ = model.compute_importance()
        self.selected_ = membership.argsort_descending(self.feature_importances_)[: self.n_features]
        self.scaling_, self.profiles_ = scaling[self.selected_], model[self.selected_]
        return self

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the normalized membership scores for `X`, shape (rows, classes)."""
        table = self._validate_inputs(X)
        sums = self.profiles_.compute_bounded_sums(self.scaling_(table[:, self.selected_]))
        return membership.defuzzify_scores(sums.sum(axis=-1)).T


class ZNN(_Classifier):
    """A zoom-in neural network (Wang and Lim 2022), with one-vs-rest multiclass support.

    Args:
        layers: Units per layer, capped at the layer's input groups. Empty gives a plain NEWFM.
        regions: If given, the columns form this many equal blocks, among which `fit` selects.
        n_regions: Number of blocks to select.
        n_features: Number of columns to select in each block.
        unit_features: Number of a unit's inputs that each of its NEWFMs selects; all by default.
        stacking: Whether the next layer is trained on `in_sample` or `out_of_fold` outputs.
        calibrate: Whether to fit a sigmoid to held-out outputs, at the cost of five more fits.
        schedule: Update schedule of every NEWFM; see `NEWFM`.
        random_state: Seed of the inner folds.

    Attributes:
        networks_: One network per class; for two classes, only that of the second.
    """

    def __init__(
        self,
        layers: Sequence[int] = (16, 4),
        *,
        regions: int | None = None,
        n_regions: int = 16,
        n_features: int = 20,
        unit_features: int | None = None,
        stacking: Stacking = "in_sample",
        calibrate: bool = False,
        schedule: UpdateSchedule = "batch",
        random_state: Any = 0,
    ) -> None:
        self.layers = layers
        self.regions = regions
        self.n_regions = n_regions
        self.n_features = n_features
        self.unit_features = unit_features
        self.stacking = stacking
        self.calibrate = calibrate
        self.schedule = schedule
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Fit the one-vs-rest networks.

        Args:
            X: Shape (rows, features).
            y: Class labels, shape (rows,).
            groups: Subject of each row, shape (rows,). A subject's rows have a total weight of 1
                and stay in one inner fold. By default every row is a separate subject.
        """
        table, labels = self._validate_training_data(X, y)
        subjects = np.arange(len(table)) if groups is None else groups
        subjects = check_array(subjects, ensure_2d=False, dtype=None)
        check_consistent_length(table, subjects)
        config = self._build_config(table.shape[1])
        actual = min(len(set(subjects[labels == label])) for label in set(labels))
        if actual < (required := config.min_subject_count):
            raise ValueError(f"Inner folds need {required} subjects per class; one has {actual}.")
        online = self._validate_option("schedule", UpdateSchedule) == "online"
        values, seed = self._group_columns(table), derive_inner_seed(self.random_state)
        self.networks_ = [
            ZoomInNetwork.fit(values, BinaryTargets(labels == k, subjects, online, seed), config)
            for k in get_one_vs_rest_classes(len(self.classes_))
        ]
        return self

    def predict_proba(self, X: ArrayLike) -> Array:
        """Return the class probabilities for `X`, shape (rows, classes)."""
        values = self._group_columns(self._validate_inputs(X))
        probabilities = [network.predict_probability(values) for network in self.networks_]
        return merge_class_probabilities(probabilities)

    def _build_config(self, column_count: int) -> NetworkConfig:
        for name in ("n_regions", "n_features", "unit_features", "regions"):
            if name.startswith("n_") or getattr(self, name) is not None:
                check_scalar(getattr(self, name), name, Integral, min_val=1)
        for width in self.layers:
            check_scalar(width, "layers", Integral, min_val=1)
        if self.regions and column_count % self.regions:
            raise ValueError(f"{column_count} columns do not divide into regions={self.regions}.")
        counts = (self.n_regions, self.n_features) if self.regions else None
        out_of_fold = self._validate_option("stacking", Stacking) == "out_of_fold"
        return NetworkConfig(self.layers, counts, self.unit_features, out_of_fold, self.calibrate)

    def _group_columns(self, table: Array) -> Array:
        return table.reshape(len(table), self.regions or table.shape[1], -1)
