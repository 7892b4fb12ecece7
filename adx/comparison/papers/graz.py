"""The panel of mean relevance maps of Tinauer et al. 2022, for any models with such maps."""

import math
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from nibabel.affines import apply_affine, voxel_sizes
from numpy.typing import NDArray

from adx.comparison.grouping import ConfigurationResult, Study
from adx.comparison.renaming import format_figure_label
from adx.comparison.rendered_figure import RenderedFigure
from adx.evaluation.attribution import RelevanceDensity
from adx.evaluation.mean_maps import MEAN_MAPS_FILE, MeanMaps
from adx.imaging.slices import PLANES, draw_slices
from adx.report.figure_style import (
    COLORS,
    DOUBLE_COLUMN,
    LINE_STYLES,
    RELEVANCE_COLORMAP,
    use_figure_style,
)
from adx.report.figures import find_peak_slices
from adx.runs.reader import RunReader
from adx.runs.results import get_checksummed_path

SPACES, VARIANTS = ("native", "rigid", "nonlinear"), ("head", "stripped", "guided")
ARM_POSITIONS = {
    f"graz-{space}-{variant}": (row, column)
    for row, variant in enumerate(VARIANTS)
    for column, space in enumerate(SPACES)
}
"""The cell in the paper's 3x3 layout, by the model name that `experiment=graz` gives an arm."""
_COLUMN_COUNT = len(SPACES)
_COLOR_BAR_LABEL = "Relevance / maximum of the map"


@dataclass(frozen=True)
class _MeanMap:
    """One row's mean map.

    Attributes:
        brain: The mean image, shape (X, Y, Z).
        relevance: Divided by its maximum, and masked outside the top 50%; shape (X, Y, Z).
        affine: Voxel-to-world matrix in mm, shape (4, 4).
    """

    brain: NDArray[np.float32]
    relevance: np.ma.MaskedArray
    affine: NDArray[np.float64]

    def find_voxel(self, point_mm: NDArray[np.float64]) -> list[int]:
        """Return the indices of the voxel nearest to `point_mm`."""
        indices = apply_affine(np.linalg.inv(self.affine), point_mm).round()
        return indices.clip(0, np.array(self.brain.shape) - 1).astype(int).tolist()


def get_arm_styles(rows: Sequence[ConfigurationResult]) -> dict[ConfigurationResult, dict]:
    """Return a color by variant and a line style by space, if `rows` are the experiment's arms.

    One other row, such as its volumetry baseline, is black. For other `rows` the result is empty.
    """
    positions = {row: ARM_POSITIONS.get(row.model, (-1, -1)) for row in rows}
    if len(set(positions.values())) < len(rows) or len(rows) <= _COLUMN_COUNT:
        return {}
    pairs = sorted(positions.items(), key=lambda pair: pair[1])
    return {row: {"color": COLORS[i], "ls": LINE_STYLES[j]} for row, (i, j) in pairs}


def render_mean_map_figure(
    study: Study, rows: Sequence[ConfigurationResult]
) -> Iterator[RenderedFigure]:
    """Yield the panel of `study` if at least two of its `rows` have mean relevance maps."""
    rows = sorted(rows, key=lambda row: ARM_POSITIONS.get(row.model, (math.inf,)))
    label = len(study.classes) - 1
    maps = {row: mean for row in rows if (mean := _read_mean_map(row, label))}
    if len(maps) < 2:
        return
    best_map = maps[min(maps, key=study.get_row_number)]
    center_mm = apply_affine(best_map.affine, find_peak_slices(best_map.relevance))
    titled_maps = [(format_figure_label(row, study), mean) for row, mean in maps.items()]
    yield RenderedFigure.from_figure(
        _plot_mean_maps(titled_maps, center_mm),
        f"{study.number}-maps",
        "Mean relevance maps",
        f"Means over the test subjects with {study.classes[-1]}, on each row's mean image. Colored "
        "voxels hold the top 50% of a map's relevance. All rows show the slices nearest to the "
        "top-ranked map's peak. Anterior, or the subject's right, is on the right.",
        study.synthetic,
        pd.concat(_tabulate_slices(title, mean, center_mm) for title, mean in titled_maps),
    )


