"""The three kinds of job in a search, each of which runs on a Hydra launcher's worker."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from adx.config.schema import ExperimentConfig
from adx.runs.metadata import SEARCH_KEY
from adx.runs.sweep_status import JobResult, SweepStatusStore
from adx.search.config import SearchConfig
from adx.search.plan import SearchPlan, plan_search
from adx.search.space import SearchSpace
from adx.search.trial_store import TrialRequest


@dataclass(frozen=True)
class PlanJob:
    """Validates a search and preprocesses its data. The attributes are as for `plan_search`."""

    space: SearchSpace
    search_config: SearchConfig
    boundary_configs: Sequence[Mapping[str, Any]]

    def run_step(
        self, raw_config: dict[str, Any], config: ExperimentConfig, sweep: str
    ) -> SearchPlan:
        space, boundary_configs = self.space, self.boundary_configs
        return plan_search(space, self.search_config, boundary_configs, raw_config, config)


@dataclass(frozen=True)
class TrialJob:
    """Trains one trial, and stores its result."""

    request: TrialRequest

    def run_step(self, raw_config: dict[str, Any], config: ExperimentConfig, sweep: str) -> None:
        from adx.search.trial import run_trial

        run_trial(self.request, raw_config, config, sweep)


@dataclass(frozen=True)
class FinalJob:
    """Cross-validates each fold's best settings as one run.

    Attributes:
        plan: The search.
        metadata: The run's `search` entry.
        swept_overrides: Name the run in the sweep's results and in MLflow.
    """

    plan: SearchPlan
    metadata: Mapping[str, Any]
    swept_overrides: str

    def run_step(self, raw_config: dict[str, Any], config: ExperimentConfig, sweep: str) -> Path:
        from adx.experiment.cross_validation import cross_validate

        self.plan.load_dataset(config)  # Verifies that the folds are those of the trials.
        raw_config = raw_config | {SEARCH_KEY: self.metadata}
        directory = cross_validate(raw_config, None, sweep, self.swept_overrides, validated=config)
        # Lets `adx compare` take the search's directory.
        SweepStatusStore(self.plan.directory).write_result(JobResult(0, "", run=directory))
        return directory


type SearchJob = PlanJob | TrialJob | FinalJob
