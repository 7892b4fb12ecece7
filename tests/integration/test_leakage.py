"""Tests for subject overlap, test data leakage into the model, and reproducibility."""

from dataclasses import replace
from functools import cache

import nibabel as nib
import numpy as np
import pandas as pd
import pytest

from adx.config.schema import ExperimentConfig, build_config_field
from adx.experiment import fold
from adx.experiment.cross_validation import cross_validate
from adx.experiment.dataset import load_dataset
from adx.methods.baselines.svm import LinearSvm
from adx.preprocess import runner
from adx.runs.fold_workspace import FoldWorkspace
from adx.runs.results import FoldResults
from adx.scans import UNKNOWN_LABEL
from tests.support.config import list_choices, make_config, run_in_process

ROLES = ["train"] * 6 + ["validation"] * 2 + ["test"] * 2
QUICK_OVERRIDES = ["data=table", "preprocess=none", "preprocess.spacing=8", "trainer=quick"]


@pytest.fixture(autouse=True)
def in_process_workers(monkeypatch):
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)


@cache
def make_phantom_manifest(modality, visit_count=1):
    config = make_config(f"data.size={len(ROLES)}", "data.spacing=8")
    reader = replace(
        build_config_field(config, "data"), modality=modality, scans_per_person=visit_count
    )
    return reader.read_scans()[["subject", "session", "path", "diagnosis", "age"]]


def make_experiment_config(directory, *overrides):
    """Return a configuration that reads both the scans and their roles from `scans.csv`."""
    file_overrides = [f"{key}='{directory}/scans.csv'" for key in ("data.path", "cv.file")]
    return ExperimentConfig.from_config(make_config(*QUICK_OVERRIDES, *file_overrides, *overrides))


def write_distorted_scan(path, output_path):
    """Write a changed copy of an image or a table of series, and return its path."""
    if path.endswith(".tsv"):
        np.save(output_path.with_suffix(".npy"), np.roll(np.loadtxt(path, skiprows=1), 1, axis=1))
        return str(output_path.with_suffix(".npy"))
    image = nib.load(path)
    voxels = np.roll(image.get_fdata() ** 1.3, 1, axis=1)
    nib.save(nib.Nifti1Image(voxels, image.affine), output_path.with_suffix(".nii"))
    return str(output_path.with_suffix(".nii"))


def perturb_rows(manifest, row_indices, directory):
    """Return the manifest with a different label, age and scan at `row_indices`."""
    table = manifest.copy()
    table.loc[row_indices, "diagnosis"] = manifest.diagnosis.map({"CN": "AD", "AD": "CN"})
    table.loc[row_indices, "age"] += 11
    table.loc[row_indices, "path"] = [
        write_distorted_scan(manifest.path[row], directory / str(row)) for row in row_indices
    ]
    return table


@pytest.fixture
def train_fold(tmp_path, monkeypatch):
    """A function that trains on a manifest and returns the files saved before evaluation."""
    monkeypatch.setattr(fold, "evaluate_fold", lambda *_: None)

    def train_and_read_files(experiment_config, manifest):
        manifest.assign(role=ROLES).to_csv(tmp_path / "scans.csv", index=False)
        workspace = FoldWorkspace(FoldResults(tmp_path / str(len([*tmp_path.iterdir()])), 0))
        workspace.reset_staging()
        fold.run_fold(
            experiment_config,
            load_dataset(experiment_config),
            workspace,
            lambda _: None,
            lambda _: None,
        )
        saved_paths = [
            *workspace.staging_directory.glob("*.safetensors"),
            workspace.staging_directory / "bundle.json",
        ]
        return {path.name: path.read_bytes() for path in saved_paths}

    return train_and_read_files


def test_cross_validation_partitions_subjects(tmp_path, monkeypatch):
    manifest, fit_subjects, test_subjects = make_phantom_manifest("t1", visit_count=2), [], []
    original_fit, original_predict = LinearSvm.fit, LinearSvm.predict

    def record_fit(self, train, validation, context):
        fit_subjects.append((set(train.subjects), set(validation.subjects)))
        return original_fit(self, train, validation, context)

    def record_predict(self, scans):
        if (scans.labels == UNKNOWN_LABEL).all():
            test_subjects.append(set(scans.subjects))
        return original_predict(self, scans)

    monkeypatch.setattr(LinearSvm, "fit", record_fit)
    monkeypatch.setattr(LinearSvm, "predict", record_predict)
    uneven_manifest = manifest.drop(manifest.index[::7])
    uneven_manifest.to_csv(tmp_path / "scans.csv", index=False)
    file_overrides = [f"data.path='{tmp_path}/scans.csv'", f"outputs='{tmp_path}'"]
    run_directory = cross_validate(
        make_config(*QUICK_OVERRIDES, *file_overrides, "model=svm", "cv.folds=2", "checks.scans=0")
    )

    subjects = sorted(set(uneven_manifest.subject))
    assert len(fit_subjects) == 2
    for (train, validation), test in zip(fit_subjects, test_subjects, strict=True):
        assert sorted([*train, *validation, *test]) == subjects
    assert (
        sorted(subject for fold_subjects in test_subjects for subject in fold_subjects) == subjects
    )
    predictions = pd.read_csv(run_directory / "predictions.csv")
    assert len(predictions) == len(uneven_manifest)
    assert (predictions.groupby("subject").fold.nunique() == 1).all()


@pytest.mark.parametrize("model", list_choices("model"))
def test_saved_model_depends_on_training_rows_but_not_test_rows(model, train_fold, tmp_path):
    experiment_config = make_experiment_config(tmp_path, f"model={model}")
    manifest = make_phantom_manifest("bold" if "series" in experiment_config.model.needs else "t1")
    original_files = train_fold(experiment_config, manifest)
    assert train_fold(experiment_config, perturb_rows(manifest, [8, 9], tmp_path)) == original_files
    other_files = train_fold(experiment_config, perturb_rows(manifest, [0, 1], tmp_path))
    assert other_files["weights.safetensors"] != original_files["weights.safetensors"]


def test_seed_determines_saved_model(train_fold, tmp_path):
    experiment_config = make_experiment_config(tmp_path)
    first_files, repeated_files, other_files = (
        train_fold(replace(experiment_config, seed=seed), make_phantom_manifest("t1"))
        for seed in (0, 0, 1)
    )
    assert first_files == repeated_files != other_files


@pytest.mark.integration
def test_visits_listed_as_subjects_share_a_role(tmp_path):
    manifest = make_phantom_manifest("t1", visit_count=2)
    ids = [f"sub-{index:03d}_ses-{visit}" for index in range(10) for visit in ("M00", "M12")]
    manifest.drop(columns="session").assign(subject=ids).to_csv(tmp_path / "scans.csv", index=False)
    overrides = [f"data.path='{tmp_path}/scans.csv'", f"outputs='{tmp_path}'", "cv.folds=2"]

    splits = load_dataset(
        ExperimentConfig.from_config(make_config(*QUICK_OVERRIDES, *overrides))
    ).splits

    roles = splits.groupby(["fold", "subject"]).role
    assert splits.subject.nunique() == 10
    assert (roles.size() == 2).all() and (roles.nunique() == 1).all()
