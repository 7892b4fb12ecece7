"""The nested estimate of selecting the best row, in which no test subject affects the selection."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from adx.comparison.grouping import ConfigurationResult
from adx.evaluation.prediction_arrays import Mask, PredictionArrays
from adx.evaluation.statistics import Estimate, average_estimates, average_replicates
from adx.evaluation.training_variance import get_max_overlap


@dataclass(frozen=True)
class NestedEstimate:
    """Mean AUCs over folds, on the splits and the subjects that all candidates have.

    Folds are not pooled, because the probabilities of different models have different scales.

    Attributes:
        candidates: The rows to select from, in rank order.
        subject_count: The number of test subjects.
        estimate: The test AUC when every fold selects a candidate by its validation AUC.
        top_ranked_auc: The test AUC of the first candidate, ranked on all folds' validation sets.
        max_auc: The highest test AUC of any candidate.
        selection_counts: The number of folds that selected each candidate. A tie is split evenly.
    """

    candidates: Sequence[ConfigurationResult]
    subject_count: int
    estimate: Estimate
    top_ranked_auc: float
    max_auc: float
    selection_counts: dict[ConfigurationResult, float]


def compute_nested_estimate(rows: Sequence[ConfigurationResult]) -> NestedEstimate | None:
    """Return the estimate for a selection among ranked `rows`; None if no two can be paired."""
    counts = Counter(split for row in rows for split in sorted(row.splits))
    modal_split = max(counts, key=counts.__getitem__, default=None)
    candidates = [row for row in rows if modal_split in row.splits]
    if len(candidates) < 2:
        return None
    splits = sorted(frozenset.intersection(*(row.splits for row in candidates)))
    replicates = [replicate for row in candidates for replicate in row.select_replicates(splits)]
    masks = [item.test.subject_mask | item.validation.subject_mask for item in replicates]
    subject_mask = np.all(masks, axis=0)
    selection_counts = dict.fromkeys(candidates, 0.0)
    split_estimates, split_aucs = [], []
    for split in splits:
        by_row = [row.select_replicates([split]) for row in candidates]
        validation_arrays = [[replicate.validation for replicate in seeds] for seeds in by_row]
        test_arrays = [[replicate.test for replicate in seeds] for seeds in by_row]
        fold_estimates, fold_aucs = [], []
        for fold in np.unique(test_arrays[0][0].fold).tolist():
            validation = _estimate_fold_aucs(validation_arrays, fold, subject_mask)
            if validation and (test := _estimate_fold_aucs(test_arrays, fold, subject_mask)):
                values = np.array([auc.value for auc in validation])
                best_indices = np.flatnonzero(values > values.max() - 1e-9)
                fold_estimates.append(average_estimates([test[index] for index in best_indices]))
                fold_aucs.append([auc.value for auc in test])
                for index in best_indices:
                    selection_counts[candidates[index]] += 1 / len(best_indices)
        if fold_estimates:
            split_estimates.append(_average_folds(fold_estimates))
            split_aucs.append(np.mean(fold_aucs, axis=0))
    if not split_estimates:
        return None
    aucs = np.mean(split_aucs, axis=0).tolist()
    estimate = average_replicates(split_estimates, [1] * len(split_estimates))
    subject_count = int((subject_mask & candidates[0].get_tested_subjects(splits)).sum())
    return NestedEstimate(candidates, subject_count, estimate, aucs[0], max(aucs), selection_counts)


def _estimate_fold_aucs(
    arrays_by_row: Sequence[Sequence[PredictionArrays]], fold: int, subject_mask: Mask
) -> list[Estimate]:
    """Return every row's AUC in `fold`, averaged over seeds; empty if any AUC is undefined."""
    means = []
    for seeds in arrays_by_row:
        masks = [(arrays.fold == fold) & subject_mask[arrays.subject_index] for arrays in seeds]
        aucs = [arrays[mask].estimate_auc() for arrays, mask in zip(seeds, masks, strict=True)]
        if not all(aucs):
            return []
        means.append(average_estimates([auc for auc in aucs if auc]))
    return means


def _average_folds(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean over folds, whose disjoint test subjects add up.

    The standard error is undefined if a fold has a single subject in a class. The selection depends
    on the other folds' subjects by an unmeasured amount, so the full overlap correction applies.
    """
    counts = [estimate.subject_count for estimate in estimates]
    subject_count, overlap = sum(counts) if min(counts) > 1 else 1, get_max_overlap(len(counts))
    return replace(average_estimates(estimates), subject_count=subject_count, overlap=overlap)
