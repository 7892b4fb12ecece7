"""Measure the level, coverage and power of adx's statistics on simulated cohorts.

`python -m scripts.statistics_study [COHORT_COUNT]` prints the tables of docs/compare.md.
"""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import ndtr, ndtri

from adx.comparison.grouping import ConfigurationResult, Replicate, rank_configurations
from adx.comparison.nested import compute_nested_estimate
from adx.comparison.paired_tests import run_paired_test, run_paired_tests
from adx.evaluation.prediction_arrays import PredictionArrays
from adx.evaluation.statistics import Estimate

type Array = NDArray[np.float64]

ALPHA = 0.05
AUC_DIFFERENCE = 0.1


@dataclass(frozen=True)
class Scenario:
    """A cohort and a learner: a nearest-centroid classifier on Gaussian features of unit variance.

    Attributes:
        auc: The expected true AUC of a trained model.
        feature_count: With 0 the model is fixed, and training does not change it.
        common_fraction: The fraction of each feature's variance that all models share.
        seed_noise: The norm of a seed-dependent perturbation of the unit weight vector.
        run_sd: The standard deviation of the distance between the class means, from run to run.
        fold_sd: The standard deviation of that distance, from fold to fold.
        offset_sd: The standard deviation of an offset that is added to all scores of a fold.
    """

    auc: float = 0.8
    feature_count: int = 10
    control_count: int = 70
    case_count: int = 50
    max_visit_count: int = 1
    fold_count: int = 5
    seed_count: int = 1
    split_count: int = 1
    common_fraction: float = 0.4
    seed_noise: float = 0.0
    run_sd: float = 0.0
    fold_sd: float = 0.0
    offset_sd: float = 0.0


_FIXED_MODEL = Scenario(feature_count=0)
_SMALL_COHORT = Scenario(control_count=20, case_count=20)
_LARGE_COHORT = Scenario(control_count=300, case_count=200)
SCENARIOS = {
    "No signal": Scenario(0.5),
    "No signal, 1 feature": Scenario(0.5, 1),
    "No signal, 200 features": Scenario(0.5, 200),
    "No signal, 40 subjects": replace(_SMALL_COHORT, auc=0.5),
    "No signal, 500 subjects": replace(_LARGE_COHORT, auc=0.5),
    "No signal, 100 / 20 subjects": Scenario(0.5, control_count=100, case_count=20),
    "No signal, up to 4 visits": Scenario(0.5, max_visit_count=4),
    "No signal, 3 splits": Scenario(0.5, split_count=3),
    "No signal, 10 folds": Scenario(0.5, fold_count=10),
    "AUC 0.6": Scenario(0.6),
    "AUC 0.7": Scenario(0.7),
    "AUC 0.7, independent features": Scenario(0.7, common_fraction=0),
    "AUC 0.8": Scenario(),
    "AUC 0.89": Scenario(0.89),
    "200 features": Scenario(feature_count=200),
    "40 subjects": _SMALL_COHORT,
    "500 subjects": _LARGE_COHORT,
    "100 / 20 subjects": Scenario(control_count=100, case_count=20),
    "Up to 4 visits": Scenario(max_visit_count=4),
    "Fixed model": _FIXED_MODEL,
    "Fixed model, 40 subjects": replace(_SMALL_COHORT, feature_count=0),
    "Fixed model, an offset in each fold": replace(_FIXED_MODEL, offset_sd=1),
    "Noisy weights, 3 seeds": Scenario(seed_noise=0.5, seed_count=3),
    "AUC varies by fold, 3 seeds": Scenario(fold_sd=0.5, seed_count=3),
    "AUC varies by run, 1 run": replace(_FIXED_MODEL, run_sd=0.25),
    "AUC varies by run, 3 seeds": replace(_FIXED_MODEL, run_sd=0.25, seed_count=3),
    "AUC varies by run, 3 splits": replace(_FIXED_MODEL, run_sd=0.25, split_count=3),
}


