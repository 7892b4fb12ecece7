"""Train `cnn` and `graz` on phantoms with a shortcut, and test them where it is uninformative.

Further arguments are overrides for all models, such as `data.spacing=6`.
"""

import argparse

import numpy as np
import pandas as pd

from adx.evaluation.classification import compute_classification_metrics
from adx.experiment.fold import fit_fold
from adx.phantom.anatomy import load_anatomy
from adx.phantom.structural import make_shortcut_mask
from scripts.study_helpers import load_experiment, predict_table

MODEL_OVERRIDES = {
    "cnn": ["model=cnn"],
    "graz": ["model=graz"],
    "graz, background swap": ["model=graz", "model.swap_outside=true"],
}
FIRST_COHORT, SECOND_COHORT = "data.seed=2", "data.seed=3"
"""Phantom seeds that were not used to choose the hyperparameters."""


def measure_shortcut_reliance(model: str, seed: int, overrides: list[str]) -> dict[str, object]:
    """Fit the first fold of one cohort, and score it on its test scans and on a second cohort.

    Args:
        model: A key of `MODEL_OVERRIDES`.
        seed: The seed of the split and of the training.
        overrides: Further Hydra overrides.
    """
    overrides = [*MODEL_OVERRIDES[model], *overrides, f"seed={seed}", f"cv.seed={seed}"]
    config, dataset = load_experiment([*overrides, "data.shortcut=label", FIRST_COHORT])
    _, second_dataset = load_experiment([*overrides, "data.shortcut=random", SECOND_COHORT])
    fold_index = config.cv.select_folds(dataset.splits)[0]
    bundle, _ = fit_fold(config, dataset, fold_index)
    test = dataset.get_partition(fold_index, "test")

    row: dict[str, object] = {"model": model, "seed": seed}
    for name, table in (
        ("shortcut", predict_table(bundle, dataset, test, fold_index)),
        ("second cohort", predict_table(bundle, second_dataset, second_dataset.scans, fold_index)),
    ):
        metrics = compute_classification_metrics(table, test.classes)
        row |= {f"accuracy, {name}": metrics["balanced_accuracy"], f"AUC, {name}": metrics["auc"]}
    explanation = bundle.method.explain(test.hide_labels())
    assert explanation.evidence
    relevance = np.mean(
        [explanation.evidence(index) for index in np.flatnonzero(test.labels)], axis=0
    )
    shortcut_mask = make_shortcut_mask(load_anatomy(test.spacing[0], whole_head=True))
    return row | {
        "relevance in brain": explanation.metrics["relevance/in_mask"],
        "relevance on shortcut": relevance[shortcut_mask].sum(),
        "shortcut's fraction of voxels": shortcut_mask.mean(),
    }


def main() -> None:
    """Print the accuracy and the relevance fractions for each model and seed."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    runs = [(model, seed) for model in MODEL_OVERRIDES for seed in range(options.seeds)]
    table = pd.DataFrame(
        [measure_shortcut_reliance(model, seed, options.overrides) for model, seed in runs]
    )
    print(table.round(3).to_string(index=False))
    print("Synthetic data. Accuracy is balanced. Relevance on the shortcut is that of patients.")


if __name__ == "__main__":
    main()
