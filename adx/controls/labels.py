"""Task wrappers that replace the labels before the cross-validation split."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from adx.cohort.schema import exclude_scans, select_included_scans
from adx.cohort.tasks import Task

UNTOUCHED_CLASS, PLANTED_CLASS = "untouched", "planted"


@dataclass(frozen=True, kw_only=True)
class PermutedLabelsTask(Task):
    """A task that permutes the subjects' first labels. All scans of a subject get one label.

    Attributes:
        task: The task that assigns the true labels.
        seed: Random seed of the permutation.
    """

    task: Task
    seed: int

    def assign_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        table = self.task.assign_labels(table)
        labels = select_included_scans(table).groupby("subject").label.first()
        labels[:] = np.random.default_rng(self.seed).permutation(labels)
        return table.assign(label=table.label.mask(table.excluded == "", table.subject.map(labels)))

    def get_classes(self, table: pd.DataFrame) -> tuple[str, ...]:
        return self.task.get_classes(table)

    def describe_rule(self, table: pd.DataFrame) -> str:
        return f"{self.task.describe_rule(table)} As a control, labels were permuted by subject."


@dataclass(frozen=True, kw_only=True)
class PlantedLesionTask(Task):
    """A task that labels a random half of the healthy subjects for a synthetic lesion.

    Attributes:
        task: Subjects are healthy if this task assigns them no class other than its first.
        seed: Random seed of the assignment.
    """

    task: Task
    seed: int

    def assign_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        table = self.task.assign_labels(table)
        healthy_class = self.task.get_classes(table)[:1]
        patients = table.subject[~table.label.isin([*healthy_class, ""])]
        table = exclude_scans(table, table.subject.isin(patients), "not healthy, so not planted in")
        subjects = np.unique(select_included_scans(table).subject)
        planted_subjects = np.random.default_rng(self.seed).permutation(subjects)[::2]
        labels = np.where(table.subject.isin(planted_subjects), PLANTED_CLASS, UNTOUCHED_CLASS)
        return table.assign(label=np.where(table.excluded == "", labels, ""))

    def get_classes(self, table: pd.DataFrame) -> tuple[str, ...]:
        return (UNTOUCHED_CLASS, PLANTED_CLASS)

    def describe_rule(self, table: pd.DataFrame) -> str:
        return "A synthetic lesion was planted in a random half of the healthy subjects."
