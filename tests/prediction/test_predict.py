"""Tests of `adx predict` and `adx edit` on runs that were moved after training."""

import json
import shutil
from types import SimpleNamespace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from adx import api
from adx.cli import main
from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.experiment.trained_run import load_trained_run
from adx.prediction.inputs import build_inputs_from_cohort
from tests.support.config import TINY_PHANTOM, make_config

pytestmark = pytest.mark.integration

PHANTOM_OVERRIDES = ["data=phantom", "data.size=20", "data.spacing=8"]


def train_and_move(tmp_path_factory, *overrides):
    """Train a run, move it to a path with special characters, and delete its `outputs`."""
    outputs = tmp_path_factory.mktemp("outputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_JOB_ID", "1")  # Defers tracking, so MLflow is not started.
        run = api.train(*TINY_PHANTOM, *overrides, f"outputs={outputs}")
    run = run.rename(tmp_path_factory.mktemp("moved") / "run é, [1]")
    shutil.rmtree(outputs)
    return run


@pytest.fixture(autouse=True)
def deferred_tracking(tmp_path_factory, monkeypatch):
    """Keep external validations of moved runs out of the checkout's `outputs`, and off MLflow."""
    monkeypatch.chdir(tmp_path_factory.mktemp("working_directory"))
    monkeypatch.setenv("SLURM_JOB_ID", "1")


def read_phantom(*overrides):
    return build_config_field(make_config(*PHANTOM_OVERRIDES, *overrides), "data").read_scans()


def run_predict(*arguments):
    return main(["predict", *map(str, arguments)])


@pytest.fixture(scope="module")
def svm_run(tmp_path_factory):
    return train_and_move(tmp_path_factory, "model=svm", "data.effect=2")


@pytest.fixture(scope="module")
def pimpnet_run(tmp_path_factory):
    return train_and_move(tmp_path_factory, "trainer.epochs=6")


@pytest.fixture(scope="module")
def new_scan():
    """The path of a scan that no run was trained on."""
    return read_phantom("data.seed=1").path[0]


@pytest.fixture(scope="module")
def predicted_files(pimpnet_run, new_scan, tmp_path_factory):
    """The predictions for a scan, a reoriented copy, a noise image and a truncated file."""
    root, scan = tmp_path_factory.mktemp("files"), nib.load(new_scan)
    reoriented = scan.as_reoriented([[2, -1], [0, 1], [1, -1]])
    noise = nib.Nifti1Image(np.random.default_rng(0).random(scan.shape), scan.affine)
    paths = [root / name for name in ("a.nii", "<b>/a.nii", "noise.nii", "truncated.nii")]
    paths[1].parent.mkdir()
    for image, path in zip((scan, reoriented, noise), paths[:3], strict=True):
        nib.save(image, path)
    paths[3].write_bytes(paths[0].read_bytes()[:999])
    assert run_predict(pimpnet_run, *paths, "--out", root / "out", "--age", 74) == 0
    table = pd.read_csv(root / "out/predictions.csv", keep_default_na=False)
    return SimpleNamespace(paths=paths, table=table, reoriented_page=root / "out" / table.page[1])


def test_predictions_list_every_file_in_order(predicted_files):
    assert list(predicted_files.table.path) == list(map(str, predicted_files.paths))


def test_prediction_is_independent_of_axis_order(predicted_files):
    original, reoriented = map(float, predicted_files.table.p_AD[:2])
    assert reoriented == pytest.approx(original, abs=1e-3)


def test_noise_image_is_flagged(predicted_files):
    warning = predicted_files.table.warning[2]
    assert "unlike" in warning
    assert "Not predicted" not in warning


def test_truncated_file_has_no_prediction(predicted_files):
    row = predicted_files.table.loc[3]
    assert (row.predicted, row.p_AD, row.page) == ("", "", "")
    assert row.warning.startswith("Not predicted")


def test_scan_page_has_explanation(predicted_files):
    assert "Explanation of one model" in predicted_files.reoriented_page.read_text("utf-8")


def test_scan_page_states_cross_validated_scores(predicted_files, pimpnet_run):
    metrics = json.loads((pimpnet_run / "metrics.json").read_bytes())
    page = predicted_files.reoriented_page.read_text("utf-8")
    for name in ("sensitivity", "specificity"):
        assert f"{name} {metrics[f'test/{name}']:.2f}" in page


