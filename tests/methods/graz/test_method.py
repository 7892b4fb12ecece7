"""Tests of epoch selection, metrics and input validation of `model=graz` and `model=cnn`."""

from dataclasses import replace

import numpy as np
import pytest

from adx.config.schema import ExperimentConfig, build_config_field
from adx.errors import InputError
from adx.methods.graz.method import compute_class_weights, is_one_sided
from adx.methods.graz.training import compute_selection_key
from adx.methods.protocol import Context
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config

SCANS = generate_scans(32, (14, 17, 12))
TRAIN, VALIDATION, TEST = SCANS[:16], SCANS[16:24], SCANS[24:]


def fit_method(*overrides, train=TRAIN, validation=VALIDATION):
    """Return the fitted method, the metrics of the fit, and the metrics of each epoch."""
    config = make_config("model=graz", "trainer.epochs=6", "trainer.device=cpu", *overrides)
    method, curves = build_config_field(config, "model"), []
    trainer = build_config_field(config, "trainer")
    context = Context(trainer, 0, lambda epoch, metrics: curves.append(metrics))
    return method, method.fit(train, validation, context), curves


def replace_volumes(scans, **volumes):
    return replace(scans, volumes={**scans.volumes, **volumes})


@pytest.fixture(scope="module")
def fit_result():
    return fit_method("model.least_in_mask=0.1")


@pytest.fixture
def method(fit_result):
    return fit_result[0]


def test_class_weight_is_largest_class_size_over_class_size():
    scans = replace(SCANS[:5], labels=np.array([1, 0, 0, 1, 0]))
    assert compute_class_weights(scans).tolist() == [1.5, 1, 1, 1.5, 1]


def test_subject_weight_is_independent_of_visit_count():
    subjects, labels = np.array(list("aaabcd")), np.array([1, 1, 1, 1, 0, 0])
    weights = compute_class_weights(replace(SCANS[:6], subjects=subjects, labels=labels))
    assert [weights[subjects == subject].sum() for subject in "abcd"] == pytest.approx([1.5] * 4)


@pytest.mark.parametrize(
    ("criterion", "min_in_mask", "expected_epoch"),
    [("accuracy", 0, 0), ("accuracy", 0.9, 1), ("loss", 0.9, 2), ("last", 0.9, 3), ("loss", 1, 3)],
)
def test_selection_key_ranks_best_eligible_epoch_first(criterion, min_in_mask, expected_epoch):
    rows = [(0.1, 1, 0.5), (0.5, 0.8, 0.9), (0.3, 0.8, 0.92), (0.4, 0.7, 0.99), (0.2, 0.9, 0.89)]
    curves = [dict(zip(("loss", "accuracy", "in_mask"), row, strict=True)) for row in rows]
    keys = [
        compute_selection_key(criterion, min_in_mask, epoch, scores)
        for epoch, scores in enumerate(curves)
    ]
    assert keys.index(max(keys)) == expected_epoch


@pytest.mark.integration
def test_fit_restores_weights_of_selected_epoch():
    # With inverted labels, the validation loss increases during training.
    inverted = replace(VALIDATION, labels=1 - VALIDATION.labels)
    method, metrics, curves = fit_method(
        "model=cnn", "model.selection=loss", "model.rescale=false", validation=inverted
    )
    losses = [epoch_metrics["train/validation_loss"] for epoch_metrics in curves]
    assert metrics["selection/epoch"] == np.argmin(losses) + 1 < len(losses)
    likelihoods = method.predict(inverted).probabilities[np.arange(len(inverted)), inverted.labels]
    assert -np.log(likelihoods).mean() == pytest.approx(min(losses), abs=1e-5)
    assert "selection/in_mask_rule_met" not in metrics


def test_fit_reports_satisfied_in_mask_rule(fit_result):
    _, metrics, _ = fit_result
    assert metrics["selection/in_mask_rule_met"] == 1


@pytest.mark.integration
def test_unsatisfied_in_mask_rule_selects_closest_epoch():
    _, metrics, curves = fit_method("model.least_in_mask=1.0")
    fractions = [epoch_metrics["train/validation_in_mask"] for epoch_metrics in curves]
    assert metrics["selection/in_mask_rule_met"] == 0
    assert metrics["selection/epoch"] == np.argmax(fractions) + 1


