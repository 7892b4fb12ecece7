"""Tests of the zoom-in layers and the `ZNN` estimator."""

import numpy as np
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.metrics import log_loss
from sklearn.model_selection import StratifiedKFold, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from adx.methods.znn import selection
from adx.methods.znn.estimators import NEWFM, ZNN
from adx.methods.znn.layer import ZoomInLayer, assign_inputs_to_units
from adx.methods.znn.membership import MinMaxScaling, defuzzify_scores, fit_membership_functions
from adx.methods.znn.targets import BinaryTargets


def sample_dataset(row_count, region_count, shift, seed=0):
    """Return features and labels. Five features of regions 1, 4 and 7 depend on the label."""
    labels = np.arange(row_count) % 2
    values = np.random.default_rng(seed).normal(size=(row_count, region_count, 42))
    values[:, [1, 4, 7], 30:35] += shift * labels[:, None, None]
    return values.reshape(row_count, -1), labels


def make_targets(labels):
    return BinaryTargets(labels == 1, np.arange(len(labels)))


def test_vectorized_layer_matches_separately_fitted_units():
    table, labels = sample_dataset(60, 8, 0)
    table, units = table[:, :7], np.array([0, 0, 0, 0, 1, 1, 1])
    actual = ZoomInLayer.fit(table, make_targets(labels), units)(table)
    for unit_index in (0, 1):
        inputs = table[:, units == unit_index]
        is_correct, scaled = (
            NEWFM().fit(inputs, labels).predict(inputs) == labels,
            MinMaxScaling.from_rows(inputs)(inputs),
        )
        for output_index, group in enumerate((~is_correct, is_correct)):
            model = fit_membership_functions(scaled[group], np.eye(2)[:, labels[group], None])
            expected = defuzzify_scores(model.compute_bounded_sums(scaled).mean(axis=-1))[1]
            np.testing.assert_allclose(actual[:, unit_index, output_index], expected)


def test_unit_without_errors_falls_back_to_the_standard_model():
    labels = np.arange(20) % 2
    table = labels[:, None] + np.random.default_rng(0).normal(0, 0.05, (20, 2))
    layer = ZoomInLayer.fit(table, make_targets(labels), np.zeros(2, int))
    assert layer.sizes[..., 0].tolist() == [[0, 0], [10, 10]]
    standard = NEWFM().fit(table, labels).predict_proba(table)[:, 1]
    np.testing.assert_allclose(layer(table)[:, 0, 0], standard)


def test_unit_input_selection_matches_newfm():
    labels, units = np.arange(20) % 2, np.array([0, 0, 0, 0, 1, 1, 1])
    table = labels[:, None] + np.random.default_rng(0).normal(
        0, [9, 0.1, 3, 0.2, 5, 0.3, 0.1], (20, 7)
    )
    layer = ZoomInLayer.fit(table, make_targets(labels), units, max_inputs=2)
    assert np.flatnonzero(layer.refined.weights.any(axis=(0, 2))).tolist() == [1, 3, 5, 6]
    for unit_index in (0, 1):
        inputs = table[:, units == unit_index]
        expected = NEWFM(n_features=2).fit(inputs, labels).predict_proba(inputs)[:, 1]
        np.testing.assert_allclose(layer(table)[:, unit_index, 1], expected)


def test_input_groups_are_not_split_between_units():
    assert assign_inputs_to_units(5, 2, 3).tolist() == [0, 0, 0, 0, 1, 1, 1, 1, 2, 2]
    assert assign_inputs_to_units(2, 2, 16).tolist() == [0, 0, 1, 1]


def test_selection_recovers_the_informative_features():
    table, labels = sample_dataset(120, 20, 1.5)
    model = ZNN((4, 2), regions=20, n_regions=4, n_features=5).fit(table, labels)
    selected = model.networks_[0].selection
    assert sorted(selected.regions[:3]) == [1, 4, 7]
    assert (np.sort(selected.features[:3]) == np.arange(30, 35)).all()
    assert model.score(*sample_dataset(300, 20, 1.5, seed=1)) > 0.9


