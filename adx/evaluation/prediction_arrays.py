"""A prediction table as arrays, and the classification metrics with their standard errors."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adx.evaluation.statistics import Estimate, average_estimates
from adx.evaluation.training_variance import OverlapCorrection, estimate_overlap, get_max_overlap
from adx.methods.calibration import NO_CLASS
from adx.methods.one_vs_rest import get_one_vs_rest_classes

Mask = NDArray[np.bool_]
_SCAN_FIELDS = ("subject_index", "fold", "label", "predicted", "probabilities")


@dataclass(frozen=True)
class PredictionArrays:
    """Predictions with one entry per scan.

    The `estimate_*` methods return a mean over folds, or None if the metric is undefined in every
    fold. Subjects have equal weight, and an abstention counts as an error.

    Attributes:
        total_subject_count: The length of the subject list that `subject_index` indexes. Estimates
            on the same list can be subtracted.
        subject_index: Shape (scans,).
        fold: Fold indices, shape (scans,).
        label: True class indices, shape (scans,).
        predicted: Predicted class indices or `NO_CLASS`, shape (scans,).
        probabilities: Shape (scans, classes).
        overlap: The correction applied to every estimate; see `correct_for_overlap`.
    """

    total_subject_count: int
    subject_index: NDArray[np.intp]
    fold: NDArray[np.int64]
    label: NDArray[np.intp]
    predicted: NDArray[np.intp]
    probabilities: NDArray[np.float64]
    overlap: OverlapCorrection = field(default_factory=OverlapCorrection)

    @classmethod
    def from_table(cls, table: pd.DataFrame, classes: Sequence[str], subjects: pd.Index) -> Self:
        """Convert a prediction table.

        Args:
            table: Has the columns of `predictions.csv`.
            classes: The class names, in label order.
            subjects: Unique subject ids, including all those of `table`.
        """
        names = pd.Index(classes)
        return cls(
            len(subjects),
            subjects.get_indexer(table.subject),
            table.fold.to_numpy(np.int64),
            names.get_indexer(table.label),
            names.get_indexer(table.predicted),
            np.column_stack([table[f"p_{name}"].to_numpy(float) for name in classes]),
        )

    @classmethod
    def from_pooled_table(cls, table: pd.DataFrame, classes: Sequence[str]) -> Self:
        """Convert a prediction table as a single fold, on the list of its subjects.

        Args:
            table: Has the columns of `predictions.csv`.
            classes: The class names, in label order.
        """
        return cls.from_table(table.assign(fold=0), classes, pd.Index(table.subject.unique()))

    def __getitem__(self, mask: Mask) -> Self:
        return replace(self, **{name: getattr(self, name)[mask] for name in _SCAN_FIELDS})

    @property
    def class_count(self) -> int:
        """The number of classes."""
        return self.probabilities.shape[1]

    @cached_property
    def subject_mask(self) -> Mask:
        """True for the subjects that have a scan, shape (total_subject_count,)."""
        return np.bincount(self.subject_index, minlength=self.total_subject_count) > 0

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        """Scan weights that sum to 1 for every subject, shape (scans,)."""
        return 1 / np.bincount(self.subject_index)[self.subject_index]

    def correct_for_overlap(self, validation: Self | None = None) -> Self:
        """Return these test predictions with the correction for overlapping training sets.

        Args:
            validation: The same models' validation predictions, on the same subject list. With
                None, the correction is that of `get_max_overlap`.
        """
        fold_count = len(np.unique(self.fold))
        if validation is None or fold_count < 2:
            return replace(self, overlap=get_max_overlap(fold_count))
        validation_count = validation._count_subjects_by_fold().sum()
        validation_fraction = validation_count / (self.subject_mask.sum() * (fold_count - 1))
        scores = self._tabulate_scores(validation)
        return replace(self, overlap=estimate_overlap(scores, fold_count, validation_fraction))

    def pool_folds(self) -> Self:
        """Return the same scans as a single fold."""
        return replace(self, fold=np.zeros_like(self.fold))

    def compute_confusion_matrix(self) -> NDArray[np.float64]:
        """Return subject counts by true class (rows) and predicted class (columns).

        Returns:
            Shape (classes, classes + 1). The last column counts abstentions.
        """
        counts = np.zeros((self.class_count, self.class_count + 1))
        np.add.at(counts, (self.label, self.predicted), self.weights)  # NO_CLASS is index -1.
        return counts

    def estimate_auc(self) -> Estimate | None:
        """Estimate the area under the ROC curve.

        For one fold, the standard error is that of DeLong et al. 1988, with a subject's scans
        clustered as in Obuchowski 1997. It is biased upward in small samples, so Bessel's
        correction is applied once for all folds: with one per fold, a paired test on 40 subjects
        rejects 2% of the time instead of 5%.
        """
        terms = []
        for index in self._select_classes():
            is_case = self.label == index
            below_controls = self._compute_placements(self.probabilities[:, index], ~is_case)
            below_cases = self._compute_placements(self.probabilities[:, index], is_case)
            placements = np.where(is_case, below_controls, 1 - below_cases)
            is_defined = np.isfinite(placements)
            terms.append((placements, [is_defined & is_case, is_defined & ~is_case]))
        return self._estimate_macro_mean(terms)

    def estimate_accuracy(self, class_index: int | None = None) -> Estimate | None:
        """Estimate the overall accuracy, or the one-vs-rest accuracy of `class_index`."""
        is_correct = self.predicted == self.label
        if class_index is not None:
            is_correct |= (self.label != class_index) & self._is_predicted_negative(class_index)
        return self._estimate_macro_mean([(is_correct, [np.ones_like(is_correct)])])

    def estimate_balanced_accuracy(self) -> Estimate | None:
        """Estimate the mean recall of the classes, over the folds that contain every class."""
        masks = [self.label == index for index in range(self.class_count)]
        complete_folds = set.intersection(*(set(self.fold[mask].tolist()) for mask in masks))
        is_complete = np.isin(self.fold, list(complete_folds))
        is_correct = self.predicted == self.label
        return self._estimate_macro_mean([(is_correct, [is_complete & mask]) for mask in masks])

    def estimate_sensitivity(self, class_index: int | None = None) -> Estimate | None:
        """Estimate the recall of `class_index`; by default its mean over the scored classes."""
        indices = self._select_classes(class_index)
        terms = [(self.predicted == index, [self.label == index]) for index in indices]
        return self._estimate_macro_mean(terms)

    def estimate_specificity(self, class_index: int | None = None) -> Estimate | None:
        """Estimate the true negative rate of `class_index`, with the default of the sensitivity."""
        indices = self._select_classes(class_index)
        terms = [(self._is_predicted_negative(index), [self.label != index]) for index in indices]
        return self._estimate_macro_mean(terms)

    def _select_classes(self, class_index: int | None = None) -> Sequence[int]:
        return get_one_vs_rest_classes(self.class_count) if class_index is None else [class_index]

    def _is_predicted_negative(self, class_index: int) -> Mask:
        """Return a mask of the scans predicted as another class, which excludes abstentions."""
        return (self.predicted != class_index) & (self.predicted != NO_CLASS)

    def _count_subjects_by_fold(self, mask: Mask | slice = slice(None)) -> NDArray[np.intp]:
        pairs = np.unique(self.fold[mask] * self.total_subject_count + self.subject_index[mask])
        return np.bincount(pairs // self.total_subject_count)

    def _tabulate_scores(self, validation: Self) -> NDArray[np.float64]:
        """Return the mean test or validation probabilities in the layout of `estimate_overlap`."""
        subject, fold, label, _, probabilities = (
            np.concatenate([getattr(self, name), getattr(validation, name)])
            for name in _SCAN_FIELDS
        )
        folds, fold_index = np.unique(fold, return_inverse=True)
        counts = np.zeros((len(folds), self.class_count, self.total_subject_count))
        totals = np.zeros((*counts.shape, self.class_count))
        np.add.at(totals, (fold_index, label, subject), probabilities)
        np.add.at(counts, (fold_index, label, subject), 1)
        totals = np.moveaxis(totals, -1, 0)[list(self._select_classes())]
        return totals / np.where(counts > 0, counts, np.nan)

    def _compute_placements(self, scores: NDArray, sample: Mask) -> NDArray[np.float64]:
        """Return for every scan the fraction of `sample` in its fold that has a lower score.

        A tie counts half. The result is NaN in a fold where `sample` is empty.
        """
        first_key = self.fold * len(scores)
        keys = first_key + np.sort(scores).searchsorted(scores)  # Ordered by fold, then by score.
        order = keys.argsort()
        bounds = keys[order].searchsorted([first_key, keys, keys + 1, first_key + len(scores)])
        start, left, right, end = np.append(0, (self.weights * sample)[order].cumsum())[bounds]
        return ((left + right) / 2 - start) / np.where(end > start, end - start, np.nan)

    def _estimate_macro_mean(
        self, terms: Sequence[tuple[NDArray, Sequence[Mask]]]
    ) -> Estimate | None:
        """Return the mean over folds of the mean over the classes that are defined in a fold.

        Args:
            terms: Per class, a value for every scan and the samples of scans whose mean value is
                the metric. An AUC has two samples, cases and controls, and both add to its error.
        """
        terms = [(values, samples) for values, samples in terms if samples[0].any()]
        if not terms:
            return None
        fold_count = self.fold.max() + 1
        sizes = [np.bincount(self.fold[samples[0]], minlength=fold_count) for _, samples in terms]
        fold_weights = np.sign(sizes) / np.count_nonzero(sizes, axis=0).clip(min=1)
        estimates = []
        for (values, samples), weights in zip(terms, fold_weights, strict=True):
            is_rank = len(samples) > 1
            means = [self._estimate_mean(values, sample, weights, is_rank) for sample in samples]
            influence = np.sum([mean.influence for mean in means], axis=0)
            subject_count = min(mean.subject_count for mean in means)
            estimates.append(Estimate(means[0].value, influence, subject_count))
        return replace(average_estimates(estimates, fold_weights.sum(axis=1)), overlap=self.overlap)

    def _estimate_mean(
        self, values: NDArray, sample: Mask, fold_weights: NDArray[np.float64], is_rank: bool
    ) -> Estimate:
        """Return the weighted mean over folds of the mean of `values` in `sample`.

        Args:
            values: Shape (scans,).
            sample: Shape (scans,).
            fold_weights: Shape (folds,); 0 for a fold without a scan in `sample`.
            is_rank: Whether `values` are placements among the other sample of the fold. The
                differences between the folds' means are then partly the error of that sample, so
                the values are centered within each fold.
        """
        fold, subject = self.fold[sample], self.subject_index[sample]
        values, weights = values[sample], self.weights[sample]
        totals = np.bincount(fold, weights, len(fold_weights))
        means = np.bincount(fold, weights * values, len(totals)) / np.where(totals > 0, totals, 1)
        value = float((fold_weights * means).sum() / fold_weights.sum())
        centers = np.full(len(fold), value)
        if is_rank:
            centers = np.where(self._count_subjects_by_fold(sample)[fold] > 1, means[fold], value)
        weights = weights * fold_weights[fold] / totals[fold] / fold_weights.sum()
        influence = np.bincount(subject, weights * (values - centers), self.total_subject_count)
        subject_count = int(np.count_nonzero(np.bincount(subject)))
        bessel_factor = np.sqrt(subject_count / max(subject_count - 1, 1))
        return Estimate(value, influence * bessel_factor, subject_count)
