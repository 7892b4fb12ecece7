"""`report.html`: the results and explanations of one cross-validation."""

import shutil
from pathlib import Path

from adx.cohort.assemble import Cohort
from adx.cohort.naming import get_cohort_name
from adx.cohort.readers.base import CohortReader
from adx.evaluation import classification
from adx.evaluation.prediction_arrays import PredictionArrays
from adx.evaluation.summary import RunSummary
from adx.imaging.atlas import Atlas
from adx.report import figures, metric_tables
from adx.report.demographics import build_demographics_table
from adx.report.figure_export import EXPORT_SUFFIXES
from adx.report.html import write_page
from adx.report.sections import cohort_flow, examples, methods_text, prototypes, regions, relevance
from adx.report.sections.base import ReportContext
from adx.report.sections.cohort_checks import CohortChecks
from adx.runs import results
from adx.runs.metadata import CONFIG_FILE, read_run_metadata
from adx.runs.variants import ModelLabel
from adx.tabular.csv_io import read_table

SECTION_RENDERERS = (
    relevance.render_relevance_section,
    prototypes.render_prototypes_section,
    regions.render_regions_section,
    examples.render_examples_section,
)
"""The explanation sections. A renderer returns None if the folds lack its input files."""


def write_report(
    run_directory: Path,
    summary: RunSummary,
    cohort: Cohort,
    atlas: Atlas | None,
    model: str,
    reader: CohortReader,
    *,
    export_figures: bool = True,
) -> None:
    """Write `report.html`, and its figures as separate files.

    Args:
        run_directory: Output directory, which must contain `config.yaml` and `splits.csv`.
        summary: Results of the finished folds.
        cohort: All scans, including the excluded ones.
        atlas: None if the scans' mapping to the template is unknown.
        model: Name of the model.
        reader: Source of the cohort.
        export_figures: Whether to write every figure to `figures/` as SVG, PDF and CSV.
    """
    context = ReportContext(run_directory, summary, cohort, atlas, reader.synthetic, export_figures)
    metadata = read_run_metadata(run_directory)
    label = ModelLabel.from_config(metadata)
    edits, classes = metadata.get("edited", []), cohort.classes
    predictions = summary.tables[results.PREDICTIONS_FILE]
    age_predictions = summary.tables[results.REFERENCE_PREDICTIONS_FILE].query("reference == 'age'")
    roc_figure = figures.plot_roc_curves(predictions, age_predictions, classes, str(label))
    curves = {fold.index: table for fold in summary.folds if (table := fold.read_curves()).size}
    pooled_arrays = PredictionArrays.from_pooled_table(predictions, classes)
    splits = read_table(run_directory / results.SPLITS_FILE)
    warnings = metric_tables.list_result_warnings(summary, model)
    write_page(
        run_directory / results.REPORT_FILE,
        "report.html",
        model=label,
        data=get_cohort_name(reader),
        synthetic=reader.synthetic,
        cohort=cohort,
        demographics=build_demographics_table(cohort.table, classes),
        flow=cohort_flow.render_flow_section(context),
        cohort_checks=CohortChecks.from_table(cohort.table, classes, splits),
        methods=methods_text.render_methods_section(context),
        edits=edits,
        subject_count=predictions.subject.nunique(),
        header=metric_tables.METRIC_TABLE_HEADER,
        rows=metric_tables.build_metric_rows(summary, str(label)),
        warnings=metric_tables.format_edit_notice(edits) + warnings,
        confusion=pooled_arrays.compute_confusion_matrix().tolist(),
        decision_rule=classification.describe_thresholds(summary.metrics, classes),
        calibration=metric_tables.build_calibration_rows(summary.metrics),
        by_class=classification.compute_class_metrics(predictions, classes).to_dict("records"),
        folds={fold.index: fold.read_metrics() for fold in summary.folds},
        roc=context.save_figure("roc", roc_figure),
        curves=curves and context.save_figure("curves", figures.plot_training_curves(curves)),
        exhibits={fold.index: items for fold in summary.folds if (items := fold.read_exhibits())},
        sections=[html for renderer in SECTION_RENDERERS if (html := renderer(context))],
        explanation_metrics=metric_tables.build_explanation_rows(summary.metrics),
        config=(run_directory / CONFIG_FILE).read_text(encoding="utf-8"),
    )
    if export_figures:
        _copy_fold_exhibits(summary, run_directory / results.FIGURES_DIRECTORY)


def _copy_fold_exhibits(summary: RunSummary, figures_directory: Path) -> None:
    """Copy the exhibits that the folds have exported. Drawing them again would need the models."""
    for fold in summary.folds:
        for path in fold.directory.glob(f"{results.EXHIBITS_DIRECTORY}/*"):
            if path.suffix in EXPORT_SUFFIXES:
                shutil.copyfile(path, figures_directory / f"{fold.directory.name}_{path.name}")
