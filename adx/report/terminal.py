"""Terminal tables, and the results table that `adx train` prints."""

from rich import box
from rich.console import Console
from rich.table import Column, Table

from adx.cohort.naming import get_cohort_name
from adx.cohort.readers.base import CohortReader
from adx.evaluation.classification import describe_thresholds
from adx.evaluation.summary import RunSummary
from adx.report.metric_tables import METRIC_TABLE_HEADER, build_metric_rows, list_result_warnings
from adx.runs.variants import ModelLabel

MAX_COLUMN_COUNT = 7
TERMINAL_WIDTH = 120


def print_results(summary: RunSummary, model: ModelLabel, reader: CohortReader) -> None:
    """Print the results table and its warnings to standard output.

    Args:
        summary: Results of the finished folds.
        model: The model with its recipe and variants.
        reader: Source of the cohort.
    """
    footer = [f"Sensitivity is the recall of {summary.classes[1]}."] * (len(summary.classes) == 2)
    if rule := describe_thresholds(summary.metrics, summary.classes):
        footer.append(rule)
    footer += [f"Note: {warning}" for warning in list_result_warnings(summary, model.name)]
    suffix = " (synthetic data: no clinical evidence)" if reader.synthetic else ""
    title = f"\n{model} on {get_cohort_name(reader)}{suffix}. Test folds, mean ± SD:"
    rows = build_metric_rows(summary, model.name)
    print_table(title, METRIC_TABLE_HEADER[:MAX_COLUMN_COUNT], rows, footer)


def print_table(title: str, header: list[str], rows: list[list[str]], footer: list[str]) -> None:
    """Print a table to standard output.

    Args:
        title: The line above the table.
        header: The column titles.
        rows: The cells of every row. Those beyond the last column are omitted.
        footer: The lines below the table.
    """
    console = Console(markup=False, highlight=False, emoji=False, width=TERMINAL_WIDTH)
    columns = [Column(text, overflow="fold") for text in header]
    table = Table(*columns, box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for row in rows:
        table.add_row(*row[: len(header)])
    console.print(title, soft_wrap=True)
    console.print(table)
    for line in footer:
        console.print(line, soft_wrap=True)
