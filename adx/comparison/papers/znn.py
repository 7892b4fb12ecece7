"""The layer and region results of Wang and Lim 2022, which span their one-vs-rest tasks."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from adx.comparison.grouping import ConfigurationResult, Study
from adx.comparison.renaming import format_figure_label
from adx.comparison.rendered_figure import RenderedFigure
from adx.comparison.tables import TextTable
from adx.report.figure_style import DOUBLE_COLUMN, SINGLE_COLUMN, use_figure_style
from adx.report.sections.regions import FREQUENCIES_FILE, LAYERS_FILE, plot_layer_accuracies
from adx.runs.reader import RunReader

MAX_REGION_COUNT = 30
MIN_COMMON_FREQUENCY = 0.5


def select_layered_rows(studies: Sequence[Study]) -> list[tuple[Study, ConfigurationResult]]:
    """Return the best ZNN row of every study that has one. A flat NEWFM has no layers."""
    pairs = []
    for study in studies:
        rows = [row for row in study.configurations if len(set(_read_layers(row).layer)) > 1]
        pairs += [(study, row) for row in rows[:1]]
    return pairs


def build_layer_table(studies: Sequence[Study]) -> TextTable:
    """Return the accuracy of every layer of the fuzzy networks, beside that of all other rows."""
    records = []
    for study in studies:
        for row in study.configurations:
            estimate = row.estimate_metrics(["test/accuracy"])["test/accuracy"]
            record = {"Task": study.title, "Configuration": format_figure_label(row, study)}
            accuracy = {"Test accuracy": f"{100 * estimate.value:.1f}" if estimate else ""}
            groups = [*_read_layers(row).groupby("label", sort=False)]
            for label, layers in groups:
                cells = {
                    "Output" if layer == "output" else f"Layer {layer}": f"{train:.1f} / {test:.1f}"
                    for layer, train, test in zip(
                        layers.layer,
                        100 * layers.train_accuracy,
                        100 * layers.test_accuracy,
                        strict=True,
                    )
                }
                cells["Majority"] = f"{100 * layers.majority.iloc[-1]:.1f}"
                task = study.title + f", {label}" * (len(groups) > 1)
                records.append(record | {"Task": task} | cells | accuracy)
            records += [] if groups else [record | accuracy]
    table = pd.DataFrame(records).fillna("")
    layer_columns = sorted(table.filter(regex="^Layer "))
    header = ["Task", "Configuration", *layer_columns, "Output", "Majority", "Test accuracy"]
    caption = (
        "In percent. Layers and output give the training / test accuracy of the raw outputs at "
        "0.5, as means over units and folds; the training values are optimistic. Majority is the "
        "test fraction of the larger class. The last column uses each model's fitted threshold."
    )
    return TextTable("Accuracy by layer", caption, header, table[header].to_numpy().tolist())


def render_znn_figures(
    pairs: Sequence[tuple[Study, ConfigurationResult]],
) -> Iterator[RenderedFigure]:
    """Yield the layer figure and the region figure, given the result of `select_layered_rows`."""
    layers, frequencies = {}, {}
    for study, row in pairs:
        selections = _read_run_tables(row, FREQUENCIES_FILE)
        for label, table in _read_layers(row).groupby("label", sort=False):
            negative_class = study.classes[0] if len(study.classes) == 2 else "rest"
            title = f"{label} vs. {negative_class}"
            title += f" (study {study.number})" * (title in layers)
            layers[title] = table
            sums = selections[selections.label == label].groupby("region").frequency.sum()
            frequencies[title] = sums / len(row.runs)
    synthetic = any(study.synthetic for study, _ in pairs)
    rows_text = "; ".join(
        f"{study.format_short_name(row)} of {study.title}" for study, row in pairs
    )
    caption = f"Means over units, folds and runs. The rows are {rows_text}."
    figure = plot_layer_accuracies(layers)
    yield RenderedFigure.from_figure(figure, "layers", "Accuracy by layer", caption, synthetic)

    table = pd.DataFrame(frequencies).fillna(0)
    ranks = pd.DataFrame({"min": table.min(axis=1), "mean": table.mean(axis=1)})
    table = table.loc[ranks.sort_values(["min", "mean"], ascending=False).index]
    is_common = table.min(axis=1) >= MIN_COMMON_FREQUENCY
    yield RenderedFigure.from_figure(
        _plot_frequencies(table[:MAX_REGION_COUNT], is_common[:MAX_REGION_COUNT].tolist()),
        "regions",
        "Selected regions",
        f"The fraction of the folds that selected a region, for up to {MAX_REGION_COUNT} regions. "
        "The discriminative regions, in bold, are selected in at least half of the folds of every "
        f"task: {', '.join(map(str, table.index[is_common])) or 'none'}.",
        synthetic,
        table.assign(discriminative=is_common).reset_index(names="region"),
    )


def _read_run_tables(row: ConfigurationResult, name: str) -> pd.DataFrame:
    return pd.concat(RunReader(run.directory).read_table(name) for run in row.runs)


def _read_layers(row: ConfigurationResult) -> pd.DataFrame:
    """Return the mean of the runs' `LAYERS_FILE`; an empty table if a run lacks it."""
    if not all((run.directory / LAYERS_FILE).exists() for run in row.runs):
        return pd.DataFrame(columns=["label", "layer"])
    table = _read_run_tables(row, LAYERS_FILE).astype({"layer": str})
    return table.groupby(["label", "layer"], sort=False, as_index=False).mean()


@use_figure_style
def _plot_frequencies(table: pd.DataFrame, is_common: Sequence[bool]) -> Figure:
    width = SINGLE_COLUMN if len(table.columns) <= 4 else DOUBLE_COLUMN
    figure = Figure(figsize=(width, 1.2 + 0.13 * len(table)), layout="constrained")
    axes = figure.subplots()
    image = axes.imshow(table, "Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    style: dict[str, Any] = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    axes.set_xticks(range(len(table.columns)), table.columns, parse_math=False, **style)
    axes.set_yticks(range(len(table)), table.index, parse_math=False)
    for text, is_bold in zip(axes.get_yticklabels(), is_common, strict=True):
        text.set_fontweight("bold" if is_bold else "normal")
    figure.colorbar(image, label="Selection frequency", shrink=0.6)
    return figure
