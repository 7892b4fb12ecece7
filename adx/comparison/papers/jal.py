"""The ablation figure of Mustafa and Luo 2024: score distributions by loss."""

import textwrap
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from adx.comparison.fold_scores import SCORE_TITLES, FoldMetrics
from adx.comparison.grouping import ConfigurationResult, Study
from adx.comparison.renaming import format_figure_label
from adx.comparison.rendered_figure import RenderedFigure
from adx.report.figure_style import COLORS, DOUBLE_COLUMN, add_legend, use_figure_style

_PANEL_TITLES = {
    **{
        f"test/{name}": SCORE_TITLES[f"test/{name}"]
        for name in ("accuracy", "sensitivity", "specificity", "auc")
    },
    "agreement/enrichment": "Enrichment",
}
_LOSS_STYLES = {
    "no penalty": (COLORS[0], "o"),
    "penalty, preset=intent": (COLORS[1], "s"),
    "penalty, preset=paper": (COLORS[2], "^"),
    "penalty, preset=poster": (COLORS[3], "D"),
}
"""The color and marker, by the result of `_describe_loss`."""


def render_ablation_figure(study: Study, metrics: FoldMetrics) -> Iterator[RenderedFigure]:
    """Yield the figure if the JAL rows in `metrics` differ in their loss."""
    losses = {row: loss for row in metrics if (loss := _describe_loss(row))}
    if len(set(losses.values())) < 2:
        return
    tables = {
        row: metrics[row].assign(configuration=format_figure_label(row, study), loss=loss)
        for row, loss in losses.items()
    }
    data = pd.concat(tables.values()).filter(
        ["configuration", "loss", "run", "fold", *_PANEL_TITLES]
    )
    yield RenderedFigure.from_figure(
        _plot_distributions(
            list(tables.values()), [name for name in _PANEL_TITLES if name in data]
        ),
        f"{study.number}-ablation",
        "Ablation of the gradient penalty",
        "Each marker is the test score of one fold, and the black bar is their mean. Enrichment is "
        "the fraction of the squared gradient on deformed voxels, divided by their fraction of the "
        "brain; it is 1 by chance.",
        study.synthetic,
        data,
    )


def _describe_loss(row: ConfigurationResult) -> str:
    """Return a key of `_LOSS_STYLES`, or an empty string for a model other than JAL."""
    model = row.runs[0].config["model"]
    if model.get("_target_") != "adx.components.Jal":
        return ""
    return f"penalty, preset={model['preset']}" if model["penalty"] else "no penalty"


@use_figure_style
def _plot_distributions(tables: list[pd.DataFrame], names: list[str]) -> Figure:
    labels = [textwrap.fill(table.configuration[0], 42) for table in tables]
    row_height = 0.1 + 0.12 * max(len(label.splitlines()) for label in labels)
    figure = Figure(figsize=(DOUBLE_COLUMN, 0.6 + row_height * len(tables)), layout="constrained")
    panels = figure.subplots(1, len(names), sharey=True)
    for axes, name in zip(panels, names, strict=True):
        for index, table in enumerate(tables):
            if name in table:
                color, marker = _LOSS_STYLES[table.loss[0]]
                offsets = np.linspace(-0.3, 0.3, len(table) + 2)[1:-1]
                axes.plot(
                    table[name], index + offsets, marker, c=color, ms=2.5, label=table.loss[0]
                )
                axes.plot(table[name].mean(), index, "k|", markersize=8)
        axes.set_xlabel(_PANEL_TITLES[name])
        axes.locator_params("x", nbins=3)
        axes.margins(x=0.12)
        axes.grid(axis="y", color="0.9", linewidth=0.5)
        axes.tick_params("y", length=0)
    panels[0].set_yticks(range(len(tables)), labels, parse_math=False)
    panels[0].set_ylim(len(tables) - 0.5, -0.5)
    add_legend(figure)
    return figure
