"""Colors and charts that several methods use in their explanations."""

from collections.abc import Mapping
from typing import Any

from adx.methods.protocol import Chart

BLUE, ORANGE = "#0072b2", "#d55e00"
"""The colors of evidence against a class and for it, from the Okabe-Ito palette."""


def build_region_bar_chart(
    title: str, caption: str, values: Mapping[str, float], label: str
) -> Chart:
    """Return a horizontal bar chart with one signed bar per region.

    Args:
        title: Title of the chart.
        caption: Text below the chart.
        values: Bar lengths by region name, from top to bottom.
        label: Label of the value axis.
    """

    def draw_bars(figure: Any) -> None:
        figure.set_size_inches(7.5, 0.8 + 0.22 * len(values))
        axes, positions = figure.subplots(), range(len(values), 0, -1)
        colors = [ORANGE if value > 0 else BLUE for value in values.values()]
        axes.barh(positions, list(values.values()), color=colors)
        axes.set_yticks(positions, list(values), parse_math=False)
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set_xlabel(label, parse_math=False)

    return Chart(title, caption, draw_bars)
