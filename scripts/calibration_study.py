"""Measure the effect of the decision rule on simulated scores, by validation set size."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from adx.methods.calibration import Array, DecisionRule, select_classes

TEST_SUBJECT_COUNT = 400


def sample_scores(
    rng: np.random.Generator,
    class_counts: tuple[int, ...],
    separation: float,
    logit_scale: float,
    bias: float,
) -> tuple[Array, NDArray[np.int64], Array]:
    """Return raw probabilities, labels and the true probability of class 1.

    Args:
        rng: Samples the scores.
        class_counts: The number of subjects in each of two classes.
        separation: The distance between the classes' mean scores, in standard deviations.
        logit_scale: The raw log odds per standard deviation.
        bias: Added to every score, in standard deviations.
    """
    labels = np.repeat([0, 1], class_counts)
    scores = rng.normal(size=len(labels)) + separation * (labels - 0.5)
    raw_probabilities = expit(np.outer(logit_scale * (scores + bias), [-1, 1]))
    true_probabilities = expit(separation * scores + np.log(class_counts[1] / class_counts[0]))
    return raw_probabilities, labels, true_probabilities


def simulate_calibration(
    class_counts: tuple[int, int],
    separation: float,
    logit_scale: float,
    bias: float,
    fold_count: int = 100,
) -> dict[str, float]:
    """Return pooled test metrics with and without a rule fitted on each fold's validation set.

    Args:
        class_counts: The number of validation subjects in each of two classes, per fold.
        separation: The distance between the classes' mean scores, in standard deviations.
        logit_scale: The raw log odds per standard deviation.
        bias: Added to every score, in standard deviations.
        fold_count: The number of folds whose test sets are pooled.
    """
    rng, folds = np.random.default_rng(0), []
    prevalences = np.divide(class_counts, sum(class_counts))
    test_counts = tuple((TEST_SUBJECT_COUNT * prevalences).round().astype(int))
    for _ in range(fold_count):
        raw_probabilities, labels, _ = sample_scores(
            rng, class_counts, separation, logit_scale, bias
        )
        rule = DecisionRule.fit(raw_probabilities, labels, np.ones(len(labels)), prevalences)
        raw_probabilities, labels, true_probabilities = sample_scores(
            rng, test_counts, separation, logit_scale, bias
        )
        folds.append(
            (
                raw_probabilities,
                rule.calibrate_probabilities(raw_probabilities),
                labels,
                true_probabilities,
            )
        )
    raw_probabilities, probabilities, labels, true_probabilities = (
        np.concatenate(arrays) for arrays in zip(*folds, strict=True)
    )
    predicted = select_classes(probabilities, prevalences)
    return {
        "raw_auc": roc_auc_score(labels, raw_probabilities[:, 1]),
        "auc": roc_auc_score(labels, probabilities[:, 1]),
        "raw_balanced_accuracy": balanced_accuracy_score(labels, raw_probabilities.argmax(axis=1)),
        "balanced_accuracy": balanced_accuracy_score(labels, predicted),
        "raw_error": np.abs(raw_probabilities[:, 1] - true_probabilities).mean(),
        "error": np.abs(probabilities[:, 1] - true_probabilities).mean(),
    }


def main() -> None:
    """Print the metrics for three validation set sizes and three kinds of model."""
    rows = [
        {"counts": class_counts, "separation": separation, "bias": bias}
        | simulate_calibration(class_counts, separation, 1, bias)
        for separation, bias in ((1.2, 0), (1.2, -1), (0, 0))
        for class_counts in ((1, 1), (14, 5), (60, 20))
    ]
    print(pd.DataFrame(rows).round(3).to_string(index=False))


if __name__ == "__main__":
    main()
