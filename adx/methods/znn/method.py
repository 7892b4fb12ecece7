"""Methods `model=znn` and `model=newfm`: the `ZNN` estimator on features of region series."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from adx.constraints import PositiveInt
from adx.methods.one_vs_rest import get_one_vs_rest_classes
from adx.methods.protocol import Context, Explanation
from adx.methods.series_reference import SeriesReference
from adx.methods.znn import explain
from adx.methods.znn.base import RegionMethod
from adx.methods.znn.estimators import ZNN, Stacking, UpdateSchedule
from adx.methods.znn.membership import Array
from adx.methods.znn.network import ZoomInNetwork
from adx.methods.znn.selection import INNER_FOLD_COUNT
from adx.scans import Scans


@dataclass(frozen=True)
class _State:
    """The fitted state. `accuracies[network][layer]` has each unit's training accuracy."""

    reference: SeriesReference = field(metadata={"key": "known"})
    models: tuple[ZoomInNetwork, ...] = field(metadata={"key": "networks"})
    accuracies: tuple[tuple[Array, ...], ...]


@dataclass(kw_only=True)
class Znn(RegionMethod):
    """Region selection, zoom-in layers and an output NEWFM. `ZNN` documents the fields."""

    layers: tuple[PositiveInt, ...]
    unit_features: PositiveInt | None
    stacking: Stacking
    calibrate: bool
    schedule: UpdateSchedule

    state_type = _State

    def fit(self, train: Scans, validation: Scans, context: Context) -> Mapping[str, float]:
        reference = self.build_series_reference(train, INNER_FOLD_COUNT + self.calibrate)
        values = self.extract_features(train, reference)
        estimator = ZNN(
            self.layers,
            regions=values.shape[1],
            n_regions=self.regions,
            n_features=self.per_region,
            unit_features=self.unit_features,
            stacking=self.stacking,
            calibrate=self.calibrate,
            schedule=self.schedule,
            random_state=context.seed,
        )
        estimator.fit(values.reshape(len(values), -1), train.labels, train.subjects)
        networks = tuple(estimator.networks_)
        accuracies = {
            role: tuple(_score_units(networks, self.extract_features(scans, reference), scans))
            for role, scans in (("train", train), ("validation", validation))
        }
        self.state_ = _State(reference, networks, accuracies["train"])
        return {
            f"layers/{role}_accuracy_{name}": np.mean([units.mean() for units in layer])
            for role, scores in accuracies.items()
            for name, *layer in zip(networks[0].layer_names, *scores, strict=True)
        }

    def explain(self, scans: Scans) -> Explanation:
        reference, networks = self.state_.reference, self.state_.models
        values = self.extract_features(scans, reference)
        summaries = self.summarize_selections(scans.classes)
        tables = explain.build_selection_tables(summaries)
        tables |= {"units": [], "unit_outputs": []}
        accuracies = self.state_.accuracies
        for summary, network, scores in zip(summaries, networks, accuracies, strict=True):
            tables["units"] += explain.build_unit_rows(summary, network, scores)
            tables["unit_outputs"] += explain.build_output_rows(summary, network, values)
        charts = list(map(explain.build_membership_chart, summaries))
        build_case = partial(explain.build_case, scans, values, reference, summaries, networks)
        return Explanation(tables=tables, exhibits=charts, case=build_case)


def _score_units(
    networks: Sequence[ZoomInNetwork], values: Array, scans: Scans
) -> Iterator[tuple[Array, ...]]:
    """Yield for each network the subject-weighted accuracy of every unit, by layer."""
    for label, network in zip(get_one_vs_rest_classes(len(scans.classes)), networks, strict=True):
        targets, layers = (scans.labels == label)[:, None], network.compute_layer_outputs(values)
        yield tuple(np.average((outputs > 0.5) == targets, 0, scans.weights) for outputs in layers)
