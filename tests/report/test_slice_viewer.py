"""The markup and embedded images of the interactive slice viewer."""

import base64
import hashlib
import io

import numpy as np
import pytest
from bs4 import BeautifulSoup
from PIL import Image

from adx.report.html import render_template
from adx.report.slice_viewer import render_slice_viewer


def parse_viewer(overlay, title="Map"):
    html = render_slice_viewer(np.ones(overlay.shape), overlay, np.eye(4), title=title)
    return BeautifulSoup(html, "html.parser").figure


def decode_overlay(figure):
    png = base64.b64decode(figure["data-overlay"].partition(",")[2])
    return np.array(Image.open(io.BytesIO(png)).convert("RGBA"))


def test_content_security_policy_allows_only_viewer_script():
    script = parse_viewer(np.zeros((2, 2, 2))).script.string
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = BeautifulSoup(render_template("page.html", synthetic=False), "html.parser")
    policy = page.find("meta", {"http-equiv": "Content-Security-Policy"})["content"].split("; ")
    assert policy[0] == "default-src 'none'"
    sources = {source for rule in policy for source in rule.split()[1:]}
    assert sources == {"'none'", "data:", "'unsafe-inline'", f"'sha256-{digest}'"}
    assert f"script-src 'sha256-{digest}'" in policy


def test_downsampling_preserves_single_voxel_peak():
    overlay = np.zeros((300, 9, 7))
    overlay[250, 2, 5] = -3
    figure = parse_viewer(overlay)
    slider = figure.input
    assert int(slider["max"]) == 99
    assert float(slider["data-origin"]) + int(slider["value"]) * float(slider["data-step"]) == 250
    (color,) = decode_overlay(figure)[decode_overlay(figure)[..., 3] > 0]
    assert color[:3].tolist() == [0, 0, 255]
    assert "Against disease, -3" in figure.text


def test_viewer_escapes_title():
    assert parse_viewer(np.zeros((2, 2, 2)), "<b>").figcaption.text == "<b>"


@pytest.mark.parametrize("overlay", [np.full((3, 1, 2), np.nan), np.ma.masked_all((3, 1, 2))])
def test_empty_map_is_reported_as_zero(overlay):
    figure = parse_viewer(overlay)
    assert "zero everywhere" in figure.text
    assert not decode_overlay(figure)[..., 3].any()
