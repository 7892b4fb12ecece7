"""A finished figure of a comparison, and its output files."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd
from matplotlib.figure import Figure

from adx.report.figure_export import export_figure, render_png
from adx.runs.results import FIGURES_DIRECTORY


@dataclass(frozen=True)
class RenderedFigure:
    """A figure with its PNG encoding.

    Attributes:
        name: The stem of its files in `figures/`.
        synthetic: Whether it is labeled as synthetic.
        data: The plotted values, if they cannot be extracted from `figure`.
    """

    figure: Figure
    name: str
    title: str
    caption: str
    synthetic: bool
    data: pd.DataFrame | None
    png: bytes

    @classmethod
    def from_figure(
        cls,
        figure: Figure,
        name: str,
        title: str,
        caption: str,
        synthetic: bool,
        data: pd.DataFrame | None = None,
    ) -> Self:
        """Encode `figure` as PNG. The arguments are the attributes of the same names."""
        return cls(figure, name, title, caption, synthetic, data, render_png(figure, synthetic))

    @property
    def file_name(self) -> str:
        """The name of the PNG file."""
        return f"comparison-{self.name}.png"

    def write_files(self, directory: Path) -> None:
        """Write the PNG into `directory`, and the SVG, PDF and CSV files into its `figures/`."""
        (directory / self.file_name).write_bytes(self.png)
        stem = directory / FIGURES_DIRECTORY / self.name
        export_figure(self.figure, stem, self.synthetic, self.data)
