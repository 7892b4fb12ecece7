"""Run directories with simulated predictions, in the layout that `adx train` writes."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from omegaconf import OmegaConf

from adx.config.overrides import compose_config
from adx.evaluation.classification import compute_classification_metrics
from adx.evaluation.prediction_arrays import PredictionArrays
from adx.evaluation.summary import aggregate_fold_metrics, compute_pooled_auc
from adx.imaging.fingerprints import compute_fingerprint
from adx.runs.metadata import RUN_FORMAT_VERSION, write_run_metadata
from adx.storage.checksums import CHECKSUMS_FILE, write_checksums
from adx.storage.hashing import compute_digest
from adx.tabular.csv_io import read_table, write_table

FOLD_COUNT = 3
_make_cached_config = cache(compose_config)


def make_cohort(
    subject_count: int = 60, classes: Sequence[str] = ("CN", "AD"), seed: int = 0
) -> pd.DataFrame:
    """Return a cohort table in which every fourth subject has two scans.

    Args:
        subject_count: The number of subjects.
        classes: The class names, assigned to the subjects in rotation.
        seed: Determines age, sex and site.
    """
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "subject": [f"{index:03}" for index in range(subject_count)],
            "label": [classes[index % len(classes)] for index in range(subject_count)],
            "age": rng.uniform(61, 89, subject_count).round(1),
            "sex": rng.choice(["F", "M"], subject_count),
            "site": rng.choice(["007", "12"], subject_count),
        }
    ).assign(session="1", excluded="")
    return pd.concat([table, table[::4].assign(session="2")], ignore_index=True)


def make_run(
    directory: Path,
    model: str = "svm",
    settings: Mapping[str, object] | None = None,
    *,
    separation: float = 1.5,
    validation_separation: float | None = None,
    scans: pd.DataFrame | None = None,
    folds: Sequence[int] = range(FOLD_COUNT),
    metrics: Mapping[str, float] | None = None,
    image_seeds: Sequence[int] | None = None,
    **metadata: object,
) -> Path:
    """Write a run with simulated predictions, and return its directory.

    Args:
        directory: The run directory to create.
        model: A choice of the `model` group.
        settings: Config values by dotted key.
        separation: The distance between the classes' test scores, in standard deviations.
        validation_separation: The same for the validation scores; `separation` by default.
        scans: A cohort table; `make_cohort()` by default.
        folds: The indices of the finished folds.
        metrics: Extra metrics of every fold.
        image_seeds: For every row of `scans`, the seed of its image; the row index by default.
        **metadata: Top-level entries to set in `config.yaml`.
    """
    settings, metrics = dict(settings or {}), dict(metrics or {})
    node = OmegaConf.create(copy.deepcopy(_make_cached_config((f"model={model}",))))
    for key, value in {"cv.folds": FOLD_COUNT, **settings}.items():
        OmegaConf.update(node, key, value)
    config: Any = OmegaConf.to_container(node)
    scans = make_cohort() if scans is None else scans
    classes, splits = list(scans.label.unique()), _make_splits(scans, config["cv"]["seed"])
    rng = np.random.default_rng(int(compute_digest(model, settings), 16))

    def simulate_predictions(role: str, separation: float) -> pd.DataFrame:
        rows = splits[(splits.role == role) & splits.fold.isin(folds)].merge(scans)
        rows = rows[rows.excluded == ""][["subject", "session", "fold", "label"]]
        one_hot = rows.label.to_numpy()[:, None] == np.array(classes)
        odds = np.exp(rng.normal(size=one_hot.shape) + 2**0.5 * separation * one_hot)
        probabilities = dict(zip(classes, odds.T / odds.sum(axis=1), strict=True))
        predicted = np.array(classes)[odds.argmax(axis=1)]
        return rows.assign(
            predicted=predicted, **{f"p_{name}": probabilities[name] for name in classes}
        )

    test = simulate_predictions("test", separation)
    validation = simulate_predictions(
        "validation", separation if validation_separation is None else validation_separation
    )
    rng = np.random.default_rng(0)
    tables = {
        "cohort": scans,
        "splits": splits,
        "predictions": test,
        "validation_predictions": validation,
        "reference_predictions": simulate_predictions("test", 0.2).assign(reference="age"),
    }
    for name, table in tables.items():
        write_table(directory / f"{name}.csv", table)
    scores = aggregate_fold_metrics(
        [compute_classification_metrics(rows, classes) for _, rows in test.groupby("fold")]
    )
    subjects = pd.Index(scans.subject.unique())
    arrays = [PredictionArrays.from_table(table, classes, subjects) for table in (test, validation)]
    overlap = arrays[0].correct_for_overlap(arrays[1]).overlap
    scores |= compute_pooled_auc(test, classes, overlap)
    scores = {f"test/{name}": value for name, value in scores.items()}
    (directory / "metrics.json").write_text(json.dumps(scores | metrics))
    for fold in folds:
        fold_directory = directory / f"fold-{fold}"
        for name in ("predictions", "validation_predictions", "reference_predictions"):
            write_table(fold_directory / f"{name}.csv", tables[name][tables[name].fold == fold])
        fold_scores = compute_classification_metrics(test[test.fold == fold], classes)
        fold_scores = {f"test/{name}": value for name, value in fold_scores.items()}
        (fold_directory / "metrics.json").write_text(json.dumps(fold_scores | metrics))
        write_checksums(fold_directory, fold_directory.iterdir())
    seeds = np.array(scans.index if image_seeds is None else image_seeds)[scans.excluded == ""]
    volumes = [np.random.default_rng(seed).random((6, 6, 6)) for seed in seeds]
    (directory / "inputs").mkdir()
    (directory / "inputs/fingerprints.json").write_text(
        json.dumps([*map(compute_fingerprint, volumes)])
    )
    defaults = {
        "format_version": RUN_FORMAT_VERSION,
        "digest": compute_digest(config, metadata, directory.name),
        "data_digest": compute_digest(config["cv"]["seed"]),
        "files": {},
        "versions": {"adx": "1"},
    }
    write_run_metadata(directory, defaults | metadata | config)
    return directory


def rewrite_fold_tables(
    run_directory: Path, name: str, transform: Callable[[pd.DataFrame], pd.DataFrame]
) -> None:
    """Modify a table in every fold, and update its checksum.

    Args:
        run_directory: A run written by `make_run`.
        name: The file name of the table.
        transform: Maps the stored table to its replacement.
    """
    for directory in run_directory.glob("fold-*"):
        write_table(directory / name, transform(read_table(directory / name)))
        (directory / CHECKSUMS_FILE).unlink()
        write_checksums(directory, directory.iterdir())


def _make_splits(scans: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Return the table of `splits.csv` for a subject-level stratified split."""
    rng = np.random.default_rng(seed)
    subjects = scans.drop_duplicates("subject").sample(frac=1, random_state=rng)
    ranks = subjects.groupby("label").cumcount().set_axis(subjects.subject)
    ranks = scans.subject.map(ranks)
    fold_tables = []
    for fold in range(FOLD_COUNT):
        role = np.where(ranks // FOLD_COUNT % FOLD_COUNT == fold, "validation", "train")
        role = np.where(ranks % FOLD_COUNT == fold, "test", role)
        fold_tables.append(scans[["subject", "session"]].assign(fold=fold, role=role))
    return pd.concat(fold_tables, ignore_index=True)
