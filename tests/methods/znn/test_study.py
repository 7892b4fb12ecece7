"""End-to-end tests of `model=znn` on the functional phantom."""

import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from adx.config.schema import ExperimentConfig
from adx.errors import InputError
from adx.experiment.cross_validation import cross_validate
from adx.experiment.dataset import load_dataset, load_scans
from adx.methods.protocol import Context
from adx.phantom.functional import PLANTED_REGIONS
from adx.scans import UNKNOWN_LABEL
from tests.support.config import make_config
from tests.support.sweeps import list_sweep_jobs

pytestmark = pytest.mark.integration

PHANTOM = ["model=znn", "data.size=80", "cv.folds=2"]


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    return cross_validate(make_config(*PHANTOM, f"outputs={tmp_path_factory.mktemp('outputs')}"))


@pytest.fixture(scope="module")
def phantom():
    config = ExperimentConfig.from_config(make_config(*PHANTOM))
    return config, load_dataset(config)


def test_znn_classifies_the_phantom(run_directory):
    assert json.loads((run_directory / "metrics.json").read_bytes())["test/auc"] >= 0.85


def test_znn_selects_the_planted_regions(run_directory):
    selected = pd.read_csv(run_directory / "regions_chosen.csv")
    assert selected.frequency[selected.region.isin(PLANTED_REGIONS)].sum() > 4  # Of 6; by chance 1.


def test_region_map_marks_the_hippocampus(run_directory):
    image = nib.load(run_directory / "regions_1_AD.nii.gz")
    left_hippocampus = np.linalg.solve(image.affine, [-28, -22, -14, 1])[:3].round().astype(int)
    assert image.dataobj[tuple(left_hippocampus)] == 1


def test_report_shows_the_znn_sections(run_directory):
    page = (run_directory / "report.html").read_text()
    assert all(text in page for text in ("glass brain", "by layer", "Membership functions"))


def compute_raw_accuracy(run_directory, file_name):
    """Return the mean accuracy over the folds of the output before calibration."""
    accuracies = []
    for fold_directory in run_directory.glob("fold-*"):
        offsets = json.loads((fold_directory / "bundle.json").read_bytes())["offsets"]
        table = pd.read_csv(fold_directory / file_name)
        is_positive = np.log(table.p_AD / table.p_CN) > offsets[1] - offsets[0]
        accuracies.append((is_positive == (table.label == "AD")).mean())
    return np.mean(accuracies)


def test_layer_table_agrees_with_run_metrics(run_directory):
    metrics = json.loads((run_directory / "metrics.json").read_bytes())
    layers = pd.read_csv(run_directory / "regions_layers.csv").set_index("layer")
    assert layers.units.to_dict() == {"1": 16, "2": 4, "output": 1}
    assert layers.test_accuracy["output"] == pytest.approx(
        compute_raw_accuracy(run_directory, "predictions.csv")
    )
    assert layers.train_accuracy["1"] == pytest.approx(metrics["layers/train_accuracy_1"])
    assert metrics["layers/validation_accuracy_output"] == pytest.approx(
        compute_raw_accuracy(run_directory, "validation_predictions.csv")
    )


def test_permuted_labels_do_not_generalize(phantom):
    config, dataset = phantom
    train_accuracies, scores = [], []
    for seed in range(3):
        scans = replace(dataset.scans, labels=np.random.default_rng(seed).permutation(80) % 2)
        metrics = config.model.fit(scans[:40], scans[40:], Context(config.trainer, seed))
        train_accuracies.append(metrics["layers/train_accuracy_output"])
        probabilities = config.model.predict(scans[40:]).probabilities[:, 1]
        scores.append(roc_auc_score(scans.labels[40:], probabilities))
    assert min(train_accuracies) > 0.8
    assert 0.35 < np.mean(scores) < 0.65


def test_unlabeled_noise_is_flagged_as_outlier(phantom, tmp_path):
    config, dataset = phantom
    config.model.fit(dataset.scans[:20], dataset.scans[:20], Context(config.trainer, 0))
    np.save(tmp_path / "noise.npy", np.random.default_rng(0).normal(size=(140, 90)))
    table = dataset.included_scans[30:33].assign(label="")
    table = table.assign(
        path=[table.path[30], str(tmp_path / "noise.npy"), str(tmp_path / "a.csv")]
    )
    preprocessed, scans = load_scans(config, table, ("CN", "AD"))
    assert preprocessed.table.excluded.tolist() == ["", "", "image file missing"]
    assert scans.labels.tolist() == [UNKNOWN_LABEL] * 2
    assert config.model.predict(scans).unusual.tolist() == [False, True]
    assert not len(load_scans(config, table[2:], ("CN", "AD"))[1])


@pytest.fixture
def table_overrides(phantom, tmp_path):
    phantom[1].included_scans[:20].to_csv(tmp_path / "runs.csv")
    return ["data=table", f"data.path={tmp_path}/runs.csv"]


def test_age_model_accepts_a_table_of_series(table_overrides):
    config = ExperimentConfig.from_config(make_config("model=age", *table_overrides))
    assert len(load_dataset(config).scans) == 20


def test_image_model_rejects_a_table_of_series(table_overrides):
    with pytest.raises(InputError, match="gives fMRI, and model=svm reads T1"):
        load_dataset(ExperimentConfig.from_config(make_config("model=svm", *table_overrides)))


def test_znn_experiment_runs_the_published_network_on_three_tasks(monkeypatch, tmp_path):
    jobs = list_sweep_jobs(monkeypatch, "experiment=znn", "model=znn", f"outputs={tmp_path}")
    assert [job.task.name for job in jobs] == ["ad_vs_rest", "cn_vs_rest", "mci_vs_rest"]
    assert all(job.data.mci and job.model.stacking == "in_sample" for job in jobs)
