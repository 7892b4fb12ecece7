"""Classification tasks: rules that map recorded diagnoses and CDR values to class labels."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from adx.cohort.diagnoses import AD, CN, MCI, derive_validated_stages, map_diagnosis_to_stage
from adx.cohort.identifiers import make_natural_sort_key, normalize_text
from adx.cohort.schema import exclude_scans, select_included_scans
from adx.cohort.visits import add_follow_up_columns
from adx.constraints import NonNegativeFloat, PositiveFloat
from adx.errors import InputError
from adx.tabular.dates import DAYS_PER_MONTH
from adx.tabular.parsers import CDR_VALUES, normalize_token

REASON_NO_DIAGNOSIS = "no diagnosis"
REASON_OUTSIDE_TASK = "diagnosis outside the task"
REASON_CONTRADICTS_CDR = "diagnosis contradicts the CDR"
STABLE, PROGRESSIVE = "sMCI", "pMCI"
_NEGATED_NAME = re.compile(
    r"(non|no\b|not\b|un|-).*|.*(-|\bneg|negative|stable|s.?MCI|MCI.?nc)|false", re.I
)


@dataclass(frozen=True, kw_only=True)
class Task(ABC):
    """A rule that labels scans."""

    name: str

    @abstractmethod
    def assign_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the cohort table with `label` filled, and each scan without one excluded."""

    @abstractmethod
    def get_classes(self, table: pd.DataFrame) -> tuple[str, ...]:
        """Return the classes of a labeled table. Of two, the second is the positive class."""

    @abstractmethod
    def describe_rule(self, table: pd.DataFrame) -> str:
        """Return a sentence that describes how the table's labels were assigned."""


@dataclass(frozen=True, kw_only=True)
class DiagnosisTask(Task):
    """Classes made of the stages CN, MCI and AD.

    Attributes:
        groups: The stages in each class, the healthiest class first.
        cdr_05: The stage of a scan with a CDR of 0.5 and no recorded diagnosis.
    """

    groups: dict[str, list[Literal["CN", "MCI", "AD"]]]
    cdr_05: Literal["ad", "mci"]

    def __post_init__(self) -> None:
        members = [stage for group in self.groups.values() for stage in group]
        if len(self.groups) < 2 or len(members) != len(set(members)):
            raise InputError("task.groups needs two or more classes, with no stage in two of them.")

    def assign_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        stage = derive_validated_stages(table, self.cdr_05.upper())
        classes = {member: name for name, group in self.groups.items() for member in group}
        table = exclude_scans(table, stage == "", REASON_NO_DIAGNOSIS)
        return _apply_labels(table, stage.map(classes), REASON_OUTSIDE_TASK)

    def get_classes(self, table: pd.DataFrame) -> tuple[str, ...]:
        return tuple(self.groups)

    def describe_rule(self, table: pd.DataFrame) -> str:
        classes = " against ".join(
            name if group == [name] else f"{name} ({' and '.join(group)})"
            for name, group in reversed(self.groups.items())
        )
        return f"{classes}, {_describe_stage_source(table, self.cdr_05.upper())}."


@dataclass(frozen=True, kw_only=True)
class CdrStagesTask(Task):
    """One class for each global CDR.

    Attributes:
        highest: The CDR of the last class. Higher ratings, which are rare, are merged into it.
    """

    highest: float

    def __post_init__(self) -> None:
        if self.highest not in CDR_VALUES[1:]:
            raise InputError(f"task.highest={self.highest:g} is not valid. Choose 0.5, 1, 2 or 3.")

    def _map_cdr_to_class(self) -> dict[float, str]:
        last_name = f"CDR{self.highest:g}{'+' if self.highest < max(CDR_VALUES) else ''}"
        return {cdr: f"CDR{cdr}" if cdr < self.highest else last_name for cdr in CDR_VALUES}

    def assign_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        return _apply_labels(table, table.cdr.map(self._map_cdr_to_class()), "no CDR")

    def get_classes(self, table: pd.DataFrame) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._map_cdr_to_class().values()))

    def describe_rule(self, table: pd.DataFrame) -> str:
        return f"The class is the global CDR; ratings from {self.highest:g} up form one class."


