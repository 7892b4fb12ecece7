"""Publication files of a figure: their size, text, data and legend."""

import re
import xml.etree.ElementTree as ET

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pytest import approx

from adx.methods.plotting import build_region_bar_chart
from adx.methods.protocol import Exhibit
from adx.report import figure_style
from adx.report.figure_data import MAX_IMAGE_SIZE, extract_figure_data
from adx.report.figure_export import export_figure, render_png
from adx.report.figures import plot_exhibit_or_chart
from adx.report.flow_figure import plot_participant_flow
from adx.tabular.csv_io import read_table

UNSAFE_TEXT = "=<script>$x^$&"


@figure_style.use_figure_style
def plot_curves(labels):
    figure, (axes,) = figure_style.create_panel_grid(1, 1, aspect=1)
    for index, label in enumerate(labels):
        axes.plot([0, 1], [index, 2], label=label)
    axes.set(xlabel="Age", ylabel="Score")
    figure_style.add_legend(figure)
    return figure


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """Holds the files `a.*` and `b.*` of two equal figures."""
    path = tmp_path_factory.mktemp("figures")
    for name in "ab":
        export_figure(plot_curves([UNSAFE_TEXT]), path / name, synthetic=True)
    return path


def test_pdf_has_single_column_width(directory):
    width = re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", (directory / "a.pdf").read_bytes())[1]
    assert float(width) / 72 * 25.4 == approx(89)


def test_pdf_embeds_truetype_font(directory):
    content = (directory / "a.pdf").read_bytes()
    assert b"/FontFile2" in content and b"/Type3" not in content


def test_svg_keeps_text_as_text(directory):
    elements = list(ET.parse(directory / "a.svg").iterfind(".//{*}text"))
    assert {UNSAFE_TEXT, "Synthetic data", "Age"} <= {element.text for element in elements}
    assert all(re.search(r"\b7px", element.get("style")) for element in elements)


def test_csv_holds_plotted_values(directory):
    table = read_table(directory / "a.csv")
    assert table[["series", "Age", "Score"]].to_numpy().tolist() == [
        [UNSAFE_TEXT, 0, 0],
        [UNSAFE_TEXT, 1, 2],
    ]
    assert f"'{UNSAFE_TEXT}" in (directory / "a.csv").read_text()


@pytest.mark.parametrize("suffix", ["svg", "pdf", "csv"])
def test_export_is_reproducible(directory, suffix):
    assert (directory / f"a.{suffix}").read_bytes() == (directory / f"b.{suffix}").read_bytes()


def test_curve_styles_are_distinct():
    assert len({str(figure_style.get_curve_style(index)) for index in range(28)}) == 28


@pytest.mark.integration
@settings(max_examples=8)
@given(st.lists(st.integers(1, 150), min_size=1, max_size=12))
def test_legend_lies_inside_figure_above_axes(lengths):
    figure = plot_curves([f"{index} {'W' * length}" for index, length in enumerate(lengths)])
    render_png(figure, synthetic=False)
    box = figure.legends[0].get_window_extent()
    assert 0 <= box.x0 < box.x1 <= figure.bbox.x1
    assert figure.axes[0].bbox.y1 < box.y0 < box.y1 <= figure.bbox.y1


def test_bar_chart_data_names_its_categories():
    chart = build_region_bar_chart("", "", {"Left": 0.5, "Right": -2.0}, "Log odds")
    data = extract_figure_data(plot_exhibit_or_chart(chart, np.eye(4)))
    assert dict(zip(data.y, data["Log odds"], strict=True)) == {"Left": 0.5, "Right": -2.0}


def test_overlay_data_has_voxel_indices():
    overlay = np.zeros((5, 6, 7))
    overlay[1, 2, 4] = 3
    exhibit = Exhibit("", "", np.ones(overlay.shape), overlay=np.ma.masked_equal(overlay, 0))
    figure = plot_exhibit_or_chart(exhibit, np.eye(4), "Relevance")
    assert figure.axes[-1].get_ylabel() == "Relevance"
    assert extract_figure_data(figure).to_numpy().tolist() == [
        ["Sagittal slice 1", "Relevance", 2, 4, 3],
        ["Coronal slice 2", "Relevance", 1, 4, 3],
        ["Axial slice 4", "Relevance", 1, 2, 3],
    ]


def test_large_image_data_is_subsampled():
    pixels = np.arange(4.0 * MAX_IMAGE_SIZE**2).reshape(2 * MAX_IMAGE_SIZE, -1)
    (figure := Figure()).subplots().imshow(pixels)
    data = extract_figure_data(figure)
    assert len(data) == MAX_IMAGE_SIZE**2
    assert (data.value == pixels[data.y.astype(int), data.x.astype(int)]).all()


def test_flow_diagram_wraps_long_reason():
    stage = {"scan_count": 9, "subject_count": 8, "missing_image_count": 0, "class_counts": {}}
    exclusion = {"reason": "registration failed " * 9, "scan_count": 2, "subject_count": 1}
    figure, data = plot_participant_flow(
        [
            stage | {"title": "Listed", "exclusions": [exclusion]},
            stage | {"title": "Tested", "scan_count": 7, "exclusions": []},
        ]
    )
    assert data.scans.tolist() == [9, 2, 7]
    assert max(text.get_window_extent().x1 for text in figure.axes[0].texts) < figure.bbox.x1
