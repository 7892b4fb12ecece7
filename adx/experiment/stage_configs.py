"""The subset of the experiment configuration that each stage receives."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self

from adx.cohort.readers.base import CohortReader
from adx.cohort.splits import CrossValidation
from adx.cohort.tasks import Task
from adx.config.schema import ExperimentConfig
from adx.controls.config import ControlConfig
from adx.evaluation.sanity_checks import SanityCheckConfig
from adx.imaging.atlas import Atlas
from adx.methods.protocol import Method
from adx.preprocess.fmri.config import FmriConfig
from adx.preprocess.guide import Guide
from adx.preprocess.pipeline import PreprocessingPipeline
from adx.training.config import TrainerConfig


@dataclass(frozen=True)
class _StageConfig:
    data: CohortReader
    model: Method
    checks: SanityCheckConfig

    @classmethod
    def from_experiment(cls, config: ExperimentConfig) -> Self:
        """Copy the fields of the same names from `config`."""
        return cls(**{field.name: getattr(config, field.name) for field in fields(cls)})


@dataclass(frozen=True)
class ScanConfig(_StageConfig):
    """The groups that determine how scans are read and preprocessed for a model."""

    preprocess: PreprocessingPipeline
    fmri: FmriConfig
    atlas: Atlas
    guide: Guide


@dataclass(frozen=True)
class DatasetConfig(ScanConfig):
    """The groups that also determine labels and splits. `outputs` receives failed QC reports."""

    task: Task
    cv: CrossValidation
    control: ControlConfig
    outputs: Path


@dataclass(frozen=True)
class FoldConfig(_StageConfig):
    """The groups that determine how a fold is trained and evaluated."""

    trainer: TrainerConfig
    cv: CrossValidation
    seed: int
    figures: bool
