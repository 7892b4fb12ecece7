"""Tests of the conversion of metric and parameter names to valid MLflow keys."""

from hypothesis import example, given
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric, _validate_param

from adx.tracking.keys import make_valid_key

NAMES = st.text() | st.text("./a+_ ") | st.text("a/", min_size=260)


@given(NAMES)
@example("test/recall/MCI+AD")
@example("..../..a")
@example("a" * 236 + "/." + "a" * 30)
def test_any_name_gives_a_key_that_mlflow_accepts(name):
    _validate_metric(make_valid_key(name), 1.0, 0, 0)
    _validate_param(make_valid_key(name), "value")


@given(st.sets(NAMES))
@example({"MCI+AD", "MCI&AD", "MCI_AD", "a/b", "a//b", "a/./b", "a" * 300, "a" * 301})
def test_distinct_names_give_distinct_keys(names):
    assert len(set(map(make_valid_key, names))) == len(names)


def test_valid_name_is_unchanged():
    for name in ("test/auc", "test/recall/CDR 0.5", "test/recall/démence: légère", "cv.folds"):
        assert make_valid_key(name) == name
