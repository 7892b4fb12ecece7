"""The typed configuration, which is validated before any work starts."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Self, get_args

from adx.cohort.readers.base import CohortReader
from adx.cohort.splits import CrossValidation
from adx.cohort.tasks import Task
from adx.config.instantiate import validate_keys, validate_value
from adx.constraints import Seed
from adx.controls.config import ControlConfig
from adx.errors import InputError
from adx.evaluation.sanity_checks import SanityCheckConfig
from adx.imaging.atlas import Atlas
from adx.methods.protocol import Method
from adx.preprocess.fmri.config import FmriConfig
from adx.preprocess.guide import Guide
from adx.preprocess.pipeline import PreprocessingPipeline
from adx.scans import Volume
from adx.tracking.config import TrackingConfig
from adx.training.config import TrainerConfig


@dataclass(frozen=True)
class ExperimentConfig:
    """One field for each top-level key of `conf/config.yaml`."""

    data: CohortReader
    task: Task
    preprocess: PreprocessingPipeline
    fmri: FmriConfig
    atlas: Atlas
    guide: Guide
    trainer: TrainerConfig
    cv: CrossValidation
    control: ControlConfig
    checks: SanityCheckConfig
    seed: Seed
    outputs: Path
    fresh: bool
    figures: bool
    tracking: TrackingConfig
    model: Method  # Last, because importing its libraries takes longest.

    def __post_init__(self) -> None:
        supported = {*get_args(Volume), "age", "series"}
        if unsupported := self.model.needs - supported:
            raise InputError(
                f"model={self.model.name} needs {', '.join(sorted(unsupported))}, which adx cannot "
                f"supply. Choose from: {', '.join(sorted(supported))}."
            )
        if self.trainer.device == "cuda":
            from adx.training.device import select_hardware

            select_hardware("cuda")  # Fails before preprocessing if there is no GPU.

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Instantiate every field, or raise InputError for the first invalid one."""
        return cls(**{field.name: build_config_field(config, field.name) for field in fields(cls)})


def build_config_field(config: Mapping[str, Any], key: str) -> Any:
    """Return the field `key` of `ExperimentConfig`, instantiated from the composed `config`.

    Args:
        config: The resolved configuration tree.
        key: A top-level key, such as `data`.
    """
    types = {field.name: field.type for field in fields(ExperimentConfig)}
    validate_keys(config, types)
    return validate_value(config.get(key), types[key], key)
