"""Validate a search, and identify it by its settings and data, before any trial runs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from adx.config.schema import ExperimentConfig
from adx.console import console
from adx.errors import InputError
from adx.runs.digests import compute_run_digest
from adx.runs.directory import sanitize_file_name
from adx.search.config import SearchConfig
from adx.search.space import SEARCHABLE_GROUPS, SearchSpace
from adx.storage.hashing import compute_digest

if TYPE_CHECKING:
    from adx.experiment.dataset import Dataset

SEARCHES_DIRECTORY = "searches"


@dataclass(frozen=True)
class SearchPlan:
    """What all jobs of one search share.

    Attributes:
        directory: Holds the trials. Its name is a digest of everything that determines them.
        folds: The indices of the folds to search.
        seed: The run's seed.
        data_digest: Identifies the scans, labels and splits.
        inputs_digest: Identifies the model's `needs`, and the settings that cannot be searched.
    """

    directory: Path
    folds: Sequence[int]
    seed: int
    data_digest: str
    inputs_digest: str

    def check_inputs(self, raw_config: Mapping[str, Any], config: ExperimentConfig) -> None:
        """Raise InputError if a sample's configuration reads other inputs than the search."""
        _check_inputs_digest(self.inputs_digest, raw_config, config)

    def load_dataset(self, config: ExperimentConfig) -> "Dataset":
        """Return the dataset of `config`, or raise InputError if it changed during the search."""
        if (dataset := _load_dataset(config)).digest != self.data_digest:
            raise InputError(
                "The scans or labels have changed during the search, so its trials do not match "
                "the folds. Restore them to resume, or repeat the command to start a new search."
            )
        return dataset


def plan_search(
    space: SearchSpace,
    search_config: SearchConfig,
    boundary_configs: Sequence[Mapping[str, Any]],
    raw_config: Mapping[str, Any],
    config: ExperimentConfig,
) -> SearchPlan:
    """Validate the bounds of the search space, and preprocess the dataset.

    Args:
        space: The searched settings.
        search_config: The sweeper's settings. `n_trials` does not affect the plan's directory.
        boundary_configs: The configuration of each of `space.list_boundary_samples()`.
        raw_config: The first of `boundary_configs`.
        config: The instantiated `raw_config`.
    """
    from adx.cohort.summary import format_cohort_summary

    inputs_digest = _compute_inputs_digest(raw_config, config)
    for boundary_config in boundary_configs:
        instance = ExperimentConfig.from_config(boundary_config)
        _check_inputs_digest(inputs_digest, boundary_config, instance)
        if preflight := getattr(instance.model, "preflight", None):
            preflight()
    dataset = _load_dataset(config)
    console.print(format_cohort_summary(dataset.cohort.table, dataset.cohort.classes))
    digest = compute_digest(
        [compute_run_digest(item, dataset.digest) for item in boundary_configs],
        {item.key: item.distribution for item in space.dimensions},
        asdict(search_config) | {"n_trials": None},
    )
    name = sanitize_file_name(f"{config.model.name}-{config.data.name}")
    directory = config.outputs / SEARCHES_DIRECTORY / f"{name}-{digest[:8]}"
    folds = config.cv.select_folds(dataset.splits)
    return SearchPlan(directory, folds, config.seed, dataset.digest, inputs_digest)


def _load_dataset(config: ExperimentConfig) -> "Dataset":
    # Deferred: under a parallel launcher, the sweeper's own process loads no dataset.
    from adx.experiment.dataset import load_dataset
    from adx.experiment.stage_configs import DatasetConfig

    return load_dataset(DatasetConfig.from_experiment(config))


def _compute_inputs_digest(raw_config: Mapping[str, Any], config: ExperimentConfig) -> str:
    fixed = {key: value for key, value in raw_config.items() if key not in SEARCHABLE_GROUPS}
    return compute_digest(fixed | {"cv": {**fixed["cv"], "only": None}}, sorted(config.model.needs))


def _check_inputs_digest(
    expected: str, raw_config: Mapping[str, Any], config: ExperimentConfig
) -> None:
    if _compute_inputs_digest(raw_config, config) != expected:
        raise InputError(
            f"A searched setting changes the inputs of model={config.model.name}, which all trials "
            "must share. Fix that setting, run one search per value, and compare the searches."
        )
