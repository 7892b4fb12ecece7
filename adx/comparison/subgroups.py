"""Scores by age band, sex and site."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adx.cohort.identifiers import make_natural_sort_key
from adx.comparison.grouping import ConfigurationResult
from adx.comparison.loading import RunResults
from adx.evaluation.confounds import UNKNOWN_LEVEL
from adx.evaluation.statistics import Estimate

AGE_BANDS = {"under 60": 60, "60 to 69": 70, "70 to 79": 80, "80 and over": np.inf}
"""The exclusive upper bound of every band, in years."""
_METRIC_NAMES = ("test/auc_pooled", "test/sensitivity", "test/specificity")


@dataclass(frozen=True)
class Subgroup:
    """The test scans at one level of a variable, with all folds pooled.

    The visits of one subject may lie in two age bands.

    Attributes:
        variable: `Age`, `Sex` or `Site`.
        name: The level of `variable`.
        subject_counts: For every row, the number of subjects by class name.
        scores: For every row, its AUC, sensitivity and specificity, by metric name.
    """

    variable: str
    name: str
    subject_counts: dict[ConfigurationResult, dict[str, int]]
    scores: dict[ConfigurationResult, Mapping[str, Estimate | None]]


def compute_subgroups(rows: Sequence[ConfigurationResult]) -> list[Subgroup]:
    """Return the subgroups of every variable that has more than one level among `rows`."""
    levels = {item: _get_levels(item.run) for row in rows for item in row.replicates if item.run}
    subgroups = []
    for variable in ("Age", "Sex", "Site"):
        names = {name for by_variable in levels.values() for name in by_variable[variable].tolist()}
        for name in sorted(names, key=_get_sort_key) if len(names) > 1 else ():
            subgroups.append(group := Subgroup(variable, name, {}, {}))
            for row in rows:
                replicates = [
                    replace(item, test=item.test[levels[item][variable] == name].pool_folds())
                    for item in row.replicates
                ]
                subset = replace(row, replicates=replicates)
                group.subject_counts[row] = _count_subjects_by_class(subset)
                group.scores[row] = subset.estimate_metrics(_METRIC_NAMES)
    return subgroups


def _get_levels(run: RunResults) -> dict[str, NDArray]:
    """Return the level of every test scan, by variable."""
    scans = run.scans.reindex(pd.MultiIndex.from_frame(run.test[["subject", "session"]]))
    band = np.searchsorted([*AGE_BANDS.values()], scans.age, side="right")  # NaN sorts last.
    sex, site = (scans[name].to_numpy(object, na_value="") for name in ("sex", "site"))
    return {
        "Age": np.array([*AGE_BANDS, UNKNOWN_LEVEL])[band],
        "Sex": np.where(sex == "", UNKNOWN_LEVEL, sex),
        "Site": np.where(site == "", UNKNOWN_LEVEL, site),
    }


def _get_sort_key(name: str) -> tuple[bool, bool, str]:
    return name == UNKNOWN_LEVEL, name != next(iter(AGE_BANDS)), make_natural_sort_key(name)


def _count_subjects_by_class(row: ConfigurationResult) -> dict[str, int]:
    classes = row.runs[0].classes
    is_tested = np.zeros((len(classes), row.replicates[0].test.total_subject_count), bool)
    for replicate in row.replicates:
        is_tested[replicate.test.label, replicate.test.subject_index] = True
    return dict(zip(classes, is_tested.sum(axis=1).tolist(), strict=True))
