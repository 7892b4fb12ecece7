"""Tests that `adx predict` applies the decision rule that the cross-validation evaluated."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from scipy.special import expit, logit
from sklearn.calibration import _sigmoid_calibration

from adx import api
from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.preprocess import runner
from adx.runs.manifest import MANIFEST_FILE
from adx.storage.checksums import write_checksums
from tests.support.config import make_config, run_in_process

pytestmark = pytest.mark.integration

AGES = np.arange(60, 90, 3)


@pytest.fixture(autouse=True, scope="module")
def no_subprocesses():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_JOB_ID", "1")  # Defers the tracking store.
        patch.setattr(runner, "run_in_workers", run_in_process)
        yield


def read_phantom(size, seed):
    config = make_config(f"data.size={size}", "data.spacing=8", f"data.seed={seed}")
    return build_config_field(config, "data").read_scans()[["subject", "path"]]


def train_on_age(directory, age_gap):
    """Train `model=age` on 45 controls and 15 patients who are `age_gap` years older."""
    is_patient = np.arange(60) % 4 == 0
    ages = 60 + np.arange(60) // 4 + age_gap * is_patient
    table = read_phantom(60, 0).assign(age=ages, diagnosis=np.where(is_patient, "AD", "CN"))
    table.to_csv(directory / "scans.csv", index=False)
    data = ["data=table", f"data.path={directory}/scans.csv", "preprocess=none"]
    return api.train("model=age", *data, "preprocess.spacing=8", f"outputs={directory}")


def predict_ages(run, directory, ages=AGES):
    return api.predict(run, *read_phantom(len(ages), 1).path, ages=ages, out=directory / "out")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train_on_age(tmp_path_factory.mktemp("imbalanced"), age_gap=8)


def test_evaluation_applies_the_stored_threshold(run):
    for directory in run.glob("fold-*"):
        threshold = json.loads((directory / "bundle.json").read_bytes())["thresholds"][1]
        table = pd.read_csv(directory / "predictions.csv")
        assert threshold == pytest.approx(0.25)
        assert (table.predicted == "AD").equals(table.p_AD > threshold)
    assert "decision threshold of 25.0%" in (run / "report.html").read_text(encoding="utf-8")


def test_predict_reproduces_the_evaluation_of_a_fold(run, tmp_path):
    run_copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("fold-[1-4]"))
    expected = pd.read_csv(run_copy / "fold-0/predictions.csv")
    ages = pd.read_csv(run_copy / "cohort.csv").set_index("subject").age[expected.subject]
    actual = predict_ages(run_copy, tmp_path, ages.to_numpy())
    assert actual.p_AD.tolist() == pytest.approx(expected.p_AD.tolist())
    assert actual.predicted.tolist() == expected.predicted.tolist()


def test_predict_selects_minority_class_above_its_threshold(run, tmp_path, capsys):
    table = predict_ages(run, tmp_path)
    assert (table.predicted == "AD").equals(table.p_AD > table.threshold_AD)
    assert set(table.predicted[table.p_AD < 0.5]) == {"CN", "AD"}
    pages = [tmp_path / "out" / name for name in ("report.html", table.page[0])]
    for text in (capsys.readouterr().out, *(page.read_text(encoding="utf-8") for page in pages)):
        assert "decision threshold of 25.0%" in text


def test_model_at_chance_predicts_no_class(tmp_path):
    table = predict_ages(train_on_age(tmp_path, age_gap=0), tmp_path)
    assert set(table.predicted) == {""}
    assert table.p_AD.notna().all()
    assert table.warning.str.contains("did not beat chance").all()


def test_predict_rejects_an_edited_threshold(run, tmp_path):
    file = shutil.copytree(run, tmp_path / "run") / "fold-1/bundle.json"
    file.write_text(file.read_text().replace("0.25", "0.5"))
    with pytest.raises(InputError, match=r"bundle\.json is missing or has changed"):
        predict_ages(tmp_path / "run", tmp_path)


def test_predict_ignores_edited_summary_files(run, tmp_path):
    expected = predict_ages(run, tmp_path)
    run_copy = shutil.copytree(run, tmp_path / "run")
    for name in ("metrics.json", "predictions.csv", "validation_predictions.csv", "splits.csv"):
        (run_copy / name).write_text("edited")
    pd.read_csv(run_copy / "cohort.csv").assign(age=20).to_csv(run_copy / "cohort.csv", index=False)
    pd.testing.assert_frame_equal(predict_ages(run_copy, tmp_path), expected)


def test_unfinished_run_notice_ignores_edited_splits(run, tmp_path, capsys):
    ignored = shutil.ignore_patterns("fold-[1-4]", MANIFEST_FILE)  # Format 1 has no manifest.
    run_copy = shutil.copytree(run, tmp_path / "run", ignore=ignored)
    (run_copy / "splits.csv").write_text("fold\n0\n")
    predict_ages(run_copy, tmp_path, AGES[:1])
    assert "unfinished, so only 1 of its models" in capsys.readouterr().err


def test_format1_run_uses_pooled_platt_scaling_with_the_raw_argmax(run, tmp_path):
    run_copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("fold-[1-4]"))
    fold = run_copy / "fold-0"
    (fold / "bundle.json").unlink()
    write_checksums(fold, [file for file in fold.glob("*.*") if file.name != "checksums.json"])
    validation = pd.read_csv(fold / "validation_predictions.csv")
    slope, offset = _sigmoid_calibration(logit(validation.p_AD), validation.label == "AD")
    intercept, coefficient = load_file(fold / "weights.safetensors")["line"][1]
    raw_log_odds = intercept + coefficient * AGES

    table = predict_ages(run_copy, tmp_path)
    assert table.p_AD.tolist() == pytest.approx(expit(-slope * raw_log_odds - offset), abs=2e-3)
    assert table.predicted.tolist() == np.where(raw_log_odds > 0, "AD", "CN").tolist()
