"""Tests of one fold's study and pruner, on objectives with known optima."""

import math
import statistics
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adx.errors import InputError
from adx.search.config import PrunerConfig, SearchConfig
from adx.search.study import EpochPruner, Study, TrialResult
from tests.support.search import parse_overrides

KEY = "trainer.learning_rate"
SPACE, _ = parse_overrides(f"{KEY}=tag(log,interval(1e-6,1))")
SETTINGS = {
    "n_trials": 20,
    "n_jobs": 1,
    "objective": "validation/auc",
    "sampler": {"seed": 0, "n_startup_trials": 8},
    "pruner": None,
}
CONFIG = SearchConfig.from_config(SETTINGS)


def evaluate_sample(sample):
    """The loss is minimal at 1e-3, the AUC saturates around it, and training fails above 0.03."""
    if (learning_rate := float(sample[KEY])) > 0.03:
        return TrialResult("failed")
    loss = abs(math.log10(learning_rate) + 3)
    if loss > 2:
        return TrialResult("pruned", losses=[loss])
    return TrialResult("complete", {"validation/auc": min(1, 2 - loss), "validation/loss": loss})


def run_study(config, seed=0):
    study = Study(SPACE, config, [seed])
    while samples := study.propose_samples():
        for index, sample in samples.items():
            study.add_result(index, evaluate_sample(sample))
    return study


@pytest.mark.parametrize("objective", ["validation/auc", "validation/loss"])
@pytest.mark.parametrize("seed", range(3))
def test_study_finds_the_optimum(objective, seed):
    best = run_study(replace(CONFIG, objective=objective), seed).find_best_trial()
    assert 1e-3 / 2 < float(best.sample[KEY]) < 1e-3 * 2


def test_sampler_avoids_failed_and_pruned_regions():
    trials = [trial for seed in range(3) for trial in run_study(CONFIG, seed).trials[8:]]
    # Random sampling completes 58% of its trials.
    assert statistics.mean(trial.result.state == "complete" for trial in trials) > 0.75


@pytest.mark.parametrize("job_count", [1, 3])
def test_longer_study_replays_the_shorter_one(job_count):
    short, long = (run_study(replace(CONFIG, n_trials=n, n_jobs=job_count)) for n in (11, 16))
    assert len(long.trials) == 16 and long.trials[:11] == short.trials


LOSS_CURVES = st.lists(st.integers(0, 9).map(float), min_size=4, max_size=4)


@given(st.lists(LOSS_CURVES, max_size=5), LOSS_CURVES)
def test_pruner_follows_the_median_rule(references, losses):
    pruner = EpochPruner(
        PrunerConfig(percentile=50, n_startup_trials=2, n_warmup_steps=2), references
    )
    for count in range(1, 5):
        expected = count > 2 and len(references) >= 2
        if expected:
            median = statistics.median(curve[count - 1] for curve in references)
            expected = min(losses[:count]) > median
        assert pruner.should_prune(losses[:count]) == expected


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective": "test/auc"}, "hydra.sweeper.objective=test/auc is not valid"),
        ({"n_trials": 0}, "hydra.sweeper.n_trials=0 is not valid"),
        ({"sampler": {"seed": -1, "n_startup_trials": 8}}, "hydra.sweeper.sampler.seed=-1"),
        ({"n_trial": 3}, "Did you mean hydra.sweeper.n_trials"),
    ],
)
def test_invalid_sweeper_setting_raises_input_error(changes, message):
    with pytest.raises(InputError, match=message):
        SearchConfig.from_config(SETTINGS | changes)
