"""Tests of the conversion between Hydra's sweep syntax and Optuna's distributions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from adx.errors import InputError
from adx.search.space import Dimension
from tests.support.search import parse_overrides


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("interval(0,1)", FloatDistribution(0, 1)),
        ("tag(log, interval(1e-4,1e-2))", FloatDistribution(1e-4, 1e-2, log=True)),
        ("int(interval(2,9))", IntDistribution(2, 9)),
        ("int(tag(log,interval(2,64)))", IntDistribution(2, 64, log=True)),
        ("range(2,10,2)", IntDistribution(2, 8, step=2)),
        ("range(9,0,-4)", IntDistribution(1, 9, step=4)),
        ("range(0,0.9,0.3)", FloatDistribution(0, 0.6, step=0.3)),
        ("choice(small,'a b',[1,2])", CategoricalDistribution(["small", r"a\ b", "[1,2]"])),
        ("4,8,4", CategoricalDistribution(["4", "8"])),
    ],
)
def test_sweep_expression_converts_to_distribution(expression, expected):
    space, _ = parse_overrides(f"model.x={expression}")
    assert [dimension.distribution for dimension in space.dimensions] == [expected]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.x=interval(2,1)", "lower bound first"),
        ("model.x=interval(0,inf)", "finite"),
        ("model.x=tag(log,interval(0,1))", "above 0"),
        ("model.x=tag(lg,interval(1,2))", "the only tag is log"),
        ("model.x=tag(log,choice(1,2))", "needs an interval"),
        ("model.x=tag(log,range(1,9,2))", "step 1"),
        ("model.x=range(3,3)", "empty"),
        ("preprocess.spacing=interval(2,4)", "one search per value"),
        ("seed=0,1", "nothing to search"),
    ],
)
def test_invalid_space_raises_input_error(override, message):
    with pytest.raises(InputError, match=message):
        parse_overrides(override)


def test_lists_outside_model_and_trainer_form_a_grid():
    space, grid = parse_overrides("model=svm,age", "+model.x=1,2", "cv.only=0,1", "data.size=20")
    assert space.format_overrides({"model.x": "2"}) == ["+model.x=2"]
    assert grid == [[f"model={name}", "cv.only=[0,1]", "data.size=20"] for name in ("svm", "age")]


@given(st.floats(1e-9, 1e3), st.floats(1e-6, 1e4), st.floats(0, 1), st.booleans())
def test_formatted_value_is_near_the_sample_within_bounds(low, width_ratio, fraction, is_log):
    high = low * (1 + width_ratio)
    dimension = Dimension("model.x", "", "", FloatDistribution(low, high, log=is_log))
    value = min(low + fraction * (high - low), high)
    text = dimension.format_value(value)
    assert low <= float(text) <= high
    assert abs(float(text) - value) <= 0.0051 * (min(value, high - low) if is_log else high - low)


def test_medoid_uses_the_logarithmic_scale():
    space, _ = parse_overrides("model.x=tag(log,interval(1e-5,1))", "model.y=a,b")
    pairs = [("1.0", "a"), ("0.01", "b"), ("0.001", "a"), ("0.0001", "a"), ("1e-05", "a")]
    samples = [{"model.x": x, "model.y": y} for x, y in pairs]
    assert space.find_medoid(samples) == samples[2]
