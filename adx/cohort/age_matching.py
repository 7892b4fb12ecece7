"""Age matching (`data.match_age`), which removes age as a confound of the class label."""

import numpy as np
import pandas as pd

from adx.cohort.schema import exclude_scans, select_first_visits

MAX_AGE_GAP_YEARS = 3
REASON_NO_AGE_MATCH = "no age match"


def match_by_age(table: pd.DataFrame) -> pd.DataFrame:
    """Exclude each subject who lacks an age-matched subject in every other class.

    Subjects are matched on the label and age of their first included visit. Each class is matched
    to the smallest class.
    """
    subjects = select_first_visits(table).query("label != ''")
    class_ages = sorted((rows.age.dropna() for _, rows in subjects.groupby("label")), key=len)
    if len(class_ages) < 2:
        return table
    pairings = [_pair_subjects(class_ages[0], ages) for ages in class_ages[1:]]
    matches = pd.concat(pairings, axis=1).dropna()
    unmatched = subjects.index.difference([*matches.index, *matches.to_numpy().flat])
    return exclude_scans(table, table.subject.isin(unmatched), REASON_NO_AGE_MATCH)


def _pair_subjects(ages: pd.Series, other_ages: pd.Series) -> pd.Series:
    """Return the matched subject of `other_ages` for each subject of `ages` that has one.

    A maximum matching is often biased toward one class being older. The cost of an unpaired
    subject is therefore lowered until the summed age gap is within chance.
    """
    from scipy.optimize import linear_sum_assignment

    gaps = (ages.to_numpy()[:, None] - other_ages.to_numpy()).round(6)
    for unpaired_cost in (MAX_AGE_GAP_YEARS**2 * len(ages) + 1, 16, 4, 1, 0.25):
        is_allowed = (np.abs(gaps) <= MAX_AGE_GAP_YEARS) & (gaps**2 < unpaired_cost)
        rows, columns = linear_sum_assignment(np.where(is_allowed, gaps**2, unpaired_cost))
        is_paired = is_allowed[rows, columns]
        bias = abs(gaps[rows, columns][is_paired].sum())
        if bias <= MAX_AGE_GAP_YEARS * max(np.sqrt(is_paired.sum()), 4):
            break
    return pd.Series(other_ages.index[columns], ages.index[rows])[is_paired]
