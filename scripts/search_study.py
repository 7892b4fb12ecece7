"""Measure the selection bias of the scores of an adaptive search, on cohorts without any signal.

Run `python -m scripts.search_study`. A sample weights the features of a nearest-centroid
classifier. The features are noise, so every model's true AUC is 0.5, and any excess is bias.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from optuna.distributions import FloatDistribution
from sklearn.model_selection import StratifiedKFold, train_test_split

from adx.cohort.splits import VALIDATION_FRACTION
from adx.search.config import SamplerConfig, SearchConfig
from adx.search.space import Dimension, Sample, SearchSpace
from adx.search.study import Study, TrialResult

SUBJECT_COUNT, FOLD_COUNT, FEATURE_COUNT = 120, 5, 6
REPORTED_SCORE = "study per fold, reported score"
SPACE = SearchSpace(
    [
        Dimension(f"model.weight_{index}", "", "", FloatDistribution(0.001, 1, log=True))
        for index in range(FEATURE_COUNT)
    ]
)

type Indices = NDArray[np.intp]


@dataclass(frozen=True)
class NoiseCohort:
    """Standard normal features, balanced labels, and each fold's subject indices by role."""

    features: NDArray[np.float64]
    labels: NDArray[np.bool_]
    folds: Sequence[dict[str, Indices]]

    @classmethod
    def from_seed(cls, seed: int) -> Self:
        """Draw a cohort, and split it in the proportions of `adx train`."""
        features = np.random.default_rng(seed).normal(size=(SUBJECT_COUNT, FEATURE_COUNT))
        labels, folds = np.arange(SUBJECT_COUNT) % 2 == 1, []
        splitter = StratifiedKFold(FOLD_COUNT, shuffle=True, random_state=seed)
        for index, (rest, test) in enumerate(splitter.split(features, labels)):
            train, validation = train_test_split(
                rest, test_size=VALIDATION_FRACTION, stratify=labels[rest], random_state=index
            )
            folds.append({"train": train, "validation": validation, "test": test})
        return cls(features, labels, folds)

    def compute_auc(self, sample: Sample, fold_index: int, role: str) -> float:
        """Train `sample` on one fold, and return its AUC on the subjects that have `role`."""
        train, scored = self.folds[fold_index]["train"], self.folds[fold_index][role]
        signs = np.where(self.labels[train], 1.0, -1.0)
        weights = np.array([float(value) for value in sample.values()])
        scores = self.features[scored] @ (weights * (signs @ self.features[train]))
        is_positive = self.labels[scored]
        return float((scores[is_positive, None] > scores[~is_positive]).mean())

    def compute_test_auc(self, samples: Sequence[Sample]) -> float:
        """Return the mean test AUC over folds, with one of `samples` for each fold."""
        return float(np.mean([self.compute_auc(s, fold, "test") for fold, s in enumerate(samples)]))


def run_study(
    objective: Callable[[Sample], float], trial_count: int, entropy: Sequence[int]
) -> Study:
    """Maximize `objective` with the study of `hydra/sweeper=optuna` and its default sampler."""
    sampler = SamplerConfig(seed=0, n_startup_trials=8)
    config = SearchConfig(
        n_trials=trial_count, n_jobs=1, objective="validation/auc", sampler=sampler, pruner=None
    )
    study = Study(SPACE, config, entropy)
    while samples := study.propose_samples():
        for index, sample in samples.items():
            metrics = {"validation/auc": objective(sample), "validation/loss": 0.0}
            study.add_result(index, TrialResult("complete", metrics))
    return study


def simulate_cohort(seed: int, trial_count: int) -> dict[str, float]:
    """Return the AUC that each way of searching and reporting gives on the cohort `seed`."""
    cohort, folds = NoiseCohort.from_seed(seed), range(FOLD_COUNT)

    def make_objective(fold_indices: Sequence[int]) -> Callable[[Sample], float]:
        return lambda sample: float(
            np.mean([cohort.compute_auc(sample, index, "validation") for index in fold_indices])
        )

    shared = run_study(make_objective(folds), trial_count, [seed])
    shared_samples = [trial.sample for trial in shared.trials]
    nested_samples = [max(shared_samples, key=make_objective([index])) for index in folds]
    studies = [run_study(make_objective([index]), trial_count, [seed, index]) for index in folds]
    best_trials = [study.find_best_trial() for study in studies]
    best_samples = [trial.sample for trial in best_trials]
    validation_aucs = [trial.result.metrics["validation/auc"] for trial in best_trials]
    shared_best, medoid = shared.find_best_trial().sample, SPACE.find_medoid(best_samples)
    return {
        "shared study, best trial": cohort.compute_test_auc([shared_best] * FOLD_COUNT),
        "shared study, nested estimate": cohort.compute_test_auc(nested_samples),
        "study per fold, validation score": float(np.mean(validation_aucs)),
        "study per fold, recommended settings": cohort.compute_test_auc([medoid] * FOLD_COUNT),
        REPORTED_SCORE: cohort.compute_test_auc(best_samples),
    }


def main() -> None:
    """Print the mean bias of each score, with its standard error over cohorts."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cohorts", type=int, default=80)
    parser.add_argument("--trials", type=int, default=30)
    options = parser.parse_args()
    rows = [simulate_cohort(seed, options.trials) for seed in range(options.cohorts)]
    biases = pd.DataFrame(rows) - 0.5
    excesses = biases.sub(biases[REPORTED_SCORE], axis=0)
    columns = {"bias": biases.mean(), "SE": biases.sem()}
    columns |= {"excess over the reported score": excesses.mean(), "paired SE": excesses.sem()}
    print(pd.DataFrame(columns).round(3).to_string())


if __name__ == "__main__":
    main()
