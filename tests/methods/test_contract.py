"""The contract of the `Method` protocol, checked for every file in conf/model."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from adx.config.schema import build_config_field
from adx.evaluation.attribution import compute_lesion_overlap
from adx.methods.protocol import Context, Method
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import list_choices, make_config

SHAPE = (14, 17, 12)

pytestmark = [
    pytest.mark.integration,
    pytest.mark.parametrize("model", list_choices("model")),
    pytest.mark.parametrize("class_count", [2, 3]),
]


@cache
def make_model_config(model):
    return make_config(f"model={model}", "trainer.epochs=15", "trainer.device=cpu")


@cache
def fit_method(model, class_count):
    """Return the unfitted method, a fitted copy of it, the training scans and the test scans."""
    config = make_model_config(model)
    scans = generate_scans(60, SHAPE, spacing=4, class_count=class_count)
    unfitted = build_config_field(config, "model")
    mask = np.pad(np.ones((60, *np.subtract(SHAPE, 2)), np.float16), [(0, 0), *[(1, 1)] * 3])
    scans = replace(scans, volumes={**scans.volumes, "mask": mask, "guide": mask})
    if unfitted.needs == {"age"}:
        scans = replace(scans, ages=60 + 10 * scans.labels + scans.ages / 30)
    # The scans contain only the inputs listed in `needs`.
    scans = replace(
        scans,
        volumes={name: array for name, array in scans.volumes.items() if name in unfitted.needs},
        series=scans.series if "series" in unfitted.needs else None,
        ages=scans.ages if "age" in unfitted.needs else np.full(len(scans), np.nan),
    )
    method = copy.deepcopy(unfitted)
    method.fit(scans[:42], scans[42:48], Context(build_config_field(config, "trainer"), seed=0))
    return unfitted, method, scans[:42], scans[48:]


def test_method_learns_a_separable_task(model, class_count):
    _, method, _, test = fit_method(model, class_count)
    probabilities = method.predict(test.hide_labels()).probabilities
    assert isinstance(method, Method)
    assert probabilities.shape == (len(test), class_count)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    last, first = (probabilities[test.labels == label, -1] for label in (class_count - 1, 0))
    assert last.min() > first.max()


def test_prediction_is_independent_of_other_scans(model, class_count):
    _, method, _, test = fit_method(model, class_count)
    batched = method.predict(test).probabilities
    individual = [
        method.predict(test[index : index + 1]).probabilities[0] for index in range(len(test))
    ]
    np.testing.assert_allclose(individual, batched, atol=1e-5)
    np.testing.assert_allclose(method.predict(test[::-1]).probabilities[::-1], batched, atol=1e-5)


def reload_method(unfitted, method, directory):
    method.save(directory)
    loaded = copy.deepcopy(unfitted)
    loaded.load(directory)
    return loaded


def test_loaded_method_predicts_identically(model, class_count, tmp_path):
    unfitted, method, _, test = fit_method(model, class_count)
    actual = reload_method(unfitted, method, tmp_path).predict(test).probabilities
    np.testing.assert_allclose(actual, method.predict(test).probabilities, atol=1e-3)
    assert {path.suffix for path in tmp_path.iterdir()} == {".safetensors"}


def test_inference_does_not_change_the_weights(model, class_count, tmp_path):
    unfitted, method, _, test = fit_method(model, class_count)
    loaded = reload_method(unfitted, method, tmp_path)
    expected = {path: path.read_bytes() for path in tmp_path.iterdir()}
    loaded.predict(test)
    loaded.explain(test.hide_labels())
    loaded.save(tmp_path)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == expected


def test_explanation_locates_the_planted_lesion(model, class_count):
    _, method, _, test = fit_method(model, class_count)
    explanation = method.explain(test.hide_labels())
    assert explanation.tables or explanation.exhibits or explanation.evidence
    if "image" in method.needs:
        patient = int(test.labels.argmax())
        lesion = (test.read("image", patient) < 0.3).astype(float)
        overlap = compute_lesion_overlap(explanation.evidence(patient), lesion, np.ones(SHAPE))
        assert overlap["truth/mass_in_lesion"] > 1.5 * overlap["truth/mass_by_chance"]
