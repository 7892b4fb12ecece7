"""`adx predict`: preprocess new scans, apply a run's ensemble, and write the results."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from adx.cohort.readers.table import TableReader
from adx.cohort.schema import select_included_scans
from adx.console import console
from adx.errors import InputError
from adx.evaluation import classification
from adx.evaluation.calibration_metrics import compute_brier_score, compute_calibration_slope
from adx.evaluation.classification import build_fold_predictions, format_decision_rule
from adx.evaluation.summary import compute_pooled_auc, summarize_folds
from adx.experiment.dataset import load_scans
from adx.experiment.stage_configs import ScanConfig
from adx.experiment.trained_run import TrainedRun
from adx.imaging.image import Grid
from adx.prediction.ensemble import Ensemble
from adx.prediction.external import build_record, count_planned_folds, log_external_validation
from adx.prediction.inputs import PredictionInputs
from adx.prediction.overlap import OverlapPolicy, flag_known_images
from adx.prediction.pages import PageWriter, build_scan_paths
from adx.report.qc_report import write_qc_report
from adx.report.sections.cohort_checks import CohortChecks
from adx.runs import results
from adx.runs.assets import GRID_FILE
from adx.runs.external import (
    EXTERNAL_FILE,
    PREDICT_MANIFEST_FILE,
    ExternalValidation,
    is_external_validation,
)
from adx.runs.migrations.bundles import read_format1_repetition_time
from adx.runs.results import COHORT_FILE, METRICS_FILE, PREDICTIONS_FILE, QC_FILE, REPORT_FILE
from adx.scans import Scans
from adx.storage.output_directory import OutputDirectory
from adx.tabular.csv_io import write_table
from adx.tracking.run_logger import reset_run_key

_FAILED_QC_FILE = "qc-failed.html"
_OUTPUT_FILES = (PREDICTIONS_FILE, METRICS_FILE, COHORT_FILE, QC_FILE, REPORT_FILE, _FAILED_QC_FILE)
_MAX_PRINTED_SCAN_COUNT = 10
_AT_CHANCE_MESSAGE = "No class is predicted: the model did not beat chance on validation scans."


def predict_scans(
    run: TrainedRun,
    inputs: PredictionInputs,
    directory: Path,
    overlap: OverlapPolicy | None = None,
    outputs: Path | None = None,
) -> pd.DataFrame:
    """Predict each scan that passes quality control, and score the labeled scans.

    Args:
        run: The trained run.
        inputs: The new scans.
        directory: Receives the tables, pages and maps.
        overlap: How to treat labeled subjects that are in the run. By default they are an error.
        outputs: The directory of the tracking store, as for `log_external_validation`.

    Returns:
        The content of `predictions.csv`: one row for each input scan, excluded scans included.

    Raises:
        InputError: If no scan can be predicted, or an output would replace a user's file.
    """
    classes, overlap = run.classes, overlap or OverlapPolicy()
    if (control := run.config.control.name) != "none":
        raise InputError(f"{run.directory} is a control (control={control}). Name a real run.")
    bundles = run.load_bundles()
    _warn_if_unfinished(run)
    table = overlap.exclude_known_subjects(run, inputs.table)
    config = _build_scan_config(run, inputs)
    if "age" in config.model.needs and table.age.isna().all():
        raise InputError(f"model={config.model.name} needs an age. Add --age, or an age column.")
    if (requested := select_included_scans(table)).empty:
        raise InputError(f"No scan is left to predict: {'; '.join(table.excluded.unique())}.")
    patterns = (*_OUTPUT_FILES, EXTERNAL_FILE, "scans/*.html", "scans/*.nii.gz")
    output = OutputDirectory(directory, PREDICT_MANIFEST_FILE, patterns)
    output.check_no_conflicts([*_OUTPUT_FILES, EXTERNAL_FILE])
    for suffix in (".html", ".nii.gz"):
        output.check_no_conflicts(build_scan_paths(requested, suffix))
    directory.mkdir(parents=True, exist_ok=True)

    preprocessed, scans = load_scans(config, table, classes)
    synthetic = config.data.synthetic
    if not len(scans):
        with output.stage_files(complete=False) as staging:
            write_qc_report(staging / _FAILED_QC_FILE, preprocessed, classes, synthetic)
        row = preprocessed.table.loc[requested.index[0]]
        qc_path = directory / _FAILED_QC_FILE
        raise InputError(f"{row.path}: {row.excluded}. {row.detail}\nSee {qc_path}")
    _require_training_grid(run, scans)
    is_known = flag_known_images(run, preprocessed, config.data.twins)
    table = overlap.exclude_known_images(preprocessed.table, is_known)
    if (rows := select_included_scans(table)).empty:
        raise InputError("No scan is left to predict: the training run has all of these subjects.")
    scans = scans[select_included_scans(preprocessed.table).index.isin(rows.index)].hide_labels()

    ensemble = Ensemble(scans, bundles, summarize_folds(run.folds, classes, len(run.folds)).metrics)
    predictions = build_fold_predictions(rows, ensemble.prediction, classes, fold=0)
    thresholds = ensemble.thresholds.tolist()
    predictions[[f"threshold_{name}" for name in classes]] = thresholds
    predictions["warning"] = _build_warnings(ensemble, rows, is_known, run.config.data.synthetic)
    predictions["page"] = build_scan_paths(predictions, ".html")
    all_predictions = _add_excluded_scans(predictions, table)
    metrics = _compute_external_metrics(predictions[predictions.label != ""], classes)
    is_at_chance = ensemble.is_at_chance
    rule = _AT_CHANCE_MESSAGE if is_at_chance else format_decision_rule(thresholds, classes)
    record = None
    if metrics:
        record = build_record(run, inputs, predictions, preprocessed, metrics)
    if is_external_validation(directory) and ExternalValidation.load(directory) != record:
        reset_run_key(directory)
    with output.stage_files() as staging:
        write_table(staging / COHORT_FILE, table.join(preprocessed.build_score_table()))
        write_table(staging / PREDICTIONS_FILE, all_predictions)
        if record:
            record.save(staging)
            results.write_json(staging / METRICS_FILE, metrics)
        write_qc_report(staging / QC_FILE, preprocessed, classes, synthetic)
        writer = PageWriter(staging, run, ensemble, rule, synthetic)
        writer.write_scan_pages(predictions, preprocessed)
        writer.write_index(all_predictions, table, metrics)
    if inputs.reader:
        CohortChecks.from_table(table, classes).print_summary()
        _print_label_notices(predictions.label, classes)
    print(rule)
    _print_predictions(all_predictions, classes)
    _print_external_metrics(metrics)
    print(f"Predictions:  {directory / PREDICTIONS_FILE}\nReport:       {directory / REPORT_FILE}")
    if record:
        log_external_validation(run, inputs, directory, outputs)
    return all_predictions


def _warn_if_unfinished(run: TrainedRun) -> None:
    if len(run.folds) < count_planned_folds(run):
        console.print(f"The run is unfinished, so only {len(run.folds)} of its models predict.")


def _build_scan_config(run: TrainedRun, inputs: PredictionInputs) -> ScanConfig:
    """Return the run's preprocessing for `inputs`, with the training repetition time for fMRI."""
    fmri = run.config.fmri
    if "series" in run.config.model.needs:
        if (path := run.directory / GRID_FILE).exists():
            seconds = json.loads(path.read_bytes())["repetition_time"]
        else:
            seconds = read_format1_repetition_time(run.folds[0])
        fmri = replace(fmri, training_repetition_time=seconds if seconds > 0 else None)
    reader = inputs.reader or TableReader(name="scans", path=None)
    return replace(ScanConfig.from_experiment(run.config), data=reader, fmri=fmri)


