"""`model=connectivity`: tangent-space connectivity with logistic regression (Dadi et al. 2019)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from sklearn.covariance import ledoit_wolf
from sklearn.linear_model import LogisticRegression

from adx.constraints import PositiveFloat
from adx.methods.one_vs_rest import expand_coefficients, get_one_vs_rest_classes
from adx.methods.plotting import build_region_bar_chart
from adx.methods.protocol import Case, Chart, Context, Explanation, Need, Prediction
from adx.methods.serialization import load_state, save_state
from adx.methods.series_reference import SeriesReference, get_series
from adx.scans import Scans, compute_balanced_weights

Array = NDArray[np.float64]
TOP_REGION_COUNT = 16
TOP_LINK_COUNT = 50


@dataclass(frozen=True)
class _State:
    """The fitted state.

    Attributes:
        whitening: The inverse square root of the geometric mean, shape (regions, regions).
        weights: Shape (classes, regions, regions). The inner product with a tangent matrix, plus
            the intercept, is a logit.
        intercepts: Shape (classes,).
    """

    reference: SeriesReference = field(metadata={"key": "known"})
    whitening: Array
    weights: Array
    intercepts: Array


@dataclass(kw_only=True)
class Connectivity:
    """Ledoit-Wolf covariances, in the tangent space at the training runs' geometric mean.

    Attributes:
        name: The name in run directories and result tables.
        cost: The inverse strength C of the L2 penalty. Classes have equal weight.
    """

    name: str
    cost: PositiveFloat

    needs = frozenset[Need]({"series"})

    def fit(self, train: Scans, validation: Scans, context: Context) -> Mapping[str, float]:
        from nilearn.connectome import ConnectivityMeasure

        series, class_count = get_series(train), len(train.classes)
        runs = list(series.values[train.rows].astype(np.float64))
        whitening = ConnectivityMeasure(kind="tangent", standardize=False).fit(runs).whitening_
        covariances = series.compute_cached(_estimate_covariance, train.rows)
        tangents = _project_to_tangent_space(covariances, whitening)
        rows, columns = np.triu_indices(len(whitening), 1)
        model = LogisticRegression(alpha=1 / self.cost, max_iter=1000)
        model.fit(tangents[:, rows, columns], train.labels, compute_balanced_weights(train))
        coefficients = expand_coefficients(model.coef_, class_count)
        weights = np.zeros((class_count, *whitening.shape))
        weights[:, rows, columns] = weights[:, columns, rows] = coefficients / 2
        intercepts = expand_coefficients(model.intercept_, class_count)
        self.state_ = _State(SeriesReference.from_scans(train), whitening, weights, intercepts)
        return {}

    def predict(self, scans: Scans) -> Prediction:
        logits = self._compute_region_contributions(scans).sum(axis=-1) + self.state_.intercepts
        outliers = self.state_.reference.flag_outliers(scans)
        return Prediction(softmax(logits, axis=1), unusual=outliers)

    def explain(self, scans: Scans) -> Explanation:
        names, weights = self.state_.reference.names, self.state_.weights
        pairs = np.array(np.triu_indices(len(names), 1)).T
        tables: dict[str, list[dict[str, object]]] = {"regions": [], "links": []}
        charts = []
        for label in get_one_vs_rest_classes(len(weights)):
            name = scans.classes[label]
            contrast = 2 * (weights[label] - np.delete(weights, label, axis=0).mean(axis=0))
            fractions = (contrast**2).sum(axis=1) / (contrast**2).sum()
            tables["regions"] += [
                {"label": name, "rank": rank, "region": names[i], "weight_share": fractions[i]}
                for rank, i in enumerate(np.argsort(-fractions)[:TOP_REGION_COUNT], start=1)
            ]
            tables["links"] += [
                {"label": name, "region": names[i], "other": names[j], "weight": contrast[i, j]}
                for i, j in pairs[np.argsort(-np.abs(contrast[*pairs.T]))[:TOP_LINK_COUNT]]
            ]
            caption = f"A stronger link is evidence for {name} where red, and against where blue."
            charts.append(Chart(f"Weights for {name}", caption, partial(_plot_weights, contrast)))
        return Explanation(tables=tables, exhibits=charts, case=partial(self._explain_scan, scans))

    def save(self, directory: Path) -> None:
        save_state(directory, self.state_)

    def load(self, directory: Path) -> None:
        self.state_ = load_state(directory, _State)

    def _compute_region_contributions(self, scans: Scans) -> Array:
        """Return every region's contribution to the logits, shape (scans, classes, regions)."""
        order = self.state_.reference.get_region_indices(scans)
        covariances = get_series(scans).compute_cached(_estimate_covariance, scans.rows)
        covariances = covariances[:, order[:, None], order]
        tangents = _project_to_tangent_space(covariances, self.state_.whitening)
        return np.einsum("sij,cij->sci", tangents, self.state_.weights)

    def _explain_scan(self, scans: Scans, index: int) -> Case:
        (contributions,) = self._compute_region_contributions(scans[index : index + 1])
        first, second = np.argsort(-contributions.sum(axis=1) - self.state_.intercepts)[:2]
        log_odds, reference = contributions[first] - contributions[second], self.state_.reference
        top_class, second_class = scans.classes[first], scans.classes[second]
        top_regions = np.argsort(-np.abs(log_odds))[:TOP_REGION_COUNT]
        chart = build_region_bar_chart(
            "Regions with the largest contributions",
            f"Half of each link is assigned to either end. Orange is evidence for {top_class}.",
            {reference.names[region]: log_odds[region] for region in top_regions},
            f"Log odds of {top_class} against {second_class}",
        )
        summary = (
            f"The model sums the deviations of the links between {len(log_odds)} regions from the "
            f"training mean. They give {top_class} log odds of {log_odds.sum():+.2f} against "
            f"{second_class}."
        )
        return Case(summary + reference.format_warning(scans, index), exhibits=[chart])


def _estimate_covariance(series: Array) -> Array:
    return ledoit_wolf(series)[0]


def _project_to_tangent_space(covariances: Array, whitening: Array) -> Array:
    """Return the matrix logarithms of the whitened covariances, shape (scans, regions, regions)."""
    values, vectors = np.linalg.eigh(whitening @ covariances @ whitening)
    return vectors * np.log(values.clip(1e-12))[:, None] @ vectors.swapaxes(1, 2)


def _plot_weights(weights: Array, figure: Any) -> None:
    figure.set_size_inches(7.5, 5)
    axes, limit, end = figure.subplots(), np.abs(weights).max() or 1, len(weights) + 0.5
    image = axes.imshow(weights, "RdBu_r", vmin=-limit, vmax=limit, extent=(0.5, end, end, 0.5))
    axes.set(xlabel="Region, in atlas order", ylabel="Region")
    figure.colorbar(image, label="Log odds per unit of the tangent")
