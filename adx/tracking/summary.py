"""What the parent run shows of a cross-validation: headline metrics, curves and prototypes."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from adx.evaluation.attribution import RelevanceDensity
from adx.evaluation.mean_maps import MEAN_MAPS_FILE, MeanMaps
from adx.evaluation.sanity_checks import UNTRAINED_PREFIX
from adx.runs.results import FoldResults

MetricPoint = tuple[str, float, int]
"""A metric's name, value and step."""

DENSITY_METRIC = "relevance/density"
PROTOTYPE_TABLE_FILE = "prototype_table.json"
_SCORES = ("auc", "balanced_accuracy", "accuracy", "sensitivity", "specificity", "f1", "auc_pooled")
HEADLINE_METRICS = (
    *(f"{role}/{name}" for role in ("validation", "test") for name in _SCORES),
    *("validation/loss", "search/pruned", "search/failed"),
    "test/auc_pooled_low",
    "test/auc_pooled_high",
    "reference/age/auc",
    "prototypes/localization_consistency",
    "prototypes/entropy",
    "prototypes/global_size",
    "prototypes/local_size",
    "prototypes/sparsity",
    "relevance/in_mask",
    "relevance/top10_share",
    "relevance/voxels_for_85",
    "truth/mass_in_lesion",
    "truth/mass_by_chance",
    "speed/train_seconds_per_scan",
)
_PROTOTYPE_COLUMNS = [
    *("fold", "prototype", "localization_consistency", "entropy", "detections", "largest_region")
]


def select_headline_metrics(metrics: Mapping[str, float]) -> dict[str, float]:
    """Return the items of `metrics` in `HEADLINE_METRICS`, and their untrained values."""
    names = [prefix + name for prefix in ("", UNTRAINED_PREFIX) for name in HEADLINE_METRICS]
    return {name: metrics[name] for name in names if name in metrics}


def compute_mean_curves(folds: Sequence[FoldResults]) -> list[MetricPoint]:
    """Return each learning curve by epoch, averaged over the `folds` that have that epoch."""
    means = pd.concat([fold.read_curves() for fold in folds]).groupby(level=0).mean()
    return [
        (str(name), value, epoch)
        for name, curve in means.items()
        for epoch, value in curve.dropna().to_dict().items()
    ]


def compute_density_curve(folds: Sequence[FoldResults]) -> list[MetricPoint]:
    """Return the fraction of the mean test map's relevance in its top 0, 1, ... 100% of voxels."""
    directories = [fold.directory for fold in folds if (fold.directory / MEAN_MAPS_FILE).exists()]
    fold_means = map(MeanMaps.load, directories)
    if not directories or not (means := sum(fold_means, next(fold_means))).subject_counts.any():
        return []
    density = RelevanceDensity(means.compute_overall_mean())
    fractions = density.compute_top_fraction(np.linspace(0, 1, 101))
    return [(DENSITY_METRIC, value, step) for step, value in enumerate(fractions.tolist())]


def build_prototype_table(folds: Sequence[FoldResults]) -> dict[str, Any] | None:
    """Return the detected image prototypes in MLflow's table format; None if there are none."""
    paths = {fold.index: fold.directory / "prototypes.csv" for fold in folds}
    tables = [
        pd.read_csv(path).assign(fold=index)
        for index, path in paths.items()
        if path.exists() and path.read_bytes().strip()
    ]
    if not tables:
        return None
    table = pd.concat(tables).reindex(columns=_PROTOTYPE_COLUMNS)
    table = table.dropna(subset="localization_consistency")
    return (
        json.loads(table.to_json(orient="split", index=False, double_precision=4))
        if len(table)
        else None
    )
