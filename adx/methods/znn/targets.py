"""Targets of a one-vs-rest problem, with subject weights and subject-level inner folds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.utils import check_random_state

from adx.methods.znn import membership
from adx.methods.znn.membership import Array, Indices, MembershipFunctions
from adx.scans import compute_subject_weights


@dataclass(frozen=True)
class BinaryTargets:
    """The training targets and options that all stages of one network have in common.

    Attributes:
        is_positive: Whether each row belongs to the target class, shape (rows,).
        subjects: Subject of each row, shape (rows,). The weights of a subject's rows sum to 1.
        is_online: Whether to use the online schedule instead of the batch schedule.
        seed: Random seed of the inner folds and of the row order in the online schedule.
    """

    is_positive: NDArray[np.bool_]
    subjects: NDArray
    is_online: bool = False
    seed: int = 0

    def __getitem__(self, indices: Indices) -> Self:
        return replace(self, is_positive=self.is_positive[indices], subjects=self.subjects[indices])

    @property
    def counts(self) -> Array:
        """Each row's weight in the negative and in the positive class, shape (2, rows, 1)."""
        weights = compute_subject_weights(self.subjects)
        return membership.build_class_counts(self.is_positive, weights, 2)

    @property
    def balanced_weights(self) -> Array:
        """Row weights that sum to 0.5 in each of the two classes, shape (rows,)."""
        counts = self.counts[..., 0]
        return (counts / counts.sum(axis=1, keepdims=True)).mean(axis=0)

    def fit_memberships(self, scaled: Array, mask: NDArray | bool = True) -> MembershipFunctions:
        """Fit the membership functions of both classes.

        Args:
            scaled: Inputs in [0, 1], shape (rows, features).
            mask: The rows to use for each feature, shape (rows, features); all by default.
        """
        rng = np.random.RandomState(self.seed) if self.is_online else None
        return membership.fit_membership_functions(scaled, self.counts * mask, rng)

    def split_inner_folds(self, max_fold_count: int) -> Iterator[tuple[Indices, Indices]]:
        """Yield training and held-out row indices. The smaller class limits the fold count."""
        sizes = [len(set(self.subjects[self.is_positive == label])) for label in (False, True)]
        fold_count = min(max_fold_count, *sizes)
        splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=self.seed)
        return splitter.split(self.is_positive, self.is_positive, self.subjects)


def derive_inner_seed(random_state: object) -> int:
    """Return `BinaryTargets.seed`. Equal random states give all methods the same selection."""
    return check_random_state(random_state).randint(2**31)


def merge_class_probabilities(probabilities: Sequence[Array]) -> Array:
    """Combine one-vs-rest probabilities, each of shape (rows,), into shape (rows, classes)."""
    if len(probabilities) == 1:
        probabilities = [1 - probabilities[0], probabilities[0]]
    return membership.defuzzify_scores(np.array(probabilities)).T
