"""The participant flow diagram, from the listed scans to the tested subjects."""

import pandas as pd
from markupsafe import Markup

from adx.cohort.schema import select_included_scans
from adx.report.demographics import build_exclusions_table
from adx.report.flow_figure import plot_participant_flow
from adx.report.html import render_template
from adx.report.sections.base import ReportContext
from adx.runs import results
from adx.tabular.csv_io import read_table

_VISIT_KEY = ["subject", "session"]


def render_flow_section(context: ReportContext) -> Markup:
    """Return the scan and subject counts of every stage, and the exclusions between stages."""
    all_scans, classes = context.cohort.table, context.cohort.classes
    splits = read_table(context.directory / results.SPLITS_FILE)
    # Duplicates of a visit have the same session. Only the assigned scan was preprocessed.
    is_preprocessed = (all_scans.excluded == "") | (all_scans.detail != "")
    sorted_scans = pd.concat([all_scans[is_preprocessed], all_scans[~is_preprocessed]])
    split_scans = _select_visits(sorted_scans, splits).drop_duplicates(_VISIT_KEY)
    scans = select_included_scans(all_scans)
    test_scans = _select_visits(scans, context.summary.tables[results.PREDICTIONS_FILE])

    is_pending = scans.subject.isin(splits.subject[splits.role == "test"])
    reasons = is_pending.map({True: "their fold has not run", False: "in no test set of cv.file"})
    stages = [
        _summarize_stage("Listed", all_scans, split_scans, ()),
        _summarize_stage("Labeled and assigned to folds", split_scans, scans, classes),
        _summarize_stage("Included", scans.assign(excluded=reasons), test_scans, classes),
        _summarize_stage("Tested", test_scans, test_scans, classes),
    ]
    if context.exports_figures:
        context.export_figure("flow", *plot_participant_flow(stages))
    return render_template("flow.html", stages=stages)


def _select_visits(scans: pd.DataFrame, visits: pd.DataFrame) -> pd.DataFrame:
    return scans[scans.set_index(_VISIT_KEY).index.isin(visits.set_index(_VISIT_KEY).index)]


def _summarize_stage(
    title: str, scans: pd.DataFrame, next_scans: pd.DataFrame, classes: tuple[str, ...]
) -> dict[str, object]:
    labels = scans.sort_index().drop_duplicates("subject").label
    return {
        "title": title,
        "scan_count": (scans.path != "").sum(),
        "missing_image_count": (scans.path == "").sum(),
        "subject_count": len(labels),
        "class_counts": {name: (labels == name).sum() for name in classes},
        "exclusions": build_exclusions_table(scans.drop(next_scans.index, errors="ignore")),
        "excluded_subject_count": len(labels) - next_scans.subject.nunique(),
    }
