"""The tables and figures of the papers' experiments, from simulated runs."""

import json
import statistics

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from adx import api
from adx.comparison.papers.graz import ARM_POSITIONS
from adx.evaluation.mean_maps import MeanMaps
from adx.storage.checksums import CHECKSUMS_FILE, write_checksums
from adx.tabular.csv_io import read_table, write_table
from scripts.benchmark.mock_runs import make_run
from tests.support.comparison import read_output
from tests.support.config import list_choices

pytestmark = pytest.mark.integration


def read_fold_values(run, name):
    return [json.loads(path.read_bytes())[name] for path in sorted(run.glob("fold-*/metrics.json"))]


def test_graz_positions_cover_experiment_arms():
    arms = {arm.replace("_", "-") for arm in list_choices("arm") if arm.startswith("graz_")}
    assert set(ARM_POSITIONS) == arms - {"graz-volumetry"}


def test_graz_figures_show_nine_arms(tmp_path):
    for index, name in enumerate(ARM_POSITIONS):
        run = make_run(tmp_path / name, "graz", {"model.name": name}, folds=[0])
        means = MeanMaps.create_empty(2, (9, 4, 4), np.diag([2.0, 2, 2, 1]))
        relevance = np.zeros((9, 4, 4))
        relevance[index, 1, 2] = 1
        means.add_scan(1, relevance, np.ones(relevance.shape), 1)
        means.save(fold := run / "fold-0")
        (fold / CHECKSUMS_FILE).unlink()
        write_checksums(fold, fold.iterdir())
        nib.save(nib.Nifti1Image(relevance, np.eye(4)), run / "relevance_1_AD.nii.gz")
    api.compare(tmp_path, out=tmp_path / "out", rename={name: name for name in ARM_POSITIONS})
    for figure in ("curves", "density"):
        assert set(ARM_POSITIONS) < set(read_table(tmp_path / f"out/figures/1-{figure}.csv").series)
    voxels = read_table(tmp_path / "out/figures/1-maps.csv")
    assert voxels.to_numpy().tolist() == [
        [name, 2 * index, 2, 4, 1] for index, name in enumerate(ARM_POSITIONS)
    ]


def test_pimpnet_tables_report_fold_metrics(tmp_path, compare):
    metrics = {"prototypes/global_size": 12, "prototypes/age_1": 61.5, "prototypes/age_2": 80.25}
    run = make_run(tmp_path / "a", "pimpnet", metrics=metrics)
    make_run(tmp_path / "b", "pipnet", metrics={"prototypes/global_size": 7})
    compare()
    text, scores = read_output(tmp_path), read_fold_values(run, "test/f1")
    assert f"{statistics.mean(scores):.3f} ± {statistics.stdev(scores):.3f}" in text
    assert "| 12.0 ± 0.0 |" in text and "| 7.0 ± 0.0 |" in text
    assert text.count("| 61.50 | 80.25 |") == len(scores)


def test_jal_figure_holds_every_fold(tmp_path):
    plain = make_run(tmp_path / "a", "jal", {"model.penalty": 0.0})
    make_run(tmp_path / "b", "jal", {"model.preset": "paper"})
    api.compare(tmp_path, out=tmp_path / "out")
    scores = read_table(tmp_path / "out/figures/1-ablation.csv").groupby("loss")["test/accuracy"]
    assert set(scores.groups) == {"no penalty", "penalty, preset=paper"}
    assert scores.get_group("no penalty").tolist() == approx(
        read_fold_values(plain, "test/accuracy")
    )


def test_znn_figures_span_tasks(tmp_path):
    for task, regions in (("first", ["Caudate", "Insula"]), ("second", ["Caudate", "Cuneus"])):
        run = make_run(tmp_path / task, "znn", {"task.name": task})
        layers = {"layer": ["1", "output"], "train_accuracy": [0.8, 0.9], "test_accuracy": 0.7}
        write_table(
            run / "regions_layers.csv", pd.DataFrame(layers).assign(label="AD", majority=0.5)
        )
        selections = pd.DataFrame({"label": "AD", "region": regions, "frequency": [0.6, 1.0]})
        write_table(run / "regions_chosen.csv", selections)
    api.compare(tmp_path, out=tmp_path / "out")
    assert read_output(tmp_path).count("| 80.0 / 70.0 | 90.0 / 70.0 | 50.0 |") == 2
    assert read_table(tmp_path / "out/figures/layers.csv").panel.nunique() == 2
    regions = read_table(tmp_path / "out/figures/regions.csv")
    assert regions.region[regions.discriminative].tolist() == ["Caudate"]