def test_scan_page_explains_labels(predicted_files):
    page = predicted_files.reoriented_page.read_text("utf-8")
    assert "cognitively normal" in page and "AD against CN, by the recorded diagnosis" in page


def test_scan_page_names_recipe(predicted_files):
    assert "by pimpnet (quick recipe" in predicted_files.reoriented_page.read_text("utf-8")


def test_scan_page_escapes_file_name(predicted_files):
    assert "&lt;b&gt;" in predicted_files.reoriented_page.read_text("utf-8")


def test_map_is_on_ras_grid_of_input(predicted_files, new_scan):
    evidence = nib.load(predicted_files.reoriented_page.with_suffix(".nii.gz"))
    assert evidence.affine == pytest.approx(nib.load(new_scan).affine)
    assert evidence.get_fdata().any()


def test_model_with_age_input_requires_age(pimpnet_run, new_scan, tmp_path, capsys):
    assert run_predict(pimpnet_run, new_scan, "--out", tmp_path) == 2
    assert "needs an age" in capsys.readouterr().err


def test_labeled_cohort_gets_external_metrics(svm_run, tmp_path):
    table = api.validate(svm_run, *PHANTOM_OVERRIDES, "data.seed=1", "data.effect=2", out=tmp_path)
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    assert metrics["external/auc"] == pytest.approx(roc_auc_score(table.label == "AD", table.p_AD))
    assert metrics["external/auc"] > 0.7
    assert metrics["external/people"] == 20


@pytest.fixture
def overlapping_cohort(tmp_path):
    """Overrides for four new subjects, one with a training ID, and one with a training image."""
    training_scans = read_phantom("data.effect=2")[:2]
    new_scans = read_phantom("data.seed=1", "data.effect=2")[:4]
    cohort = pd.concat([training_scans, new_scans])[["subject", "path", "diagnosis"]].reset_index(
        drop=True
    )
    original = nib.load(training_scans.path[1])
    nib.save(nib.Nifti1Image(3 * original.get_fdata(), original.affine), tmp_path / "copy.nii")
    unseen_path = read_phantom("data.seed=1").path[9]
    cohort.loc[0, ["subject", "path"]] = [f"sub-{training_scans.subject[0].lower()}", unseen_path]
    cohort.loc[1, ["subject", "path"]] = ["renamed", "copy.nii"]
    cohort.to_csv(tmp_path / "cohort.csv", index=False)
    return ["data=table", f"data.path={tmp_path}/cohort.csv"]


@pytest.mark.parametrize(
    ("flags", "expected"), [([], "their id"), (["--other-people"], "their image")]
)
def test_training_subjects_are_rejected(
    svm_run, overlapping_cohort, tmp_path, capsys, flags, expected
):
    assert run_predict(svm_run, *overlapping_cohort, "--out", tmp_path / "out", *flags) == 2
    assert expected in capsys.readouterr().err


def test_training_subjects_are_never_scored(svm_run, overlapping_cohort, tmp_path):
    output = tmp_path / "out"
    assert run_predict(svm_run, *overlapping_cohort, "--out", output, "--leave-out-seen") == 0
    assert json.loads((output / "metrics.json").read_text())["external/people"] == 4

    unlabeled = pd.read_csv(tmp_path / "cohort.csv").drop(columns="diagnosis")
    unlabeled.to_csv(tmp_path / "cohort.csv", index=False)
    table = api.validate(svm_run, *overlapping_cohort, out=output).set_index("subject")
    assert "contains this scan" in table.warning["renamed"]
    assert table.p_AD.notna().all()
    assert not (output / "metrics.json").exists()


def test_invalid_arguments_report_their_cause(svm_run, new_scan, tmp_path, capsys):
    output = ["--out", tmp_path / "out"]
    nib.save(nib.load(new_scan).slicer[2:, 2:], tmp_path / "cropped.nii")
    partial_run = shutil.copytree(
        svm_run, tmp_path / "partial", ignore=shutil.ignore_patterns("inputs")
    )
    corrupt_run = shutil.copytree(svm_run, tmp_path / "corrupt")
    (corrupt_run / "fold-1/weights.safetensors").write_bytes(b"corrupt")
    for arguments, expected in (
        ([tmp_path, new_scan, *output], "not written by adx"),
        ([partial_run, new_scan, *output], "Copy the whole run"),
        ([corrupt_run, new_scan, *output], "fold-1 cannot be read"),
        ([svm_run, tmp_path / "absent.nii", *output], "does not exist"),
        ([svm_run, new_scan, "--age", "0", *output], "--age 0 is out of range"),
        ([svm_run, new_scan, "--out", svm_run], "would replace"),
        ([svm_run, tmp_path / "cropped.nii", *output], "train with preprocess=affine"),
        ([svm_run, "data=phantom", "preprocess=affine", *output], "Only data and task"),
    ):
        assert run_predict(*arguments) == 2
        assert expected in capsys.readouterr().err


