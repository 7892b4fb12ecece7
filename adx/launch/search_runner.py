"""Run searches through a Hydra launcher: plan them, run batches of trials, then test the best.

Each fold has its own study, which never sees a score of another fold, and so nothing about its own
test subjects. The studies live in memory. Resuming replays them, which proposes the same samples
again and finds their stored results.
"""

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.plugins import Plugins
from hydra.types import HydraContext
from omegaconf import DictConfig, OmegaConf

from adx.console import console
from adx.errors import InputError, JobError
from adx.launch.search_jobs import FinalJob, PlanJob, SearchJob, TrialJob
from adx.launch.sweep_job import JobFailure
from adx.runs.migrations.config import upgrade_components
from adx.runs.sweep_status import SweepStatusStore
from adx.search import summary
from adx.search.config import SearchConfig
from adx.search.plan import SearchPlan
from adx.search.space import Sample, split_overrides
from adx.search.study import Study
from adx.search.trial_store import TrialRequest, get_trial_fold, read_trial_result

type _Submission = tuple[Sequence[str], SearchJob]
"""A job with the overrides of its configuration."""


@dataclass(frozen=True)
class _Search:
    """A search with its fixed overrides, and its study of each fold."""

    overrides: Sequence[str]
    plan: SearchPlan
    studies: Mapping[int, Study]


