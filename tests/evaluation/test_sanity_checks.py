"""Sanity checks of attribution maps, on models whose true explanation is known."""

import copy

import numpy as np
import pytest
from scipy.stats import pearsonr

from adx.config.schema import build_config_field
from adx.evaluation import sanity_checks
from adx.methods.protocol import Context
from adx.methods.weights import save_weights
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config

SCANS = generate_scans(40, (15, 18, 15), spacing=4)
TRAIN, PATIENTS = SCANS[:32], SCANS[33::2]


def fit_method(*overrides):
    """Return the unfitted method, a fitted copy of it, and the context of the fit."""
    config = make_config("trainer.epochs=3", "trainer.device=cpu", *overrides)
    unfitted = build_config_field(config, "model")
    context = Context(build_config_field(config, "trainer"), 0)
    method = copy.deepcopy(unfitted)
    method.fit(TRAIN, TRAIN, context)
    return unfitted, method, context


def test_deletion_lowers_the_probability_only_for_a_correct_map():
    _, svm, _ = fit_method("model=svm")
    maps, controls = sanity_checks.compute_attribution_maps(svm, PATIENTS), TRAIN[TRAIN.labels == 0]
    correct_metrics, inverted_metrics = (
        sanity_checks.compute_deletion_faithfulness(
            svm, PATIENTS, attributions, controls, np.random.default_rng(0)
        )
        for attributions in (maps, -maps)
    )
    assert (
        correct_metrics["checks/deletion"]
        > 0.2
        > 0.1
        > correct_metrics["checks/deletion_by_chance"]
    )
    assert abs(inverted_metrics["checks/deletion"]) < 0.02


@pytest.mark.integration
@pytest.mark.parametrize(("maps", "is_model_independent"), [("edges", True), ("occlusion", False)])
def test_model_independent_map_fails_the_randomization_test(maps, is_model_independent, tmp_path):
    unfitted, method, _ = fit_method("model=blackbox", f"model.maps={maps}")
    method.save(tmp_path)
    shuffled_method = sanity_checks.load_with_shuffled_weights(
        tmp_path, unfitted, np.random.default_rng(0)
    )
    assert (
        shuffled_method.predict(PATIENTS).probabilities != method.predict(PATIENTS).probabilities
    ).any()
    magnitudes = [
        sanity_checks.sample_brain_voxels(
            sanity_checks.compute_attribution_maps(model, PATIENTS), PATIENTS
        )
        for model in (method, shuffled_method)
    ]
    assert (
        sanity_checks.compute_mean_correlation(*magnitudes) == pytest.approx(1)
    ) == is_model_independent


@pytest.mark.integration
@pytest.mark.parametrize("model", ["pimpnet", "blackbox"])
def test_randomization_shuffles_only_parameters(model, tmp_path):
    unfitted, method, _ = fit_method(f"model={model}", "trainer=quick", "trainer.epochs=1")
    method.save(tmp_path)
    rng = np.random.default_rng(0)
    shuffled = sanity_checks.load_with_shuffled_weights(tmp_path, unfitted, rng).network_
    for name, buffer in method.network_.named_buffers():
        assert shuffled.get_buffer(name).equal(buffer), name
    for name, parameter in method.network_.named_parameters():
        actual = shuffled.get_parameter(name)
        assert actual.flatten().sort().values.equal(parameter.flatten().sort().values), name
        assert len(parameter.unique()) < 8 or not actual.equal(parameter), name


def test_model_fitted_on_permuted_labels_is_less_confident():
    unfitted, svm, context = fit_method("model=svm")
    permuted_method = sanity_checks.fit_with_permuted_labels(unfitted, TRAIN, TRAIN, context)
    assert svm.predict(PATIENTS).probabilities[:, 1].min() > 0.8
    assert permuted_method.predict(PATIENTS).probabilities[:, 1].max() < 0.8


def test_permuting_labels_does_not_modify_the_scans():
    unfitted, _, context = fit_method("model=svm")
    sanity_checks.fit_with_permuted_labels(unfitted, TRAIN, TRAIN, context)
    assert TRAIN.labels.tolist() == [0, 1] * 16


def test_stability_is_the_mean_correlation_over_pairs_of_folds(tmp_path):
    maps = np.random.default_rng(0).random((3, 2, 50)).astype(np.float32)
    maps[2] = 7
    folds = [tmp_path / name for name in "abc"]
    for fold, values in zip(folds, maps, strict=True):
        fold.mkdir()
        save_weights(fold, {"maps": values}, sanity_checks.PROBES_FILE)
    expected = pearsonr(maps[0], maps[1], axis=1).statistic.mean() / 3
    assert sanity_checks.compute_fold_stability(folds)["checks/stability"] == pytest.approx(
        expected, abs=1e-6
    )
    assert sanity_checks.compute_fold_stability(folds[:1]) == {}
