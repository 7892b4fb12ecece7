"""The context that every section renderer of `report.html` receives."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from numpy.typing import NDArray

from adx.cohort.assemble import Cohort
from adx.evaluation.summary import RunSummary
from adx.imaging.atlas import Atlas
from adx.methods.weights import load_weights
from adx.report.figure_export import export_figure, render_png
from adx.report.html import make_data_uri
from adx.runs.results import EXPLANATION_ARRAYS_FILE, FIGURES_DIRECTORY


@dataclass(frozen=True)
class ReportContext:
    """The cross-validation run that is being reported.

    Attributes:
        directory: The run directory, to which figures and tables are written.
        atlas: None if the scans' mapping to the template is unknown.
        synthetic: Whether to label figures as synthetic.
        exports_figures: Whether to write `figures/`.
    """

    directory: Path
    summary: RunSummary
    cohort: Cohort
    atlas: Atlas | None
    synthetic: bool
    exports_figures: bool = False

    @cached_property
    def explanation_arrays(self) -> dict[int, dict[str, NDArray]]:
        """The stored `Explanation.arrays`, by index of the folds that have any."""
        return {
            index: load_weights(path.parent, path.name)
            for index, path in self.find_fold_files(EXPLANATION_ARRAYS_FILE).items()
        }

    def find_fold_files(self, name: str) -> dict[int, Path]:
        """Return the path of the file `name`, by index of the folds that contain it."""
        paths = {fold.index: fold.directory / name for fold in self.summary.folds}
        return {index: path for index, path in paths.items() if path.exists()}

    def save_figure(self, name: str, figure: Figure, data: pd.DataFrame | None = None) -> str:
        """Write a figure as PNG to the run directory, export it, and return it as a data URI.

        Args:
            name: The file name without a suffix.
            figure: The figure to render.
            data: The plotted values, if they cannot be extracted from `figure`.
        """
        png = render_png(figure, self.synthetic)
        (self.directory / f"{name}.png").write_bytes(png)
        self.export_figure(name, figure, data)
        return make_data_uri(png)

    def export_figure(self, name: str, figure: Figure, data: pd.DataFrame | None = None) -> None:
        """Write the SVG, PDF and CSV files if `exports_figures`; arguments as in `save_figure`."""
        if self.exports_figures:
            export_figure(figure, self.directory / FIGURES_DIRECTORY / name, self.synthetic, data)
