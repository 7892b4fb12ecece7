"""Tests that adx respects the calling script and its device selection."""

import copy
import subprocess
import sys

import torch

from adx.config.schema import ExperimentConfig
from adx.experiment.dataset import load_dataset
from adx.experiment.explanations import run_sanity_checks
from adx.methods.protocol import Context
from adx.preprocess import runner
from tests.support.config import TINY_PHANTOM, make_config, run_in_process

SCRIPT_WITHOUT_MAIN_GUARD = """
from adx.preprocess.process_pool import run_in_workers

print("started", flush=True)
print(*run_in_workers(abs, [-1]))
"""


def test_workers_do_not_rerun_script_without_main_guard(tmp_path):
    (script := tmp_path / "study.py").write_text(SCRIPT_WITHOUT_MAIN_GUARD)
    stdout = subprocess.check_output([sys.executable, script], text=True, timeout=120)
    assert stdout == "started\n(-1, None)\n"


def test_sanity_checks_use_cpu_when_requested_despite_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    overrides = ["model=cnn", "preprocess=none", "trainer.device=cpu", "checks.scans=1"]
    config = ExperimentConfig.from_config(make_config(*TINY_PHANTOM, *overrides))
    dataset, context = load_dataset(config), Context(config.trainer, 0)
    method = copy.deepcopy(config.model)
    method.fit(dataset.get_partition(0, "train"), dataset.get_partition(0, "validation"), context)
    method.save(tmp_path)
    explanation = method.explain(dataset.get_partition(0, "test").hide_labels())

    device_types, original_load = [], type(method).load

    def load_and_record_device(self, directory):
        original_load(self, directory)
        device_types.append(self.hardware_.device.type)

    monkeypatch.setattr(type(method), "load", load_and_record_device)
    run_sanity_checks(method, explanation, config, dataset, 0, tmp_path, context)
    assert device_types == ["cpu"]
