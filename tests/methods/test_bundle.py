"""`ModelBundle` around a user's method whose raw output favors the first class."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy.special import softmax

from adx.errors import InputError
from adx.methods.bundle import ModelBundle
from adx.methods.protocol import Case, Explanation, Prediction
from scripts.benchmark.generated_scans import generate_scans


@dataclass
class BiasedMethod:
    name = "biased"
    needs = frozenset({"age"})

    def fit(self, train, validation, context):
        return {}

    def predict(self, scans):
        centers = 60 + 10 * np.arange(len(scans.classes))
        logits = -np.square(scans.ages[:, None] - centers) / 200
        logits[:, 0] += 4
        return Prediction(softmax(logits, axis=1))

    def explain(self, scans):
        return Explanation(case=lambda index: Case("Raw."))

    def save(self, directory):
        pass


def make_partitions(class_count):
    scans = generate_scans(90, (8, 8, 8), spacing=4, class_count=class_count)
    scans = replace(scans, ages=60.0 + 10 * scans.labels + np.arange(90) % 5 / 5)
    return scans[:30], scans[30:60], scans[60:]


@pytest.mark.parametrize("class_count", [2, 3])
def test_bundle_corrects_a_biased_method(class_count):
    train, validation, test = make_partitions(class_count)
    bundle, _ = ModelBundle.fit(BiasedMethod(), train, validation, None)
    assert not bundle.method.predict(test).class_indices.any()
    assert bundle.predict(test.hide_labels()).class_indices.tolist() == test.labels.tolist()


def test_loaded_bundle_predicts_identically(tmp_path):
    train, validation, test = make_partitions(3)
    bundle, _ = ModelBundle.fit(BiasedMethod(), train, validation, None)
    bundle.save(tmp_path)
    loaded = ModelBundle.load(BiasedMethod(), tmp_path)
    assert np.array_equal(loaded.predict(test).probabilities, bundle.predict(test).probabilities)
    assert np.array_equal(loaded.rule.thresholds, bundle.rule.thresholds)
    assert loaded.age_range == (60, 80.8)


def test_case_explains_a_class_that_differs_from_the_raw_output():
    train, validation, test = make_partitions(2)
    explanation = ModelBundle.fit(BiasedMethod(), train, validation, None)[0].explain(test)
    control, patient = (explanation.case(int(np.argmax(test.labels == label))) for label in (0, 1))
    assert control.summary == "Raw."
    assert f"on the {test.classes[1]} side of the decision threshold" in patient.summary


def test_fit_rejects_logits_as_probabilities():
    method = BiasedMethod()
    method.predict = lambda scans: Prediction(np.tile([-1.0, 2.0], (len(scans), 1)))
    with pytest.raises(InputError, match="Apply a softmax"):
        ModelBundle.fit(method, *make_partitions(2)[:2], None)
