"""The interface that every `data=` choice implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Literal

import pandas as pd

from adx.constraints import NonNegativeFloat


@dataclass(frozen=True, kw_only=True)
class CohortReader(ABC):
    """A source of scans with their metadata.

    Attributes:
        name: Cohort name, used in run directories and reports.
        min_age: Scans of subjects younger than this, in years, are excluded.
        match_age: Whether to include only subjects that can be age-matched across the classes.
        visits: Whether to include all visits of a subject or only the first.
        modality: Scan type to read; `auto` selects the type that the model requires.
        twins: Groups of subject ids that may have the same anatomy.
        subject_ids: Policy for similar ids; see `adx.cohort.subject_ids`.
    """

    name: str
    min_age: NonNegativeFloat | None = None
    match_age: bool = False
    visits: Literal["all", "first"] = "all"
    modality: Literal["auto", "t1", "bold"] = "auto"
    twins: tuple[tuple[str, ...], ...] = ()
    subject_ids: Literal["auto", "merge", "exact"] = "auto"

    synthetic: ClassVar[bool] = False
    has_bold: ClassVar[bool] = False

    @property
    def location(self) -> str:
        """The file or directory to cite in messages about the whole cohort."""
        return f"data={self.name}"

    @abstractmethod
    def read_scans(self) -> pd.DataFrame:
        """Return all scans as a cohort table with an empty `label` column.

        `assemble_cohort` uses and then drops two optional columns: `origin`, the file and row to
        cite in messages, and `preference`, whose minimum selects one of a visit's scans.
        """

    def describe_provenance(self, table: pd.DataFrame) -> str:
        """Return a sentence on the source of the diagnoses in `table`; empty if self-evident."""
        return ""
