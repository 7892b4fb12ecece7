"""Build the cohort table of the scans to predict, from file paths or from a cohort reader."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from adx.cohort.assemble import assemble_cohort
from adx.cohort.identifiers import normalize_text
from adx.cohort.readers.base import CohortReader
from adx.cohort.readers.table import TableReader
from adx.cohort.schema import build_cohort_table
from adx.cohort.tasks import Task
from adx.config.overrides import compose_config, parse_override_values
from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.experiment.modalities import configure_reader
from adx.experiment.stage_configs import ScanConfig
from adx.experiment.trained_run import TrainedRun
from adx.tabular.parsers import MAX_AGE_YEARS


@dataclass(frozen=True)
class PredictionInputs:
    """The scans to predict.

    Attributes:
        table: A cohort table whose labels may be empty.
        reader: Its reader; None if it was built from paths.
        settings: The `data` and `task` config nodes; empty if it was built from paths.
    """

    table: pd.DataFrame
    reader: CohortReader | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)


def build_inputs_from_files(
    paths: Sequence[Path], ages: ArrayLike, ct_paths: Sequence[Path]
) -> PredictionInputs:
    """Return unlabeled scans, each with a subject ID derived from its path.

    Args:
        paths: The scan files.
        ages: In years. Empty, one value for all scans, or one for each.
        ct_paths: Empty, or one CT file for each scan.

    Raises:
        InputError: If a file is missing, an age is out of range, or the counts do not match.
    """
    years = np.atleast_1d(np.asarray(ages, float)).tolist()
    if not paths:
        raise InputError("Name at least one scan.")
    for path in (*paths, *ct_paths):
        if not path.exists():
            raise InputError(f"{path} does not exist. Correct the path.")
    if len(years) not in (0, 1, len(paths)) or len(ct_paths) not in (0, len(paths)):
        raise InputError(
            f"There are {len(paths)} scans, {len(years)} ages and {len(ct_paths)} CTs. Give --age "
            "once for all scans or once for each, and --ct once for each."
        )
    for age in years:
        if not 1 <= age <= MAX_AGE_YEARS:
            raise InputError(f"--age {age:g} is out of range. Give 1 to {MAX_AGE_YEARS} years.")
    # Unlike `resolve`, `abspath` keeps the name of a symlink.
    files = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100
    root = os.path.commonpath([file.parent for file in files])
    names = [file.relative_to(root).as_posix() for file in files]
    table = build_cohort_table(
        {"subject": re.sub(r"(\.\w{2,4})?(\.gz)?$", "", name, count=1), "path": str(file)}
        for name, file in zip(names, files, strict=True)
    )
    table["age"] = np.full(len(paths), years or np.nan)
    table["ct"] = [str(path.absolute()) for path in ct_paths] or ""
    return PredictionInputs(table)


def build_inputs_from_cohort(run: TrainedRun, overrides: Sequence[str]) -> PredictionInputs:
    """Read a cohort as `adx train` does, but keep the scans that have none of the run's classes.

    Args:
        run: Supplies the classes, and the task unless `overrides` has `task=`.
        overrides: Hydra overrides of the `data` and `task` groups.
    """
    data_overrides = []
    for override in overrides:
        group = override.lstrip("+~").partition("=")[0].partition(".")[0]
        if group not in ("data", "task") or "=" not in override:
            raise InputError(
                f"{override} cannot be combined with data=. Only data and task can be overridden; "
                "the other settings come from the run."
            )
        if group == "data":
            data_overrides.append(override)
    if "task" in (values := parse_override_values(overrides)):
        config = compose_config(overrides)
    else:
        changes = {k.removeprefix("task."): v for k, v in values.items() if k.startswith("task.")}
        config = compose_config(data_overrides) | {"task": run.metadata["task"] | changes}
    reader = build_config_field(config, "data")
    if isinstance(reader, TableReader):
        reader = replace(reader, requires_labels=False)
    reader = configure_reader(replace(ScanConfig.from_experiment(run.config), data=reader))
    task = build_config_field(config, "task")
    task = _OptionalLabelsTask(name=task.name, task=task, run_classes=run.classes)
    settings = {key: config[key] for key in ("data", "task")}
    return PredictionInputs(assemble_cohort(reader, task).table, reader, settings)


@dataclass(frozen=True, kw_only=True)
class _OptionalLabelsTask(Task):
    """Wraps `task`. A scan with none of `run_classes` gets an empty label and stays included."""

    task: Task
    run_classes: tuple[str, ...]

    def assign_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        classes = {normalize_text(name): name for name in self.run_classes}
        labels = self.task.assign_labels(table).label.map(normalize_text).map(classes)
        return table.assign(label=labels.astype(object).fillna("").astype(str))

    def get_classes(self, table: pd.DataFrame) -> tuple[str, ...]:
        return self.run_classes

    def describe_rule(self, table: pd.DataFrame) -> str:
        return self.task.describe_rule(table)
