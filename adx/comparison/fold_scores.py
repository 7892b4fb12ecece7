"""Per-fold metrics, and tables of their means and standard deviations as papers report them."""

from collections.abc import Mapping, Sequence

import pandas as pd

from adx.cohort.identifiers import make_natural_sort_key
from adx.comparison.grouping import ConfigurationResult, Study
from adx.comparison.renaming import format_figure_label
from adx.comparison.tables import TextTable
from adx.report.metric_tables import UNDEFINED
from adx.runs.reader import RunReader

type FoldMetrics = Mapping[ConfigurationResult, pd.DataFrame]
"""For every row, a table with the columns `run` and `fold`, and one for each metric."""

SCORE_TITLES = {
    "test/accuracy": "Accuracy",
    "test/balanced_accuracy": "Balanced accuracy",
    "test/sensitivity": "Sensitivity",
    "test/specificity": "Specificity",
    "test/f1": "F1",
    "test/auc": "AUC",
}


def read_fold_metrics(study: Study) -> FoldMetrics:
    """Return the verified metrics of the rows that have folds, ordered by model name."""
    tables = {}
    for row in sorted(study.configurations, key=lambda row: make_natural_sort_key(row.model)):
        readers = [RunReader(item.run.directory) for item in row.replicates if item.run]
        records = [
            {"run": reader.directory.name, "fold": fold.index, **metrics}
            for reader in readers
            for fold, metrics in zip(reader.folds, reader.read_fold_metrics(), strict=True)
        ]
        if records:
            tables[row] = pd.DataFrame(records)
    return tables


def build_mean_rows(
    study: Study, metrics: FoldMetrics, decimals: Mapping[str, int]
) -> list[Sequence[str]]:
    """Return each row's label, fold count, and the mean and standard deviation of every metric.

    Args:
        study: Supplies the labels.
        metrics: The rows to include.
        decimals: The number of decimals by metric name, in column order.
    """
    return [
        [format_figure_label(row, study), str(len(table))]
        + [_format_mean_and_std(table.get(name), count) for name, count in decimals.items()]
        for row, table in metrics.items()
    ]


def build_fold_score_table(study: Study, metrics: FoldMetrics) -> TextTable:
    """Return the classification scores of the rows in `metrics`, as mean ± standard deviation."""
    caption = (
        "Mean ± standard deviation over the test folds of a row's runs. The folds share training "
        "subjects, so the standard deviation gives no confidence interval. "
    )
    is_binary = len(study.classes) == 2
    caption += f"F1 is that of {study.classes[1]}." if is_binary else "F1 is the macro average."
    header = ["Configuration", "Folds", *SCORE_TITLES.values()]
    rows = build_mean_rows(study, metrics, dict.fromkeys(SCORE_TITLES, 3))
    return TextTable("Scores over folds", caption, header, rows, text_column_count=1)


def _format_mean_and_std(values: pd.Series | None, decimals: int) -> str:
    if values is None:
        return UNDEFINED
    mean = f"{values.mean():.{decimals}f}"
    return f"{mean} ± {values.std():.{decimals}f}" if values.count() > 1 else mean
