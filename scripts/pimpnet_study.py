"""Compare PIMPNet's two heads and `pipnet` by their validation scores, on the same folds.

It also counts the scans flagged as outliers, among the originals and among corrupted copies.
Further arguments are overrides for all models, such as `data.age_interaction=true`. No test scan is
read without `--test`, which is meant for final hyperparameters.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from adx.evaluation.classification import compute_classification_metrics
from adx.experiment.fold import fit_fold
from adx.scans import Scans
from scripts.study_helpers import load_experiment, predict_table

MODEL_OVERRIDES = {
    "pipnet": ["model=pipnet"],
    "additive": ["model=pimpnet", "model.head=additive"],
    "pretrained_ages": [
        "model=pimpnet",
        "model.head=additive",
        "model.schedule.pretrain_ages=true",
    ],
    "gated": ["model=pimpnet", "model.head=gated"],
}


def make_corrupted_scans(scans: Scans) -> dict[str, Scans]:
    """Return copies of `scans` with noise, flipped or inverted images, by corruption name."""
    images = np.stack([scans.read("image", index) for index in range(len(scans))])
    brain_masks = np.stack([scans.read("mask", index) for index in range(len(scans))])
    corrupted_images = {
        "noise": np.random.default_rng(0).random(images.shape, np.float32),
        "flipped": images[..., ::-1],
        "inverted": (1 - images) * brain_masks,
    }
    rows = np.arange(len(scans))
    return {
        name: replace(scans, volumes={"image": corrupted_images[name]}, rows=rows)
        for name in corrupted_images
    }


def score_folds(overrides: list[str], roles: list[str]) -> Iterator[dict[str, object]]:
    """Fit each selected fold, and yield its metrics and outlier fractions for each role.

    Args:
        overrides: Hydra overrides, which include the model.
        roles: The partitions to score: "validation", "test" or both.
    """
    config, dataset = load_experiment(overrides)
    for fold_index in config.cv.select_folds(dataset.splits):
        bundle, _ = fit_fold(config, dataset, fold_index)
        assert bundle.outlier_detector is not None
        for role in roles:
            scans = dataset.get_partition(fold_index, role)
            table = predict_table(bundle, dataset, scans, fold_index)
            metrics = compute_classification_metrics(table, scans.classes)
            yield {
                "role": role,
                "auc": metrics["auc"],
                "balanced accuracy": metrics["balanced_accuracy"],
                "abstained": table.abstained.mean(),
                "outliers": table.unusual.mean(),
                **{
                    name: bundle.outlier_detector.flag_outliers(corrupted_scans).mean()
                    for name, corrupted_scans in make_corrupted_scans(scans).items()
                },
            }


def main() -> None:
    """Print each model's metrics as a mean and a standard deviation over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--without", choices=list(MODEL_OVERRIDES), action="append", default=[])
    parser.add_argument("--test", action="store_true")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    roles, rows = ["validation", *["test"] * options.test], []
    for seed in range(options.seeds):
        for model in (model for model in MODEL_OVERRIDES if model not in options.without):
            overrides = [
                *MODEL_OVERRIDES[model],
                f"seed={seed}",
                f"cv.seed={seed}",
                *options.overrides,
            ]
            rows += [{"model": model, "seed": seed, **row} for row in score_folds(overrides, roles)]
    results_by_seed = pd.DataFrame(rows).groupby(["role", "model", "seed"]).mean()
    print(results_by_seed.groupby(["role", "model"]).agg(["mean", "std"]).round(3).to_string())
    print("Means and standard deviations over the seeds, of each seed's mean over its folds.")


if __name__ == "__main__":
    main()
