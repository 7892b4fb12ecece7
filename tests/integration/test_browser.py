"""Browser tests of the HTML pages, which must log no console error and request no other URL."""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from adx.cli import main
from adx.comparison.tables import TextTable
from adx.report.html import render_template
from adx.report.slice_viewer import render_slice_viewer
from adx.runs.reader import RunReader
from tests.support.config import TINY_PHANTOM
from tests.support.tracking import disable_pages

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
TIMEOUT_MS = 120_000
PEAK_COORDINATES = ["x = -8 mm", "y = 8 mm", "z = 0 mm"]
VIEWPORT = {"width": 1300, "height": 800}
READ_TWO_CURVES_JS = """() => {
  const plots = [...document.querySelectorAll(".js-plotly-plot")].slice(0, 3).map(plot =>
    [...new Map((plot.data ?? []).map(trace => [trace.uuid, trace.y])).values()]);
  const isLoaded = curves => curves.length == 2 && curves.every(curve => curve?.length > 1);
  return plots.length == 3 && plots.every(isLoaded) && plots;
}"""
FIND_RED_PIXELS_JS = """canvas => {
  const copy = new OffscreenCanvas(canvas.width, canvas.height).getContext("2d");
  copy.drawImage(canvas, 0, 0);
  const {data} = copy.getImageData(0, 0, canvas.width, canvas.height);
  return [...Array(data.length / 4).keys()].filter(i => data[4 * i] > data[4 * i + 2] + 99)
    .map(i => [i % canvas.width, Math.floor(i / canvas.width)]);
}"""
LIST_CLIPPED_ELEMENTS_JS = """() => [...document.querySelectorAll("table, .legend, .patches")]
  .filter(element => element.getBoundingClientRect().right
      > document.body.getBoundingClientRect().right
    || [element, element.parentElement].some(box => box.scrollWidth > box.clientWidth + 1))
  .map(element => element.innerText.slice(0, 80))"""


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("browser")
    overrides = ["-m", "model=svm", "model.cost=0.25,4.5", *TINY_PHANTOM, f"outputs={directory}"]
    assert main(["train", *overrides]) == 0
    return directory


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu"], timeout=TIMEOUT_MS
        )


@contextmanager
def open_page(browser, path):
    """Yield the page at `path`, then assert that it caused no console message and no request."""
    with browser.new_context(offline=True, viewport={"width": 1300, "height": 900}) as context:
        page, errors, requests = context.new_page(), [], []
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        yield page
        assert page.evaluate(LIST_CLIPPED_ELEMENTS_JS) == []
        assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert errors == []
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]


def write_page(directory, body):
    path = directory / "page.html"
    html = str(render_template("page.html", synthetic=False)).replace("<footer>", f"{body}<footer>")
    path.write_text(html, encoding="utf-8")
    return path


def test_open_page_detects_content_security_policy_violation(browser, tmp_path):
    path = write_page(tmp_path, "<script>document.title = 'changed'</script>")
    with pytest.raises(AssertionError, match="Content Security Policy"), open_page(browser, path):
        pass


def test_open_page_detects_clipped_table(browser, tmp_path):
    path = write_page(tmp_path, f"<table><tr><td>{'w' * 200}</td></tr></table>")
    with pytest.raises(AssertionError, match="www"), open_page(browser, path):
        pass


def test_comparison_table_with_long_settings_is_not_clipped(browser, tmp_path):
    label = "pimpnet (tuned recipe, age gate), model.pretrained=" + "/directory" * 20
    row = ["12", label, "1000", "3", "0.750", *["0.625 (0.11-0.96)"] * 8]
    header = ["#", "Configuration", "Subjects", "Runs", "Validation AUC", *["Sensitivity"] * 8]
    table = TextTable("Results", "", header, [row])
    section = {"study": None, "title": "", "synthetic": False, "notes": [], "figures": []}
    sections = [section | {"tables": [table]}]
    html = render_template("comparison.html", sections=sections, notes=[], synthetic=False)
    (tmp_path / "page.html").write_text(html, encoding="utf-8")
    with open_page(browser, tmp_path / "page.html") as page:
        expect(page.get_by_role("cell").last).to_have_text(row[-1])


def test_report_renders_its_sections(browser, output_directory):
    with open_page(browser, next(output_directory.glob("svm-*/report.html"))) as page:
        expect(page.get_by_role("heading", name="Methods")).to_be_visible()
        expect(page.locator(".flow")).to_contain_text("Tested: 20 scans of 20 subjects")


def test_report_slice_viewer_renders_distinct_slices(browser, output_directory):
    with open_page(browser, next(output_directory.glob("svm-*/report.html"))) as page:
        viewer = page.locator(".slices").first
        expect(viewer.locator("output").last).to_contain_text("mm")
        screenshots = set()
        for slice_index in (6, 8, 10):
            viewer.get_by_role("slider").last.fill(str(slice_index))
            screenshots.add(viewer.locator("canvas").last.evaluate("canvas => canvas.toDataURL()"))
        assert len(screenshots) == 3


@pytest.fixture
def viewer_page(browser, tmp_path):
    """A page with two slice viewers of an overlay that has one nonzero voxel."""
    overlay, affine = np.zeros((10, 12, 8)), np.diag([2.0, 2, 2, 1])
    overlay[1, 9, 5], affine[:3, 3] = 1, -10  # Left, anterior and superior.
    html = render_slice_viewer(np.ones(overlay.shape), overlay, affine, title="Map")
    with open_page(browser, write_page(tmp_path, html + html)) as page:
        yield page