def _require_training_grid(run: TrainedRun, scans: Scans) -> None:
    if not scans.volumes:
        return
    stored = json.loads((run.directory / GRID_FILE).read_bytes())
    expected = Grid(tuple(stored["shape"]), np.array(stored["affine"]))
    if not expected.is_close_to(actual := Grid(scans.shape, scans.affine)):
        raise InputError(
            f"The run was trained on aligned scans with the grid {expected}, but these have "
            f"{actual}. Align them in the same way, or train with preprocess=affine to predict "
            "unaligned scans."
        )


def _build_warnings(
    ensemble: Ensemble, rows: pd.DataFrame, is_known: pd.Series, is_synthetic_run: bool
) -> pd.Series:
    """Return the warning text of each predicted scan, followed by its preprocessing warning."""
    prediction, is_at_chance = ensemble.prediction, ensemble.is_at_chance
    is_unconfirmed = not (ensemble.is_above_chance or is_at_chance)
    min_age, max_age = ensemble.age_range
    is_age_outside = (rows.age < min_age - 1) | (rows.age > max_age + 1)
    conditions = {
        "The scan is unlike the training scans; do not rely on the result.": prediction.unusual,
        "The model finds no evidence for any class.": not is_at_chance and prediction.abstained,
        _AT_CHANCE_MESSAGE: is_at_chance,
        "On its validation scans the model was not shown to beat chance.": is_unconfirmed,
        "The model was trained on synthetic scans.": is_synthetic_run,
        "The training run contains this scan, or another of the same subject.": is_known,
        f"The age is outside the training range, {min_age:.0f} to {max_age:.0f}.": is_age_outside,
    }
    flags = pd.DataFrame(conditions, rows.index)
    texts = [" ".join(flags.columns[row]) for row in flags.to_numpy(bool)]
    return (pd.Series(texts, rows.index) + " " + rows.warning).str.strip()


