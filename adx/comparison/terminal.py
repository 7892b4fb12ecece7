"""The summary of a comparison that `adx compare` prints."""

from collections.abc import Sequence

from adx.comparison.export import SYNTHETIC_NOTICE, collapse_whitespace
from adx.comparison.paired_tests import BEST, PairedTest
from adx.comparison.results import ALL_ROWS, ComparisonResult
from adx.comparison.tables import build_results_table, format_estimate, format_p_value
from adx.report.terminal import print_table

MAX_ROW_COUNT = 12
COLUMN_COUNT = 6


def print_study(result: ComparisonResult, notes: Sequence[str]) -> None:
    """Print the top rows and the nested estimate of a study to standard output.

    Args:
        result: The results of the study.
        notes: Warnings to print below the table.
    """
    study, table = result.study, build_results_table(result)
    rows, configuration_count = [], len(study.configurations)
    for row, cells in zip(study.configurations[:MAX_ROW_COUNT], table.rows, strict=False):
        test = _format_test(result.tests.by_configuration[row].get(BEST))
        rows.append([*map(collapse_whitespace, cells[:COLUMN_COUNT]), test])
    if configuration_count > MAX_ROW_COUNT:
        rows.append(["", f"and {configuration_count - MAX_ROW_COUNT} more"])
    rows += [list(cells[:COLUMN_COUNT]) for cells in table.rows[configuration_count:]]
    footer = []
    if nested := result.nested_estimates.get(ALL_ROWS):
        name = collapse_whitespace(study.format_short_name(nested.candidates[0]))
        footer.append(
            f"Nested estimate for selecting the best of {len(nested.candidates)} rows: "
            f"{format_estimate(nested.estimate)}, against {nested.top_ranked_auc:.3f} for {name} "
            "on the same subjects and splits.\nQuote the nested one if you pick a row here."
        )
    footer += [*(f"Note: {collapse_whitespace(note)}" for note in notes), ""]
    title = collapse_whitespace(f"{study.title}. {SYNTHETIC_NOTICE * study.synthetic}")
    print_table(title, [*table.header[:COLUMN_COUNT], "Against row 1, corrected p"], rows, footer)


def _format_test(test: PairedTest | None) -> str:
    if test and test.difference:
        return f"{test.difference.value:+.3f}, {format_p_value(test.adjusted_p_value)}"
    return f"not paired: {test.unpaired_reason}" if test else ""
