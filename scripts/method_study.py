"""Cross-validate models and their ablations on one cohort over several seeds, and print a table.

Further arguments are overrides for all arms, such as `data=table data.path=scans.csv`. A seed sets
both the split and the training. No test scan is read without `--test`, which is meant for final
hyperparameters.
"""

import argparse
from collections.abc import Iterator, Sequence

import pandas as pd

from adx.evaluation.classification import compute_auc
from adx.experiment.fold import fit_fold
from scripts.study_helpers import load_experiment, predict_table

ABLATION_OVERRIDES = {
    "pimpnet_without_losses": [
        "model=pimpnet",
        "model.schedule.pretraining_epochs=0",
        "model.schedule.alignment_loss_weight=0",
        "model.schedule.tanh_loss_weight=0",
    ],
    "graz_with_gray_matter": ["model=graz", "model.gray_matter=true"],
    "jal_without_penalty": ["model=jal", "model.penalty=0"],
    "jal_with_published_weights": ["model=jal", "model.preset=paper"],
}
"""The arms that are not the name of a model."""
EXPLANATION_METRICS = (
    "truth/top_prototype_overlap",
    "truth/top_prototype_overlap_by_chance",
    "prototypes/global_size",
    "prototypes/local_size",
    "prototypes/localization_consistency",
    "prototypes/localization_untrained",
    "relevance/in_mask",
    "agreement/enrichment",
    "agreement/other_enrichment",
)


def score_folds(overrides: Sequence[str], role: str) -> Iterator[dict[str, float]]:
    """Fit each selected fold, and yield its AUC and explanation metrics.

    Args:
        overrides: Hydra overrides, which include the model.
        role: The partition to score: "validation" or "test".
    """
    config, dataset = load_experiment(overrides)
    for fold_index in config.cv.select_folds(dataset.splits):
        bundle, _ = fit_fold(config, dataset, fold_index)
        scans = dataset.get_partition(fold_index, role)
        metrics = bundle.method.explain(scans.hide_labels()).metrics
        row = {name.split("/")[1]: metrics[name] for name in EXPLANATION_METRICS if name in metrics}
        table = predict_table(bundle, dataset, scans, fold_index)
        yield {"auc": compute_auc(table, scans.classes), **row}


def main() -> None:
    """Print each arm's metrics per seed, as means over the folds, and their mean over the seeds."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arms", default="pimpnet,graz,jal,svm", help="Models or ablations.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--test", action="store_true")
    parser.add_argument("overrides", nargs="*")
    options = parser.parse_args()
    role = "test" if options.test else "validation"
    for arm in options.arms.split(","):
        overrides = [*ABLATION_OVERRIDES.get(arm, [f"model={arm}"]), *options.overrides]
        table = pd.DataFrame(
            pd.DataFrame(score_folds([*overrides, f"seed={seed}", f"cv.seed={seed}"], role)).mean()
            for seed in range(options.seeds)
        )
        table.loc["mean"] = table.mean()
        print(f"{arm}, {role} scans, by seed:\n{table.round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
