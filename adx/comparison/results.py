"""The computed results of a study, and the warnings derived from them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from adx.comparison import grouping, paired_tests
from adx.comparison.grouping import METRIC_FUNCTIONS, ConfigurationResult, Study
from adx.comparison.nested import NestedEstimate, compute_nested_estimate
from adx.comparison.searches import generate_search_warnings
from adx.comparison.subgroups import Subgroup, compute_subgroups
from adx.evaluation.baselines import REFERENCE_TITLES
from adx.evaluation.statistics import Estimate
from adx.evaluation.summary import is_confound

ALL_ROWS = "all rows"
_ATLAS_METRIC_KEYWORDS = ("entropy", "region")
"""A metric whose name contains one of these depends on the atlas."""
_MAX_LISTED_ROW_COUNT = 8
_MAX_POOLING_AUC_LOSS = 0.05


@dataclass(frozen=True)
class ComparisonResult:
    """The results of a study.

    Attributes:
        references: The reference predictors, which use no image, on the folds of the first row.
        scores: The `METRIC_FUNCTIONS` of every row and reference.
        nested_estimates: The nested estimate among all rows, and among those of each swept model.
        extra_metrics: Every row's other metrics, such as explanation metrics, as means over runs.
        omitted_metrics: The metrics that are omitted because the runs' atlases differ.
    """

    study: Study
    references: Sequence[ConfigurationResult]
    scores: Mapping[ConfigurationResult, Mapping[str, Estimate | None]]
    tests: paired_tests.PairedTestFamily
    nested_estimates: Mapping[str, NestedEstimate]
    subgroups: Sequence[Subgroup]
    extra_metrics: Mapping[ConfigurationResult, Mapping[str, float]]
    omitted_metrics: Sequence[str]

    @classmethod
    def from_study(cls, study: Study) -> Self:
        """Compute the scores, tests, nested estimates and subgroups of `study`."""
        rows = study.configurations
        tested_names = paired_tests.select_reference_baselines(rows)
        covered_names = set(paired_tests.TESTED_REFERENCES).difference(tested_names)
        names = [name for name in REFERENCE_TITLES if name not in covered_names]
        references = list(filter(None, map(rows[0].get_reference_result, names)))
        scores = {row: row.estimate_metrics(METRIC_FUNCTIONS) for row in [*rows, *references]}
        omitted_names = _find_metrics_with_mixed_atlases(rows)
        metrics = {row: _average_extra_metrics(row, omitted_names) for row in rows}
        tests, estimates = paired_tests.run_paired_tests(rows), _compute_nested_estimates(study)
        subgroups = compute_subgroups(rows)
        return cls(study, references, scores, tests, estimates, subgroups, metrics, omitted_names)


def _compute_nested_estimates(study: Study) -> dict[str, NestedEstimate]:
    rows = study.ranked_configurations
    groups = {ALL_ROWS: rows}
    if len(study.best_per_model) > 1:
        for best in study.best_per_model:
            members = [row for row in rows if row.model == best.model]
            is_renamed = len({row.custom_name for row in members}) == 1 and best.custom_name
            groups[f"rows of {best.custom_name if is_renamed else best.model}"] = members
    return {name: nested for name in groups if (nested := compute_nested_estimate(groups[name]))}


def _average_extra_metrics(
    row: ConfigurationResult, omitted_names: Sequence[str] = ()
) -> dict[str, float]:
    """Return the mean over the runs of `row` of the metrics that no other column covers."""
    values = defaultdict(list)
    for run in row.runs:
        for name, value in run.metrics.items():
            is_covered = name in METRIC_FUNCTIONS or name.startswith(("validation/", "reference/"))
            is_uncertainty = name.endswith(("_std", "_low", "_high"))
            if not (is_covered or is_uncertainty or name in omitted_names):
                values[name].append(value)
    return {name: float(np.mean(values[name])) for name in values}


def _find_metrics_with_mixed_atlases(rows: Sequence[ConfigurationResult]) -> list[str]:
    atlases = defaultdict(set)
    for row in rows:
        for name in _average_extra_metrics(row):
            if any(keyword in name for keyword in _ATLAS_METRIC_KEYWORDS):
                atlases[name].add(repr(row.runs[0].config.get("atlas")))
    return [name for name in atlases if len(atlases[name]) > 1]


def generate_study_warnings(result: ComparisonResult) -> Iterator[str]:
    """Yield the text of every warning that applies to `result`."""
    study, tests = result.study, result.tests.unique_tests
    rows, ranked_rows = study.configurations, study.ranked_configurations

    def format_rows(subset: Sequence[ConfigurationResult]) -> str:
        names = ", ".join(map(study.format_short_name, subset[:_MAX_LISTED_ROW_COUNT]))
        overflow_count = len(subset) - _MAX_LISTED_ROW_COUNT
        return f"{names} and {overflow_count} more" if overflow_count > 0 else names

    yield from generate_search_warnings(rows, format_rows)
    if study.data_version == grouping.SUPERSEDED:
        yield (
            "A later run read other scans, labels or subjects from the same source. Repeat these "
            "runs' commands to compare them on the newest data."
        )
    if subset := [row for row in rows if any(row in test.undersampled_rows for test in tests)]:
        seeds = ",".join(map(str, range(grouping.MIN_RUN_COUNT)))
        yield (
            f"No p-value between methods for {format_rows(subset)}: training depends on "
            f"the seed, and measuring that takes {grouping.MIN_RUN_COUNT} runs on the shared "
            f"splits. Add seeds with: adx train -m seed={seeds} OVERRIDES, where OVERRIDES are "
            "those of the run's command. Finished runs are reused."
        )
    for reason in dict.fromkeys(row.unranked_reason for row in rows if row.unranked_reason):
        subset = [row for row in rows if row.unranked_reason == reason]
        yield f"Listed last and never selected, because {reason}: {format_rows(subset)}."
    if subset := [row for row in ranked_rows if row.runs[0].finished_fraction < 1]:
        yield f"Only some of the folds have run for {format_rows(subset)}."
    if unpaired_count := sum(not test.split_count for test in tests):
        yield (
            f"Cannot pair {unpaired_count} of {len(tests)} comparisons, whose runs have different "
            "splits. Their ranks are approximate too. Train them on the same cohort with the "
            "same cv.seed, or give one run's splits.csv to the others as cv.file."
        )
    elif len({row.splits for row in rows}) > 1:
        yield "Some rows ran on more splits than others. Each test uses those that both rows have."
    if count := max((test.unpaired_subject_count for test in tests), default=0):
        yield (
            f"Rows differ in their test subjects. Pairing excluded up to {count} "
            f"subject{'s' * (count > 1)}; each test gives its count."
        )
    nested = result.nested_estimates.get(ALL_ROWS)
    if nested and (subset := [row for row in ranked_rows if row not in nested.candidates]):
        yield f"The nested estimate excludes rows on other splits: {format_rows(subset)}."
    best_auc = result.scores[rows[0]]["test/auc_pooled"]
    for reference in result.references:
        auc = result.scores[reference]["test/auc_pooled"]
        if best_auc and auc and is_confound(auc.value, auc.compute_interval()[0], best_auc.value):
            yield f"{reference.label.capitalize()} predicts about as well as row 1, or better."
    if subset := [row for row in rows if _has_pooling_loss(result.scores[row])]:
        yield (
            f"The folds' probabilities lie on different scales in {format_rows(subset)}. "
            "That lowers the pooled AUC, the ROC curve and the AUCs by group, but no rank or test."
        )
    if subset := [row for row in rows if result.extra_metrics[row].get("test/coverage", 1) < 1]:
        yield f"Abstentions count as errors in {format_rows(subset)}; see test/coverage."
    if result.omitted_metrics:
        yield f"Not compared, because the atlases differ: {', '.join(result.omitted_metrics)}."


def _has_pooling_loss(scores: Mapping[str, Estimate | None]) -> bool:
    mean, pooled = scores["test/auc"], scores["test/auc_pooled"]
    return bool(mean and pooled and mean.value - pooled.value > _MAX_POOLING_AUC_LOSS)
