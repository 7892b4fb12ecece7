"""The recipe and variants in a model's label."""

import pytest

from adx.runs.variants import VARIANTS, ModelLabel
from tests.support.config import list_choices, make_model_config

VARIANT_CASES = [
    ("graz", {"model.input": "deviation", "model.focus": 1}, "class contrast"),
    ("jal", {"model.deviation": True, "model.focus": 0.5}, "class contrast"),
    ("blackbox", {"model.focus": 2}, "class contrast"),
    ("pimpnet", {"model.head": "gated"}, "age gate"),
    ("pimpnet", {"model.schedule.pretrain_ages": True}, "age pretraining"),
    ("pipnet", {"model.schedule.alignment_loss_weight": 0}, "no alignment loss"),
    ("pimpnet", {"model.schedule.tanh_loss_weight": 0}, "no tanh loss"),
    ("pimpnet", {"model.schedule.per_class": 5}, "prototype cap"),
    ("pimpnet", {"model.age_prototypes": 0}, "no age prototypes"),
    ("graz", {"model.swap_outside": True}, "background swap"),
    ("graz", {"model.gray_matter": True, "model.input": "deviation"}, "gray matter input"),
    ("cnn", {"model.binarise": 0}, "binarized input"),
    ("graz", {"model.guidance": 0}, "no guidance"),
    ("graz", {"guide.regions": ["Hippocampus"]}, "custom guide"),
    ("graz", {"guide.file": "mask.nii"}, "custom guide"),
    ("jal", {"model.penalty": 0}, "no penalty"),
]


def make_label(model, values=()):
    return ModelLabel.from_config(make_model_config(model, "paper", values))


@pytest.mark.integration
@pytest.mark.parametrize(("model", "values", "variant"), VARIANT_CASES)
def test_setting_selects_only_its_variant(model, values, variant):
    assert str(make_label(model, values)) == f"{model} (paper recipe, {variant})"


def test_every_variant_has_a_case():
    assert {variant.name for variant in VARIANTS} == {case[-1] for case in VARIANT_CASES}


@pytest.mark.integration
@pytest.mark.parametrize("model", list_choices("model"))
def test_paper_recipe_has_no_variant(model):
    has_recipe = model in ("pimpnet", "pipnet", "graz", "cnn", "jal", "blackbox", "znn")
    label = make_label(model)
    assert label.to_tags() == {"recipe": "paper" if has_recipe else "none", "variant": "none"}
    assert str(label) == model + " (paper recipe)" * has_recipe


def test_custom_class_has_no_variant():
    model = {"_target_": "custom.Forest", "name": "forest", "focus": 1, "head": "gated"}
    assert str(ModelLabel.from_config({"model": model, "trainer": {"name": "tuned"}})) == "forest"