@dataclass(frozen=True, kw_only=True)
class MciConversionTask(Task):
    """Stable against progressive MCI.

    Attributes:
        horizon: The follow-up period, in months after the scan.
        tolerance: The maximum offset in months between the horizon and the visit used for it.
    """

    horizon: PositiveFloat
    tolerance: NonNegativeFloat

    def __post_init__(self) -> None:
        if self.tolerance >= self.horizon:
            raise InputError(
                f"task.tolerance ({self.tolerance:g} months) must be less than "
                f"task.horizon ({self.horizon:g} months). Lower the tolerance."
            )

    def assign_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        if "days_to_dementia" not in table:  # The reader has no separate table of visits.
            table = add_follow_up_columns(table, table)
        stage = derive_validated_stages(table)
        is_stable = table.days_without_dementia >= (self.horizon - self.tolerance) * DAYS_PER_MONTH
        is_converter = table.days_to_dementia <= (self.horizon + self.tolerance) * DAYS_PER_MONTH
        labels = is_stable.map({True: STABLE}).astype(object).mask(is_converter, PROGRESSIVE)
        stated_labels = self._parse_stated_labels(table)
        table = exclude_scans(table, stage == "", REASON_NO_DIAGNOSIS)
        table = exclude_scans(table, stage != MCI, REASON_OUTSIDE_TASK)
        table = exclude_scans(table, table.day.isna() & stated_labels.isna(), "no visit date")
        lacks_follow_up = table.days_without_dementia.isna() & stated_labels.isna()
        table = exclude_scans(table, lacks_follow_up, "no table of clinical visits")
        labels = labels.mask(stated_labels.notna(), stated_labels).where(stage == MCI)
        return _apply_labels(table, labels, "follow-up too short")

    def _parse_stated_labels(self, table: pd.DataFrame) -> pd.Series:
        return table.diagnosis.map(normalize_token).map({"smci": STABLE, "pmci": PROGRESSIVE})

    def get_classes(self, table: pd.DataFrame) -> tuple[str, ...]:
        return (STABLE, PROGRESSIVE)

    def describe_rule(self, table: pd.DataFrame) -> str:
        is_stated = self._parse_stated_labels(select_included_scans(table)).notna()
        if len(is_stated) and is_stated.all():
            return "pMCI against sMCI, as the table states them; task.horizon is not used."
        return (
            f"MCI is progressive (pMCI) if a visit within {self.horizon:g} months of the scan "
            "records dementia, and stable (sMCI) after that long a follow-up without dementia "
            f"(tolerance {self.tolerance:g} months); stages are "
            f"{_describe_stage_source(table, MCI)}"
            f"{', and a stated sMCI or pMCI takes precedence' if is_stated.any() else ''}."
        )


@dataclass(frozen=True, kw_only=True)
class LabelsTask(Task):
    """One class for each distinct value of the `diagnosis` column.

    Attributes:
        positive: The positive class, which is sorted last. By default, control classes and
            negated names are sorted first.
    """

    positive: str | int | None

    def assign_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        texts = table.diagnosis.where(table.diagnosis != "")
        keys = table.diagnosis.map(normalize_text)
        # Of the spellings of one class, use the most frequent.
        spellings = {key: group.mode()[0] for key, group in texts.dropna().groupby(keys)}
        return _apply_labels(table, keys.map(spellings), REASON_NO_DIAGNOSIS)

    def get_classes(self, table: pd.DataFrame) -> tuple[str, ...]:
        names = set(select_included_scans(table).label)
        positive = {name for name in names if name.casefold() == str(self.positive).casefold()}
        if self.positive is not None and not positive:
            raise InputError(
                f'task.positive is "{self.positive}", but the classes are '
                f"{', '.join(sorted(names))}. Name one of them."
            )

        def make_sort_key(name: str) -> tuple[bool, int, bool, str, str]:
            severity = {CN: 0, MCI: 2, AD: 3}.get(map_diagnosis_to_stage(name), 1)
            is_affirmative = not _NEGATED_NAME.fullmatch(name)
            return name in positive, severity, is_affirmative, make_natural_sort_key(name), name

        return tuple(sorted(names, key=make_sort_key))

    def describe_rule(self, table: pd.DataFrame) -> str:
        classes = self.get_classes(table)
        rule = "The classes are the table's diagnosis values, compared case-insensitively."
        if len(classes) == 2:
            rule += f" {classes[1]} is the positive class (task.positive)."
        return rule


def format_class_merge_hint(classes: Sequence[str]) -> str:
    """Return a clause for error messages that suggests how to merge `classes`."""
    if len(classes) <= 2:
        return "choose another task"
    if list(classes[:-1]) == [f"CDR{cdr}" for cdr in CDR_VALUES[: len(classes) - 1]]:
        lower_cdr = CDR_VALUES[len(classes) - 2]
        return f"merge {classes[-1]} into {classes[-2]} with task.highest={lower_cdr}"
    if list(classes) == [CN, MCI, AD]:
        return "merge MCI into an adjacent class with task=ad_vs_rest or task=cn_vs_rest"
    return "merge two classes by giving them one diagnosis in the table"


def _apply_labels(table: pd.DataFrame, labels: pd.Series, missing_reason: str) -> pd.DataFrame:
    """Set `label`, and exclude each row whose label is NaN or contradicts its CDR."""
    table = exclude_scans(table, labels.isna(), missing_reason)
    stage, cdr = table.diagnosis.map(map_diagnosis_to_stage), table.cdr
    is_too_high = ((stage == CN) & (cdr >= 1)) | ((stage == MCI) & (cdr >= 2))
    is_contradictory = is_too_high | ((stage == AD) & (cdr == 0))
    details = {
        index: f'"{row.diagnosis}" with a global CDR of {row.cdr:g}. '
        f"Correct {row.get('origin') or 'the clinical table'}."
        for index, row in table[is_contradictory & (table.excluded == "")].iterrows()
    }
    table = table.assign(
        label=labels.astype(object).mask(is_contradictory).fillna("").astype(str),
        detail=pd.Series(details, table.index, str).fillna(table.detail),
    )
    return exclude_scans(table, is_contradictory, REASON_CONTRADICTS_CDR)


def _describe_stage_source(table: pd.DataFrame, cdr_05: str) -> str:
    """Describe the source of the included scans' stages, and list the synonyms that occur."""
    diagnoses = select_included_scans(table).diagnosis
    stages = {text.upper(): map_diagnosis_to_stage(text) for text in diagnoses}
    if not all(stages.values()):
        return f"by the CDR (0 is CN, 0.5 is {cdr_05}, 1 or more is AD)"
    synonyms = sorted(stages.keys() - {CN, MCI, AD})
    mapping = ", ".join(f"{text} counts as {stages[text]}" for text in synonyms)
    return "by the recorded diagnosis" + (mapping and f" ({mapping})")
