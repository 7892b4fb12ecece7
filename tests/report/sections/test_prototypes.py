"""The prototype gallery section."""

from types import SimpleNamespace

import pytest
from bs4 import BeautifulSoup

from adx.config.schema import build_config_field
from adx.methods.protocol import Context
from adx.methods.weights import save_weights
from adx.report.sections.base import ReportContext
from adx.report.sections.prototypes import render_prototypes_section
from adx.runs import results
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config

pytestmark = pytest.mark.integration

UNSAFE_TEXT = "<script>$x^</script>"


def make_context(directory, metrics):
    metrics = {**metrics, **{f"{name}_std": 0 for name in metrics}}
    summary = SimpleNamespace(folds=[results.FoldResults(directory, 0)], metrics=metrics)
    cohort = SimpleNamespace(classes=("CN", UNSAFE_TEXT))
    return ReportContext(directory, summary, cohort, None, True)


@pytest.fixture(scope="module", params=["additive", "gated"])
def gallery(request, tmp_path_factory):
    """The section of a model with one disabled prototype."""
    config = make_config("trainer.epochs=6", f"model.head={request.param}")
    method, scans = build_config_field(config, "model"), generate_scans(24, (14, 17, 12), spacing=4)
    method.fit(scans[:16], scans[16:], Context(build_config_field(config, "trainer"), seed=0))
    disabled_index, *active_indices = (summary.index for summary in method.gallery_.summaries)
    method.disable_prototypes([disabled_index])
    explanation, directory = method.explain(scans[16:]), tmp_path_factory.mktemp("run")
    (directory / "fold-0").mkdir()
    save_weights(directory / "fold-0", explanation.arrays, results.EXPLANATION_ARRAYS_FILE)
    html = render_prototypes_section(make_context(directory, explanation.metrics))
    page = BeautifulSoup(html, "html.parser")
    return SimpleNamespace(
        page=page, directory=directory, disabled_index=disabled_index, active_indices=active_indices
    )


def test_section_is_omitted_without_stored_gallery(tmp_path):
    assert render_prototypes_section(make_context(tmp_path, {})) is None


def test_gallery_shows_active_prototypes(gallery):
    cards = gallery.page(class_="prototype")
    assert sorted(int(card.h4.text.split()[1]) for card in cards) == gallery.active_indices


def test_gallery_lists_disabled_prototypes(gallery):
    assert f"switched off: {gallery.disabled_index}." in gallery.page.find(class_="notice").text


def test_gallery_escapes_class_names(gallery):
    assert not gallery.page("script") and UNSAFE_TEXT in gallery.page.text


def test_gallery_writes_age_chart(gallery):
    assert (gallery.directory / "prototypes_ages_0.png").exists()
