"""Confounds, exclusion rates and scan warnings, for the terminal and `report.html`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd
from markupsafe import Markup

from adx.cohort.scan_warnings import WarningGroup, group_warnings
from adx.evaluation.confounds import Association, measure_confounds, measure_exclusion_bias
from adx.report.html import render_template

CONFOUND_ALPHA = 0.01
"""Lower than `EXCLUSION_ALPHA`, since up to three variables are tested."""
EXCLUSION_ALPHA = 0.05


@dataclass(frozen=True)
class CohortChecks:
    """Properties of a cohort that can bias every model's scores.

    Attributes:
        confounds: Association with the label, by the variable's display name.
        exclusion_bias: None if no selected scan was excluded.
        held_out: The variables whose levels in a test set never occur in its training set.
    """

    classes: Sequence[str]
    confounds: dict[str, Association]
    exclusion_bias: Association | None
    scan_warnings: list[WarningGroup]
    held_out: Sequence[str]

    @classmethod
    def from_table(
        cls, table: pd.DataFrame, classes: Sequence[str], splits: pd.DataFrame | None = None
    ) -> Self:
        """Run the checks.

        Args:
            table: Cohort table, including the excluded scans.
            classes: Class names.
            splits: Contents of `splits.csv`, if the cohort has been split.
        """
        confounds = measure_confounds(table)
        held_out = [
            column.replace("_", " ")
            for column in confounds
            if splits is not None and _is_held_out(table, splits, column)
        ]
        by_name = {column.replace("_", " "): value for column, value in confounds.items()}
        return cls(classes, by_name, measure_exclusion_bias(table), group_warnings(table), held_out)

    def format_exclusion_rates(self) -> str:
        """Return the per-class exclusion rates and their p-value, or '' if nothing was excluded."""
        if not self.exclusion_bias:
            return ""
        counts = self.exclusion_bias.scan_counts
        rates = ", ".join(
            f"{name} {counts[name].excluded} of {counts[name].sum()} "
            f"({counts[name].excluded / counts[name].sum():.0%})"
            for name in self.classes
            if name in counts
        )
        return f"{rates}; {format_p_value(self.exclusion_bias.p_value)}"

    def list_warnings(self) -> list[str]:
        """Return a warning for each significant association."""
        warnings = []
        for name, association in self.confounds.items():
            if association.p_value < CONFOUND_ALPHA:
                warnings.append(
                    f"{name.capitalize()} is associated with the label "
                    f"({_format_effect(association)}). "
                    f"A model may learn the {name} instead of the disease."
                )
                if name in self.held_out:
                    warnings[-1] += (
                        f' Holding out each {name} does not remove this confound: "{name} alone" '
                        f"scores 0.5 only because no test {name} occurs in training."
                    )
        if self.exclusion_bias and self.exclusion_bias.p_value < EXCLUSION_ALPHA:
            warnings.append(
                f"Exclusion rates differ between classes ({self.format_exclusion_rates()}). The "
                "included scans may be unrepresentative; review the exclusions in cohort.csv."
            )
        return warnings

    def print_summary(self) -> None:
        """Print every check's result, then the warnings, to standard output."""
        for name, association in self.confounds.items():
            print(f"Association of {name} with the label: {_format_effect(association)}.")
        if rates := self.format_exclusion_rates():
            print(f"Excluded scans by class: {rates}.")
        for warning in self.list_warnings():
            print(f"Warning: {warning}")

    def list_notices(self) -> list[str]:
        """Return the warnings that precede the scores in `report.html`."""
        count = len({index for group in self.scan_warnings for index in group.scans.index})
        notice = f"{count} of the included scans have a warning; the Cohort section lists them."
        return self.list_warnings() + ([notice] if count else [])

    def render_html(self) -> Markup:
        """Return the section of `report.html`."""
        return render_template("cohort_checks.html", checks=self, format_p_value=format_p_value)


def format_p_value(p_value: float) -> str:
    """Return text such as `p = 0.034` or `p < 0.001`."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _format_effect(association: Association) -> str:
    return f"Cramér's V {association.cramers_v:.2f}, {format_p_value(association.p_value)}"


def _is_held_out(table: pd.DataFrame, splits: pd.DataFrame, column: str) -> bool:
    scans = splits.merge(table.loc[table.excluded == "", ["subject", "session", column]])
    train, test = (scans.loc[scans.role == role, ["fold", column]] for role in ("train", "test"))
    return train.drop_duplicates().merge(test.drop_duplicates()).empty
