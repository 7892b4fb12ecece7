"""Per-scan explanations, and the section that shows one test scan per class."""

import re
from functools import partial

import numpy as np
import pandas as pd
from markupsafe import Markup
from nibabel.affines import voxel_sizes
from numpy.typing import NDArray

from adx.imaging.slices import PLANES, extract_slices, get_box_center
from adx.methods.protocol import Case, Chart, Exhibit, Explanation, PatchView
from adx.report import figures
from adx.report.figure_export import render_png
from adx.report.html import VIEWER_SCRIPT, make_data_uri, render_template
from adx.report.sections.base import ReportContext
from adx.report.slice_viewer import render_planes, render_slice_viewer
from adx.scans import Scans

EXAMPLES_FILE = "examples.html"
PIXELS_PER_MM = 1.4
PATCH_WIDTH_PIXELS = 128
_NUMERIC_CELL = re.compile(r"([-+]?\d[\d.,]*%?)?")


def select_examples(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the first row of every class, indexed by its row index in `predictions`."""
    return predictions.reset_index(drop=True).drop_duplicates("label")


def render_examples(
    explanation: Explanation, scans: Scans, predictions: pd.DataFrame, synthetic: bool
) -> Markup | None:
    """Render the first scan of every class, whether or not it is classified correctly.

    Args:
        explanation: Explanation of `scans`.
        scans: Test scans of one fold.
        predictions: One row per scan, in the same order.
        synthetic: Whether to label the images as synthetic.

    Returns:
        None if the explanation has neither evidence maps nor cases.
    """
    get_map = explanation.evidence if "image" in scans.volumes else None
    if not get_map and not explanation.case:
        return None
    title, examples = "Relevance" if explanation.is_relevance else "Evidence", []
    for index, row in select_examples(predictions).iterrows():
        fragments = []
        if get_map:
            image = scans.read("image", index)
            fragments.append(render_slice_viewer(image, get_map(index), scans.affine, title=title))
        if explanation.case:
            fragments.append(render_case(explanation.case(index), scans.affine, synthetic))
        examples.append((row, fragments))
    return render_template("examples.html", examples=examples[::-1])


def render_examples_section(context: ReportContext) -> Markup | None:
    """Return the stored examples of the first fold that has any."""
    if not (paths := context.find_fold_files(EXAMPLES_FILE)):
        return None
    html = paths[min(paths)].read_text(encoding="utf-8")
    # An earlier release may have stored a script that the content security policy now blocks.
    return Markup(re.sub("(?s)(?<=<script>).*?(?=</script>)", lambda _: VIEWER_SCRIPT, html))


def render_case(case: Case, affine: NDArray[np.float64], synthetic: bool) -> Markup:
    """Return a case's summary, table and images, for a page that extends `page.html`.

    Args:
        case: Explanation of one scan.
        affine: Voxel-to-world matrix in mm, shape (4, 4).
        synthetic: Whether to label the images as synthetic.
    """
    columns = {
        title: all(_NUMERIC_CELL.fullmatch(row.get(title, "")) for row in case.rows)
        for title in dict.fromkeys(title for row in case.rows for title in row)
    }
    images = [_render_exhibit(exhibit, affine, synthetic) for exhibit in case.exhibits]
    patches = [_render_patches(exhibit, affine) for exhibit in case.exhibits]
    return render_template("case.html", case=case, columns=columns, images=images, patches=patches)


def _render_patches(exhibit: Exhibit | Chart, affine: NDArray) -> list[tuple[PatchView, Markup]]:
    """Return each patch with its three slices as a column. All have the same scale."""
    if not (isinstance(exhibit, Exhibit) and exhibit.patches):
        return []
    widths_mm = [
        values.shape[1] * voxel_sizes(affine)[plane.axes[0]]
        for patch in exhibit.patches
        for plane, values in zip(PLANES, patch.slices, strict=True)
    ]
    zoom = PATCH_WIDTH_PIXELS / max(widths_mm)
    render_patch = partial(render_planes, affine=affine, zoom=zoom, labeled=False, vertical=True)
    return [(patch, render_patch(patch.slices, patch.box)) for patch in exhibit.patches]


def _render_exhibit(exhibit: Exhibit | Chart, affine: NDArray, synthetic: bool) -> Markup:
    if isinstance(exhibit, Exhibit) and exhibit.box is not None and exhibit.overlay is None:
        brain = exhibit.brain / (exhibit.brain.max() or 1)
        slices = extract_slices(brain, get_box_center(exhibit.box))
        return render_planes(slices, exhibit.box, affine, zoom=PIXELS_PER_MM, synthetic=synthetic)
    png = render_png(figures.plot_exhibit_or_chart(exhibit, affine), synthetic)
    return Markup('<img src="{}" alt="{}" width="760">').format(make_data_uri(png), exhibit.title)
