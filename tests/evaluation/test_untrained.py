"""The explanation metrics of the untrained network."""

import copy
import json
import re
from dataclasses import replace

import pytest

from adx import api
from adx.config.schema import ExperimentConfig, build_config_field
from adx.experiment.dataset import load_dataset
from adx.experiment.stage_configs import FoldConfig
from adx.experiment.untrained import COMPARED_METRICS, evaluate_untrained_network
from adx.methods.protocol import Context
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import TINY_PHANTOM, make_config

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("model", ["blackbox", "jal"])
def test_skipped_training_equals_training_at_zero_learning_rate(model):
    config = make_config(f"model={model}", "trainer=quick", "trainer.epochs=1")
    scans, trainer = (
        generate_scans(12, (15, 18, 15), spacing=4),
        build_config_field(config, "trainer"),
    )
    untrained = build_config_field(config, "model")
    expected = copy.deepcopy(untrained)
    untrained.fit(scans, scans, Context(trainer, 3, skip_training=True))
    expected.fit(scans, scans, Context(replace(trainer, learning_rate=0.0), 3))
    for name, actual in untrained.network_.state_dict().items():
        if not re.search("running_|num_batches", name):
            assert actual.equal(expected.network_.state_dict()[name]), name


@pytest.mark.parametrize(
    ("overrides", "expected_names"),
    [
        (
            ["model=graz"],
            {
                "relevance/in_mask",
                "relevance/top10_share",
                "relevance/voxels_for_85",
                "checks/deletion",
            },
        ),
        (["model=graz", "checks.scans=0"], set()),
        (["model=svm"], set()),
    ],
)
def test_only_networks_with_checks_have_untrained_metrics(overrides, expected_names):
    config = ExperimentConfig.from_config(make_config(*TINY_PHANTOM, "preprocess=none", *overrides))
    metrics = evaluate_untrained_network(
        FoldConfig.from_experiment(config), load_dataset(config), 0, Context(config.trainer, 0)
    )
    assert {name.removeprefix("untrained/") for name in metrics if "truth" not in name} == (
        expected_names
    )


def test_run_reports_each_headline_metric_beside_its_untrained_value(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # Skips the start of the tracking store.
    run = api.train(*TINY_PHANTOM, "model=pipnet", "cv.only=[0]", f"outputs={tmp_path}")
    metrics = json.loads((run / "metrics.json").read_bytes())
    names = [name for name in COMPARED_METRICS if name.startswith(("prototypes", "truth", "check"))]
    page = (run / "report.html").read_text(encoding="utf-8")
    assert metrics["untrained/prototypes/local_size"] == metrics["untrained/prototypes/global_size"]
    for name in filter(metrics.__contains__, names):
        cells = (metrics[prefix + name] for prefix in ("", "untrained/"))
        texts = (f"{value:.{2 if value < 100 else 0}f}" for value in cells)
        assert "".join(f'<td class="number">{text}</td>' for text in texts) in page, name
    assert all(f"untrained/{name}" in metrics for name in names)