def test_selection_is_independent_of_chunk_size(monkeypatch):
    table, labels = sample_dataset(120, 20, 1.5)
    model = ZNN((), regions=20, n_regions=4, n_features=5).fit(table, labels)
    selected = model.networks_[0].selection
    monkeypatch.setattr(selection, "MAX_CHUNK_ELEMENTS", 30_000)
    np.testing.assert_allclose(
        model.fit(table, labels).networks_[0].selection.scores, selected.scores
    )


@pytest.mark.integration
def test_noise_does_not_generalize():
    model = ZNN(regions=90).fit(*sample_dataset(120, 90, 0))
    assert model.score(*sample_dataset(120, 90, 0)) > 0.85
    assert 0.43 < model.score(*sample_dataset(500, 90, 0, seed=1)) < 0.57


def test_repeated_rows_of_a_subject_do_not_bias_the_selection():
    table, labels = sample_dataset(40, 10, 0)
    subjects = np.r_[np.arange(40), np.tile(np.arange(30), 3)]
    unique = ZNN((), regions=10).fit(table, labels).networks_[0].selection
    repeated = (
        ZNN((), regions=10).fit(table[subjects], labels[subjects], subjects).networks_[0].selection
    )
    assert repeated.scores.mean() < 0.6
    ungrouped = ZNN((), regions=10).fit(table[subjects], labels[subjects]).networks_[0].selection
    assert ungrouped.scores.mean() > 0.75
    by_region = [item.importances[item.regions.argsort()] for item in (unique, repeated)]
    np.testing.assert_allclose(*by_region)


def test_out_of_fold_stacking_reduces_overfitting():
    table, labels = sample_dataset(80, 8, 0)
    in_sample, out_of_fold = (
        ZNN((16,), stacking=stacking).fit(table, labels)
        for stacking in ("in_sample", "out_of_fold")
    )
    importances = [
        model.networks_[0].output.compute_importance().mean() for model in (in_sample, out_of_fold)
    ]
    assert importances[1] < importances[0] / 2
    first_layer_outputs = [
        model.networks_[0].compute_layer_outputs(table[..., None])[0]
        for model in (in_sample, out_of_fold)
    ]
    np.testing.assert_array_equal(*first_layer_outputs)


def compute_held_out_log_loss(shift, calibrate):
    model = ZNN((), regions=8, n_regions=3, n_features=5, calibrate=calibrate)
    table, labels = sample_dataset(200, 8, shift, seed=1)
    return log_loss(labels, model.fit(*sample_dataset(60, 8, shift)).predict_proba(table))


def test_calibration_reduces_log_loss_for_a_real_effect():
    assert compute_held_out_log_loss(1.5, True) < compute_held_out_log_loss(1.5, False) / 2


def test_calibration_stays_near_chance_for_noise():
    assert compute_held_out_log_loss(0, True) < 0.75


@pytest.mark.parametrize("stacking", ["in_sample", "out_of_fold"])
@pytest.mark.integration
def test_znn_classifies_the_breast_cancer_dataset(stacking):
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    model = ZNN((6, 2), stacking=stacking)
    assert cross_val_score(model, *load_breast_cancer(return_X_y=True), cv=folds).mean() > 0.85


@pytest.mark.parametrize(
    ("options", "row_count", "message"),
    [
        ({"regions": 8}, 5, "need 3 subjects"),
        ({"regions": 11}, 20, "do not divide"),
        ({"stacking": "oof"}, 20, "'in_sample' or 'out_of_fold'"),
        ({"layers": (4, 0)}, 20, "layers == 0"),
        ({}, 1, "one class"),
    ],
)
def test_invalid_fit_arguments_are_rejected(options, row_count, message):
    with pytest.raises(ValueError, match=message):
        ZNN(**options).fit(*sample_dataset(row_count, 8, 0))


@pytest.mark.integration
def test_znn_passes_sklearn_estimator_checks():
    check_estimator(ZNN(), on_skip=None)
