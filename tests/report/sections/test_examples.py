"""Per-scan explanations in HTML."""

import base64
import io
from types import SimpleNamespace

import numpy as np
from bs4 import BeautifulSoup
from PIL import Image

from adx.methods.protocol import Case, Chart, Exhibit
from adx.report.html import VIEWER_SCRIPT
from adx.report.sections.base import ReportContext
from adx.report.sections.examples import EXAMPLES_FILE, render_case, render_examples_section
from adx.runs import results

UNSAFE_TEXT = "<script>$x^</script>"


def test_box_outline_matches_its_voxels_in_all_planes():
    brain, box = np.zeros((20, 30, 16)), (slice(2, 8), slice(18, 28), slice(1, 5))
    brain[box] = 3
    case = Case("", exhibits=[Exhibit("", "", brain, box)])
    planes = BeautifulSoup(render_case(case, np.diag([1, 2, 3, 1]), False), "html.parser")("svg")
    assert len(planes) == 3
    for plane in planes:
        jpeg = base64.b64decode(plane.image["href"].partition(",")[2])
        image = Image.open(io.BytesIO(jpeg)).point(lambda value: value > 127)
        scale = [float(plane.image[side]) / getattr(image, side) for side in ("width", "height")]
        x, y, width, height = (float(plane.rect[key]) for key in ("x", "y", "width", "height"))
        assert np.multiply(image.getbbox(), scale * 2).tolist() == [x, y, x + width, y + height]
    # In the coronal plane the box is left and inferior.
    assert (planes[1].rect["x"], planes[1].rect["y"]) == ("2.0", "33.0")


def test_case_escapes_text():
    brain = np.ones((4, 4, 4))
    exhibits = [
        Exhibit(UNSAFE_TEXT, UNSAFE_TEXT, brain, (slice(1, 3),) * 3),
        Chart(UNSAFE_TEXT, UNSAFE_TEXT, lambda figure: figure.add_subplot()),
    ]
    html = render_case(Case(UNSAFE_TEXT, [{UNSAFE_TEXT: UNSAFE_TEXT}], exhibits), np.eye(4), True)
    page = BeautifulSoup(html, "html.parser")
    assert not page("script") and page.td.text == page.p.text == page.img["alt"] == UNSAFE_TEXT


def test_case_labels_synthetic_images():
    case = Case("", exhibits=[Exhibit("", "", np.ones((4, 4, 4)), (slice(1, 3),) * 3)])
    assert "Synthetic data" in render_case(case, np.eye(4), synthetic=True)


def test_stored_examples_use_current_viewer_script(tmp_path):
    fold = results.FoldResults(tmp_path, 0)
    fold.directory.mkdir()
    (fold.directory / EXAMPLES_FILE).write_text("<script>old\n</script><p>" * 2)
    context = ReportContext(tmp_path, SimpleNamespace(folds=[fold]), None, None, False)
    assert render_examples_section(context) == f"<script>{VIEWER_SCRIPT}</script><p>" * 2
