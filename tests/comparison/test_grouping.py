"""Grouping of runs into configurations and studies, and their ranking."""

import shutil

import pandas as pd
import pytest
from pytest import approx

from scripts.benchmark.mock_runs import make_cohort, make_run
from tests.support.comparison import read_output

pytestmark = pytest.mark.integration


def test_copied_run_is_counted_once(tmp_path, compare):
    run = make_run(tmp_path / "a")
    make_run(tmp_path / "b", settings={"cv.seed": 1}, separation=0)
    expected = compare()
    shutil.copytree(run, tmp_path / "copy")
    pd.testing.assert_frame_equal(compare(tmp_path, run), expected)


def test_seed_with_identical_predictions_does_not_narrow_the_interval(tmp_path, compare):
    run = make_run(tmp_path / "a")
    make_run(tmp_path / "b", settings={"cv.seed": 1}, separation=0)
    expected = compare()
    rerun = make_run(tmp_path / "c", settings={"seed": 1})
    for directory in run.glob("fold-*"):
        shutil.copytree(directory, rerun / directory.name, dirs_exist_ok=True)
    actual = compare()
    assert actual.runs[0] == 3
    assert actual.filter(like="auc").to_numpy() == approx(expected.filter(like="auc").to_numpy())


def test_different_tasks_or_cohorts_form_separate_studies(tmp_path, compare):
    make_run(tmp_path / "a")
    make_run(tmp_path / "b", settings={"data.seed": 1}, scans=make_cohort(seed=1))
    make_run(tmp_path / "c", settings={"task.name": "three"}, scans=make_cohort(classes="xyz"))
    make_run(tmp_path / "d", settings={"task.cdr_05": "mci"})
    table = compare()
    assert table.study.nunique() == 4
    assert table["rank"].tolist() == [1] * 4
    assert "vs_best/p" not in table


def test_edited_or_incomplete_runs_are_unranked(tmp_path, compare):
    make_run(tmp_path / "a", "pimpnet", separation=0.5)
    make_run(tmp_path / "b", "pimpnet", separation=9, edited=["0:12"])
    make_run(tmp_path / "c", "pimpnet", {"seed": 1}, separation=9, folds=[0])
    table = compare()
    assert table["rank"].isna().tolist() == [False, True, True]
    assert table.edited.tolist() == ["", "[0:12]", ""]
    assert table["vs_best/left_out"][1:].tolist() == [0, 40]
    assert "nested/auc" not in table


def test_control_run_is_never_a_comparator(tmp_path, compare):
    make_run(tmp_path / "a", "cnn", separation=0.5)
    make_run(tmp_path / "b", "svm", {"control.name": "outline"}, separation=9)
    make_run(tmp_path / "c", "cnn", {"control.name": "permuted"}, separation=9)
    table = compare()
    assert table["control.name"].tolist() == ["none", "outline", "permuted"]
    assert table["rank"].isna().tolist() == [False, True, False]
    assert table.study[2] == "2: ad_vs_cn on phantom, control=permuted"
    assert not {"vs_svm/p", "nested/auc"} & set(table)


def test_sweep_over_one_fold_is_ranked(tmp_path, compare):
    for cost in (1, 2):
        make_run(tmp_path / str(cost), settings={"model.cost": cost}, folds=[1])
    assert compare()["rank"].tolist() == [1, 2]
    assert "Only some of the folds" in read_output(tmp_path)


def test_different_files_at_one_path_form_separate_rows(tmp_path, compare):
    for seed, content in enumerate("aab"):
        settings = {"model.pretrained": "start.pt", "seed": seed}
        make_run(tmp_path / str(seed), "pimpnet", settings, files={"model.pretrained": content})
    table = compare().set_index("model.pretrained")
    assert table.runs.to_dict() == {"start.pt (a)": 2, "start.pt (b)": 1}
