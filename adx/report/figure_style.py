"""The print sizes, fonts, colors and legend layout of all figures."""

import math
import textwrap
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.figure import Figure

from adx.methods.plotting import BLUE, ORANGE

SINGLE_COLUMN, DOUBLE_COLUMN = 89 / 25.4, 183 / 25.4
"""Journal column widths in inches."""
GRAY = "#767676"
COLORS = (BLUE, ORANGE, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
"""The Okabe-Ito palette for color vision deficiency, without its yellow."""
LINE_STYLES = ("-", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)))
RELEVANCE_COLORMAP = "plasma"
_LEGEND_LINE_LENGTH = 54

use_figure_style = rc_context(
    {
        "axes.prop_cycle": f"cycler(color={list(COLORS)})",
        "axes.linewidth": 0.6,
        "axes.titlesize": 8,
        "figure.dpi": 140,
        "font.family": "sans-serif",
        "font.sans-serif": ["DejaVu Sans", "Arial", "Helvetica"],
        "font.size": 7,
        "legend.frameon": False,
        "legend.handlelength": 3,
        "lines.linewidth": 1.1,
        "lines.markersize": 3.5,
        "pdf.fonttype": 42,  # TrueType. Publishers reject the default, Type 3.
        "savefig.bbox": "standard",  # A user's matplotlibrc must not change the width.
        "svg.fonttype": "none",  # Keeps text as text.
        "svg.hashsalt": "adx",  # Makes element ids reproducible.
        "xtick.major.width": 0.6,
        "ytick.major.width": 0.6,
    }
)
"""A decorator for every function that creates or saves a figure."""


def get_curve_style(index: int) -> dict[str, Any]:
    """Return the color and line style of the curve `index`. The first 28 pairs are distinct."""
    return {"color": COLORS[index % len(COLORS)], "ls": LINE_STYLES[index % len(LINE_STYLES)]}


def create_panel_grid(
    panel_count: int, max_column_count: int, aspect: float
) -> tuple[Figure, list[Any]]:
    """Return a figure and its axes. One panel gets a single column, and several a double column.

    Args:
        panel_count: The number of axes.
        max_column_count: The maximum number of axes per row.
        aspect: The height of a panel divided by its width, including its labels.
    """
    column_count = min(panel_count, max_column_count)
    row_count = math.ceil(panel_count / column_count)
    width = SINGLE_COLUMN if panel_count == 1 else DOUBLE_COLUMN
    height = row_count * aspect * width / column_count + 0.15
    figure = Figure(figsize=(width, height), layout="constrained")
    panels = [figure.add_subplot(row_count, column_count, i + 1) for i in range(panel_count)]
    return figure, panels


def add_legend(figure: Figure) -> None:
    """Add one legend of all labeled artists above the panels, and increase the height by its own.

    The legend gets as many columns as fit the figure's width, and long labels wrap.
    """
    handles: dict[str, Artist] = {}
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            handles.setdefault(label, handle)
    max_width = 0.98 * figure.bbox.width
    line_length = round(_LEGEND_LINE_LENGTH * figure.get_figwidth() / SINGLE_COLUMN)
    column_count = len(handles)
    while True:
        labels = [textwrap.fill(label, line_length) for label in handles]
        options: dict[str, Any] = {"loc": "outside upper center", "ncols": column_count}
        legend = figure.legend(handles.values(), labels, **options)
        for text in legend.get_texts():
            text.set_parse_math(False)
        box = legend.get_window_extent()
        if box.width <= max_width or column_count == line_length == 1:
            break
        legend.remove()
        if column_count > 1:
            column_count = max(1, int(column_count * max_width / box.width))
        else:
            line_length = max(1, int(0.8 * line_length))
    figure.set_figheight(figure.get_figheight() + box.height / figure.dpi)
