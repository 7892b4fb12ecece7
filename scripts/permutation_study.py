"""Cross-validate every model on permuted labels. A mean AUC away from 0.5 would indicate leakage.

It skips the reports and explanations of `adx train -m control=permuted control.seed=...`. Further
arguments are overrides for all models, such as `data.spacing=8`.
"""

import argparse

import numpy as np

from adx.config.instantiate import CONFIG_DIRECTORY
from adx.evaluation.classification import compute_auc
from adx.experiment.fold import fit_fold
from scripts.study_helpers import load_experiment, predict_table


def compute_permuted_auc(model: str, seed: int, overrides: list[str]) -> float:
    """Return the mean test AUC over the folds, under one permutation.

    Args:
        model: An option of the `model` config group.
        seed: The seed of the permutation and of the training.
        overrides: Further Hydra overrides.
    """
    config, dataset = load_experiment(
        [f"model={model}", "control=permuted", f"control.seed={seed}", f"seed={seed}", *overrides]
    )
    aucs = []
    for fold_index in config.cv.select_folds(dataset.splits):
        bundle, _ = fit_fold(config, dataset, fold_index)
        test = dataset.get_partition(fold_index, "test")
        aucs.append(compute_auc(predict_table(bundle, dataset, test, fold_index), test.classes))
    return float(np.mean(aucs))


def main() -> None:
    """Print each model's mean, minimum and maximum AUC over the permutations."""
    parser = argparse.ArgumentParser(description=__doc__)
    all_models = sorted(path.stem for path in (CONFIG_DIRECTORY / "model").glob("*.yaml"))
    parser.add_argument("--models", type=lambda text: text.split(","), default=all_models)
    parser.add_argument("--permutations", type=int, default=10)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    for model in options.models:
        aucs = [
            compute_permuted_auc(model, seed, options.overrides)
            for seed in range(options.permutations)
        ]
        auc_range = f"from {min(aucs):.2f} to {max(aucs):.2f}"
        print(f"{model:14} mean AUC {np.mean(aucs):.3f}, {auc_range}", flush=True)


if __name__ == "__main__":
    main()