def _add_excluded_scans(predictions: pd.DataFrame, table: pd.DataFrame) -> pd.DataFrame:
    """Return a row for every scan in `table`. An excluded scan has its reason as the warning."""
    reasons = ("Not predicted: " + table.excluded + ". " + table.detail).str.strip()
    columns = ["subject", "session", "label"]
    values = predictions.drop(columns=[*columns, "fold", "abstained", "unusual"])
    joined = table[["path", *columns]].join(values)
    return joined.fillna({"predicted": "", "page": "", "warning": reasons})


def _compute_external_metrics(labeled: pd.DataFrame, classes: tuple[str, ...]) -> dict[str, float]:
    if labeled.empty:
        return {}
    metrics = classification.compute_classification_metrics(labeled, classes)
    metrics |= compute_pooled_auc(labeled, classes)
    metrics |= compute_brier_score(labeled, classes) | compute_calibration_slope(labeled, classes)
    metrics["people"] = labeled.subject.nunique()
    return {f"external/{name}": value for name, value in metrics.items()}


def _print_label_notices(labels: pd.Series, classes: tuple[str, ...]) -> None:
    if unlabeled_count := (labels == "").sum():
        console.print(
            f"{unlabeled_count} of {len(labels)} scans have no label among {', '.join(classes)}. "
            "They are predicted, and not scored."
        )
    if labels[labels != ""].nunique() == 1:
        console.print("The labeled scans are all of one class, so there is no AUC.")


def _print_predictions(table: pd.DataFrame, classes: tuple[str, ...]) -> None:
    if len(table) <= _MAX_PRINTED_SCAN_COUNT:
        for _, row in table.iterrows():
            details = ", ".join(f"{name} {row[f'p_{name}']:.0%}" for name in classes)
            if predicted := row.predicted:
                details += f"; threshold for {predicted} {row[f'threshold_{predicted}']:.0%}"
            result = f"{row.predicted or 'no predicted class'} ({details})." if row.page else ""
            print(*filter(None, [f"{row.path}:", result, row.warning]))
    elif count := (table.warning != "").sum():
        console.print(f"{count} of {len(table)} scans have a warning or were not predicted.")


def _print_external_metrics(metrics: dict[str, float]) -> None:
    values = {name.removeprefix("external/"): value for name, value in metrics.items()}
    if "auc" not in values:
        return
    print(
        f"External validation on {values['people']:.0f} subjects: AUC {values['auc']:.3f} "
        f"(95% CI {values['auc_pooled_low']:.2f}-{values['auc_pooled_high']:.2f})"
    )
    if values["coverage"] > 0:
        print(f"Sensitivity {values['sensitivity']:.3f}, specificity {values['specificity']:.3f}")