def compute_class_distance(scenario: Scenario) -> float:
    """Return the distance between the class means at which a trained model has `scenario.auc`.

    The estimated difference of means has a sampling error, which rotates the weights
    away from the true direction. The formula is exact in the limit of many features.
    """
    train_fraction = 0.8 * (1 - 1 / scenario.fold_count)
    squared_error = scenario.feature_count * (1 / scenario.control_count + 1 / scenario.case_count)
    target_distance = 2**0.5 * ndtri(scenario.auc) * np.hypot(1, scenario.seed_noise)
    if not target_distance:
        return 0.0
    variance = squared_error / train_fraction
    return float(brentq(lambda d: d**2 / np.sqrt(d**2 + variance) - target_distance, 1e-9, 99))


class SimulatedCohort:
    """Subjects, their scans and their stratified splits, on which models are cross-validated."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self.scenario, self.rng = scenario, rng
        self.subject_labels = np.repeat([0, 1], [scenario.control_count, scenario.case_count])
        self.subject_count = len(self.subject_labels)
        visit_counts = rng.integers(1, scenario.max_visit_count + 1, self.subject_count)
        self.subjects = np.repeat(np.arange(self.subject_count), visit_counts)
        self.labels = self.subject_labels[self.subjects]
        self.common_features = self._sample_subject_features()
        self.splits = [self._make_split() for _ in range(scenario.split_count)]

    def train_model(self, auc: float | None = None) -> tuple[ConfigurationResult, Array]:
        """Cross-validate a model on newly sampled features.

        Args:
            auc: Replaces `scenario.auc`.

        Returns:
            The model's runs, and its trained models' mean true AUC, balanced accuracy and
            sensitivity.
        """
        scenario, rng = replace(self.scenario, auc=auc or self.scenario.auc), self.rng
        noise = scenario.common_fraction**0.5 * self.common_features
        noise += (0.9 - scenario.common_fraction) ** 0.5 * self._sample_subject_features()
        noise += 0.1**0.5 * rng.normal(size=noise.shape)
        direction, fold_count = np.eye(noise.shape[1])[0], scenario.fold_count
        distance = compute_class_distance(scenario)
        replicates, true_metrics = [], []
        for split_index, _ in np.ndindex(scenario.split_count, scenario.seed_count):
            run_distance = distance + scenario.run_sd * rng.normal()
            distances = run_distance + scenario.fold_sd * rng.normal(size=fold_count)
            signal = np.outer(self.labels - 0.5, direction)
            features = noise + distances[:, None, None] * signal
            weights, centers = np.tile(direction, (fold_count, 1)), np.zeros(noise.shape[1])
            if scenario.feature_count:
                control_means, case_means = self._compute_class_means(features, split_index)
                weights, centers = case_means - control_means, (case_means + control_means) / 2
            weights /= np.linalg.norm(weights, axis=1, keepdims=True)
            weights += scenario.seed_noise * rng.normal(size=weights.shape) / len(direction) ** 0.5
            weights /= np.linalg.norm(weights, axis=1, keepdims=True)
            offsets = scenario.offset_sd * rng.normal(size=fold_count) - (weights * centers).sum(1)
            scores = np.einsum("ksf,kf->ks", features, weights) + offsets[:, None]
            replicates.append(self.make_replicate(split_index, scores))
            margins = distances * weights[:, 0] / 2
            recalls = ndtr([margins - offsets, margins + offsets])
            true_metrics.append([ndtr(2**0.5 * margins).mean(), recalls.mean(), recalls[1].mean()])
        deterministic = not (scenario.seed_noise or scenario.run_sd or scenario.fold_sd)
        configuration = ConfigurationResult(
            "model", replicates, label=str(rng.random()), deterministic=deterministic
        )
        return configuration, np.mean(true_metrics, axis=0)

    def predict_from_random_site(self, site_count: int) -> PredictionArrays:
        """Return the test predictions of the site reference, with sites independent of labels."""
        sites = self.rng.integers(site_count, size=self.subject_count)[self.subjects]
        weights = self._compute_class_weights(0)
        counts = 1 + weights @ np.eye(site_count)[sites] * 0.32 * self.subject_count
        scores = np.log(counts[1] / counts[0])[:, sites]
        return self.make_replicate(0, scores).test.correct_for_overlap()

    def make_replicate(self, split_index: int, scores: Array) -> Replicate:
        """Return the test and validation predictions of one run.

        Args:
            split_index: The index into `self.splits`.
            scores: The output of each fold's model for each scan, shape (folds, scans).
        """
        test, validation = (
            self._make_prediction_arrays(mask, scores) for mask in self.splits[split_index]
        )
        return Replicate(split_index, test.correct_for_overlap(validation), validation)

    def _make_prediction_arrays(self, mask: NDArray[np.bool_], scores: Array) -> PredictionArrays:
        folds, scans = np.nonzero(mask)
        logits = np.column_stack([-scores[mask], scores[mask]])
        subjects, labels = self.subjects[scans], self.labels[scans]
        return PredictionArrays(
            self.subject_count, subjects, folds, labels, logits.argmax(axis=1), logits
        )

    def _compute_class_weights(self, split_index: int) -> Array:
        """Return weights of shape (classes, folds, scans) that average over training subjects."""
        is_train = ~self.splits[split_index].any(axis=0)
        weights = is_train * np.eye(2)[:, None, self.labels]
        weights /= np.bincount(self.subjects)[self.subjects]
        return weights / weights.sum(axis=2, keepdims=True)

    def _compute_class_means(self, features: Array, split_index: int) -> Array:
        return np.einsum("cks,ksf->ckf", self._compute_class_weights(split_index), features)

    def _sample_subject_features(self) -> Array:
        shape = self.subject_count, max(self.scenario.feature_count, 1)
        return self.rng.normal(size=shape)[self.subjects]

    def _make_split(self) -> NDArray[np.bool_]:
        """Return the test mask and the validation mask, each of shape (folds, scans)."""
        fold_count = self.scenario.fold_count
        order = np.lexsort([self.rng.random(self.subject_count), self.subject_labels])
        is_test = np.argsort(order) % fold_count == np.arange(fold_count)[:, None]
        is_validation = np.zeros_like(is_test)
        for fold, label in np.ndindex(fold_count, 2):
            subject_indices = np.flatnonzero(~is_test[fold] & (self.subject_labels == label))
            is_validation[
                fold, self.rng.permutation(subject_indices)[: round(len(subject_indices) / 5)]
            ] = True
        return np.stack([is_test, is_validation])[:, :, self.subjects]


def generate_cohorts(scenario: Scenario, cohort_count: int) -> Iterator[SimulatedCohort]:
    """Yield independent cohorts with the seeds 0 to `cohort_count - 1`.

    Args:
        scenario: The cohort and learner to simulate.
        cohort_count: The number of cohorts.
    """
    for seed in range(cohort_count):
        yield SimulatedCohort(scenario, np.random.default_rng(seed))


def is_covered(estimate: Estimate | None, true_value: float) -> bool:
    """Return whether the 95% interval of `estimate` contains `true_value`.

    Args:
        estimate: A metric with its standard error. It must not be None.
        true_value: The metric's value in the simulated population.
    """
    assert estimate
    lower_bound, upper_bound = estimate.compute_interval()
    return lower_bound <= true_value <= upper_bound


def measure_scenario(scenario: Scenario, cohort_count: int) -> dict[str, float]:
    """Return the false positive rate, the power and the coverage of four intervals.

    A test without a p-value counts as not significant.

    Args:
        scenario: The cohort and learner to simulate.
        cohort_count: The number of simulated cohorts.
    """
    records = []
    for cohort in generate_cohorts(scenario, cohort_count):
        configuration, (auc, balanced_accuracy, sensitivity) = cohort.train_model()
        equal_configuration, _ = cohort.train_model()
        better_configuration, _ = cohort.train_model(scenario.auc + AUC_DIFFERENCE)
        power_test = run_paired_test(better_configuration, configuration)
        null_test = run_paired_test(configuration, equal_configuration)
        assert power_test.difference
        estimators = {
            "AUC": (lambda run: run.test.estimate_auc(), auc),
            "Pooled AUC": (lambda run: run.test.pool_folds().estimate_auc(), auc),
            "Balanced accuracy": (
                lambda run: run.test.estimate_balanced_accuracy(),
                balanced_accuracy,
            ),
            "Sensitivity": (lambda run: run.test.estimate_sensitivity(), sensitivity),
        }
        if scenario.offset_sd:  # Offsets lower the true pooled AUC.
            del estimators["Pooled AUC"]
        records.append(
            {
                "False positives": null_test.p_value < ALPHA,
                "Power": power_test.p_value < ALPHA and power_test.difference.value > 0,
                **{
                    name: is_covered(configuration.estimate_metric(estimator), value)
                    for name, (estimator, value) in estimators.items()
                },
            }
        )
    return {str(name): float(rate) for name, rate in pd.DataFrame(records).mean().items()}


def measure_site_coverage(scenario: Scenario, site_count: int, cohort_count: int) -> float:
    """Return how often the pooled AUC's interval of an uninformative site reference covers 0.5.

    Args:
        scenario: The cohort to simulate.
        site_count: The number of sites, to which subjects are assigned at random.
        cohort_count: The number of simulated cohorts.
    """
    cohorts = generate_cohorts(scenario, cohort_count)
    aucs = [
        cohort.predict_from_random_site(site_count).pool_folds().estimate_auc()
        for cohort in cohorts
    ]
    return float(np.mean([is_covered(auc, 0.5) for auc in aucs]))


def measure_sweep(aucs: Sequence[float], cohort_count: int) -> dict[str, float]:
    """Return the bias of the nested and the top-ranked AUC, and the rates of significant tests.

    Args:
        aucs: The expected true AUC of each configuration of the sweep.
        cohort_count: The number of simulated cohorts.
    """
    records = []
    for cohort in generate_cohorts(Scenario(), cohort_count):
        true_aucs = {
            configuration: true_metrics[0]
            for configuration, true_metrics in map(cohort.train_model, aucs)
        }
        configurations = rank_configurations(true_aucs)
        nested = compute_nested_estimate(configurations)
        tests = run_paired_tests(configurations).unique_tests
        assert nested
        selected_auc = np.average(
            [true_aucs[configuration] for configuration in configurations],
            weights=[*nested.selection_counts.values()],
        )
        records.append(
            {
                "Nested bias": nested.estimate.value - selected_auc,
                "Row 1 bias": nested.top_ranked_auc - true_aucs[configurations[0]],
                "Nested coverage": is_covered(nested.estimate, float(selected_auc)),
                "Any p": any(test.p_value < ALPHA for test in tests),
                "Any corrected p": any(test.adjusted_p_value < ALPHA for test in tests),
            }
        )
    return {str(name): float(rate) for name, rate in pd.DataFrame(records).mean().items()}


def main(cohort_count: int = 600) -> None:
    """Print all measurements. A sweep has ten models, and so uses a quarter of the cohorts."""
    for title, scenario in SCENARIOS.items():
        rates = measure_scenario(scenario, cohort_count)
        print(title, *(f"{name} {rate:.1%}" for name, rate in rates.items()), sep=" | ", flush=True)
    for scenario in (_SMALL_COHORT, Scenario()):
        for site_count in (2, 4, 20):
            coverage = measure_site_coverage(scenario, site_count, cohort_count)
            subject_count = scenario.control_count + scenario.case_count
            print(f"{site_count} random sites, {subject_count} subjects | {coverage:.1%}")
    for aucs in ([0.5] * 10, [0.8] * 10, np.linspace(0.7, 0.85, 10).tolist()):
        results = measure_sweep(aucs, cohort_count // 4)
        title = f"Sweep of AUC {aucs[0]} to {aucs[-1]}"
        print(title, *(f"{name} {value:.3f}" for name, value in results.items()), sep=" | ")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]))
