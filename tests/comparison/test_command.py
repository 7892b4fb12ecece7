"""`adx compare` from the command line to its output directory."""

import json
import re
import subprocess
import sys
from itertools import product

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from adx import api
from adx.errors import InputError
from adx.runs.sweep_status import JobResult, SweepStatusStore
from scripts.benchmark.mock_runs import make_run
from tests.support.comparison import read_output

pytestmark = pytest.mark.integration


def test_command_compares_a_sweep_without_importing_its_models(tmp_path):
    sweep = SweepStatusStore(tmp_path / "sweeps" / "today")
    for job, (model, seed) in enumerate(product(("graz", "svm"), range(3))):
        run = make_run(tmp_path / str(job), model, {"cv.seed": seed}, separation=2.5 - job // 3 * 2)
        sweep.write_result(JobResult(job, "", run=run))
    sweep.write_result(JobResult(6, "model=age", "No ages.", 2))
    relevance = np.random.default_rng(0).random((4, 5, 6), np.float32)
    nib.save(nib.Nifti1Image(relevance, np.eye(4)), tmp_path / "0" / "relevance_1_AD.nii.gz")
    make_run(tmp_path / "not in the sweep", "volumetry")
    script = "import sys, adx.cli; print(adx.cli.main(), {'torch', 'mlflow'} & set(sys.modules))"
    arguments = ["compare", sweep.directory, "--out", tmp_path / "out"]
    stdout = subprocess.check_output([sys.executable, "-c", script, *arguments], text=True)
    assert stdout.endswith("0 set()\n")
    assert "nested" in stdout
    assert "failed jobs of the sweep today: 6." in stdout
    table = pd.read_csv(tmp_path / "out" / "comparison.csv")
    assert table[["model", "runs", "splits"]].to_numpy().tolist() == [["graz", 3, 3], ["svm", 3, 3]]
    assert table["vs_svm/splits"][0] == 3
    assert table["vs_svm/p"][0] < table["vs_svm/p_holm"][0] < 0.05
    assert table["vs_best/difference"][1] == approx(-table["vs_svm/difference"][0])
    for name in ("test/auc_pooled", "test/auc", "test/balanced_accuracy", "test/specificity"):
        values = [
            json.loads((tmp_path / f"{job}/metrics.json").read_text())[name] for job in range(3)
        ]
        assert table[f"{name}_low"][0] < table[name][0] == approx(np.mean(values))
    links = re.findall(r"\]\((.*)\)", read_output(tmp_path))
    assert links == ["comparison-1-curves.png", "comparison-1-density.png"]
    assert all((tmp_path / "out" / link).exists() for link in links)


def test_only_unmodified_output_files_are_replaced(tmp_path, compare):
    make_run(tmp_path / "a")
    (tmp_path / "out").mkdir()
    user_file = tmp_path / "out" / "comparison.tex"
    user_file.write_text("my paper")
    with pytest.raises(InputError, match=r"comparison\.tex"):
        compare()
    assert list(user_file.parent.iterdir()) == [user_file]
    user_file.rename(user_file.with_name("comparison-1-user.png"))
    compare()
    make_run(tmp_path / "b", "age")
    compare()
    assert "#2 " in read_output(tmp_path, "html")
    assert user_file.with_name("comparison-1-user.png").read_text() == "my paper"
    user_file.write_text(read_output(tmp_path, "tex") + "% my change")
    with pytest.raises(InputError, match="changed since"):
        compare()


def test_output_path_must_be_a_directory(tmp_path):
    make_run(tmp_path / "a")
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="must be a writable directory"):
        api.compare(tmp_path, out=tmp_path / "file")