def test_slice_viewer_opens_at_overlay_peak(viewer_page):
    viewer = viewer_page.locator(".slices").first
    expect(viewer.locator("output")).to_have_text(PEAK_COORDINATES)
    red_pixels = [canvas.evaluate(FIND_RED_PIXELS_JS) for canvas in viewer.locator("canvas").all()]
    assert red_pixels == [[[9, 2]], [[1, 2]], [[1, 2]]]  # From the top left corner.


def test_slice_viewer_checkbox_toggles_overlay(viewer_page):
    viewer = viewer_page.locator(".slices").first
    expect(viewer.locator("output")).to_have_text(PEAK_COORDINATES)
    axial = viewer.locator("canvas").last
    viewer.get_by_role("checkbox").uncheck()
    assert axial.evaluate(FIND_RED_PIXELS_JS) == []
    viewer.get_by_role("checkbox").check()
    assert axial.evaluate(FIND_RED_PIXELS_JS) == [[1, 2]]


def test_slice_viewer_input_events_move_only_the_target_viewer(viewer_page):
    viewer, other_viewer = viewer_page.locator(".slices").all()
    coordinates = viewer.locator("output")
    expect(coordinates).to_have_text(PEAK_COORDINATES)
    sagittal, _, axial = viewer.locator("canvas").all()
    sagittal.hover()
    viewer_page.mouse.wheel(0, -100)
    expect(coordinates.first).to_have_text("x = -6 mm")
    assert sagittal.evaluate(FIND_RED_PIXELS_JS) == []
    axial.click(position={"x": 3, "y": 3})
    viewer_page.keyboard.press("ArrowUp")
    expect(coordinates).to_have_text(["x = -10 mm", "y = 12 mm", "z = 2 mm"])
    expect(other_viewer.locator("output")).to_have_text(PEAK_COORDINATES)


def test_comparison_page_renders_sweep(browser, output_directory, tmp_path):
    assert (
        main(["compare", str(next(output_directory.glob("sweeps/*"))), "--out", str(tmp_path)]) == 0
    )
    with open_page(browser, tmp_path / "comparison.html") as page:
        expect(page.get_by_role("cell", name="svm, model.cost=4.5", exact=True)).to_be_visible()
        expect(page.get_by_role("img", name="ROC and calibration")).to_be_visible()


@contextmanager
def serve_ui(arguments):
    """Run the `adx ui` command line `arguments` on a free loopback port, and yield its link."""
    command = [sys.executable, "-m", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, process_group=0) as server:
        try:
            yield server.stdout.readline().split()[-1]
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def test_sweep_link_opens_on_ranking_with_curves(browser, tmp_path, capsys, monkeypatch):
    disable_pages(monkeypatch)
    swept = ["trainer.learning_rate=0.0001,0.001,0.01,0.03", "seed=0,1,2"]
    settings = ["model=graz", *TINY_PHANTOM, "data.size=40", "data.spacing=12", "data.effect=0.5"]
    settings += ["cv.only=[0]", "checks.scans=0", f"outputs={tmp_path}"]
    assert main(["train", "-m", *swept, *settings]) == 0
    command = shlex.split(capsys.readouterr().out.splitlines()[-1].removeprefix("Rank them:"))
    results = {}
    for run in map(RunReader, tmp_path.glob("graz-*")):
        values = str(run.metadata["trainer"]["learning_rate"]), str(run.metadata["seed"])
        results[values] = run
    aucs = {key: run.read_fold_metrics()[0]["validation/auc"] for key, run in results.items()}
    assert len(aucs) == 12 and len(set(aucs.values())) > 1

    with (
        serve_ui(command) as link,
        browser.new_context(service_workers="block", viewport=VIEWPORT) as context,
    ):
        base_url = link.partition("?")[0]
        context.route(re.compile(f"^(?!{re.escape(base_url)})"), lambda route: route.abort())
        page = context.new_page()
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(link)

        def get_cell(row_index, column):
            return page.locator(f".ag-row[row-index='{row_index}'] [col-id='{column}']")

        columns = ["params.`trainer.learning_rate`", "params.`seed`", "metrics.`validation/auc`"]
        get_cell(11, columns[-1]).wait_for()
        rows = [tuple(get_cell(i, name).inner_text() for name in columns) for i in range(12)]
        assert [aucs[row[:2]] for row in rows] == sorted(aucs.values(), reverse=True)
        assert float(rows[0][2]) == pytest.approx(max(aucs.values()))
        for column in (*columns, "metrics.`test/auc`", "metrics.`test/balanced_accuracy`"):
            expect(get_cell(0, column)).to_be_in_viewport(ratio=0.99, timeout=TIMEOUT_MS)
        expect(page.get_by_text("adx ui only shows runs")).to_have_count(0)

        # Events are dispatched, since waiting for animations takes seconds without a GPU.
        page.locator("input[value=CHART]").dispatch_event("click")
        page.get_by_label("Toggle visibility of runs").press("Enter")
        page.get_by_text("Hide all runs").dispatch_event("click")
        for row_index in (0, 11):
            toggle = page.locator(
                f".ag-row[row-index='{row_index}'] .is-visibility-toggle-checkbox"
            )
            expect(toggle).not_to_be_checked(timeout=TIMEOUT_MS)
            toggle.dispatch_event("click")
        plots = page.wait_for_function(READ_TWO_CURVES_JS, polling=500).json_value()
        losses, _, densities = plots
        for row, loss, density in zip((rows[0], rows[11]), losses, densities, strict=True):
            run = results[row[:2]]
            assert loss == pytest.approx(list(run.folds[0].read_curves()["train/loss"]))
            expected = run.read_fold_metrics()[0]["relevance/top10_share"]
            assert len(density) == 101 and density[10] == pytest.approx(expected)

        assert "token" not in page.url
        context.clear_cookies()
        assert page.goto(base_url).status == 403
