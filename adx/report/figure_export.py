"""Encoding of a figure as PNG for pages, and as SVG, PDF and CSV for publication."""

import io
import re
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from adx.methods.plotting import ORANGE
from adx.report.figure_data import extract_figure_data
from adx.report.figure_style import use_figure_style
from adx.tabular.csv_io import write_table

EXPORT_SUFFIXES = (".svg", ".pdf", ".csv")
_RASTER_DPI = 300
"""The resolution of the images within SVG and PDF files."""
_INVALID_XML_BYTES = re.compile(rb"[\x00-\x08\x0b\x0c\x0e-\x1f]")


@use_figure_style
def render_png(figure: Figure, synthetic: bool) -> bytes:
    """Finalize the layout of a figure, and return it as PNG bytes.

    Args:
        figure: The figure to render.
        synthetic: Whether to add a "Synthetic data" label, which persists if the image is copied.
    """
    _finalize_layout(figure, synthetic)
    figure.savefig(buffer := io.BytesIO(), format="png", dpi="figure")
    return buffer.getvalue()


@use_figure_style
def export_figure(
    figure: Figure, stem: Path, synthetic: bool, data: pd.DataFrame | None = None
) -> None:
    """Write a figure as SVG and PDF, and its data as CSV. Equal figures give equal files.

    Args:
        figure: The figure to write.
        stem: The output path without a suffix. Its directory is created if necessary.
        synthetic: Whether to add a "Synthetic data" label.
        data: The content of the CSV file; by default the result of `extract_figure_data`.
    """
    _finalize_layout(figure, synthetic)
    stem.parent.mkdir(exist_ok=True)
    svg_path, pdf_path, csv_path = (Path(f"{stem}{suffix}") for suffix in EXPORT_SUFFIXES)
    figure.savefig(buffer := io.BytesIO(), format="svg", dpi=_RASTER_DPI, metadata={"Date": None})
    svg_path.write_bytes(_INVALID_XML_BYTES.sub(b" ", buffer.getvalue()))
    figure.savefig(pdf_path, dpi=_RASTER_DPI, metadata={"CreationDate": None})
    write_table(csv_path, extract_figure_data(figure) if data is None else data)


def _finalize_layout(figure: Figure, synthetic: bool) -> None:
    """Run the layout engine once and remove it. Otherwise every `savefig` would draw twice."""
    if synthetic:
        figure.supxlabel("Synthetic data", x=0.995, ha="right", fontsize=7, color=ORANGE)
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