def test_predict_needs_no_guide(method):
    scans = replace(TEST, volumes={name: TEST.volumes[name] for name in ("image", "grey")})
    assert np.array_equal(method.predict(scans).probabilities, method.predict(TEST).probabilities)


def test_explanation_metrics_are_means_over_subjects():
    # A short training keeps the probabilities unsaturated, so that they respond to the background.
    method = fit_method("trainer.epochs=1", "trainer.learning_rate=1e-4", "model.rescale=false")[0]
    guide = np.zeros_like(SCANS.volumes["image"])
    guide[:, :6] = 1
    scans = replace(replace_volumes(TEST[:3], guide=guide), subjects=np.array(["a", "b", "b"]))
    explanation = method.explain(scans.hide_labels())
    maps = np.stack([explanation.evidence(index) for index in range(3)])
    images = np.where(guide, SCANS.volumes["image"], TRAIN.mean("image"))
    before = method.predict(scans).probabilities[:, 1]
    after = method.predict(replace_volumes(scans, image=images, grey=images)).probabilities[:, 1]
    scan_metrics = {
        "relevance/in_mask": maps[:, :6].sum(axis=(1, 2, 3)),
        "relevance/total": maps.sum(axis=(1, 2, 3)),
        "relevance/outside_shift": np.abs(after - before),
        "relevance/outside_flips": (after > 0.5) != (before > 0.5),
    }
    expected = {name: values @ [0.5, 0.25, 0.25] for name, values in scan_metrics.items()}
    assert explanation.is_relevance and expected["relevance/outside_shift"] > 1e-3
    assert explanation.metrics == pytest.approx(expected, abs=1e-5)


@pytest.mark.integration
@pytest.mark.parametrize("intensity", [-0.01, np.nan, np.inf])
def test_invalid_intensity_is_rejected_at_every_entry_point(method, intensity):
    images = SCANS.volumes["image"].copy()
    images[5, 1, 2, 3] = intensity
    invalid_scans = replace_volumes(TRAIN, image=images)
    for entry_point in (
        lambda scans: fit_method(train=scans),
        lambda scans: fit_method(validation=scans),
        method.predict,
        method.explain,
    ):
        with pytest.raises(InputError, match=r"scan of 5 .* z\+ rule"):
            entry_point(invalid_scans)


def test_fit_rejects_guide_above_one():
    with pytest.raises(InputError, match=r"guide of 0 .* 255"):
        fit_method(train=replace_volumes(TRAIN, guide=255 * SCANS.volumes["guide"]))


def test_predict_rejects_different_grid(method):
    with pytest.raises(InputError, match=r"grid of \(14, 17, 12\)"):
        method.predict(generate_scans(2, (17, 14, 12)))


@pytest.mark.integration
@pytest.mark.parametrize("model", ["graz", "cnn"])
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [("data=table", "rigid"), ("data=table preprocess=syn", "syn"), ("data=phantom", "none")],
)
def test_preprocessing_defaults_to_rigid_unless_overridden(model, overrides, expected):
    config = ExperimentConfig.from_config(make_config(f"model={model}", *overrides.split()))
    assert config.preprocess.name == expected


def test_is_one_sided_detects_unilateral_guide():
    guide = np.zeros((8, 2, 2))
    guide[1:3] = 1
    assert is_one_sided(guide)
    guide[5:7] = 0.8
    assert not is_one_sided(guide)


@pytest.mark.integration
def test_only_graz_ignores_confound_outside_guide():
    def add_marker(scans, marker_values):
        images = SCANS.volumes["image"].copy()
        images[scans.rows, :, :2] = marker_values[:, None, None, None]
        return replace_volumes(scans, image=images, grey=images)

    def measure_marker_effect(*overrides):
        train = add_marker(TRAIN, TRAIN.labels)
        method = fit_method("trainer.epochs=12", *overrides, train=train)[0]
        marked, unmarked = (method.predict(add_marker(TEST, np.full(8, value))) for value in (1, 0))
        return np.abs(marked.probabilities - unmarked.probabilities).mean()

    assert measure_marker_effect() < 0.05 < measure_marker_effect("model=cnn")
