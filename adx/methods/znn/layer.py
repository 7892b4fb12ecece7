"""A layer of zoom-in learning units, vectorized over the units."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from adx.methods.znn import membership
from adx.methods.znn.membership import Array, Indices, MembershipFunctions, MinMaxScaling
from adx.methods.znn.targets import BinaryTargets

MIN_ROW_COUNT = 3


@dataclass(frozen=True)
class ZoomInLayer:
    """Units that each map a contiguous block of inputs to two outputs.

    A unit's standard NEWFM partitions the training rows into misclassified and correct ones. The
    subpattern NEWFM is fitted on the first group, and the refined NEWFM on the second.

    Attributes:
        units: Index of the unit that reads each input, ascending, shape (inputs,).
        scaling: Scaling of the inputs.
        subpattern: Membership functions of all subpattern NEWFMs.
        refined: Membership functions of all refined NEWFMs.
        sizes: Row counts, shape (2 groups, 2 classes, units). A class with fewer than
            `MIN_ROW_COUNT` rows falls back to the standard membership functions.
    """

    units: Indices = field(metadata={"key": "unit"})
    scaling: MinMaxScaling
    subpattern: MembershipFunctions
    refined: MembershipFunctions
    sizes: NDArray[np.int64]

    @classmethod
    def fit(
        cls, inputs: Array, targets: BinaryTargets, units: Indices, max_inputs: int | None = None
    ) -> Self:
        """Fit all units.

        Args:
            inputs: Shape (rows, inputs).
            targets: The training targets.
            units: Index of the unit that reads each input, ascending, shape (inputs,).
            max_inputs: Each NEWFM uses only this many of its unit's inputs, by importance.
        """
        scaling = MinMaxScaling.from_rows(inputs)
        scaled, labels = scaling(inputs), targets.is_positive
        standard = targets.fit_memberships(scaled)
        outputs = _compute_unit_outputs(_prune_inputs(standard, units, max_inputs), scaled, units)
        is_correct = (outputs > 0.5) == labels[:, None]
        groups = np.stack([~is_correct, is_correct])
        sizes = np.stack([~labels, labels]).astype(int) @ groups

        def fit_group(index: int) -> MembershipFunctions:
            fitted = targets.fit_memberships(scaled, groups[index][:, units])
            has_enough_rows = sizes[index][:, units, None] >= MIN_ROW_COUNT
            centers = np.where(has_enough_rows, fitted.centers, standard.centers)
            weights = np.where(has_enough_rows, fitted.weights, standard.weights)
            return _prune_inputs(MembershipFunctions(centers, weights), units, max_inputs)

        return cls(units, scaling, fit_group(0), fit_group(1), sizes)

    def __call__(self, inputs: Array) -> Array:
        """Map shape (rows, inputs) to subpattern and refined outputs, shape (rows, units, 2)."""
        scaled, models = self.scaling(inputs), (self.subpattern, self.refined)
        return np.stack([_compute_unit_outputs(model, scaled, self.units) for model in models], -1)


def assign_inputs_to_units(group_count: int, group_size: int, unit_count: int) -> Indices:
    """Return the unit index of each input, shape (group_count * group_size,).

    Args:
        group_count: Number of consecutive groups of inputs. A group is never split between units.
        group_size: Inputs per group.
        unit_count: Number of units; capped at `group_count`.
    """
    blocks = np.array_split(np.arange(group_count), min(unit_count, group_count))
    return np.repeat(np.arange(len(blocks)), [group_size * len(block) for block in blocks])


def _compute_unit_outputs(model: MembershipFunctions, scaled: Array, units: Indices) -> Array:
    """Return the defuzzified output of each unit's NEWFM, shape (rows, units)."""
    starts = units.searchsorted(np.arange(units[-1] + 1))
    unit_sums = np.add.reduceat(model.compute_bounded_sums(scaled), starts, axis=-1)
    return membership.defuzzify_scores(unit_sums)[1]


def _prune_inputs(
    model: MembershipFunctions, units: Indices, max_inputs: int | None
) -> MembershipFunctions:
    """Set the weights to 0 for all but the `max_inputs` most important inputs of each unit."""
    if max_inputs is None:
        return model
    by_importance = membership.argsort_descending(model.compute_importance())
    by_unit = by_importance[units[by_importance].argsort(kind="stable")]
    ranks = by_unit.argsort() - units.searchsorted(units)
    return MembershipFunctions(model.centers, model.weights * (ranks < max_inputs)[:, None])
