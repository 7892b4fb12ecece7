"""The print version of a fold's prototype gallery."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from nibabel.affines import apply_affine, voxel_sizes
from numpy.typing import NDArray

from adx.imaging.slices import draw_slices, get_box_center, label_slices
from adx.methods.prototype_gallery import Gallery, PrototypeSummary, convert_corners_to_box
from adx.report.figure_style import DOUBLE_COLUMN, use_figure_style
from adx.report.figures import draw_box

MAX_PROTOTYPE_COUNT = 6
_COLUMN_COUNT = 2
_TITLE_LINE_LENGTH = 60


@use_figure_style
def plot_prototypes(
    gallery: Gallery,
    summaries: Sequence[PrototypeSummary],
    weights: NDArray[np.floating],
    classes: Sequence[str],
) -> tuple[Figure, pd.DataFrame]:
    """Return the boxes of the first prototypes on the mean training scan, and the figure's data.

    Args:
        gallery: Supplies the mean scan.
        summaries: At least one prototype, by descending weight.
        weights: Shape (classes, prototypes).
        classes: Class names.
    """
    summaries = summaries[:MAX_PROTOTYPE_COUNT]
    brain, affine = gallery.brain.astype(np.float32), gallery.affine
    extent, row_count = voxel_sizes(affine) * brain.shape, math.ceil(len(summaries) / _COLUMN_COUNT)
    widths = extent[[1, 0, 0]]
    cell_height = DOUBLE_COLUMN / _COLUMN_COUNT * max(extent[1:]) / sum(widths) + 0.6
    figure = Figure(figsize=(DOUBLE_COLUMN, row_count * cell_height + 0.15), layout="constrained")
    cells, records = figure.subfigures(row_count, _COLUMN_COUNT, squeeze=False).flat, []
    for cell, summary in zip(cells, summaries, strict=False):
        box = convert_corners_to_box(summary.box)
        panels, center = cell.subplots(1, 3, width_ratios=widths), get_box_center(box)
        draw_slices(panels, brain, center, affine, cmap="gray", vmin=0, vmax=brain.max())
        draw_box(panels, box)
        label_slices(panels, center, affine, fontsize=6, pad=2)
        label = int(weights[:, summary.index].argmax())
        weight = weights[label, summary.index]
        title = f"Prototype {summary.index}, weight {weight:.2f} for {classes[label]}"
        location = textwrap.fill(summary.location, _TITLE_LINE_LENGTH, max_lines=2, placeholder="…")
        cell.suptitle(f"{title}\n{location}", fontsize=7, parse_math=False)
        record = {"prototype": summary.index, "label": classes[label], "weight": weight}
        center_mm = zip(("x_mm", "y_mm", "z_mm"), apply_affine(affine, center), strict=True)
        records.append(record | {"location": summary.location, **dict(center_mm)})
    return figure, pd.DataFrame(records)