def test_only_successful_rerun_replaces_previous_results(svm_run, tmp_path):
    first_scan, second_scan = read_phantom("data.seed=1").path[:2]
    output, corrupt_scan = tmp_path / "out", tmp_path / "corrupt.nii"
    old_page = output / api.predict(svm_run, first_scan, out=output).page[0]
    user_scan = shutil.copy(first_scan, output / "scans/patient.nii.gz")
    user_page = shutil.copy(old_page, output / "scans/copy.html")
    corrupt_scan.write_bytes(b"corrupt")
    expected = {path: path.read_bytes() for path in output.rglob("*") if path.suffix}
    for scan, message in ((user_scan, "would replace"), (corrupt_scan, "qc-failed.html")):
        with pytest.raises(InputError, match=message):
            api.predict(svm_run, scan, out=output)
        assert {path: path.read_bytes() for path in expected} == expected

    page = output / api.predict(svm_run, second_scan, out=output).page[0]
    assert {*(output / "scans").iterdir()} == {
        user_scan,
        user_page,
        page,
        page.with_suffix(".nii.gz"),
    }
    assert not (output / "qc-failed.html").exists()


def test_task_override_modifies_stored_task(svm_run):
    run = load_trained_run(svm_run)
    metadata = {**run.metadata, "task": make_config("task=three_class")["task"]}
    stub = SimpleNamespace(metadata=metadata, config=run.config, classes=("CN", "MCI", "AD"))
    inputs = build_inputs_from_cohort(
        stub, [*PHANTOM_OVERRIDES, "data.mci=true", "task.cdr_05=mci"]
    )
    assert set(inputs.table.label) == {"CN", "MCI", "AD"}


def test_predict_uses_copy_of_deleted_atlas(new_scan, tmp_path_factory, tmp_path):
    scan = nib.load(new_scan)
    nib.save(nib.Nifti1Image(np.ones(scan.shape, np.int16), scan.affine), tmp_path / "atlas.nii")
    (tmp_path / "names.csv").write_text("label,name\n1,Everything\n")
    overrides = [f"atlas.image={tmp_path}/atlas.nii", f"atlas.names={tmp_path}/names.csv"]
    run = train_and_move(tmp_path_factory, "model=svm", *overrides)
    shutil.rmtree(tmp_path)
    assert api.predict(run, new_scan, out=tmp_path).p_AD.notna().all()


def run_edit(run, prototype, outputs):
    """Disable `prototype` in fold 0, writing `outputs/edited`, and return the exit code."""
    paths = ["--out", str(outputs / "edited"), "--outputs", str(outputs)]
    return main(["edit", str(run), "--off", f"0:{prototype}", *paths])


def read_prototypes(run):
    return pd.read_csv(run / "fold-0/prototypes.csv").prototype.tolist()


@pytest.fixture(scope="module")
def edited_run(pimpnet_run, tmp_path_factory):
    """A copy of `pimpnet_run` without the prototype of fold 0 that has the largest weight."""
    outputs = tmp_path_factory.mktemp("edit")
    assert run_edit(pimpnet_run, read_prototypes(pimpnet_run)[0], outputs) == 0
    return outputs / "edited"


def test_edit_rejects_model_without_prototypes(svm_run, tmp_path, capsys):
    assert run_edit(svm_run, 1, tmp_path) == 2
    assert "no prototypes" in capsys.readouterr().err


def test_edit_changes_only_selected_fold(pimpnet_run, edited_run):
    before, after = (pd.read_csv(run / "predictions.csv") for run in (pimpnet_run, edited_run))
    assert set(before.fold[(before.p_AD - after.p_AD).abs() > 1e-6]) == {0}


def test_edit_removes_prototype_from_table(pimpnet_run, edited_run):
    assert read_prototypes(pimpnet_run)[0] not in read_prototypes(edited_run)


def test_edit_is_declared_in_report(edited_run):
    assert "Edited after training" in (edited_run / "report.html").read_text("utf-8")
