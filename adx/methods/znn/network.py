"""A one-vs-rest zoom-in network: region selection, zoom-in layers and an output NEWFM."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from adx.methods.znn.layer import ZoomInLayer, assign_inputs_to_units
from adx.methods.znn.membership import Array, MembershipFunctions, MinMaxScaling, defuzzify_scores
from adx.methods.znn.selection import INNER_FOLD_COUNT, RegionSelection
from adx.methods.znn.targets import BinaryTargets

_FOLD_COUNT = 5  # For out-of-fold stacking and for calibration.


@dataclass(frozen=True)
class NetworkConfig:
    """Hyperparameters of a network, as documented in `ZNN`.

    Attributes:
        layers: Number of units in each layer.
        selection_counts: Numbers of regions and of features per region; None disables selection.
        unit_features: Number of inputs that each NEWFM of a unit selects; None for all.
        out_of_fold: Whether to train each layer on the previous layer's held-out outputs.
        calibrate: Whether to fit a sigmoid to the network's held-out outputs.
    """

    layers: Sequence[int]
    selection_counts: tuple[int, int] | None
    unit_features: int | None
    out_of_fold: bool
    calibrate: bool

    @property
    def min_subject_count(self) -> int:
        """Minimum subjects per class for every inner training set to contain both classes."""
        uncalibrated_count = INNER_FOLD_COUNT if self.selection_counts else 1 + self.out_of_fold
        return uncalibrated_count + self.calibrate


@dataclass(frozen=True)
class ZoomInNetwork:
    """A fitted network. Its methods take `values` of shape (rows, groups, features).

    Attributes:
        selection: The selected groups and features; None if all are used.
        layers: The zoom-in layers.
        scaling: Scaling of the inputs of `output`.
        output: Membership functions of the output NEWFM.
        calibration: Slope and intercept from the output to log odds; None if uncalibrated.
    """

    selection: RegionSelection | None
    layers: tuple[ZoomInLayer, ...]
    scaling: MinMaxScaling
    output: MembershipFunctions
    calibration: Array | None = field(metadata={"key": "line"})

    @classmethod
    def fit(cls, values: Array, targets: BinaryTargets, config: NetworkConfig) -> Self:
        """Fit the stages sequentially. Earlier stages are not updated.

        Args:
            values: Shape (rows, groups, features).
            targets: The training targets.
            config: The hyperparameters.
        """
        counts = config.selection_counts
        selection = RegionSelection.fit(values, targets, *counts) if counts else None
        grouped, layers = selection(values) if selection else values, []
        for width in config.layers:
            units = assign_inputs_to_units(grouped.shape[1], grouped.shape[2], width)
            inputs = _flatten_groups(grouped)
            layers.append(ZoomInLayer.fit(inputs, targets, units, config.unit_features))
            grouped = layers[-1](inputs)
            for train, test in targets.split_inner_folds(_FOLD_COUNT) if config.out_of_fold else ():
                layer = ZoomInLayer.fit(inputs[train], targets[train], units, config.unit_features)
                grouped[test] = layer(inputs[test])
        scaling = MinMaxScaling.from_rows(_flatten_groups(grouped))
        output = targets.fit_memberships(scaling(_flatten_groups(grouped)))
        calibration = _fit_calibration(values, targets, config) if config.calibrate else None
        return cls(selection, tuple(layers), scaling, output, calibration)

    @property
    def layer_names(self) -> list[str]:
        """The name of each element of `compute_layer_outputs`."""
        return [*map(str, range(1, len(self.layers) + 1)), "output"]

    def compute_layer_outputs(self, values: Array) -> list[Array]:
        """Return each layer's refined outputs and then the network's, each shape (rows, units)."""
        grouped, outputs = self.selection(values) if self.selection else values, []
        for layer in self.layers:
            grouped = layer(_flatten_groups(grouped))
            outputs.append(grouped[..., 1])
        sums = self.output.compute_bounded_sums(self.scaling(_flatten_groups(grouped)))
        return [*outputs, defuzzify_scores(sums.sum(axis=-1, keepdims=True))[1]]

    def predict_probability(self, values: Array) -> Array:
        """Return the positive probability, shape (rows,); the raw output if uncalibrated."""
        output = self.compute_layer_outputs(values)[-1][:, 0]
        return output if self.calibration is None else expit(np.polyval(self.calibration, output))


def _flatten_groups(grouped: Array) -> Array:
    return grouped.reshape(len(grouped), -1)


def _fit_calibration(values: Array, targets: BinaryTargets, config: NetworkConfig) -> Array:
    """Fit a non-decreasing sigmoid to the network's held-out outputs, with balanced classes."""
    outputs, uncalibrated = np.empty(len(values)), replace(config, calibrate=False)
    for train, test in targets.split_inner_folds(_FOLD_COUNT):
        network = ZoomInNetwork.fit(values[train], targets[train], uncalibrated)
        outputs[test] = network.predict_probability(values[test])
    mean, std = outputs.mean(), outputs.std() or 1.0
    weights = targets.balanced_weights * targets.counts.sum()
    model = LogisticRegression().fit((outputs[:, None] - mean) / std, targets.is_positive, weights)
    slope = model.coef_[0, 0] / std
    return np.array([slope, model.intercept_[0] - slope * mean]) if slope > 0 else np.zeros(2)
