"""Matplotlib figures of a run: ROC curves, training curves and exhibits."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from nibabel.affines import voxel_sizes
from numpy.typing import NDArray
from sklearn.metrics import roc_curve

from adx.evaluation.classification import get_scored_classes
from adx.imaging.slices import PLANES, draw_slices, get_box_center, label_slices
from adx.methods.plotting import BLUE, ORANGE
from adx.methods.protocol import Box, Chart, Exhibit
from adx.report.figure_style import (
    DOUBLE_COLUMN,
    GRAY,
    RELEVANCE_COLORMAP,
    SINGLE_COLUMN,
    add_legend,
    create_panel_grid,
    get_curve_style,
    use_figure_style,
)
from adx.scans import compute_subject_weights


@use_figure_style
def plot_roc_curves(
    predictions: pd.DataFrame, age_predictions: pd.DataFrame, classes: Sequence[str], model: str
) -> Figure:
    """Plot the per-fold and pooled ROC curves, with one panel per scored class.

    Args:
        predictions: Test predictions of all folds.
        age_predictions: Test predictions of the age baseline.
        classes: Class names.
        model: Model name for the legend.
    """
    names = get_scored_classes(classes)
    negative_class = classes[0] if len(classes) == 2 else "rest"
    figure, panels = create_panel_grid(len(names), 4, aspect=1 if len(names) < 3 else 1.1)
    fold_style: dict[str, Any] = {"color": BLUE, "alpha": 0.3, "linewidth": 0.7}
    for name, axes in zip(names, panels, strict=True):
        for index, fold in predictions.groupby("fold"):
            _draw_roc(axes, fold, name, label=f"_fold {index}", **fold_style)
        _draw_roc(axes, predictions, name, color=BLUE, linewidth=1.6, label=f"{model}, pooled")
        axes.plot([], [], label="single folds", **fold_style)
        _draw_roc(axes, age_predictions, name, color=ORANGE, linestyle="--", label="age alone")
        axes.plot([0, 1], [0, 1], ":", color=GRAY, label="chance")
        axes.set(xlabel="1 - specificity", ylabel="Sensitivity")
        axes.set_title(f"{name} vs. {negative_class}", parse_math=False)
    add_legend(figure)
    return figure


def _draw_roc(axes: Axes, predictions: pd.DataFrame, class_name: str, **style: object) -> None:
    is_positive = predictions.label == class_name
    if is_positive.nunique() == 2:
        weights = compute_subject_weights(predictions.subject.to_numpy(str))
        fpr, tpr, _ = roc_curve(is_positive, predictions[f"p_{class_name}"], sample_weight=weights)
        axes.plot(fpr, tpr)[0].set(**style)


@use_figure_style
def plot_training_curves(tables: Mapping[int, pd.DataFrame]) -> Figure:
    """Plot one panel per logged metric, given the epoch `tables` by fold index."""
    names = list(dict.fromkeys(name for table in tables.values() for name in table))
    figure, panels = create_panel_grid(len(names), 3, aspect=0.62)
    for name, axes in zip(names, panels, strict=True):
        for fold, table in tables.items():
            style = get_curve_style(fold) | {"marker": ".", "markersize": 2, "linewidth": 0.8}
            axes.plot(table[name].dropna(), label=f"fold {fold}", **style)
        axes.set_title(name, fontsize=7, parse_math=False)
        axes.set_xlabel("Epoch")
        axes.locator_params("x", integer=True, min_n_ticks=1)
    add_legend(figure)
    return figure


@use_figure_style
def plot_exhibit_or_chart(
    exhibit: Exhibit | Chart, affine: NDArray[np.float64], overlay_label: str = ""
) -> Figure:
    """Plot a chart, or three slices through an exhibit's box or the peak of its overlay.

    Args:
        exhibit: A masked overlay gets a sequential color scale; any other is red and blue by sign,
            and is divided by its maximum magnitude. A chart is scaled to a column width.
        affine: Voxel-to-world matrix in mm, shape (4, 4).
        overlay_label: The title of a masked overlay's color bar.
    """
    if isinstance(exhibit, Chart):
        exhibit.draw(figure := Figure(figsize=(DOUBLE_COLUMN, 3.3), layout="constrained"))
        width = SINGLE_COLUMN if figure.get_figwidth() <= SINGLE_COLUMN else DOUBLE_COLUMN
        figure.set_size_inches(figure.get_size_inches() * width / figure.get_figwidth())
        return figure
    brain, box, overlay = exhibit.brain, exhibit.box, exhibit.overlay
    if box is not None:
        center = get_box_center(box)
    else:
        center = find_peak_slices(np.zeros(brain.shape) if overlay is None else overlay)
    extent = voxel_sizes(affine) * brain.shape
    widths = extent[[1, 0, 0]]
    height = max((DOUBLE_COLUMN - 0.9) * max(extent[1:]) / sum(widths) + 0.45, 2)
    figure = Figure(figsize=(DOUBLE_COLUMN, height), layout="constrained")
    panels = figure.subplots(1, 3, width_ratios=widths)
    draw_slices(panels, brain, center, affine, cmap="gray", vmin=0, vmax=brain.max())
    if overlay is not None:
        style: dict[str, Any] = {"cmap": RELEVANCE_COLORMAP, "clim": (overlay.min(), overlay.max())}
        if not isinstance(overlay, np.ma.MaskedArray):
            levels = np.linspace(-1, 1, 255)
            colors = colormaps["bwr"](0.5 + levels / 1.2, (2 * np.abs(levels) - 0.3).clip(0, 0.9))
            style = {"cmap": ListedColormap(colors), "clim": (-1, 1)}
            overlay = overlay / (np.abs(overlay).max() or 1)
            overlay_label = "Value / maximum magnitude"
        image = draw_slices(panels, overlay, center, affine, label=overlay_label, **style)
        figure.colorbar(image, ax=panels, label=overlay_label, shrink=0.85, pad=0.015)
    if box is not None:
        draw_box(panels, box)
    label_slices(panels, center, affine, fontsize=7)
    return figure


def draw_box(panels: Sequence[Axes], box: Box) -> None:
    """Outline `box`, in voxel indices, in the `panels` that `draw_slices` has filled."""
    for panel, plane in zip(panels, PLANES, strict=True):
        x, y = (box[axis] for axis in plane.axes)
        outline = Rectangle((x.start - 0.5, y.start - 0.5), x.stop - x.start, y.stop - y.start)
        panel.add_artist(outline).set(fill=False, clip_on=False, color="#f0e442", linewidth=1)


def find_peak_slices(overlay: NDArray[np.floating]) -> list[int]:
    """Return the index of the slice with the largest sum of squares, for every plane.

    Args:
        overlay: Shape (X, Y, Z). Masked voxels count as 0. If all are 0, the center is returned.
    """
    energy = np.ma.filled(overlay, 0) ** 2
    if not energy.any():
        return [size // 2 for size in energy.shape]
    return [int(energy.sum(axis=tuple(plane.axes)).argmax()) for plane in PLANES]
