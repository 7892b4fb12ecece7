"""Explanations of trained prototype models."""

import copy
from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.lib.stride_tricks import sliding_window_view
from pytest import approx

from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.imaging.slices import get_box_center
from adx.methods.pimpnet.scoring_sheet import round_preserving_sum
from adx.methods.protocol import Context
from adx.methods.prototype_gallery import Gallery, convert_corners_to_box
from adx.scans import Regions
from scripts.benchmark.generated_scans import generate_scans
from tests.support.config import make_config

pytestmark = pytest.mark.integration

ATLAS = np.zeros((14, 17, 12), int)
ATLAS[4:8, 5:10, 4:8] = 1
SCANS = replace(
    generate_scans(32, ATLAS.shape, spacing=4),
    regions=Regions("test", {1: "Spot_L"}, lambda row: ATLAS),
)
LONG_TRAINING = ("model=pipnet", "trainer.epochs=48")
"""As many steps as the default takes on 100 scans."""
parametrize_head = pytest.mark.parametrize(
    "head", ["model.head=additive", "model.head=gated", "model=pipnet"]
)


@cache
def fit_method(*overrides):
    config = make_config("trainer.epochs=12", *overrides)
    method = build_config_field(config, "model")
    method.fit(SCANS[:24], SCANS[24:], Context(build_config_field(config, "trainer"), seed=0))
    return method


@cache
def read_scoring_table(head):
    return pd.DataFrame(fit_method(head).explain(SCANS).tables["scoring_sheets"])


@parametrize_head
def test_scoring_table_reproduces_probabilities(head):
    scores = read_scoring_table(head).groupby("scan")[["points_class0", "points_class1"]].sum()
    expected = (1 + scores.points_class1**2) / (1 + scores**2).sum(axis=1)
    assert fit_method(head).predict(SCANS).probabilities[:, 1] == approx(expected.to_numpy())


@parametrize_head
def test_scoring_table_points_equal_presence_times_weight(head):
    table = read_scoring_table(head)
    product = table.presence * table.weight_class1 * table.get("factor_class1", 1)
    assert product.to_numpy() == approx(table.points_class1.to_numpy())


@parametrize_head
def test_scoring_table_follows_inference_rules(head):
    table = read_scoring_table(head)
    assert table[table.prototype_age.notna()].scan.is_unique
    assert table.presence.min() >= 0.1


@parametrize_head
def test_size_metrics_match_prototype_table(head):
    method = fit_method(head)
    explanation = method.explain(SCANS[:4])
    sizes = [explanation.metrics[f"prototypes/{kind}_size"] for kind in ("local", "global")]
    assert 0 < sizes[0] <= sizes[1] == len(explanation.tables["prototypes"])


def test_shrinkage_makes_sheet_sparse():
    metrics = fit_method(*LONG_TRAINING).explain(SCANS[:4]).metrics
    assert 0 < metrics["prototypes/global_size"] < fit_method(*LONG_TRAINING).prototypes / 2


def test_per_class_caps_prototype_count():
    assert 0 < len(fit_method("model.schedule.per_class=2").gallery_.summaries) <= 4


@cache
def build_cases(head):
    return list(map(fit_method(head).explain(SCANS[24:]).case, range(8)))


@parametrize_head
def test_scoring_sheet_rows_sum_to_class_scores(head):
    all_scores = fit_method(head).run_inference(SCANS[24:]).scores
    for case, scores in zip(build_cases(head), all_scores, strict=True):
        for name, score in zip(SCANS.classes, scores, strict=True):
            *points, total = (float(row[f"Points for {name}"] or 0) for row in case.rows)
            assert sum(points) == approx(total) and total == approx(score, abs=0.005)
        assert f"The sheet gives {SCANS.classes[scores.argmax()]}" in case.summary


@parametrize_head
def test_scoring_sheet_has_one_exhibit_per_patch(head):
    for case in build_cases(head):
        patches = [row for row in case.rows if "average" in row.get("T1 intensity", "")]
        assert len(case.exhibits) == len(patches) > 0


def test_scoring_sheet_shows_own_patch_beside_training_patches():
    training_pixels = np.stack([SCANS.read("image", index) for index in range(24)]).clip(0, 1)
    exhibits = build_cases("model=pipnet")[1].exhibits
    assert exhibits
    for exhibit in exhibits:
        own, *matches, _ = exhibit.patches
        center = get_box_center(exhibit.box)[2]
        expected = SCANS.read("image", 25)[exhibit.box[0], exhibit.box[1], center]
        np.testing.assert_equal(np.rot90(own.slices[2], -1)[own.box[:2]], expected)
        assert matches and all(match.title.startswith("Training scan") for match in matches)
        best = np.rot90(matches[0].slices[2], -1)
        windows = sliding_window_view(training_pixels, best.shape, axis=(1, 2))
        assert np.abs(windows - best).max(axis=(-2, -1)).min() < 1 / 255


