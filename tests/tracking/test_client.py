"""Tests of logging a run to the default tracking store."""

import json

import pytest

from adx import api
from adx.preprocess import runner
from tests.support.config import TINY_PHANTOM, run_in_process
from tests.support.tracking import read_all_metrics, read_parent_runs


@pytest.mark.integration
def test_special_class_name_is_logged_to_store_with_space_in_path(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)
    outputs = tmp_path / "my study"
    classes = ["~task.groups.AD", "+task.groups={MCI+AD:[MCI,AD]}"]
    run = api.train(*TINY_PHANTOM, "data.spacing=12", "model=age", *classes, f"outputs={outputs}")

    assert "tracking store" not in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == [outputs]
    parent = read_parent_runs(outputs)[run.name]
    assert read_all_metrics(outputs, parent) == json.loads((run / "metrics.json").read_bytes())
    (key,) = (key for key in parent.data.params if key.startswith("task.groups.MCI_AD-"))
    assert parent.data.params[key] == "['MCI', 'AD']"
