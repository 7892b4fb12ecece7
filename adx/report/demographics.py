"""Demographics and exclusion tables of a cohort, for the macros in `templates/cohort.html`."""

from collections.abc import Sequence

import pandas as pd

from adx.cohort.schema import select_included_scans


def build_demographics_table(
    cohort: pd.DataFrame, classes: Sequence[str]
) -> list[dict[str, object]]:
    """Describe the included scans of every class. A subject counts once, by their first scan in it.

    Args:
        cohort: Cohort table, including the excluded scans.
        classes: Class names, in row order.
    """
    rows = []
    for label in classes:
        scans = select_included_scans(cohort).query("label == @label")
        subjects = scans.sort_values(["day", "age"]).drop_duplicates("subject")
        ages, sexes = subjects.age.dropna(), subjects.sex[subjects.sex != ""]
        suffix = f" ± {ages.std():.1f} ({ages.min():.0f} to {ages.max():.0f})" * (len(ages) > 1)
        row = {"label": label, "subject_count": len(subjects), "scan_count": len(scans)}
        row["age"] = f"{ages.mean():.1f}{suffix}" if len(ages) else "unknown"
        row["female"] = f"{(sexes == 'F').mean():.0%}" if len(sexes) else "unknown"
        row["site_count"] = scans.site[scans.site != ""].nunique() or "unknown"
        rows.append(row)
    return rows


def build_exclusions_table(cohort: pd.DataFrame) -> list[dict[str, object]]:
    """Count the scans and subjects per exclusion reason, in descending order of scan count."""
    groups = cohort[cohort.excluded != ""].groupby("excluded").subject
    counts = groups.agg(scan_count="size", subject_count="nunique").reset_index(names="reason")
    return counts.sort_values("scan_count", ascending=False, kind="stable").to_dict("records")