@given(st.lists(st.floats(0, 50), max_size=30))
def test_round_preserving_sum_matches_rounded_total(points):
    points = np.array(points)
    assert round_preserving_sum(points).sum() == round(100 * points.sum())
    assert np.all(np.abs(round_preserving_sum(points) - 100 * points) <= 1)


@pytest.fixture(scope="module")
def patient_explanation():
    return fit_method(*LONG_TRAINING).explain(SCANS[21::2])


def test_top_disease_prototype_shows_lesion(patient_explanation):
    arrays = patient_explanation.arrays
    gallery = Gallery.from_arrays(arrays)
    summary = max(gallery.summaries, key=lambda summary: arrays["weights"][1, summary.index])
    assert "left spot" in summary.location and "darker" in summary.intensity
    assert {patch.diagnosis for patch in summary.patches} == {"class1"}
    patch = summary.patches[0]
    box = convert_corners_to_box(patch.box)
    # A box can overlap the lesion off its center, so that only some planes show it.
    planes = [
        arrays[f"gallery/slices{axis}"][patch.slice_index][box[:axis] + box[axis + 1 :]]
        for axis in range(3)
    ]
    assert min(plane.min() for plane in planes) < 0.2 * 255


def test_occluding_top_patch_lowers_score_more_than_random_patch(patient_explanation):
    metrics = patient_explanation.metrics
    assert metrics["prototypes/top_patch_drop"] > metrics["prototypes/random_patch_drop"]


def test_metrics_are_independent_of_scan_order(patient_explanation):
    actual = fit_method(*LONG_TRAINING).explain(SCANS[21::2][::-1]).metrics
    assert actual == approx(patient_explanation.metrics, abs=1e-4)


@parametrize_head
def test_disabled_prototype_has_no_points_after_reload(head, tmp_path):
    method = copy.deepcopy(fit_method(head))
    points, thresholds = method.run_inference(SCANS).points, method.thresholds
    prototype = int(points[:, 1].sum(axis=0).argmax())
    method.disable_prototypes([prototype])
    method.save(tmp_path)
    loaded = build_config_field(make_config(head), "model")
    loaded.load(tmp_path)
    expected = np.delete(points, prototype, axis=2).sum(axis=2)
    assert loaded.run_inference(SCANS).scores == approx(expected)
    assert loaded.thresholds[1] < thresholds[1]
    assert f"switched off: {prototype}." in loaded.explain(SCANS[:1]).case(0).summary
    for index, message in ((prototype, "already"), (-1, "not in use"), (999, "not in use")):
        with pytest.raises(InputError, match=message):
            loaded.disable_prototypes([index])


@pytest.fixture(scope="module")
def age_only_method():
    method = copy.deepcopy(fit_method("model.head=additive"))
    method.disable_prototypes([summary.index for summary in method.gallery_.summaries])
    return method


def test_model_without_image_prototypes_abstains(age_only_method):
    assert age_only_method.predict(SCANS).abstained.all()
    assert age_only_method.explain(SCANS[:4]).case(0).summary.startswith("No predicted class")


def test_undefined_metrics_are_omitted(age_only_method):
    names = age_only_method.explain(SCANS[:4]).metrics.keys()
    assert names.isdisjoint({"prototypes/entropy", "prototypes/localization_consistency"})


def test_age_pretraining_results_are_logged():
    method = fit_method("model.schedule.pretrain_ages=true", "trainer.epochs=1")
    metrics = method.explain(SCANS[:1]).metrics
    ages = [metrics[f"prototypes/age_{rank}"] for rank in range(1, 6)]
    assert ages == approx(sorted(method.network_.sheet.ages.tolist()))
    assert 0 <= metrics["prototypes/age_alone_balanced_accuracy"] <= 1


def test_prototype_absent_from_training_scans_is_pruned():
    method = fit_method("model.prototypes=512", "trainer.epochs=1")
    is_absent = method.run_inference(SCANS[:24]).presence.max(axis=0) == 0
    weights = method.network_.sheet.weights.numpy(force=True)
    assert is_absent.any() and not weights[:, is_absent].any()
    assert weights[:, ~is_absent].all()
