"""Tests of the phantom's structural simulation."""

from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from adx.config.schema import build_config_field
from adx.phantom.anatomy import load_anatomy
from adx.phantom.structural import simulate_t1
from adx.phantom.subjects import PhantomConfig, sample_age_dependent_subject, sample_subject
from tests.support.config import make_config

PATIENT = replace(sample_subject(0, 1), severity=0.4)


@pytest.fixture(scope="module")
def template():
    return load_anatomy(5, whole_head=False)


@pytest.fixture(scope="module")
def head_template():
    return load_anatomy(6, whole_head=True)


def simulate_scan(template, subject, effect=1.0, visit=0, diffuse_atrophy=1.0):
    config = PhantomConfig(5, effect, diffuse_atrophy=diffuse_atrophy)
    volumes = simulate_t1(template, subject, visit, config)
    return volumes["image"] / np.percentile(volumes["image"], 99), volumes["lesion"]


def test_zero_effect_equals_zero_severity(template):
    image, lesion = simulate_scan(template, PATIENT, effect=0)
    assert np.array_equal(image, simulate_scan(template, replace(PATIENT, severity=0))[0])
    assert not lesion.any()


def test_lesion_map_matches_the_image_change(template):
    image, lesion = simulate_scan(template, PATIENT)
    change = simulate_scan(template, PATIENT, effect=0)[0] - image
    in_brain = image > 0  # Skull stripping zeroes a few atrophic voxels at the surface.
    assert np.corrcoef(change[in_brain], lesion[in_brain])[0, 1] > 0.95


def test_diffuse_atrophy_is_weaker_than_the_medial_temporal_loss(template):
    image, lesion = simulate_scan(template, PATIENT)
    focal_image, focal_lesion = simulate_scan(template, PATIENT, diffuse_atrophy=0)
    cortex = (template.gray > 0.5) & (template.near_csf > 0.15) & (template.coordinates[2] > 20)
    hippocampal_loss = lesion[template.medial_temporal.sum(axis=0) > 0.5].mean()
    for region in (template.near_ventricle > 0.15, cortex):
        assert image[region].mean() < 0.99 * focal_image[region].mean()
        assert focal_lesion[region].mean() < 0.001
        assert 0.01 < lesion[region].mean() < hippocampal_loss / 2


def test_age_interaction_has_no_diffuse_atrophy(template):
    subject = sample_age_dependent_subject(0, 1)
    expected = simulate_scan(template, subject, diffuse_atrophy=0)
    assert np.array_equal(simulate_scan(template, subject), expected)


def test_focal_lesion_is_centered_on_the_hippocampi(template):
    _, lesion = simulate_scan(template, PATIENT, diffuse_atrophy=0)
    x, y, z = (np.average(axis, weights=lesion) for axis in abs(template.coordinates))
    assert (x, y, z) == pytest.approx((27, 20, 17), abs=5)


def test_aging_reduces_intensity_near_csf(template):
    young, old = (
        simulate_scan(template, replace(PATIENT, brain_age=age), effect=0)[0] for age in (60, 90)
    )
    cortex = (template.gray > 0.5) & (template.near_csf > 0.15)
    for region in (template.near_ventricle > 0.15, cortex):
        assert old[region].mean() < 0.98 * young[region].mean()


def test_visits_of_one_subject_are_more_similar_than_two_subjects(template):
    image = simulate_scan(template, PATIENT)[0]
    repeat_image, other_image = (
        simulate_scan(template, PATIENT, visit=1)[0],
        simulate_scan(template, sample_subject(0, 3))[0],
    )
    assert 0 < np.abs(image - repeat_image).mean() < 0.7 * np.abs(image - other_image).mean()


def test_age_is_independent_of_the_diagnosis():
    subjects = [sample_subject(0, index) for index in range(2000)]
    has_ad = [subject.diagnosis == "AD" for subject in subjects]
    assert roc_auc_score(has_ad, [subject.age for subject in subjects]) == pytest.approx(
        0.5, abs=0.04
    )


@pytest.mark.integration
def test_true_region_separates_the_classes_imperfectly(template):
    subjects = [sample_subject(0, index) for index in range(100)]
    has_ad = [subject.diagnosis == "AD" for subject in subjects]
    region = template.medial_temporal.sum(axis=0) > 0.5
    atrophy_scores = [-simulate_scan(template, subject)[0][region].mean() for subject in subjects]
    assert 0.7 < roc_auc_score(has_ad, atrophy_scores) < 0.98


@pytest.mark.integration
def test_age_interaction_requires_the_product_of_age_with_atrophy(template):
    subjects = [sample_age_dependent_subject(0, index) for index in range(48)]
    has_ad = [subject.diagnosis == "AD" for subject in subjects]
    images, lesions = zip(*(simulate_scan(template, subject) for subject in subjects), strict=True)
    assert [lesion.any() for lesion in lesions] == has_ad
    contrast = (template.medial_temporal - template.parietal).sum(axis=0)
    features = np.c_[np.tensordot(images, contrast, 3), [subject.age for subject in subjects]]
    features = (features - features.mean(axis=0)) / features.std(axis=0)

    def compute_accuracy(columns):
        return LogisticRegression().fit(columns, has_ad).score(columns, has_ad)

    assert compute_accuracy(features) <= 0.75
    assert compute_accuracy(features.prod(axis=1, keepdims=True)) > 0.95


@pytest.mark.integration
def test_files_depend_only_on_the_seed(tmp_path, monkeypatch):
    def load_images(cache, size, seed):
        monkeypatch.setenv("ADX_CACHE", str(tmp_path / cache))
        reader = build_config_field(
            make_config(f"data.size={size}", "data.spacing=10", f"data.seed={seed}"), "data"
        )
        return [nib.load(path).get_fdata() for path in reader.read_scans().path[:2]]

    assert np.array_equal(load_images("a", 2, 0), load_images("b", 3, 0))
    assert not np.array_equal(load_images("a", 2, 0), load_images("a", 2, 1))


def has_shortcut(head_template, subject, shortcut):
    """Return whether `shortcut` changes the image; assert that the brain is unchanged."""
    original = simulate_t1(head_template, subject, 0, PhantomConfig(6, skull=True))
    marked = simulate_t1(head_template, subject, 0, PhantomConfig(6, shortcut=shortcut))
    is_changed = marked["image"] != original["image"]
    assert original["mask"][is_changed].max(initial=0) < 0.5
    return bool(is_changed.any())


@pytest.mark.integration
def test_label_shortcut_marks_exactly_the_patients(head_template):
    subjects = [sample_subject(0, index) for index in range(16)]
    is_marked = [has_shortcut(head_template, subject, "label") for subject in subjects]
    assert is_marked == [False, True] * 8


@pytest.mark.integration
def test_random_shortcut_occurs_in_both_classes(head_template):
    subjects = [sample_subject(0, index) for index in range(16)]
    pairs = {
        (subject.diagnosis, has_shortcut(head_template, subject, "random")) for subject in subjects
    }
    assert pairs == {("AD", True), ("AD", False), ("CN", True), ("CN", False)}
