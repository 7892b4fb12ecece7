"""Terminal summaries of a cohort's included scans, exclusions and warnings."""

from collections.abc import Sequence

import pandas as pd

from adx.cohort.scan_warnings import group_warnings
from adx.cohort.schema import select_first_visits, select_included_scans

MAX_FILES_PER_REASON = 5
MAX_WARNING_LINE_COUNT = 12


def format_cohort_summary(table: pd.DataFrame, classes: Sequence[str]) -> str:
    """Return the counts of included scans and subjects, then the exclusions and warnings.

    Args:
        table: A cohort table.
        classes: The classes to count subjects for, by the label of their first included visit.
    """
    counts = select_first_visits(table).label.value_counts()
    class_counts = ", ".join(f"{counts.get(name, 0)} {name}" for name in classes) or "no class"
    scan_counts = f"{len(select_included_scans(table))} of {len(table)} scans"
    heading = f"Included {scan_counts}, from {counts.sum()} subjects ({class_counts})."
    return "\n".join([heading, *format_exclusion_lines(table), *format_warning_lines(table)])


def format_exclusion_lines(table: pd.DataFrame) -> list[str]:
    """Return each exclusion reason with its count and invalid files, by descending count."""
    lines = []
    for reason, count in table.excluded[table.excluded != ""].value_counts().items():
        invalid = table[(table.excluded == reason) & (table.detail != "")]
        listed = invalid[:MAX_FILES_PER_REASON]
        lines += [f"  Excluded {count}: {reason}"]
        lines += [f"    {row.path}: {row.detail}" for row in listed.itertuples()]
        lines += [f"    and {len(invalid) - len(listed)} more"] * (len(invalid) > len(listed))
    return lines


def format_warning_lines(table: pd.DataFrame) -> list[str]:
    """Return a line per distinct warning about included scans, with its count and an example."""
    groups = group_warnings(table)
    lines = [
        f"  Warning for {len(group.scans)} of the scans, such as {group.scans.path.iloc[0]}: "
        f"{group.text}"
        for group in groups[:MAX_WARNING_LINE_COUNT]
    ]
    omitted_count = len(groups) - len(lines)
    return lines + [f"  and {omitted_count} rarer warnings, in qc.html"] * (omitted_count > 0)
