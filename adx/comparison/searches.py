"""Warnings that tell a search's unbiased row from rows that reuse the settings that it selected."""

from collections.abc import Callable, Iterator, Sequence

from adx.comparison.config_diff import flatten_run_config, format_override_value
from adx.comparison.grouping import ConfigurationResult
from adx.runs.metadata import SEARCH_KEY
from adx.runs.search_metadata import get_fold_settings


def generate_search_warnings(
    rows: Sequence[ConfigurationResult], format_rows: Callable[[Sequence[ConfigurationResult]], str]
) -> Iterator[str]:
    """Yield the warnings about searches.

    Args:
        rows: The rows of one study.
        format_rows: Returns the names of some rows.
    """
    if not (searches := [row for row in rows if SEARCH_KEY in row.runs[0].config]):
        return
    yield (
        f"Searched within each fold: {format_rows(searches)}. No test subject affected a fold's "
        "settings, so the test scores are free of selection bias. The validation AUC is the best "
        "of many trials: it is optimistic, and favors a search in the ranking."
    )
    if subset := [row for row in rows if any(_reuses_selection(row, item) for item in searches)]:
        yield (
            f"A search on these subjects selected the settings of {format_rows(subset)}. If you "
            "took them from it, their test scores are optimistic, and so is a nested estimate "
            "that includes them. Quote the search's row instead."
        )


def _reuses_selection(row: ConfigurationResult, search: ConfigurationResult) -> bool:
    """Return whether `row` fixes the values that any fold of `search` selected."""
    if SEARCH_KEY in row.runs[0].config or row.model != search.model:
        return False
    values = flatten_run_config(row.runs[0].config)
    return any(
        all(
            values.get(key) in (value, format_override_value(value))
            for key, value in settings.items()
        )
        for run in search.runs
        for settings in get_fold_settings(run.config).values()
    )