class SearchRunner:
    """Runs one search for each combination of the swept settings that are not searched.

    Args:
        hydra_context: Composes the jobs' configurations.
        task_function: Hydra's task function, which accepts `search_jobs`.
        config: The sweep's configuration, with its `hydra` node.
        arguments: The command's overrides, without those of `hydra`.
    """

    def __init__(
        self,
        hydra_context: HydraContext,
        task_function: Callable[..., object],
        config: DictConfig,
        arguments: Sequence[str],
    ) -> None:
        self._context, self._task_function, self._config = hydra_context, task_function, config
        sweeper = cast(dict[str, Any], OmegaConf.to_container(config.hydra.sweeper, resolve=True))
        self._search_config = SearchConfig.from_config(sweeper)
        params = [f"{key}={value}" for key, value in (sweeper.get("params") or {}).items()]
        parser = OverridesParser.create(hydra_context.config_loader)
        self._space, self._grid = split_overrides(parser.parse_overrides([*params, *arguments]))
        self._job_count = 0

    def run_searches(self) -> None:
        """Run or resume all searches, and print their results.

        Raises:
            InputError: If a setting is invalid, or no trial of a fold completes.
            JobError: If a trial's job crashed. The other trials of its batch are stored.
        """
        if self._config.fresh:
            raise InputError(
                "A search with fresh=true could not be resumed. To start another, change "
                "hydra.sweeper.sampler.seed or outputs."
            )
        sweep_directory = Path(self._config.hydra.sweep.dir)
        sweep_directory.mkdir(parents=True, exist_ok=True)
        OmegaConf.save(self._config, sweep_directory / "multirun.yaml")
        searches = self._plan_searches()
        # The same id on resuming keeps all trials in one MLflow sweep.
        directories = [search.plan.directory for search in searches]
        names = [directory.name for directory in directories]
        SweepStatusStore(sweep_directory).write_identity(names, directories[0].parent)
        while self._run_trial_batch(searches):
            pass
        for search in searches:
            self._require_complete_trials(search)
            summary.write_trial_table(search.plan, search.studies)
        self._launch_jobs([job for search in searches for job in self._list_final_jobs(search)])
        for search in searches:
            objective, recommended = (
                self._search_config.objective,
                self._recommend_overrides(search),
            )
            summary.print_search_summary(search.plan, search.studies, objective, recommended)

    def _plan_searches(self) -> list[_Search]:
        space, search_config = self._space, self._search_config
        samples, submissions = space.list_boundary_samples(), []
        for overrides in self._grid:
            configs = [self._compose_config(overrides, sample) for sample in samples]
            job = PlanJob(space, search_config, configs)
            submissions.append(([*overrides, *space.format_overrides(samples[0])], job))
        searches = []
        for overrides, plan in zip(self._grid, self._launch_jobs(submissions), strict=True):
            studies = {fold: Study(space, search_config, [plan.seed, fold]) for fold in plan.folds}
            searches.append(_Search(overrides, plan, studies))
            console.print(f"Search:      {plan.directory}")
        return searches

    def _run_trial_batch(self, searches: Sequence[_Search]) -> bool:
        """Advance every study by one batch, and return whether any had a trial left."""
        config, proposals = self._search_config, []
        submissions: dict[Path, _Submission] = {}
        for search in searches:
            for fold_index, study in search.studies.items():
                losses = [trial.result.losses for trial in study.complete_trials]
                for index, sample in study.propose_samples().items():
                    fold = get_trial_fold(search.plan, fold_index, sample)
                    proposals.append((search, index, fold))
                    if not read_trial_result(fold):
                        values = [*self._space.format_overrides(sample), f"cv.only={fold_index}"]
                        swept = self._join_swept_overrides(search, values)
                        request = TrialRequest(search.plan, fold, config.pruner, losses, swept)
                        submissions[fold.directory] = (
                            [*search.overrides, *values],
                            TrialJob(request),
                        )
        self._launch_jobs(list(submissions.values()))
        for search, index, fold in proposals:
            result = read_trial_result(fold)
            assert result, f"The job of {fold.directory} stored no result."
            trial = search.studies[fold.index].add_result(index, result)
            name = f"{search.plan.directory.name}, fold" if len(searches) > 1 else "Fold"
            suffix = "" if fold.directory in submissions else " (stored)"
            description = summary.describe_trial(trial, config.objective)
            console.print(f"{name} {fold.index}, trial {index}{suffix}, {description}")
        return bool(proposals)

    def _require_complete_trials(self, search: _Search) -> None:
        for fold_index, study in search.studies.items():
            if not study.complete_trials:
                for trial in study.trials:  # The cause may lie outside the settings, and be fixed.
                    fold = get_trial_fold(search.plan, fold_index, trial.sample)
                    shutil.rmtree(fold.run_directory, ignore_errors=True)
                message = study.trials[0].result.message
                raise InputError(f"Every trial of fold {fold_index} failed. The first: {message}")

    def _find_recommended_sample(self, search: _Search) -> Sample:
        samples = [study.find_best_trial().sample for study in search.studies.values()]
        return self._space.find_medoid(samples)

    def _recommend_overrides(self, search: _Search) -> list[str]:
        sample = self._find_recommended_sample(search)
        return [*search.overrides, *self._space.format_overrides(sample)]

    def _list_final_jobs(self, search: _Search) -> list[_Submission]:
        """Return the jobs that fill the search's run: one per fold under a parallel launcher."""
        fold_configs = {
            index: self._compose_config(search.overrides, study.find_best_trial().sample)
            for index, study in search.studies.items()
        }
        recommended = self._compose_config(search.overrides, self._find_recommended_sample(search))
        metadata = summary.build_search_metadata(
            self._space, self._search_config, recommended, fold_configs
        )
        swept = self._join_swept_overrides(search, [f"{key}=searched" for key in metadata["space"]])
        overrides, job = self._recommend_overrides(search), FinalJob(search.plan, metadata, swept)
        if self._config.hydra.runtime.choices["hydra/launcher"] == "basic":
            return [(overrides, job)]
        return [([*overrides, f"cv.only={index}"], job) for index in search.studies]

    def _join_swept_overrides(self, search: _Search, overrides: Sequence[str]) -> str:
        """Return the overrides that distinguish `search` from the others, and then `overrides`."""
        swept = [item for item in search.overrides if any(item not in row for row in self._grid)]
        return " ".join([*swept, *overrides])

    def _compose_config(self, overrides: Sequence[str], sample: Sample) -> dict[str, Any]:
        all_overrides = [*overrides, *self._space.format_overrides(sample)]
        config = self._context.config_loader.load_sweep_config(self._config, all_overrides)
        task_config = OmegaConf.masked_copy(config, [str(key) for key in config if key != "hydra"])
        return upgrade_components(OmegaConf.to_container(task_config, resolve=True))

    def _launch_jobs(self, submissions: Sequence[_Submission]) -> list[Any]:
        """Run jobs, and return their values once all have ended. Raise for the first failure."""
        if not submissions:
            return []
        jobs = dict(enumerate((job for _, job in submissions), self._job_count))
        launcher = Plugins.instance().instantiate_launcher(
            self._context, partial(self._task_function, search_jobs=jobs), self._config
        )
        returns = launcher.launch([overrides for overrides, _ in submissions], self._job_count)
        self._job_count += len(jobs)
        values = [item.return_value for item in returns]
        for value, (overrides, job) in zip(values, submissions, strict=True):
            if isinstance(value, JobFailure):
                error_type = InputError if value.status == InputError.status else JobError
                if not isinstance(job, TrialJob):
                    raise error_type(value.message)
                settings = " ".join(overrides[-len(self._space.dimensions) - 1 :])
                raise error_type(
                    f"A trial stopped the search ({settings}). {value.message}\nThe same command "
                    "resumes it. If these values are the cause, narrow their ranges."
                )
        return values
