"""Paired tests of every row against the best row and the baselines."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import comb

import numpy as np

from adx.comparison.grouping import ConfigurationResult, Replicate
from adx.evaluation.statistics import Estimate, adjust_p_values_holm

BEST = "best"
MAJORITY = "majority"
TESTED_REFERENCES = ("age", MAJORITY)


@dataclass(frozen=True)
class PairedTest:
    """The mean AUC over folds of `row` minus that of `other`, on their shared splits and subjects.

    Folds are not pooled, because that would penalize a model with offsets between its folds.

    Attributes:
        difference: None if the rows cannot be paired; see `unpaired_reason`.
        unpaired_subject_count: The number of subjects tested by only one of the two rows.
        adjusted_p_value: Adjusted by Holm's method; set by `run_paired_tests`.
        undersampled_rows: The rows with too few runs. If any, `p_value` and `interval` are NaN.
    """

    row: ConfigurationResult
    other: ConfigurationResult
    difference: Estimate | None = None
    unpaired_reason: str = ""
    split_count: int = 0
    subject_count: int = 0
    unpaired_subject_count: int = 0
    p_value: float = np.nan
    adjusted_p_value: float = np.nan
    undersampled_rows: tuple[ConfigurationResult, ...] = ()

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `difference`, which must not be None."""
        assert self.difference
        if self.undersampled_rows:
            return np.nan, np.nan
        value, margin = self.difference.value, self.difference.compute_margin()
        return max(value - margin, -1), min(value + margin, 1)

    @property
    def pair(self) -> frozenset[ConfigurationResult]:
        """The two rows, without order."""
        return frozenset([self.row, self.other])


@dataclass(frozen=True)
class PairedTestFamily:
    """The paired tests of a study.

    Attributes:
        by_configuration: The tests of every row by comparator: `BEST`, the model name of a
            baseline, or the title of a reference.
        family_size: The number of tests that Holm's correction accounts for.
    """

    by_configuration: dict[ConfigurationResult, dict[str, PairedTest]]
    family_size: int

    @property
    def unique_tests(self) -> list[PairedTest]:
        """The first test of every unordered pair of rows."""
        by_pair: dict[frozenset[ConfigurationResult], PairedTest] = {}
        for tests in self.by_configuration.values():
            for test in tests.values():
                by_pair.setdefault(test.pair, test)
        return list(by_pair.values())


def run_paired_test(row: ConfigurationResult, other: ConfigurationResult) -> PairedTest:
    """Test the difference in AUC between two rows of one study.

    Args:
        row: The minuend.
        other: The subtrahend.
    """
    if not (splits := row.splits & other.splits):
        return PairedTest(row, other, unpaired_reason="different splits")
    masks = row.get_tested_subjects(splits), other.get_tested_subjects(splits)
    is_shared, unpaired_count = masks[0] & masks[1], int((masks[0] ^ masks[1]).sum())
    test = PairedTest(row, other, None, "", len(splits), int(is_shared.sum()), unpaired_count)

    def estimate_auc(replicate: Replicate) -> Estimate | None:
        return replicate.test[is_shared[replicate.test.subject_index]].estimate_auc()

    first, second = (side.estimate_metric(estimate_auc, splits) for side in (row, other))
    if not (first and second and min(first.subject_count, second.subject_count) > 1):
        return replace(test, unpaired_reason="too few subjects in common")
    difference = first - second
    undersampled_rows = tuple(side for side in (row, other) if side.needs_more_runs(splits))
    # Without signal every seed has a true AUC of 0.5, so one run can be tested against chance.
    if undersampled_rows and not (other.model == MAJORITY and not other.runs):
        return replace(test, difference=difference, undersampled_rows=undersampled_rows)
    return replace(test, difference=difference, p_value=difference.compute_p_value())


def run_paired_tests(rows: Sequence[ConfigurationResult]) -> PairedTestFamily:
    """Test ranked `rows` against the first, every baseline's best row, age alone and the majority.

    The validation subjects of one fold are test subjects of another, so the choice of comparators
    depends on the test scores. The correction therefore accounts for every pair of rows.
    """
    candidates = [row for row in rows if not row.unranked_reason]
    comparators = {BEST: candidates[0]} if candidates else {}
    for row in candidates:
        if row.is_baseline:
            comparators.setdefault(row.model, row)
    reference_names = select_reference_baselines(rows)
    by_row = {}
    for row in rows:
        references = filter(None, map(row.get_reference_result, reference_names))
        others = {key: other for key, other in comparators.items() if other is not row}
        others |= {reference.label: reference for reference in references}
        by_row[row] = {key: run_paired_test(row, other) for key, other in others.items()}
    family = PairedTestFamily(by_row, comb(len(rows), 2) + len(rows) * len(reference_names))
    p_values = {test.pair: test.p_value for test in family.unique_tests}
    adjusted_values = adjust_p_values_holm(list(p_values.values()), family.family_size)
    adjusted_by_pair = dict(zip(p_values, adjusted_values.tolist(), strict=True))
    for tests in by_row.values():
        for key, test in tests.items():
            tests[key] = replace(test, adjusted_p_value=adjusted_by_pair[test.pair])
    return family


def select_reference_baselines(rows: Sequence[ConfigurationResult]) -> list[str]:
    """Return the references to test against, except those that a baseline row already covers."""
    splits = frozenset().union(*(row.splits for row in rows))
    available_names = {name for row in rows for name in row.replicates[0].references}
    covered_names = {row.model for row in rows if row.is_baseline and row.splits == splits}
    return [name for name in TESTED_REFERENCES if name in available_names - covered_names]