def _read_mean_map(row: ConfigurationResult, label: int) -> _MeanMap | None:
    """Return the mean over all folds and runs for the class index `label`, if there is one."""
    directories = []
    for reader in (RunReader(run.directory) for run in row.runs):
        for fold in reader.folds:
            if (fold.directory / MEAN_MAPS_FILE).exists():
                directories.append(get_checksummed_path(fold, MEAN_MAPS_FILE).parent)
    if not directories:
        return None
    sums = sum(map(MeanMaps.load, directories[1:]), start=MeanMaps.load(directories[0]))
    if not sums.subject_counts[label]:
        return None
    relevance = (sums.relevance[label] / sums.relevance[label].max()).astype(np.float32)
    top_half = np.ma.masked_less(relevance, RelevanceDensity(relevance).find_threshold(0.5))
    return _MeanMap(sums.brain.astype(np.float32), top_half, sums.affine)


def _tabulate_slices(title: str, mean: _MeanMap, center_mm: NDArray[np.float64]) -> pd.DataFrame:
    """Return the coordinates and values of the colored voxels in the three slices."""
    indices = np.argwhere(~np.ma.getmaskarray(mean.relevance))
    indices = indices[(indices == mean.find_voxel(center_mm)).any(axis=1)]
    table = pd.DataFrame(
        apply_affine(mean.affine, indices).round(1), columns=["x_mm", "y_mm", "z_mm"]
    )
    table.insert(0, "configuration", title)
    return table.assign(relative_relevance=mean.relevance.data[*indices.T])


@use_figure_style
def _plot_mean_maps(maps: Sequence[tuple[str, _MeanMap]], center_mm: NDArray[np.float64]) -> Figure:
    """Lay out the cells in inches, since constrained layout is slow for this many axes."""
    column_count = min(len(maps), _COLUMN_COUNT)
    gap, footer_height = 0.06, 0.55
    cell_width = (DOUBLE_COLUMN - gap) / column_count - gap
    titles = [textwrap.fill(title, int(17 * cell_width)) for title, _ in maps]
    title_height = 0.08 + 0.125 * max(len(title.splitlines()) for title in titles)
    extents = [voxel_sizes(mean.affine) * mean.brain.shape for _, mean in maps]
    scale = cell_width / max(2 * x + y for x, y, _ in extents)  # Inches per mm.
    image_height = scale * max(max(y, z) for _, y, z in extents)
    cell_height = title_height + image_height
    height = math.ceil(len(maps) / column_count) * cell_height + footer_height
    figure = Figure(figsize=(DOUBLE_COLUMN, height))
    size = np.tile(figure.get_size_inches(), 2)

    for index, ((_, mean), title, extent) in enumerate(zip(maps, titles, extents, strict=True)):
        row, column = divmod(index, column_count)
        left, bottom = gap + column * (cell_width + gap), height - (row + 1) * cell_height
        title_x, title_y = (
            np.array([left + cell_width / 2, bottom + image_height + 0.04]) / size[:2]
        )
        figure.text(title_x, title_y, title, ha="center", va="bottom", parse_math=False)
        bounds = np.array([left, bottom, cell_width, image_height]) / size
        figure.add_artist(Rectangle(bounds[:2], *bounds[2:], facecolor="black", zorder=-1))
        widths = scale * extent[[plane.axes[0] for plane in PLANES]]
        lefts = left + (cell_width - widths.sum()) / 2 + widths.cumsum() - widths
        panels = [
            figure.add_axes(
                tuple(np.array([x, bottom, width, image_height]) / size), frame_on=False
            )
            for x, width in zip(lefts, widths, strict=True)
        ]
        center = mean.find_voxel(center_mm)
        draw_slices(
            panels, mean.brain, center, mean.affine, cmap="gray", clim=(0, mean.brain.max())
        )
        draw_slices(
            panels, mean.relevance, center, mean.affine, cmap=RELEVANCE_COLORMAP, clim=(0, 1)
        )

    axes = figure.add_axes(
        tuple(np.array([DOUBLE_COLUMN / 3, 0.38, DOUBLE_COLUMN / 3, 0.08]) / size)
    )
    colors = ScalarMappable(Normalize(0, 1), RELEVANCE_COLORMAP)
    figure.colorbar(colors, axes, orientation="horizontal", label=_COLOR_BAR_LABEL)
    pairs = zip(PLANES, center_mm, strict=True)
    coordinates = ", ".join(f"{plane.coordinate} = {round(mm)}" for plane, mm in pairs)
    figure.text(gap / size[0], 0.38 / height, f"{coordinates} mm")
    return figure
