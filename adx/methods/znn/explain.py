"""Tables, charts and per-scan explanations of a fitted zoom-in network."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from adx.methods.plotting import BLUE, ORANGE, build_region_bar_chart
from adx.methods.protocol import Case, Chart
from adx.methods.series_reference import SeriesReference
from adx.methods.znn.base import SelectionSummary
from adx.methods.znn.layer import MIN_ROW_COUNT
from adx.methods.znn.membership import Array, argsort_descending
from adx.methods.znn.network import ZoomInNetwork
from adx.scans import Scans

TableRow = dict[str, object]
MAX_PLOTTED_FEATURES = 6


def build_selection_tables(summaries: Sequence[SelectionSummary]) -> dict[str, list[TableRow]]:
    """Return the tables `regions` and `region_features`, each ordered by rank."""
    regions: list[TableRow] = []
    features: list[TableRow] = []
    for summary in summaries:
        for index, region in enumerate(summary.regions):
            key: TableRow = {"label": summary.positive_class, "rank": index + 1, "region": region}
            regions.append(key | {"inner_balanced_accuracy": summary.selection.scores[index]})
            pairs = zip(summary.features[index], summary.selection.importances[index], strict=True)
            features += [key | {"feature": name, "importance": value} for name, value in pairs]
    return {"regions": regions, "region_features": features}


def build_unit_rows(
    summary: SelectionSummary, network: ZoomInNetwork, accuracies: Sequence[Array]
) -> Iterator[TableRow]:
    """Yield each unit's training accuracy, error count and fallbacks to the standard NEWFM.

    Args:
        summary: The network's selection, for the class names.
        network: The fitted network.
        accuracies: Training accuracies of each layer and of the output, each of shape (units,).
    """
    classes = (summary.negative_class, summary.positive_class)
    layers = zip(network.layer_names, [*network.layers, None], accuracies, strict=True)
    for name, layer, scores in layers:
        for unit, score in enumerate(scores):
            row = {"label": classes[1], "layer": name, "unit": unit + 1, "train_accuracy": score}
            if layer:
                sizes = layer.sizes[..., unit]
                fallbacks = "; ".join(
                    f"{('subpattern', 'refined')[group]} {classes[label]}"
                    for group, label in np.argwhere(sizes < MIN_ROW_COUNT)
                )
                row |= {"misclassified": str(sizes[0].sum()), "fallbacks": fallbacks}
            yield row


def build_output_rows(
    summary: SelectionSummary, network: ZoomInNetwork, values: Array
) -> Iterator[TableRow]:
    """Yield each unit's refined output for each scan. Above 0.5 it predicts the positive class.

    Args:
        summary: The network's selection, for the class name.
        network: The fitted network.
        values: Features, shape (scans, regions, features).
    """
    label, layers = summary.positive_class, network.compute_layer_outputs(values)
    for name, outputs in zip(network.layer_names, layers, strict=True):
        for (scan, unit), output in np.ndenumerate(outputs):
            yield {"scan": scan, "label": label, "layer": name, "unit": unit + 1, "output": output}


def build_membership_chart(summary: SelectionSummary) -> Chart:
    """Return a chart of the membership functions of the top feature of each top region."""
    caption = (
        f"The most important feature of each top region, for {summary.positive_class} (orange) and "
        f"{summary.negative_class} (blue). Each class has three weighted triangles (thin), whose "
        "bounded sum (thick) is its membership. The shaded non-overlap area separates the classes."
    )
    title = f"Membership functions for {summary.positive_class}"
    return Chart(title, caption, partial(_plot_memberships, summary))


def _plot_memberships(summary: SelectionSummary, figure: Any) -> None:
    selection, panel_count = summary.selection, min(MAX_PLOTTED_FEATURES, len(summary.regions))
    figure.set_size_inches(7.5, 0.3 + 1.9 * math.ceil(panel_count / 3))
    grid, names = np.linspace(0, 1, 201), (summary.negative_class, summary.positive_class)
    for index in range(panel_count):
        column = np.array([index * selection.features.shape[1]])
        memberships, scaling = selection.memberships[column], selection.scaling[column]
        low, span = scaling.low[0], (scaling.high - scaling.low)[0] or 1
        x, sums = low + span * grid, memberships.compute_bounded_sums(grid[:, None])[..., 0]
        axes = figure.add_subplot(math.ceil(panel_count / 3), 3, index + 1)
        for label, color in enumerate((BLUE, ORANGE)):
            knots = low + span * np.r_[0, memberships.centers[label, 0], 1]
            for peak, weight in enumerate(memberships.weights[label, 0]):
                style = {"lw": 0.6, "alpha": 0.5, "label": f"_{names[label]}, triangle {peak + 1}"}
                axes.plot(knots[peak : peak + 3], [0, weight, 0], color, **style)
            axes.plot(x, sums[label], color, lw=1.6, label=names[label])
            axes.fill_between(x, sums.min(axis=0), sums[label], fc=color, alpha=0.15)
        axes.set_title(summary.regions[index], parse_math=False)
        axes.set_xlabel(summary.features[index][0].replace("_", " "))
        axes.set_ylabel("Membership")
        axes.set_ylim(0)
        axes.locator_params(axis="x", nbins=2)
    for text in figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper center", ncols=2
    ).texts:
        text.set_parse_math(False)


def build_case(
    scans: Scans,
    values: Array,
    reference: SeriesReference,
    summaries: Sequence[SelectionSummary],
    networks: Sequence[ZoomInNetwork],
    index: int,
) -> Case:
    """Explain one scan by the network with the highest probability.

    Args:
        scans: The explained scans.
        values: Their features, shape (scans, regions, features).
        reference: Statistics of the training runs, for the outlier warning.
        summaries: The selection summary of each network.
        networks: The one-vs-rest networks.
        index: Index of the scan in `scans`.
    """
    values = values[index : index + 1]
    top_index = int(np.argmax([network.predict_probability(values)[0] for network in networks]))
    summary = summaries[top_index]
    *layers, output = networks[top_index].compute_layer_outputs(values)
    (margins,) = summary.selection.compute_membership_margins(values)
    means, positive, negative = margins.mean(axis=1), summary.positive_class, summary.negative_class
    votes = "".join(
        f" In layer {name}, {(units > 0.5).sum()} of {units.size} units predict {positive}."
        for name, units in enumerate(layers, start=1)
    )
    text = (
        f"The model uses {len(means)} regions. Individually, {(means > 0).sum()} of them are "
        f"more typical of {positive} than of {negative}.{votes} The raw output for "
        f"{positive} is {output.item():.3f}, on a scale from 0 to 1."
    )
    order = argsort_descending(np.abs(means))
    rows = [
        {
            "Region": summary.regions[region],
            "More typical of": positive if means[region] > 0 else negative,
            "Margin": f"{abs(means[region]):.3f}",
            "Main feature": summary.features[region][(margins[region] * means[region]).argmax()],
        }
        for region in order
    ]
    chart = build_region_bar_chart(
        "Membership margin by region",
        "The difference between the two classes' memberships, averaged over a region's features."
        + " The layers reweight the margins, so they need not sum to the output." * bool(layers),
        {summary.regions[region]: means[region] for region in order},
        f"For {negative} (left) or {positive} (right)",
    )
    return Case(text + reference.format_warning(scans, index), rows, [chart])
