"""Tests that a resumed run gives the results of an uninterrupted run."""

import copy
import multiprocessing
import os
import signal
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from adx.cli import main
from adx.config.schema import build_config_field
from adx.methods.protocol import Context
from adx.training import checkpoint
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import TINY_PHANTOM, make_config
from tests.support.fault_injection import train_until_killed
from tests.support.tracking import read_tracked_runs


@pytest.mark.parametrize("model", ["pimpnet", "graz", "jal"])
def test_fit_interrupted_after_every_epoch_gives_same_model(model, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "MAX_CHECKPOINT_TIME_FRACTION", 1e9)
    config = make_config(
        f"model={model}", "trainer=quick", "trainer.epochs=3", "trainer.device=cpu"
    )
    unfitted_method = build_config_field(config, "model")
    scans = generate_scans(24, (12, 14, 12), spacing=4)
    uninterrupted_method, curves, progress = copy.deepcopy(unfitted_method), {}, []
    context = Context(build_config_field(config, "trainer"), 0, curves.__setitem__, progress.append)
    uninterrupted_method.fit(scans[:16], scans[16:], context)

    resumed_curves, resumed_progress = {}, []

    def interrupt_after_new_epoch(epoch, values):
        if epoch not in resumed_curves:
            resumed_curves[epoch] = values
            raise KeyboardInterrupt

    context = replace(
        context,
        on_epoch=interrupt_after_new_epoch,
        on_progress=resumed_progress.append,
        checkpoints=tmp_path,
    )
    for _ in curves:
        with pytest.raises(KeyboardInterrupt):
            copy.deepcopy(unfitted_method).fit(scans[:16], scans[16:], context)
    resumed_method = copy.deepcopy(unfitted_method)
    resumed_method.fit(scans[:16], scans[16:], context)
    assert (resumed_curves, resumed_progress) == (curves, progress)
    expected = uninterrupted_method.predict(scans).probabilities
    np.testing.assert_array_equal(resumed_method.predict(scans).probabilities, expected)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_run_killed_during_writes_resumes_to_same_results(tmp_path):
    common_arguments = ["train", *TINY_PHANTOM, "trainer.epochs=3", "trainer.device=cpu"]
    uninterrupted_arguments, killed_arguments = (
        [*common_arguments, f"hydra.run.dir={tmp_path / name}/run", f"outputs={tmp_path / name}"]
        for name in ("uninterrupted", "killed")
    )
    assert main(uninterrupted_arguments) == 0
    process_context = multiprocessing.get_context("forkserver")
    process_context.set_forkserver_preload(
        ["adx.experiment.cross_validation", "torch._dynamo", "mlflow"]
    )
    for kill_point in (("network.safetensors", 3), ("weights.safetensors", 2), ("report.html", 1)):
        process = process_context.Process(
            target=train_until_killed, args=(killed_arguments, dict(os.environ), *kill_point)
        )
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
    assert main(killed_arguments) == 0

    for file_name in ("predictions.csv", "fold-0/curves.csv", "fold-1/weights.safetensors"):
        expected_path, actual_path = (
            tmp_path / name / "run" / file_name for name in ("uninterrupted", "killed")
        )
        assert expected_path.read_bytes() == actual_path.read_bytes()
    assert not [path for path in (tmp_path / "killed/run").glob(".*") if path.is_dir()]
    client, runs = read_tracked_runs(tmp_path / "killed")
    assert [run.info.status for run in runs] == ["FINISHED"] * 3
    losses = pd.read_csv(tmp_path / "uninterrupted/run/fold-0/curves.csv")["train/loss"].dropna()
    history = client.get_metric_history(runs[0].info.run_id, "train/loss")
    assert [metric.value for metric in history] == pytest.approx(list(losses))
