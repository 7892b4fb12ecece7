"""Record an external validation as a run, and log it to MLflow."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pandas as pd

from adx.console import console
from adx.errors import InputError
from adx.evaluation.summary import read_verified_metrics
from adx.experiment.tracked_run import create_tracker
from adx.experiment.trained_run import TrainedRun
from adx.prediction.inputs import PredictionInputs
from adx.preprocess.results import PreprocessedCohort
from adx.runs.external import ExternalValidation
from adx.runs.results import SPLITS_FILE
from adx.storage.hashing import compute_digest
from adx.tracking.client import format_ui_hint
from adx.tracking.sync import find_outputs_directory

_SCAN_KEY = ["subject", "session"]


def count_planned_folds(run: TrainedRun) -> int:
    """Return the number of folds of `run`, finished or not."""
    if not run.config.cv.file:
        return run.config.cv.folds
    with suppress(InputError, KeyError):  # Only splits.csv has the count, unless it is modified.
        return run.read_table(SPLITS_FILE)["fold"].nunique()
    return len(run.folds)


def build_record(
    run: TrainedRun,
    inputs: PredictionInputs,
    predictions: pd.DataFrame,
    preprocessed: PreprocessedCohort,
    metrics: Mapping[str, float],
) -> ExternalValidation:
    """Return the record of an external validation.

    Args:
        run: The trained run.
        inputs: The external cohort, before any exclusion by this run.
        predictions: The predicted scans, with the index of `inputs.table`.
        preprocessed: The preprocessed cohort.
        metrics: The `external/*` metrics.
    """
    columns = [*_SCAN_KEY, "fold", "label", "predicted", *(f"p_{name}" for name in run.classes)]
    labeled = predictions.loc[predictions.label != "", columns]
    scans = labeled.join(inputs.table[["age", "sex", "site"]])
    fingerprints = [preprocessed.qc_results[row].fingerprint for row in scans.index]
    cohort = scans[[*_SCAN_KEY, "label", "age", "sex", "site"]].to_csv(index=False)
    data_digest = compute_digest(cohort, fingerprints)
    metadata = {key: value for key, value in run.metadata.items() if key != "checksum"}
    metadata |= {**inputs.settings, "training_data": run.metadata["data"]}
    metadata |= {"digest": compute_digest(metadata["digest"], data_digest)}
    return ExternalValidation(
        metadata=metadata | {"data_digest": data_digest},
        training_run=run.directory.resolve().name,
        classes=list(run.classes),
        validation_auc=read_verified_metrics(run).get("validation/auc"),
        finished_fraction=len(run.folds) / count_planned_folds(run),
        metrics=metrics,
        columns={
            name: json.loads(column.to_json(orient="values", double_precision=15))
            for name, column in scans.items()
            if isinstance(name, str)
        },
        labeled_scans=inputs.table.loc[inputs.table.label != "", _SCAN_KEY].to_numpy().tolist(),
        fingerprints=[list(map(int, fingerprint)) for fingerprint in fingerprints],
    )


def log_external_validation(
    run: TrainedRun, inputs: PredictionInputs, directory: Path, outputs: Path | None
) -> None:
    """Log a recorded external validation. A failure of the store is printed, not raised.

    Args:
        run: The trained run.
        inputs: The external cohort.
        directory: Holds the record.
        outputs: The directory of the default store; None for the one that tracks `run`.
    """
    outputs = outputs or find_outputs_directory(run.directory)
    config = replace(run.config, outputs=outputs, data=inputs.reader or run.config.data)
    try:
        create_tracker(directory, config).finish_run()
    except (InputError, OSError) as error:
        console.print(f"The validation is not logged to MLflow: {error} Choose other --outputs.")
    else:
        print(f"MLflow:       {format_ui_hint(outputs)}")
