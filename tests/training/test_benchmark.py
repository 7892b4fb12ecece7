"""Tests that the step benchmark compares equivalent implementations of each network."""

from dataclasses import replace

import pytest

from scripts.benchmark import steps


@pytest.mark.integration
@pytest.mark.parametrize("name", steps.BENCHMARKS)
def test_adx_step_has_flop_count_comparable_to_baseline(name):
    benchmark = replace(steps.BENCHMARKS[name], iteration_count=1)
    workload = steps.Workload(benchmark, (16, 18, 8), 2, "cpu")
    baseline_cost = steps.measure_usage_per_scan(steps.iterate_plain_training, workload)
    adx_cost = steps.measure_usage_per_scan(steps.iterate_adx_training, workload)
    assert 0.4 < adx_cost.flop_count / baseline_cost.flop_count < 2.5
