"""The section on the regions that an fMRI model selected, and on the accuracy of its layers."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from markupsafe import Markup
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from nibabel.affines import apply_affine
from scipy import ndimage

from adx.imaging.atlas import Atlas
from adx.methods.plotting import BLUE, ORANGE
from adx.report.figure_style import (
    DOUBLE_COLUMN,
    GRAY,
    add_legend,
    create_panel_grid,
    use_figure_style,
)
from adx.report.html import render_template
from adx.report.sections.base import ReportContext
from adx.runs import results
from adx.runs.directory import sanitize_file_name
from adx.scans import compute_subject_weights
from adx.tabular.csv_io import read_table, write_table

MAX_REGION_COUNT = 16
FREQUENCIES_FILE, LAYERS_FILE = "regions_chosen.csv", "regions_layers.csv"


def render_regions_section(context: ReportContext) -> Markup | None:
    """Write the `regions_*` files and return the section; None if a fold lacks `regions.csv`."""
    if (selections := _read_fold_tables(context, "regions.csv")) is None:
        return None
    fold_count, tasks = len(context.summary.folds), []
    frequencies = _compute_frequencies(selections, fold_count)
    write_table(context.directory / FREQUENCIES_FILE, frequencies)
    for index, (label, rows) in enumerate(frequencies.groupby("label", sort=False), start=1):
        stem = f"regions_{index}_{sanitize_file_name(label)}"
        image = context.atlas and _save_frequency_map(context, context.atlas, rows, stem)
        tasks.append((label, image, rows[:MAX_REGION_COUNT].to_dict("records")))

    layers = _write_layer_accuracies(context)
    layers_figure = (
        None
        if layers is None
        else plot_layer_accuracies(dict([*layers.groupby("label", sort=False)]))
    )
    return render_template(
        "regions.html",
        tasks=tasks,
        fold_count=fold_count,
        selected_count=selections["rank"].max(),
        common_regions=_count_common_regions(selections) if len(tasks) > 1 else None,
        layers=None if layers is None else layers.to_dict("records"),
        layers_image=layers_figure and context.save_figure("regions_layers", layers_figure),
    )


def _read_fold_tables(context: ReportContext, name: str) -> pd.DataFrame | None:
    """Concatenate the table `name` of all folds; return None if a fold lacks it."""
    if len(paths := context.find_fold_files(name)) < len(context.summary.folds):
        return None
    tables = [read_table(path).assign(fold=index) for index, path in paths.items()]
    table = pd.concat(tables, ignore_index=True)
    return table.astype({column: str for column in ("region", "layer") if column in table})


def _compute_frequencies(selections: pd.DataFrame, fold_count: int) -> pd.DataFrame:
    """Return the selection frequency of every class and region, descending within a class."""
    ranks = selections.groupby(["label", "region"], sort=False)["rank"]
    table = ranks.agg(folds="size", mean_rank="mean").reset_index()
    order = np.lexsort((table.mean_rank, -table.folds, pd.factorize(table.label)[0]))
    return table.assign(frequency=table.folds / fold_count).iloc[order]


def _count_common_regions(selections: pd.DataFrame) -> dict[str, int]:
    """Count the folds that selected a region for all classes (the paper's discriminative ones)."""
    class_counts = selections.groupby(["region", "fold"]).size()
    fold_counts = class_counts[class_counts == selections.label.nunique()].groupby("region").size()
    return fold_counts.sort_values(ascending=False, kind="stable").to_dict()


@use_figure_style
def _save_frequency_map(
    context: ReportContext, atlas: Atlas, rows: pd.DataFrame, stem: str
) -> str | None:
    """Write a NIfTI image and a figure, and return its URI; None if `atlas` lacks a region."""
    from nilearn.plotting import plot_markers

    label_by_name = {name: label for label, name in atlas.region_names.items()}
    if not set(rows.region) <= set(label_by_name):
        return None
    image, labels = atlas.labels, rows.region.map(label_by_name).to_numpy()
    if image.grid.spacing.max() < 1.5:
        image = image[np.s_[::2, ::2, ::2]]
    frequencies = np.zeros(max(atlas.region_names) + 1)
    frequencies[labels] = rows.frequency
    image.like(frequencies[image.data]).save(context.directory / f"{stem}.nii.gz")

    labels = labels[::-1]  # The most frequent regions are drawn last, on top.
    centers = apply_affine(image.affine, ndimage.center_of_mass(image.data > 0, image.data, labels))
    figure = Figure(figsize=(DOUBLE_COLUMN, 2.1))
    plot_markers(
        frequencies[labels],
        centers,
        node_size=8 + 70 * frequencies[labels] ** 2,
        node_cmap="viridis_r",
        node_vmin=0,
        node_vmax=1,
        alpha=0.9,
        display_mode="lyrz",
        axes=figure.add_axes((0, 0.07, 0.9, 0.93)),
        figure=figure,
        colorbar=False,
        annotate=False,
    ).annotate(size=7)
    scale = ScalarMappable(Normalize(0, 1), "viridis_r")
    figure.colorbar(scale, figure.add_axes((0.915, 0.18, 0.015, 0.72)), label="Selection frequency")
    data = rows.assign(**dict(zip(("x_mm", "y_mm", "z_mm"), centers[::-1].T.round(1), strict=True)))
    return context.save_figure(stem, figure, data)


def _write_layer_accuracies(context: ReportContext) -> pd.DataFrame | None:
    """Score every unit on its fold's test scans; write and return the means by class and layer."""
    units = _read_fold_tables(context, "units.csv")
    outputs = _read_fold_tables(context, "unit_outputs.csv")
    if units is None or outputs is None:
        return None
    scans = context.summary.tables[results.PREDICTIONS_FILE].rename(columns={"label": "truth"})
    scans = scans.assign(weight=compute_subject_weights(scans.subject.to_numpy(str)))
    rows = outputs.merge(scans[["subject", "session", "fold", "truth", "weight"]])
    rows["positive"] = rows.weight * (rows.truth == rows.label)
    rows["correct"] = rows.weight * ((rows.output > 0.5) == (rows.truth == rows.label))
    keys = ["fold", "label", "layer", "unit"]
    sums = rows.groupby(keys)[["weight", "positive", "correct"]].sum()
    prevalence = sums.positive / sums.weight
    units = units.join((sums.correct / sums.weight).rename("test_accuracy"), on=keys)
    units = units.join(np.maximum(prevalence, 1 - prevalence).rename("majority"), on=keys)
    write_table(context.directory / "regions_units.csv", units)
    means = dict.fromkeys(["train_accuracy", "test_accuracy", "majority"], "mean")
    layers = units.groupby(["label", "layer"], sort=False).agg({"unit": "max", **means})
    layers = layers.reset_index().rename(columns={"unit": "units"})
    write_table(context.directory / LAYERS_FILE, layers)
    return layers


@use_figure_style
def plot_layer_accuracies(tables: Mapping[str, pd.DataFrame]) -> Figure:
    """Plot accuracy by layer, given rows of `regions_layers.csv` by panel title."""
    figure, panels = create_panel_grid(len(tables), 3, aspect=0.8)
    for axes, (title, rows) in zip(panels, tables.items(), strict=True):
        positions = range(len(rows))
        axes.plot(positions, rows.train_accuracy, "s--", c=ORANGE, label="training (optimistic)")
        axes.plot(positions, rows.test_accuracy, "o-", c=BLUE, label="test")
        axes.plot(positions, rows.majority, ":", c=GRAY, label="majority class")
        axes.set_xticks(positions, rows.layer, parse_math=False)
        axes.set(xlabel="Layer", ylabel="Accuracy")
        axes.set_title(title, parse_math=False)
    limits = np.array([axes.get_ylim() for axes in panels])
    for axes in panels:
        axes.set_ylim(limits.min(), limits.max())
    add_legend(figure)
    return figure
