"""The generated methods section."""

import re
from pkgutil import resolve_name
from unittest.mock import patch

import pytest
from jinja2 import StrictUndefined

from adx.report.descriptions import is_baseline, load_descriptions
from adx.report.sections import methods_text
from tests.support.config import list_choices, make_config

pytestmark = pytest.mark.integration

RUN_VARIABLES = {
    "listed_count": 12,
    "scan_count": 9,
    "subject_count": 8,
    "demographics": [{"label": "CN", "subject_count": 8, "age": "70.0", "female": "unknown"}],
    "labeling_rule": "By the CDR.",
    "mask_count": 0,
    "ct_count": 4,
    "is_fmri": False,
    "table_count": 0,
    "finished_fold_count": 5,
    "fold_count": 5,
    "weight_sources": ["random"],
    "is_calibrated": True,
    "has_atlas": True,
}


def render_text(config, **variables):
    """Return the text and references. A template variable that is undefined raises an error."""
    strict_environment = methods_text._ENVIRONMENT.overlay(undefined=StrictUndefined)
    metadata = {**config, "versions": {"adx": "1.0"}}
    with patch.object(methods_text, "_ENVIRONMENT", strict_environment):
        paragraphs, references = methods_text.build_methods_text(
            metadata, RUN_VARIABLES | variables
        )
    return " ".join(paragraphs), references


@pytest.mark.parametrize("model", list_choices("model"))
def test_model_is_described_with_matching_references(model):
    text, references = render_text(make_config(f"model={model}", "data=oasis3"))
    assert "the class adx." not in text
    assert not re.search(r" [.,;]|\.\.", text)
    citations = set(
        re.findall(r"[(;] ?([A-Z][\w -]+?)(?: et al\.| and \w+)? (\d{4}[ab]?)(?=[);])", text)
    )
    assert len(citations) == len(references)
    for author, year in citations:
        assert any(
            reference.startswith(author) and f"({year})" in reference for reference in references
        )


def test_text_reflects_config():
    default_text, _ = render_text(make_config("model=graz", "data=oasis1"))
    overrides = "model.guidance=0 trainer.epochs=7 preprocess=none cv.group=site data.min_age=null"
    modified_text, references = render_text(
        make_config("model=graz", "data=oasis1", *overrides.split()), finished_fold_count=2
    )
    for phrase in ("deepbet", "N4", "ICBM152", "rewards", "age of 60", "translation and rotation"):
        assert (phrase in default_text, phrase in modified_text) == (True, False)
    for phrase in ("7 epochs", "without its relevance guidance", "whole sites", "Only 2 of"):
        assert (phrase in default_text, phrase in modified_text) == (False, True)
    assert not any("Fisch" in work for work in references)
    assert "deepbet" not in render_text(make_config("data=adni"), mask_count=9)[0]
    assert "SyN" in render_text(make_config("data=bids", "preprocess=syn"))[0]
    assert "replaced by the scan's brain mask" in render_text(make_config("control=outline"))[0]
    assert "within 7 mm of" in render_text(make_config("control=planted", "control.radius=7"))[0]
    assert (
        "4 of the scans had a CT" in render_text(make_config("model=jal", "model.fusion=late"))[0]
    )


@pytest.mark.parametrize("preprocess", list_choices("preprocess"))
def test_every_preprocessing_is_described(preprocess):
    text, _ = render_text(make_config("model=svm", "data=table", f"preprocess={preprocess}"))
    assert "the class adx." not in text
    expected = {
        "none": "aligned already",
        "native": "only translated",
        "rigid": "translation and rotation",
    }
    for name, phrase in (expected | {"syn": "SyN"}).items():
        assert (phrase in text) == (name == preprocess)


def test_undescribed_key_is_listed():
    config = make_config()
    config["model"]["schedule"]["novel"] = [1, None]
    text, _ = render_text(config)
    assert "schedule.novel=[1, null]" in text
    assert "pretraining_epochs=" not in text


def test_fmri_description_replaces_structural_steps():
    config = make_config("model=znn", "data=table")
    image_text, table_text = (
        render_text(config, is_fmri=True, table_count=count)[0] for count in (0, 9)
    )
    assert "N4" not in image_text
    assert ("realigned" in image_text, "realigned" in table_text) == (True, False)
    config["fmri"]["aligned"] = True
    assert "MNI space already" in render_text(config, is_fmri=True)[0]


@pytest.fixture(scope="module")
def custom_model_text():
    model = {"_target_": "custom.Forest", "name": "{{ 6 * 7 }}", "trees": 50}
    return render_text(make_config() | {"model": model, "edited": ["0:12"]})[0]


def test_config_value_is_not_evaluated_as_template(custom_model_text):
    assert "The model, {{ 6 * 7 }}, was" in custom_model_text


def test_custom_model_gets_default_description(custom_model_text):
    assert "was the class custom.Forest." in custom_model_text
    assert "further settings were trees=50." in custom_model_text
    assert not is_baseline({"_target_": "custom.Forest"})


def test_edits_are_listed(custom_model_text):
    assert "same folds: 0:12." in custom_model_text


def test_described_classes_exist():
    assert all(isinstance(resolve_name(name), type) for name in load_descriptions()["classes"])
