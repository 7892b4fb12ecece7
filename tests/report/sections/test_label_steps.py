"""The methods section against the observed use of labels before training starts."""

import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch

from adx.config.schema import build_config_field
from adx.methods.protocol import Context
from adx.report.descriptions import is_baseline
from scripts.benchmark.generated_scans import generate_scans
from tests.report.sections.test_methods_text import render_text
from tests.support.config import list_choices, make_model_config

pytestmark = pytest.mark.integration

NETWORKS = ("pimpnet", "pipnet", "graz", "cnn", "jal", "blackbox")
CASES = [
    *((model, trainer, {}) for model in NETWORKS for trainer in list_choices("trainer")),
    *((model, "tuned", {"model.focus": 1.0}) for model in ("pimpnet", "graz", "jal", "blackbox")),
]
LABELS = np.array([0, 0, 0, 1] * 4)
CLASS_WEIGHTS_TEXT = "weighted inversely to the size of their class"
SELECTION_TEXT = "epoch with the best validation"


class TrainingStartedError(Exception):
    """Raised with the arguments of `run_stages`."""


def capture_training_start(config, labels):
    """Return the network, the stages and the loader that `fit` passes to `run_stages`."""

    def raise_arguments(*arguments):
        raise TrainingStartedError(*arguments)

    method, scans = build_config_field(config, "model"), generate_scans(16, (12, 12, 12), spacing=4)
    context = Context(replace(build_config_field(config, "trainer"), device="cpu"), seed=0)
    with (
        patch.object(sys.modules[type(method).__module__], "run_stages", raise_arguments),
        pytest.raises(TrainingStartedError) as caught,
    ):
        method.fit(replace(scans, labels=labels), scans[:4], context)
    return caught.value.args[:3]


@pytest.mark.parametrize(("model", "trainer", "values"), CASES)
def test_network_text_matches_its_use_of_labels(model, trainer, values):
    config = make_model_config(model, trainer, values)
    if "pretrained" in config["model"]:
        config["model"]["pretrained"] = "none"
    text, _ = render_text(config)
    network, stages, loader = capture_training_start(config, LABELS)
    other_state = capture_training_start(config, np.roll(LABELS, 1))[0].state_dict()

    changed = [k for k, v in network.state_dict().items() if not torch.equal(v, other_state[k])]
    assert bool(changed) == ("training labels" in text)
    if "Pretraining" in text:
        assert ("self-supervised" in text.lower()) != bool(changed)
    weights = loader.load_batch(np.arange(len(LABELS))).weights.reshape(len(LABELS), -1)[:, 0]
    assert bool(weights[3] > weights[0]) == (CLASS_WEIGHTS_TEXT in text)
    assert (len(loader) > len(LABELS)) == ("oversampled" in text)
    assert prefers_better_epoch(stages[-1]) == (SELECTION_TEXT in text)
    assert "calibrated on its validation labels" in text and "decision thresholds" in text


def test_age_pretraining_is_described():
    config = make_model_config("pimpnet", "paper", {"model.schedule.pretrain_ages": True})
    assert "age prototypes were first fitted to the training labels" in render_text(config)[0]


def prefers_better_epoch(stage):
    """Return whether an epoch with better validation scores is selected over a later one."""
    if not stage.selection_key:
        return False
    scores = stage.validate()
    better, worse = (
        {name: 1 - value if "loss" in name else value for name in scores} | {"in_mask": 1}
        for value in (0.9, 0.1)
    )
    return list(stage.selection_key(0, better)) > list(stage.selection_key(1, worse))


@pytest.mark.parametrize("model", sorted(set(list_choices("model")) - set(NETWORKS)))
def test_text_without_network_lists_label_steps(model):
    config = make_model_config(model, "paper")
    text, _ = render_text(config)
    assert is_baseline(config["model"]) or model in ("znn", "newfm")
    assert CLASS_WEIGHTS_TEXT in text and "epoch" not in text
    assert ("regions were selected" in text) == (model in ("znn", "newfm", "region_svm"))
    assert ("class contrast" in text) == (model == "class_contrast")
