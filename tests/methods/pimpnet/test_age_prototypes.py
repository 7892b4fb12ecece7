"""Age gating, age pretraining, and the experiment that reproduces the paper's configurations."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from adx.config.schema import build_config_field
from adx.methods.pimpnet.age_prototypes import compute_initial_ages, pretrain_ages
from adx.methods.protocol import Context
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config
from tests.support.sweeps import list_sweep_jobs


def generate_two_lesion_scans(scan_count):
    """Return four equal groups, where lesion A indicates disease at age 60 and lesion B at 85."""
    scans = generate_scans(2 * scan_count, (12, 16, 12), spacing=4)
    scans, group = scans[::2], np.arange(scan_count) % 4  # The scans without a lesion.
    has_lesion_a, is_young = group % 2 == 0, group < 2
    scans.volumes["image"][scans.rows[has_lesion_a], 3:9, 2:6, 4:8] *= 0.2
    scans.volumes["image"][scans.rows[~has_lesion_a], 3:9, 10:14, 4:8] = 1
    ages = np.where(is_young, 60, 85) + np.random.default_rng(0).uniform(-3, 3, scan_count)
    return replace(scans, labels=(has_lesion_a == is_young).astype(int), ages=ages)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("head", "min_accuracy", "max_accuracy"), [("gated", 0.91, 1), ("additive", 0, 0.8)]
)
def test_only_gated_head_learns_age_dependent_lesion(head, min_accuracy, max_accuracy):
    scans, config = generate_two_lesion_scans(112), make_config(f"model.head={head}")
    method = build_config_field(config, "model")
    method.fit(scans[:64], scans[64:72], Context(build_config_field(config, "trainer"), seed=0))
    predicted = method.predict(scans[72:].hide_labels()).probabilities.argmax(axis=1)
    assert min_accuracy <= np.mean(predicted == scans.labels[72:]) <= max_accuracy


@pytest.fixture(scope="module", params=[0, 15], ids=["equal_ages", "older_patients"])
def pretraining_result(request):
    """The age difference between the classes, the scans, and the output of `pretrain_ages`."""
    scans = generate_scans(400, (1, 1, 1))
    scans = replace(scans, ages=30 + scans.ages / 2 + request.param * scans.labels)
    initial_ages = compute_initial_ages(scans[:200], 5)
    return request.param, scans, *pretrain_ages(initial_ages, scans[:200], scans[200:])


@pytest.mark.integration
def test_pretraining_accuracy_reflects_age_difference(pretraining_result):
    age_difference, _, _, accuracy = pretraining_result
    assert 0.85 <= accuracy <= 1 if age_difference else 0.35 <= accuracy <= 0.65


@pytest.mark.integration
def test_pretraining_separates_ages_within_training_range(pretraining_result):
    _, scans, ages, _ = pretraining_result
    assert scans.ages.min() <= ages.min() and ages.max() <= scans.ages.max()
    assert torch.diff(ages.sort().values).min() > 3.2  # The quantiles are about 3 years apart.


@pytest.mark.integration
def test_pimpnet_experiment_matches_published_configurations(monkeypatch, tmp_path):
    jobs = list_sweep_jobs(monkeypatch, "experiment=pimpnet", "data=adni1", f"outputs={tmp_path}")
    assert {(job.model.name, job.model.backbone, job.model.age_prototypes) for job in jobs} == {
        (f"{name}-{backbone}", backbone, ages)
        for name, ages in (("pimpnet", 5), ("pipnet", 0))
        for backbone in ("resnet18", "convnext_tiny")
    }
    for job in jobs:
        registration = job.preprocess.registration
        grid = registration.template.compute_bounding_grid(
            registration.margin, job.preprocess.spacing
        )
        assert (grid.shape, job.trainer.epochs, job.model.head) == ((96, 114, 80), 60, "additive")
