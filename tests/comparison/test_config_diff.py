"""Selection of the settings that distinguish configurations."""

import pytest

from adx.comparison.config_diff import find_distinguishing_settings, flatten_run_config
from scripts.benchmark.mock_runs import make_run
from tests.support.comparison import read_output
from tests.support.config import make_config


def find_settings(*commands):
    configs = [make_config(*command.split()) | {"versions": {"adx": "1"}} for command in commands]
    return find_distinguishing_settings([flatten_run_config(config) for config in configs])


def test_settings_implied_by_the_model_are_omitted():
    assert find_settings("model=svm seed=1", "model=graz", "model=cnn", "model=pimpnet") == [{}] * 4


def test_setting_that_varies_within_a_model_is_included():
    assert find_settings("model=graz", "model=svm", "model=svm model.cost=3") == [
        {},
        {"model.cost": 0.2},
        {"model.cost": 3},
    ]


def test_added_setting_is_included():
    assert find_settings(
        "trainer=quick", "trainer=paper +preprocess.filters.MedianSmooth.radius=1"
    ) == [
        {"trainer.name": "quick"},
        {"trainer.name": "paper", "preprocess.filters.MedianSmooth.radius": 1},
    ]


def test_setting_absent_from_an_older_version_is_omitted():
    assert find_distinguishing_settings([{"adx": 1}, {"adx": 2, "new": 0}]) == [
        {"adx": 1},
        {"adx": 2},
    ]


@pytest.mark.integration
def test_implied_settings_are_listed_in_a_separate_table(tmp_path, compare):
    make_run(tmp_path / "a", "cnn", {"trainer.epochs": 77}, separation=9)
    make_run(tmp_path / "b", "graz", {"trainer.epochs": 5}, separation=0)
    compare()
    assert "| trainer.epochs | 77 | 5 |" in read_output(tmp_path)
    assert "batch" not in read_output(tmp_path)
