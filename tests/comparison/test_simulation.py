"""Seeded simulations, smaller than in `scripts.statistics_study`, with wider bounds."""

import numpy as np
import pytest
from pytest import approx

from adx.comparison.grouping import ConfigurationResult, Replicate
from adx.comparison.paired_tests import run_paired_test
from adx.evaluation.training_variance import OverlapCorrection
from scripts import statistics_study as study
from scripts.statistics_study import SCENARIOS, Scenario, generate_cohorts


@pytest.mark.integration
def test_null_models_have_nominal_error_rates():
    rates = study.measure_scenario(SCENARIOS["No signal"], 250)
    assert rates["False positives"] <= 0.07
    assert min(rates["AUC"], rates["Pooled AUC"]) >= 0.93


@pytest.mark.integration
def test_random_site_reference_covers_chance():
    assert study.measure_site_coverage(Scenario(), site_count=4, cohort_count=200) >= 0.93


@pytest.mark.integration
def test_large_cohort_detects_a_difference():
    assert study.measure_scenario(SCENARIOS["500 subjects"], 20)["Power"] >= 0.9


def test_fixed_model_gets_no_correction_despite_fold_offsets():
    (cohort,) = generate_cohorts(Scenario(feature_count=0, offset_sd=1, max_visit_count=3), 1)
    row, _ = cohort.train_model()
    assert row.replicates[0].test.estimate_auc().overlap.variance_factor == approx(1)


@pytest.mark.integration
def test_instability_is_the_noise_fraction_of_the_weights():
    scenario = Scenario(0.7, feature_count=50, control_count=300, case_count=300)
    noise = 50 * 2 / (300 * 0.64)
    expected = noise / (noise + study.compute_class_distance(scenario) ** 2)
    rows = [cohort.train_model()[0] for cohort in generate_cohorts(scenario, 20)]
    instabilities = [row.replicates[0].test.overlap.instability for row in rows]
    assert np.mean(instabilities) == approx(expected, abs=0.05)


def test_unknown_instability_gets_the_full_nadeau_bengio_factor():
    (cohort,) = generate_cohorts(Scenario(), 1)
    test = cohort.train_model()[0].replicates[0].test.correct_for_overlap()
    auc = test.estimate_auc()
    assert auc.standard_error**2 == approx(auc.test_variance * 5 * (1 / 5 + 24 / 96))
    assert test[test.fold == 0].correct_for_overlap().overlap == OverlapCorrection()


def test_single_run_is_tested_against_chance_only():
    (cohort,) = generate_cohorts(Scenario(0.89, run_sd=0.25), 1)
    row, other_row = cohort.train_model()[0], cohort.train_model()[0]
    constant_replicate = cohort.make_replicate(0, np.zeros((5, cohort.subject_count)))
    majority_row = ConfigurationResult(
        "majority",
        [Replicate(0, constant_replicate.test, constant_replicate.validation)],
        deterministic=True,
    )
    assert np.isnan(run_paired_test(row, other_row).p_value)
    assert run_paired_test(row, majority_row).p_value < 0.001


@pytest.mark.integration
def test_nested_estimate_is_unbiased_where_the_ranking_is_not():
    results = study.measure_sweep([0.7] * 6, 50)
    assert results["Nested bias"] == approx(0, abs=0.02)
    assert results["Row 1 bias"] > results["Nested bias"] + 0.01
    assert results["Any corrected p"] <= 0.06 < results["Any p"]
