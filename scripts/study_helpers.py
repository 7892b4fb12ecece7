"""Configuration loading and prediction tables for the study scripts.

The studies train with `adx.experiment.fold.fit_fold`, and so with the seeds of `adx train`. They
write no run directory, and read test scans only on request.
"""

from collections.abc import Sequence

import pandas as pd

from adx.config.overrides import compose_config
from adx.config.schema import ExperimentConfig
from adx.evaluation.classification import build_fold_predictions
from adx.experiment.dataset import Dataset, load_dataset
from adx.experiment.stage_configs import DatasetConfig, FoldConfig
from adx.methods.bundle import ModelBundle
from adx.scans import Scans


def load_experiment(overrides: Sequence[str]) -> tuple[FoldConfig, Dataset]:
    """Return the fold configuration and the preprocessed dataset for the Hydra `overrides`."""
    config = ExperimentConfig.from_config(compose_config(overrides))
    return FoldConfig.from_experiment(config), load_dataset(DatasetConfig.from_experiment(config))


def predict_table(
    bundle: ModelBundle, dataset: Dataset, scans: Scans, fold_index: int
) -> pd.DataFrame:
    """Return the rows of `predictions.csv` for `scans`.

    Args:
        bundle: The fitted model, which does not receive the labels.
        dataset: The dataset that contains `scans`.
        scans: The scans to classify.
        fold_index: The value of the `fold` column.
    """
    prediction = bundle.predict(scans.hide_labels())
    rows = dataset.included_scans.iloc[scans.rows]
    return build_fold_predictions(rows, prediction, scans.classes, fold_index)
