"""The prototype gallery section: every fold's image prototypes, and its response to age."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from nibabel.affines import voxel_sizes
from numpy.typing import NDArray

from adx.imaging.slices import extract_slices, get_box_center
from adx.methods.prototype_gallery import Gallery, PrototypeSummary, convert_corners_to_box
from adx.report.figure_style import COLORS, DOUBLE_COLUMN, add_legend, use_figure_style
from adx.report.html import render_template
from adx.report.metric_tables import build_described_rows
from adx.report.prototype_figure import plot_prototypes
from adx.report.sections.base import ReportContext
from adx.report.slice_viewer import render_planes

MAX_FULL_CARD_COUNT = 6
"""Further prototypes of a fold show only their top match: thousands of images load slowly."""
MAX_GATE_CURVE_COUNT = 10
PATCH_SIZE_PIXELS = 96


def render_prototypes_section(context: ReportContext) -> Markup | None:
    """Return the gallery, or None if no fold has stored one."""
    folds = [
        _build_fold_view(context, index, gallery, arrays)
        for index, arrays in context.explanation_arrays.items()
        if (gallery := Gallery.from_arrays(arrays))
    ]
    if not folds:
        return None
    metrics = context.summary.metrics
    return render_template(
        "prototypes.html",
        folds=folds,
        classes=context.cohort.classes,
        atlas=context.atlas,
        grid=[round(metrics[f"prototypes/grid_{axis}"]) for axis in "xyz"],
        steps_mm=[round(metrics[f"prototypes/step_{axis}_mm"]) for axis in "xyz"],
        checks=build_described_rows(metrics, "prototype_checks"),
    )


def _build_fold_view(
    context: ReportContext, index: int, gallery: Gallery, arrays: Mapping[str, NDArray]
) -> dict[str, Any]:
    weights, disabled_indices = arrays["weights"], arrays["switched_off"].tolist()
    summaries = [summary for summary in gallery.summaries if summary.index not in disabled_indices]
    summaries.sort(key=lambda summary: -weights[:, summary.index].max())
    cards = [
        _build_card(gallery, summary, weights, rank < MAX_FULL_CARD_COUNT, context.synthetic)
        for rank, summary in enumerate(summaries)
    ]
    if context.exports_figures and summaries:
        figure, data = plot_prototypes(gallery, summaries, weights, context.cohort.classes)
        context.export_figure(f"prototypes_{index}", figure, data)
    age_chart = None
    if "age_axis" in arrays:
        prototypes = [summary.index for summary in summaries[:MAX_GATE_CURVE_COUNT]]
        figure = _plot_age_curves(arrays, context.cohort.classes, prototypes)
        age_chart = context.save_figure(f"prototypes_ages_{index}", figure)
    return {
        "index": index,
        "cards": sorted(cards, key=lambda card: -card["label"]),
        "disabled_indices": disabled_indices,
        "initial_weights": gallery.initial_weights,
        "age_chart": age_chart,
        "is_gated": "age_factors" in arrays,
        "age_rows": _build_age_rows(arrays) if "age_points" in arrays else [],
    }


def _build_card(
    gallery: Gallery, summary: PrototypeSummary, weights: NDArray, is_full: bool, synthetic: bool
) -> dict[str, Any]:
    brain, affine = gallery.brain.astype(np.float32), gallery.affine
    box, window = convert_corners_to_box(summary.box), brain[convert_corners_to_box(summary.window)]
    inner_box = convert_corners_to_box((summary.box - np.array(summary.window)[:, :1]).tolist())
    zoom = PATCH_SIZE_PIXELS / (window.shape * voxel_sizes(affine)).max()
    render_patch = partial(render_planes, affine=affine, zoom=zoom, labeled=False)
    patches = []
    for patch in summary.patches[: None if is_full else 1]:
        slices = gallery.get_patch_slices(patch)
        patches.append((patch, render_patch(slices, convert_corners_to_box(patch.box))))
    overview = extract_slices(brain, get_box_center(box))
    return {
        "summary": summary,
        "weights": weights[:, summary.index].tolist(),
        "label": int(weights[:, summary.index].argmax()),
        "overview": render_planes(overview, box, affine, zoom=1, synthetic=synthetic),
        "mean_patch": render_patch(extract_slices(window, get_box_center(inner_box)), inner_box),
        "patches": patches,
    }


def _build_age_rows(arrays: Mapping[str, NDArray]) -> list[tuple]:
    """Return the index, age, ages with nonzero points, and weights of every age prototype."""
    weights, ages, points = arrays["weights"], arrays["ages"], arrays["age_points"]
    first_index = weights.shape[1] - len(ages)
    return [
        (index, age, arrays["age_axis"][points[:, :, index].any(axis=1)], weights[:, index])
        for index, age in sorted(enumerate(ages, first_index), key=lambda item: item[1])
    ]


@use_figure_style
def _plot_age_curves(
    arrays: Mapping[str, NDArray], classes: Sequence[str], prototypes: list[int]
) -> Figure:
    figure = Figure(figsize=(DOUBLE_COLUMN, 2.4), layout="constrained")
    axes = figure.subplots()
    if "age_points" in arrays:
        curves = [("", *curve) for curve in enumerate(arrays["age_points"].sum(axis=2).T)]
        axes.set_ylabel("Points from age")
    else:
        labels, factors = arrays["weights"].argmax(axis=0), arrays["age_factors"]
        curves = [(f"Prototype {i}, ", labels[i], factors[:, labels[i], i]) for i in prototypes]
        axes.set(ylabel="Age factor", ylim=(0, 2))
    for index, (prefix, label, values) in enumerate(sorted(curves, key=lambda curve: -curve[1])):
        cycle_count, color_index = divmod(index, len(COLORS))
        style: dict[str, Any] = {
            "color": COLORS[color_index],
            "marker": "o" * cycle_count,
            "markevery": 0.1,
        }
        legend_text = f"{prefix}for {classes[label]}"
        axes.plot(arrays["age_axis"], values, "-" if label else "--", label=legend_text, **style)
    axes.plot(arrays["ages"], 0 * arrays["ages"], "k^", clip_on=False, label="learned ages")
    axes.set(xlabel="Age in years", ylim=(0, max(axes.get_ylim()[1], 0.5)))
    add_legend(figure)
    return figure
