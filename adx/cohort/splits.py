"""Subject-level stratified splits into training, validation and test sets."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import pandas as pd

from adx.cohort.assemble import Cohort
from adx.cohort.schema import select_first_visits, select_included_scans
from adx.cohort.split_file import MAX_FOLD_COUNT, TEST, TRAIN, VALIDATION, read_roles
from adx.cohort.summary import format_cohort_summary
from adx.cohort.tasks import format_class_merge_hint
from adx.constraints import Bounds, NonNegativeInt, Seed
from adx.errors import InputError

VALIDATION_FRACTION = 0.2


@dataclass(frozen=True, kw_only=True)
class CrossValidation:
    """The `cv` config group, which assigns subjects to folds.

    Attributes:
        folds: The number of folds.
        only: The index or indices of the folds to run; all by default.
        seed: The random seed of the assignment.
        group: `site` holds out whole sites.
        file: A user's split file, which overrides `folds`.
        columns: The header of `subject`, `fold` and `role` in `file`, if not recognized.
    """

    folds: Annotated[int, Bounds(ge=2, le=MAX_FOLD_COUNT)] = 5
    only: list[NonNegativeInt] | NonNegativeInt | None = None
    seed: Seed = 0
    group: Literal["site"] | None = None
    file: Path | None = None
    columns: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.group and self.file:
            raise InputError("cv.group and cv.file both define the folds. Set only one of them.")

    def make_splits(self, cohort: Cohort) -> pd.DataFrame:
        """Return `subject`, `session`, `fold` and `role` for each included scan in each fold."""
        scans = select_included_scans(cohort.table)[["subject", "session"]]
        subjects = select_first_visits(cohort.table).sort_index()
        self._check_class_sizes(subjects, cohort)
        if self.file:
            folds = read_roles(self.file, subjects.index, self.columns)
        else:
            folds = self._split_subjects(subjects)
        splits = []
        for fold, roles in folds.items():
            roles = self._add_validation_set(roles, subjects.label, fold)
            splits.append(scans.assign(fold=fold, role=scans.subject.map(roles)))
        return pd.concat(splits, ignore_index=True)

    def select_folds(self, splits: pd.DataFrame) -> list[int]:
        """Return the indices of the folds to run."""
        folds = sorted(map(int, splits.fold.unique()))
        if self.only is None:
            return folds
        only = [self.only] if isinstance(self.only, int) else list(self.only)
        if not only or not set(only) <= set(folds):
            raise InputError(f"cv.only is {only}, but the folds are {folds}. Choose among them.")
        return sorted(set(only))

    def _check_class_sizes(self, subjects: pd.DataFrame, cohort: Cohort) -> None:
        counts = subjects.label.value_counts().reindex(cohort.classes, fill_value=0)
        if subjects.empty:
            message = "No scan is left to train on. Remove the causes below."
        elif (counts > 0).sum() < 2:
            message = (
                f"Only the class {counts.idxmax()} is left. Add subjects of another class, correct "
                "the labels, or choose another task."
            )
        elif counts.min() < self.folds and not self.file:
            message = (
                f"{self.folds} folds need at least {self.folds} subjects in each class, and "
                f"{counts.idxmin()} has {counts.min()} (by each subject's first visit). "
                f"Add subjects, lower cv.folds or {format_class_merge_hint(cohort.classes)}."
            )
        else:
            return
        summary = format_cohort_summary(cohort.table, cohort.classes)
        raise InputError(f"{cohort.location}: {message}\n{summary}")

    def _split_subjects(self, subjects: pd.DataFrame) -> dict[int, pd.Series]:
        """Return, by fold, the role of each subject: train or test."""
        # Imported lazily: it takes a second, and `adx prepare` does not need it.
        from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

        if self.group:
            self._check_sites(subjects)
        splitter = StratifiedGroupKFold if self.group else StratifiedKFold
        splits = splitter(self.folds, shuffle=True, random_state=self.seed).split(
            subjects, subjects.label.to_numpy(), subjects.site.to_numpy() if self.group else None
        )
        roles, indices = pd.Series(TRAIN, subjects.index), np.arange(len(subjects))
        test_masks = [np.isin(indices, test_indices) for _, test_indices in splits]
        return {fold: roles.mask(is_test, TEST) for fold, is_test in enumerate(test_masks)}

    def _check_sites(self, subjects: pd.DataFrame) -> None:
        if len(unassigned := subjects.index[subjects.site == ""]):
            raise InputError(
                f"cv.group=site needs a site for each subject, and {len(unassigned)} have none, "
                f'such as {unassigned[0]}. Fill in a "site" column, or omit cv.group.'
            )
        if subjects.site.nunique() < self.folds:
            raise InputError(
                f"{self.folds} folds of whole sites need {self.folds} sites, and the cohort has "
                f"{subjects.site.nunique()}. Lower cv.folds, or omit cv.group."
            )

    def _add_validation_set(self, roles: pd.Series, labels: pd.Series, fold: int) -> pd.Series:
        """Move a fraction of each class's training subjects to validation, unless it is set.

        The choice is independent of the test subjects' labels.
        """
        if (roles == VALIDATION).any():
            return roles
        rng = np.random.default_rng([self.seed, fold])
        training_labels = labels[roles == TRAIN]
        validation_subjects: list[str] = []
        for _, members in training_labels.groupby(training_labels):
            count = min(max(1, round(VALIDATION_FRACTION * len(members))), len(members) - 1)
            validation_subjects.extend(rng.permutation(members.index.to_numpy())[:count])
        return roles.mask(roles.index.isin(validation_subjects), VALIDATION)


def check_class_coverage(table: pd.DataFrame, classes: Sequence[str], splits: pd.DataFrame) -> None:
    """Check that every fold is still usable after exclusions.

    Args:
        table: The cohort table after quality control.
        classes: The task's classes.
        splits: The result of `CrossValidation.make_splits`.

    Raises:
        InputError: If a test set is empty, or a training or validation set lacks a class.
    """
    scans = splits.merge(select_included_scans(table)[["subject", "session", "label"]])
    errors = ["No scan is left to train on."] if scans.empty else []
    for fold in sorted(splits.fold.unique()):
        fold_scans = scans[scans.fold == fold]
        errors += [
            f"The {role} set of fold {fold} has no {name} scan."
            for role in (TRAIN, VALIDATION)
            for name in classes
            if name not in set(fold_scans.label[fold_scans.role == role])
        ]
        if TEST not in set(fold_scans.role):
            errors.append(f"The test set of fold {fold} is empty.")
    if errors:
        raise InputError(
            f"{errors[0]} Add subjects, repair the excluded scans, change the folds (cv.*) or "
            f"{format_class_merge_hint(classes)}.\n{format_cohort_summary(table, classes)}"
        )
