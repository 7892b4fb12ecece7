"""Tests of the `permuted`, `outline` and `planted` controls."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from nibabel.affines import apply_affine
from nilearn.datasets import load_mni152_gm_template
from scipy import ndimage

from adx import api
from adx.config.schema import ExperimentConfig, build_config_field
from adx.controls.spheres import sample_center, sample_radius
from adx.errors import InputError
from adx.experiment.dataset import load_dataset
from adx.training import BatchLoader, select_hardware
from tests.support.config import TINY_PHANTOM, make_config

pytestmark = pytest.mark.integration


def load_phantom_dataset(*overrides):
    return load_dataset(
        ExperimentConfig.from_config(make_config(*TINY_PHANTOM, "model=svm", *overrides))
    )


def load_labels(*overrides):
    return load_phantom_dataset("data.scans_per_person=2", *overrides).included_scans[
        ["subject", "label"]
    ]


def test_permutation_preserves_class_sizes():
    assert sorted(load_labels("control=permuted").label) == sorted(load_labels().label)


def test_permutation_gives_each_subject_one_label():
    assert (load_labels("control=permuted").groupby("subject").label.nunique() == 1).all()


def test_permutation_depends_on_the_seed():
    first, second = (load_labels("control=permuted", f"control.seed={seed}") for seed in (0, 1))
    assert list(load_labels().label) != list(first.label) != list(second.label)


def test_outline_volumes_equal_the_brain_mask():
    original, outline = load_phantom_dataset().scans, load_phantom_dataset("control=outline").scans
    for name in ("image", "grey"):
        assert np.array_equal(outline.read(name, 3), original.read("mask", 3) > 0.5)


def test_planted_lesion_matches_its_configuration():
    lesion = ["control.centres=[[30,-40,20]]", "control.radius=16", "control.strength=0.4"]
    original, planted = load_phantom_dataset(), load_phantom_dataset("control=planted", *lesion)
    scans, healthy = planted.scans, original.scans[original.scans.labels == 0]
    assert np.bincount(scans.labels).tolist() == [5, 5]
    for index, label in enumerate(scans.labels):
        loss = scans.read("lesion", index)
        expected = healthy.read("grey", index) * (1 - loss)
        np.testing.assert_allclose(scans.read("grey", index), expected, atol=2e-3)
        assert loss.max() == pytest.approx(0.4 * label, abs=1e-3)
        if label:
            center = np.average(np.argwhere(loss), axis=0, weights=loss[loss > 0])
            assert apply_affine(scans.affine, center) == pytest.approx([30, -40, 20], abs=2)
            assert loss.sum() * 8**3 / 0.4 == pytest.approx(4 / 3 * np.pi * 16**3, rel=0.15)


def measure_random_lesions(*overrides):
    """Return the subject, center and equivalent radius in mm of each randomly placed lesion."""
    settings = ["control=planted", "control.placement=random", "control.strength=1"]
    scans = load_phantom_dataset(*settings, *overrides).scans
    rows = []
    for index in np.flatnonzero(scans.labels):
        loss = scans.read("lesion", index)
        center = apply_affine(scans.affine, ndimage.center_of_mass(loss))
        radius = np.cbrt(loss.sum() * np.prod(scans.spacing) * 3 / (4 * np.pi))
        rows.append([scans.subjects[index], *center, radius])
    return pd.DataFrame(rows, columns=["subject", *"xyz", "radius"])


def test_random_lesions_vary_between_subjects_but_not_between_visits():
    lesions = measure_random_lesions("control.max_radius=24", "data.scans_per_person=2")
    by_subject = lesions.groupby("subject")
    assert (by_subject.std() < 1).all(axis=None)
    assert (by_subject.mean().std() > [15, 15, 15, 1.5]).all()
    assert lesions.radius.between(7, 24.5).all()


def test_random_lesions_depend_only_on_subject_and_seed():
    lesions, coarse = measure_random_lesions(), measure_random_lesions("preprocess.spacing=9")
    assert (lesions.set_index("subject") - coarse.set_index("subject")).abs().max(axis=None) < 4
    control = build_config_field(make_config(), "control")
    assert sample_radius(replace(control, max_radius=20), "a") != sample_radius(
        replace(control, max_radius=20, seed=1), "a"
    )


def test_random_centers_lie_in_gray_matter_within_the_field_of_view():
    control, gray = build_config_field(make_config(), "control"), load_mni152_gm_template(1)
    slab = np.mgrid[-70:70:4, -100:70:4, 30:31].reshape(3, -1).T
    centers = np.array([sample_center(control, str(index), slab, 4) for index in range(20)])
    indices = apply_affine(np.linalg.inv(gray.affine), centers).round().astype(int)
    assert gray.get_fdata()[*indices.T].min() > 0.85
    assert np.abs(centers[:, 2] - 30).max() <= 4
    with pytest.raises(InputError, match="preprocess=affine"):
        sample_center(control, "a", slab[:1] + 500, 4)


@pytest.mark.parametrize("control", ["planted", "outline"])
def test_network_loader_reads_controlled_volumes(control):
    scans = load_phantom_dataset(f"control={control}").scans
    batch = BatchLoader(scans, ["image"], select_hardware("cpu")).load_batch(np.array([2]))
    assert np.array_equal(batch.volumes[0, 0], scans.read("image", 2))


def test_max_radius_below_the_radius_is_rejected():
    with pytest.raises(InputError, match="is the minimum radius"):
        load_phantom_dataset("control=planted", "control.max_radius=5")


def test_table_supplies_lesions_for_some_scans(tmp_path):
    phantom = load_phantom_dataset()
    table = phantom.included_scans[["subject", "path", "diagnosis", "lesion"]]
    path = tmp_path / "scans.csv"
    table.assign(lesion=table.lesion.where(table.index == 1)).to_csv(path, index=False)
    overrides = ["data=table", f"data.path={path}", "preprocess=none", "preprocess.spacing=8"]
    config = make_config(*overrides, "model=svm", "cv.folds=2")
    scans = load_dataset(ExperimentConfig.from_config(config)).scans
    assert np.array_equal(scans.read("lesion", 1), phantom.scans.read("lesion", 1))
    assert [index for index in range(20) if scans.read("lesion", index).any()] == [1]


def test_planted_control_includes_only_healthy_subjects():
    original, planted = (
        load_phantom_dataset().included_scans,
        load_phantom_dataset("control=planted").included_scans,
    )
    assert list(planted.subject) == list(original.subject[original.label == "CN"])


def test_lesion_outside_the_brain_is_rejected():
    with pytest.raises(InputError, match="outside the brain masks"):
        load_phantom_dataset("control=planted", "control.centres=[[0,0,300]]")


def test_shortcuts_experiment_reports_the_remaining_auc_fraction(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # Skips the start of the tracking store.
    settings = [*TINY_PHANTOM, "model=svm", "data.effect=2", "checks.labels=true"]
    sweep = api.sweep("experiment=shortcuts", *settings, f"outputs={tmp_path}")
    table = pd.read_csv(sweep / "shortcuts.csv").set_index("control")
    assert list(table.index) == ["none", "permuted", "outline"]
    assert table.survives.to_numpy() == pytest.approx((table.AUC - 0.5) / (table.AUC["none"] - 0.5))
    assert pd.read_csv(sweep / "explanations.csv").drop(columns="settings").notna().all(axis=None)
