"""Tests of the methods that classify region series."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from nilearn.connectome import ConnectivityMeasure
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.methods.bundle import ModelBundle
from adx.methods.protocol import Context
from adx.report.sections.examples import render_case
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config

SCANS = generate_scans(40, (2, 2, 2))
TRAIN, TEST = SCANS[:30], SCANS[30:]
MODELS = ["znn", "region_svm", "connectivity"]


@cache
def fit_method(model):
    config = make_config(f"model={model}")
    method = build_config_field(config, "model")
    method.fit(TRAIN, TEST, Context(build_config_field(config, "trainer"), seed=0))
    return method


def replace_series(**fields):
    return replace(TEST, series=replace(SCANS.series, **fields))


def test_connectivity_matches_nilearn_tangent_pipeline():
    measure = ConnectivityMeasure(
        kind="tangent", vectorize=True, discard_diagonal=True, standardize=False
    )
    runs = list(SCANS.series.values)
    expected = make_pipeline(measure, LogisticRegression()).fit(runs[:30], TRAIN.labels)
    actual = fit_method("connectivity").predict(TEST).probabilities
    np.testing.assert_allclose(actual, expected.predict_proba(runs[30:]), atol=1e-3)


def test_region_svm_matches_sklearn_on_the_znn_selection():
    znn = fit_method("znn")
    selection = znn.state_.models[0].selection
    table = selection(znn.extract_features(SCANS, znn.state_.reference)).reshape(40, 320)
    expected = make_pipeline(StandardScaler(), SVC(gamma="auto")).fit(table[:30], TRAIN.labels)
    negative, positive = fit_method("region_svm").predict(TEST).probabilities.T
    np.testing.assert_allclose(
        np.log(positive / negative), expected.decision_function(table[30:]), atol=1e-6
    )


@pytest.mark.parametrize("model", MODELS)
def test_top_regions_are_the_planted_regions(model):
    regions = fit_method(model).explain(TEST).tables["regions"]
    assert {row["region"] for row in regions[:6]} == {f"region{index}" for index in range(6)}


@pytest.mark.parametrize("model", MODELS)
def test_regions_are_matched_by_name(model):
    method, series = fit_method(model), SCANS.series
    reordered = replace_series(values=series.values[..., ::-1], names=series.names[::-1])
    actual, expected = (method.predict(scans).probabilities for scans in (reordered, TEST))
    np.testing.assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("model", MODELS)
def test_unknown_region_is_rejected(model):
    method, series = fit_method(model), SCANS.series
    with pytest.raises(InputError, match="differ in extra, region0"):
        method.predict(replace_series(names=("extra", *series.names[1:])))


@pytest.mark.parametrize("model", ["znn", "connectivity"])
@pytest.mark.integration
def test_case_warns_of_a_different_repetition_time(model):
    method, scans = fit_method(model), replace_series(repetition_times=np.full(40, 2.0))
    assert method.predict(scans).unusual.all()
    case = method.explain(scans.hide_labels()).case(1)
    page = render_case(case, TEST.affine, synthetic=True)
    assert "class1" in page
    assert "is 2 s; the model was trained on 3 s" in page
    assert "<img" in page
    assert model != "znn" or case.rows[0]["More typical of"] == "class1"


def test_class_too_small_for_inner_folds_is_rejected():
    config = make_config("model=newfm")
    with pytest.raises(InputError, match="2 with class1"):
        build_config_field(config, "model").fit(
            SCANS[:5], TEST, Context(build_config_field(config, "trainer"), seed=0)
        )


@pytest.mark.parametrize("model", ["region_svm", "connectivity"])
def test_minority_class_is_predicted_with_unequal_classes(model):
    config = make_config(f"model={model}")
    context = Context(build_config_field(config, "trainer"), seed=0)
    train = TRAIN[(TRAIN.labels == 0) | (TRAIN.rows < 10)]  # 15 controls and 5 patients.
    bundle, _ = ModelBundle.fit(build_config_field(config, "model"), train, TEST[:4], context)
    assert bundle.predict(TEST[4:]).class_indices.tolist() == TEST[4:].labels.tolist()
