"""The tables of a study as unescaped text, independent of the output format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from adx.comparison import config_diff
from adx.comparison.grouping import ConfigurationResult, Study
from adx.comparison.renaming import format_figure_label
from adx.comparison.results import ComparisonResult
from adx.evaluation.prediction_arrays import PredictionArrays
from adx.evaluation.statistics import Estimate
from adx.report.metric_tables import UNDEFINED

_SCORE_TITLES = {
    "test/auc": "AUC",
    "test/auc_pooled": "Pooled AUC",
    "test/accuracy": "Accuracy",
    "test/balanced_accuracy": "Balanced accuracy",
    "test/sensitivity": "Sensitivity",
    "test/specificity": "Specificity",
}
_CLASS_ESTIMATORS = (
    PredictionArrays.estimate_accuracy,
    PredictionArrays.estimate_sensitivity,
    PredictionArrays.estimate_specificity,
)


@dataclass(frozen=True)
class TextTable:
    """A table of strings. The first `text_column_count` columns are text, the others numeric."""

    title: str
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    text_column_count: int = 2

    @property
    def numeric_column_count(self) -> int:
        """The number of columns after the text columns."""
        return len(self.header) - self.text_column_count


def format_estimate(estimate: Estimate | None) -> str:
    """Return a score and its 95% interval."""
    if estimate is None:
        return UNDEFINED
    low, high = estimate.compute_interval()
    return f"{estimate.value:.3f}" + (f" ({low:.2f}-{high:.2f})" if np.isfinite(low) else "")


def format_p_value(p_value: float) -> str:
    """Return a p-value with three decimals; NaN stands for a test with too few runs."""
    if np.isnan(p_value):
        return "needs seeds"
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def build_study_tables(result: ComparisonResult) -> list[TextTable]:
    """Return the non-empty tables of a study, starting with the results table."""
    tables = [build_results_table(result), _build_nested_table(result), _build_test_table(result)]
    tables += [_build_class_table(result.study), *_build_subgroup_tables(result)]
    tables += [_build_extra_metric_table(result), _build_implied_setting_table(result.study)]
    return [table for table in tables if table.rows]


def build_results_table(result: ComparisonResult) -> TextTable:
    """Return the scores of every configuration, followed by those of the references."""
    study, rows = result.study, []
    for row in [*study.configurations, *result.references]:
        cells = ["", row.label, str(row.get_tested_subjects().sum()), "", ""]
        if row.runs:
            cells[0] = str(study.get_row_number(row))
            cells[3:] = str(len(row.runs)), f"{row.validation_auc:.3f}"
        rows.append(cells + [format_estimate(result.scores[row][name]) for name in _SCORE_TITLES])
    caption = (
        "Ranked by validation AUC. The other scores are means over the test folds and a row's "
        "runs; the pooled AUC takes a run's folds together. "
        "The 95% intervals are for the trained models' true score. They account for the sample of "
        "subjects, for overlapping training sets, and for the variance between a row's runs. "
    )
    if len(study.classes) == 2:
        caption += f"Sensitivity is the recall of {study.classes[1]}."
    else:
        caption += "AUC, sensitivity and specificity are one-vs-rest means over the classes."
    if result.references:
        caption += " Rows without a number use no image, on the folds of row 1."
    header = ["#", "Configuration", "Subjects", "Runs", "Validation AUC", *_SCORE_TITLES.values()]
    return TextTable("Results", caption, header, rows)


def _build_nested_table(result: ComparisonResult) -> TextTable:
    rows, bias = [], 0.0
    for name, nested in result.nested_estimates.items():
        counts = nested.selection_counts
        frequencies = ", ".join(
            f"{result.study.format_short_name(row)} {counts[row] / sum(counts.values()):.0%}"
            for row in sorted(counts, key=lambda row: -counts[row])[:3]
            if counts[row]
        )
        cells = [f"{name} ({len(nested.candidates)})", frequencies, str(nested.subject_count)]
        aucs = [f"{auc:.3f}" for auc in (nested.top_ranked_auc, nested.max_auc)]
        rows.append([*cells, format_estimate(nested.estimate), *aucs])
        bias = max(bias, round(nested.max_auc, 3) - round(nested.estimate.value, 3))
    conclusion = "Here neither exceeds its nested estimate."
    if bias > 0:
        conclusion = f"Here the highest score exceeds its nested estimate by up to {bias:.3f}."
    return TextTable(
        "Model selection",
        "Mean test AUC over folds, on the splits and the subjects that all candidates have. "
        "For the nested estimate, each fold selects a row using only that fold's validation "
        "subjects: quote it if you picked a row from this comparison. The last two columns are "
        "not independent of the selection: the ranking uses the validation subjects of all folds, "
        "who are test subjects in other folds, and the highest score is selected on the test set "
        f"itself. {conclusion}",
        ["Candidates", "Selection frequency", "Subjects", "Nested AUC", "Top-ranked", "Highest"],
        rows,
    )


def _build_test_table(result: ComparisonResult) -> TextTable:
    study, rows = result.study, []
    for test in result.tests.unique_tests:
        other = study.format_short_name(test.other) if test.other.runs else test.other.label
        cells = ["", "", "", f"not paired: {test.unpaired_reason}", "", ""]
        if test.difference:
            counts = test.split_count, test.subject_count, test.unpaired_subject_count
            low, high = test.interval
            interval = "" if test.undersampled_rows else f" ({low:+.2f} to {high:+.2f})"
            p_values = map(format_p_value, (test.p_value, test.adjusted_p_value))
            cells = [*map(str, counts), f"{test.difference.value:+.3f}{interval}", *p_values]
        rows.append([study.format_short_name(test.row), other, *cells])
    return TextTable(
        "Paired tests",
        "Differences in mean AUC over folds from the best row and the baselines, on the splits and "
        "the subjects that both have. Unpaired subjects were tested by only one of the two. The "
        f"last column is corrected by Holm's method for all {result.tests.family_size} comparisons "
        "that any ranking could have produced; the 95% intervals are not corrected for that. "
        "Tests and intervals account for overlapping training sets and the variance between runs.",
        ["Row", "Against", "Splits", "Subjects", "Unpaired", "Difference", "p", "Corrected p"],
        rows,
    )


def _build_class_table(study: Study) -> TextTable:
    """Return the one-vs-rest scores of every class; no rows for a binary task."""

    def format_scores(row: ConfigurationResult, label: int) -> str:
        def format_score(estimate: Callable[[PredictionArrays, int], Estimate | None]) -> str:
            score = row.estimate_metric(lambda item: estimate(item.test.pool_folds(), label))
            return f"{score.value:.2f}" if score else UNDEFINED

        return " / ".join(map(format_score, _CLASS_ESTIMATORS))

    rows = [
        [
            format_figure_label(row, study),
            *(format_scores(row, i) for i in range(len(study.classes))),
        ]
        for row in (study.configurations if len(study.classes) > 2 else ())
    ]
    caption = "Accuracy / sensitivity / specificity of each class against the rest, folds pooled."
    header = ["Configuration", *study.classes]
    return TextTable("Scores by class", caption, header, rows, text_column_count=1)


def _build_subgroup_tables(result: ComparisonResult) -> list[TextTable]:
    study, auc_rows, recall_rows = result.study, [], []
    for group in result.subgroups:
        counts = " / ".join(map(str, group.subject_counts[study.configurations[0]].values()))
        auc_rows.append([group.variable, group.name, counts])
        recall_rows.append([group.variable, group.name, counts])
        for scores in (group.scores[row] for row in study.top_configurations):
            auc_rows[-1].append(format_estimate(scores["test/auc_pooled"]))
            rates = scores["test/sensitivity"], scores["test/specificity"]
            texts = [f"{rate.value:.2f}" if rate else UNDEFINED for rate in rates]
            recall_rows[-1].append(" / ".join(texts))
    header = ["By", "Group", "Subjects", *map(study.format_short_name, study.top_configurations)]
    auc_caption = (
        f"Subject counts are those of row 1, as {' / '.join(study.classes)}. A group that lacks a "
        "class has no AUC. The values are descriptive: no group is tested against another."
    )
    if len(study.top_configurations) < len(study.configurations):
        auc_caption += " comparison-groups.csv has every row."
    caption = "All folds are pooled, each model with its fitted threshold."
    return [
        TextTable("Pooled AUC by age, sex and site", auc_caption, header, auc_rows),
        TextTable("Sensitivity / specificity by age, sex and site", caption, header, recall_rows),
    ]


def _build_extra_metric_table(result: ComparisonResult) -> TextTable:
    columns = [result.extra_metrics[row] for row in result.study.top_configurations]
    names = sorted({name for column in columns for name in column if not name.startswith("test/")})
    header = ["Metric", *map(result.study.format_short_name, result.study.top_configurations)]
    rows = [[name, *(_format_number(column.get(name)) for column in columns)] for name in names]
    caption = "Means over folds and runs."
    return TextTable("Explanations and other metrics", caption, header, rows, text_column_count=1)


def _build_implied_setting_table(study: Study) -> TextTable:
    rows = study.top_configurations
    configs = [config_diff.flatten_run_config(row.runs[0].config) for row in rows]
    cells = [
        [key, *(config_diff.format_override_value(config.get(key, "")) for config in configs)]
        for key in config_diff.find_implied_settings(configs, [row.settings for row in rows])
    ]
    caption = (
        "These follow from a row's choice of model, trainer or preprocessing, and so are not in "
        "its name. A model without a network ignores the trainer settings."
    )
    header = ["Setting", *map(study.format_short_name, rows)]
    return TextTable("Other settings that differ", caption, header, cells, text_column_count=1)


def _format_number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.0f}" if abs(value) >= 100 else f"{value:.3g}"
