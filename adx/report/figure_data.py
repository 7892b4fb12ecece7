"""Extraction of the plotted values from a Matplotlib figure, for its CSV file."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.collections import PathCollection
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.ticker import FixedLocator
from numpy.typing import ArrayLike

MAX_IMAGE_SIZE = 128
"""An image with more pixels along an axis is subsampled by an integer stride."""


def extract_figure_data(figure: Figure) -> pd.DataFrame:
    """Return one row per plotted point, bar or pixel of `figure`.

    The columns are `panel`, `series`, and one per axis label. Images have `x`, `y` and `value`
    instead. Masked pixels, grayscale backgrounds and color bars are omitted.
    """
    tables = []
    panels = [axes for axes in figure.axes if axes.get_label() != "<colorbar>"]
    for number, axes in enumerate(panels, start=1):
        panel = axes.get_label() or axes.get_title() or str(number)
        for index, (artist, columns) in enumerate(_iterate_series(axes), start=1):
            label = str(artist.get_label() or "")
            is_unnamed = not label or label.startswith(("_child", "_container"))
            series = str(index) if is_unnamed else label.removeprefix("_")
            tables.append(pd.DataFrame({"panel": panel, "series": series, **columns}))
    tables = [table for table in tables if not table.empty]
    return pd.concat(tables) if tables else pd.DataFrame(columns=["panel", "series"])


def _iterate_series(axes: Axes) -> Iterator[tuple[Artist | BarContainer, dict[str, ArrayLike]]]:
    for line in axes.lines:
        if line.get_transform() == axes.transData:  # Excludes `axhline` and `axvline`.
            yield line, _name_coordinates(axes, *np.transpose(line.get_xydata()))
    for points in axes.collections:
        if isinstance(points, PathCollection):
            yield points, _name_coordinates(axes, *np.transpose(points.get_offsets()))
    for bars in axes.containers:
        if isinstance(bars, BarContainer):
            x, y = np.reshape([bar.get_center() for bar in bars], (-1, 2)).T
            values = np.asarray(bars.datavalues)
            x, y = (values, y) if bars.orientation == "horizontal" else (x, values)
            yield bars, _name_coordinates(axes, x, y)
    for image in axes.images:
        if image.get_cmap().name != "gray" and len(image.get_shape()) == 2:
            yield image, _extract_pixels(image)


def _name_coordinates(axes: Axes, x: ArrayLike, y: ArrayLike) -> dict[str, ArrayLike]:
    x_siblings = axes.get_shared_x_axes().get_siblings(axes)
    y_siblings = axes.get_shared_y_axes().get_siblings(axes)
    x_name = axes.get_xlabel() or max(other.get_xlabel() for other in x_siblings) or "x"
    y_name = axes.get_ylabel() or max(other.get_ylabel() for other in y_siblings) or "y"
    y_name += " (y)" * (x_name == y_name)
    return {x_name: _map_to_categories(axes.xaxis, x), y_name: _map_to_categories(axes.yaxis, y)}


def _map_to_categories(axis: Axis, values: ArrayLike) -> ArrayLike:
    """Return the tick labels at `values` if all lie on explicitly set ticks, else `values`."""
    if isinstance(axis.get_major_locator(), FixedLocator):
        ticks = axis.get_majorticklocs()
        labels = dict(zip(ticks, axis.get_major_formatter().format_ticks([*ticks]), strict=True))
        positions = np.round(np.asarray(values, float), 9).tolist()
        if labels.keys() >= set(positions):
            return [labels[position] for position in positions]
    return values


def _extract_pixels(image: AxesImage) -> dict[str, ArrayLike]:
    """Return the centers of the unmasked pixels in data coordinates, and their values."""
    pixels = np.ma.masked_invalid(image.get_array())
    left, right, bottom, top = image.get_extent()
    first, last = (top, bottom) if image.origin == "upper" else (bottom, top)
    stride = math.ceil(max(pixels.shape) / MAX_IMAGE_SIZE)
    rows, columns = stride * np.array(np.nonzero(~np.ma.getmaskarray(pixels)[::stride, ::stride]))
    return {
        "x": (left + (columns + 0.5) * (right - left) / pixels.shape[1]).round(6),
        "y": (first + (rows + 0.5) * (last - first) / pixels.shape[0]).round(6),
        "value": pixels.data[rows, columns].astype(np.float32),
    }
