"""Selection of the most discriminative regions, and of the best features in each region."""

import math
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from adx.methods.znn import membership
from adx.methods.znn.membership import Array, Indices, MembershipFunctions, MinMaxScaling
from adx.methods.znn.targets import BinaryTargets

INNER_FOLD_COUNT = 3
MAX_CHUNK_ELEMENTS = 2**21
"""Regions are scored in chunks of about this many values, to limit memory use."""


@dataclass(frozen=True)
class RegionSelection:
    """The selected regions and features of one binary problem.

    Attributes:
        regions: Region indices, best first, shape (regions,).
        scores: Held-out balanced accuracy of each region's NEWFM, shape (regions,).
        features: Feature indices in each region, best first, shape (regions, features).
        importances: Importance of each selected feature, shape (regions, features).
        scaling: Scaling of the selected features, flattened in region-major order.
        memberships: Membership functions of the selected features, in the same order.
    """

    regions: Indices
    scores: Array
    features: Indices
    importances: Array
    scaling: MinMaxScaling
    memberships: MembershipFunctions = field(metadata={"key": "profiles"})

    @classmethod
    def fit(
        cls, values: Array, targets: BinaryTargets, region_count: int, feature_count: int
    ) -> Self:
        """Select regions by held-out accuracy, and their features by importance.

        Args:
            values: Shape (rows, regions, features).
            targets: The training targets.
            region_count: Maximum number of regions to select.
            feature_count: Maximum number of features to select in each region.
        """
        chunk_count = min(math.ceil(values.size / MAX_CHUNK_ELEMENTS), values.shape[1])
        chunks = np.array_split(values, chunk_count, axis=1)
        scores = np.concatenate([_score_regions(chunk, targets, feature_count) for chunk in chunks])
        best = membership.argsort_descending(scores)[:region_count]
        return cls(best, scores[best], *_select_features(values[:, best], targets, feature_count))

    def __call__(self, values: Array) -> Array:
        """Return the selected subset of `values`, both of shape (rows, regions, features)."""
        return values[:, self.regions[:, None], self.features]

    def compute_membership_margins(self, values: Array) -> Array:
        """Return the positive minus the negative class's membership for `self(values)`."""
        return _compute_margins(self(values), self.scaling, self.memberships)


def _select_features(
    values: Array, targets: BinaryTargets, max_features: int
) -> tuple[Indices, Array, MinMaxScaling, MembershipFunctions]:
    """Fit a NEWFM per region, and return the last four fields of `RegionSelection`."""
    table = values.reshape(len(values), -1)
    scaling = MinMaxScaling.from_rows(table)
    memberships = targets.fit_memberships(scaling(table))
    importances = memberships.compute_importance()
    ranking = membership.argsort_descending(importances.reshape(values.shape[1:]))
    features = ranking[:, :max_features]
    columns = features + values.shape[2] * np.arange(values.shape[1])[:, None]
    return features, importances[columns], scaling[columns.ravel()], memberships[columns.ravel()]


def _score_regions(values: Array, targets: BinaryTargets, max_features: int) -> Array:
    """Return each region's held-out balanced accuracy with its `max_features` best features."""
    predictions = np.empty(values.shape[:2], bool)
    for train, test in targets.split_inner_folds(INNER_FOLD_COUNT):
        features, _, scaling, model = _select_features(values[train], targets[train], max_features)
        selected = np.take_along_axis(values[test], features[None], axis=2)
        predictions[test] = _compute_margins(selected, scaling, model).mean(axis=2) > 1e-12
    return targets.balanced_weights @ (predictions == targets.is_positive[:, None])


def _compute_margins(selected: Array, scaling: MinMaxScaling, model: MembershipFunctions) -> Array:
    sums = model.compute_bounded_sums(scaling(selected.reshape(len(selected), -1)))
    return (sums[1] - sums[0]).reshape(selected.shape)
