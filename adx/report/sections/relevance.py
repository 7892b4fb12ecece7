"""The section on mean relevance maps, their density, and their distribution over regions."""

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure

from adx.evaluation.attribution import RelevanceDensity
from adx.evaluation.mean_maps import MEAN_MAPS_FILE, MeanMaps, summarize_by_region
from adx.imaging.image import Grid, Image
from adx.methods.protocol import Exhibit
from adx.report.figure_style import (
    GRAY,
    add_legend,
    create_panel_grid,
    get_curve_style,
    use_figure_style,
)
from adx.report.figures import plot_exhibit_or_chart
from adx.report.html import render_template
from adx.report.sections.base import ReportContext
from adx.runs.directory import sanitize_file_name
from adx.tabular.csv_io import write_table

MAX_REGION_COUNT = 12


def render_relevance_section(context: ReportContext) -> Markup | None:
    """Write the `relevance_*` files and return the section; None if no fold has mean maps."""
    if not (paths := context.find_fold_files(MEAN_MAPS_FILE)):
        return None
    fold_means = (MeanMaps.load(path.parent) for path in paths.values())
    means = sum(fold_means, start=next(fold_means))
    maps: dict[str, np.ndarray] = {"mean": means.compute_overall_mean()}
    densities, images, regions = {}, {}, []
    for label in np.flatnonzero(means.subject_counts).tolist():
        name, relevance = context.cohort.classes[label], means.compute_class_mean(label)
        stem = f"relevance_{label}_{sanitize_file_name(name)}"
        Image(relevance, means.affine).save(context.directory / f"{stem}.nii.gz")
        maps[name], densities[name] = relevance, RelevanceDensity(relevance)
        top_half = np.ma.masked_less(relevance, densities[name].find_threshold(0.5))
        exhibit = Exhibit("", "", means.brain, overlay=100 * top_half)
        figure = plot_exhibit_or_chart(exhibit, means.affine, "% of total relevance per voxel")
        images[name] = context.save_figure(stem, figure)
    if atlas := context.atlas:
        labels = atlas.sample_labels(Grid(means.brain.shape, means.affine).compute_coordinates())
        table = summarize_by_region(maps, labels, atlas.region_names)
        write_table(context.directory / "relevance_by_region.csv", table)
        table["volume_ml"] = table.voxels * abs(np.linalg.det(means.affine)) / 1000
        regions = table.head(MAX_REGION_COUNT).to_dict("records")
    density = context.save_figure("relevance_density", _plot_densities(densities))
    return render_template(
        "relevance.html", images=images, density=density, atlas=atlas, regions=regions
    )


@use_figure_style
def _plot_densities(densities: dict[str, RelevanceDensity]) -> Figure:
    figure, panels = create_panel_grid(2, 2, aspect=0.75)
    voxel_fractions = np.linspace(0, 1, 401) ** 2
    domains = {"all voxels": False, "voxels with nonzero relevance": True}
    for axes, (domain, support) in zip(panels, domains.items(), strict=True):
        for index, (name, density) in enumerate(densities.items()):
            fractions = density.compute_top_fraction(voxel_fractions, support=support)
            axes.plot(100 * voxel_fractions, 100 * fractions, label=name, **get_curve_style(index))
        axes.plot([0, 100], [0, 100], ":", color=GRAY, label="uniform")
        axes.set(xlabel=f"Top % of {domain}", ylabel="% of total relevance")
    add_legend(figure)
    return figure
