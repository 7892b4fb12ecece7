"""Overlaid ROC, calibration and relevance density curves of a study's top configurations."""

from collections.abc import Iterator, Mapping
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.metrics import roc_curve

from adx.comparison.fold_scores import FoldMetrics
from adx.comparison.grouping import ConfigurationResult, Study, compute_replicate_weights
from adx.comparison.papers import graz, jal
from adx.comparison.renaming import format_figure_label
from adx.comparison.rendered_figure import RenderedFigure
from adx.errors import InputError
from adx.evaluation.attribution import RelevanceDensity
from adx.evaluation.classification import get_scored_classes
from adx.report.figure_style import (
    GRAY,
    add_legend,
    create_panel_grid,
    get_curve_style,
    use_figure_style,
)

MAX_CURVE_COUNT = 16
_GRID = np.linspace(0, 1, 401)
_Style = dict[str, Any]


def render_study_figures(study: Study, metrics: FoldMetrics) -> Iterator[RenderedFigure]:
    """Yield the ROC and calibration figure, and the others for which `study` has the data.

    Args:
        study: The study to plot.
        metrics: The result of `read_fold_metrics`.
    """
    rows = study.select_top_configurations(MAX_CURVE_COUNT)
    styles = graz.get_arm_styles(rows) or {row: get_curve_style(i) for i, row in enumerate(rows)}
    styles = {row: styles[row] | {"label": format_figure_label(row, study)} for row in styles}
    yield RenderedFigure.from_figure(
        _plot_curves(study, styles),
        f"{study.number}-curves",
        "ROC and calibration",
        "Only the top rows are drawn. "
        * (len(rows) < len(study.configurations))
        + "All folds are pooled, and a row's runs averaged. Each calibration bin contains an equal "
        "fraction of the subjects; the diagonal is perfect calibration.",
        study.synthetic,
    )
    densities = {row: curves for row in styles if (curves := _read_density_curves(row, study))}
    if densities:
        yield RenderedFigure.from_figure(
            _plot_densities(densities, styles),
            f"{study.number}-density",
            "Relevance density",
            f"Computed from the mean map of {study.classes[-1]}. The steeper a curve starts, the "
            "fewer voxels the model relies on. Rows with other preprocessing have other grids. The "
            "gray diagonal is a uniform map.",
            study.synthetic,
        )
    yield from graz.render_mean_map_figure(study, rows)
    yield from jal.render_ablation_figure(study, metrics)


@use_figure_style
def _plot_densities(
    densities: Mapping[ConfigurationResult, list[np.ndarray]],
    styles: Mapping[ConfigurationResult, _Style],
) -> Figure:
    figure, (axes,) = create_panel_grid(1, 1, aspect=0.85)
    for row, curves in densities.items():
        axes.plot(100 * _GRID**2, 100 * np.mean(curves, axis=0), **styles[row])
    axes.plot([0, 100], [0, 100], color=GRAY, linewidth=0.5, label="_uniform")
    axes.set(xlabel="Top % of all voxels", ylabel="% of total relevance")
    add_legend(figure)
    return figure


@use_figure_style
def _plot_curves(study: Study, styles: Mapping[ConfigurationResult, _Style]) -> Figure:
    names = get_scored_classes(study.classes)
    # With three or four classes, the calibration panels lie below the ROC panels.
    figure, panels = create_panel_grid(2 * len(names), min(max(len(names), 2), 4), aspect=1)
    for name, roc_axes, bin_axes in zip(names, panels, panels[len(names) :], strict=False):
        for row, style in styles.items():
            _plot_roc(roc_axes, row, study.classes.index(name), style)
            _plot_calibration(bin_axes, row, study.classes.index(name), style)
        roc_axes.set(xlabel="1 - specificity", ylabel="Sensitivity")
        bin_axes.set(xlabel="Predicted probability", ylabel="Observed frequency")
        for axes in (roc_axes, bin_axes):
            axes.plot([0, 1], [0, 1], color=GRAY, linewidth=0.5, label="_diagonal")
            negative_class = study.classes[0] if len(names) == 1 else "rest"
            axes.set_title(f"{name} vs. {negative_class}", parse_math=False)
    add_legend(figure)
    return figure


def _plot_roc(axes: Axes, row: ConfigurationResult, label: int, style: _Style) -> None:
    curves = {}
    for replicate in row.replicates:
        test, is_positive = replicate.test, replicate.test.label == label
        if is_positive.any() and not is_positive.all():
            curve = roc_curve(is_positive, test.probabilities[:, label], sample_weight=test.weights)
            curves[replicate] = np.interp(_GRID, *curve[:2])
    if curves:
        mean = np.average(list(curves.values()), axis=0, weights=compute_replicate_weights(curves))
        axes.plot([0, *_GRID], [0, *mean], **style)


def _plot_calibration(axes: Axes, row: ConfigurationResult, label: int, style: _Style) -> None:
    tests = [replicate.test for replicate in row.replicates]
    predicted = np.concatenate([test.probabilities[:, label] for test in tests])
    observed = np.concatenate([test.label == label for test in tests])
    pairs = zip(tests, compute_replicate_weights(row.replicates), strict=True)
    weights = np.concatenate([test.weights * weight for test, weight in pairs])
    bin_count = int(np.clip(row.get_tested_subjects().sum() // 25, 3, 10))
    levels = np.arange(1, bin_count) / bin_count
    edges = np.quantile(predicted, levels, weights=weights, method="inverted_cdf")
    bins = np.unique(edges.searchsorted(predicted), return_inverse=True)[1]
    sums = [np.bincount(bins, weights * values) for values in (predicted, observed)]
    axes.plot(*(sums / np.bincount(bins, weights)), marker="o", markersize=2.5, **style)


def _read_density_curves(row: ConfigurationResult, study: Study) -> list[np.ndarray]:
    """Return the density curve of every run that has a mean relevance map of the last class."""
    curves = []
    for run in row.runs:
        for path in run.directory.glob(f"relevance_{len(study.classes) - 1}_*.nii.gz"):
            try:
                relevance = np.asarray(nib.Nifti1Image.from_filename(path).get_fdata(), float)
            except (OSError, EOFError, nib.filebasedimages.ImageFileError):
                raise InputError(f"{path} is corrupt. The run's command rewrites it.") from None
            curves.append(RelevanceDensity(relevance).compute_top_fraction(_GRID**2))
    return curves
