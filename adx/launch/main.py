"""Compose the configuration of `train` or `prepare` with Hydra, and run each job."""

import os
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import hydra
import yaml
from hydra.conf import RuntimeConf
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from adx.config.instantiate import CONFIG_DIRECTORY
from adx.config.overrides import convert_hydra_error, quote_paths
from adx.errors import InputError, JobError, translate_disk_errors
from adx.launch.search_sweeper import SWEEPER_OVERRIDE, register_sweeper
from adx.launch.slurm_resources import is_gpu_requested, require_gpu
from adx.launch.sweep_monitor import SweepMonitor
from adx.runs.migrations.config import upgrade_components
from adx.runs.sweep_status import JobResult
from adx.storage.paths import expand_user

if TYPE_CHECKING:
    from adx.launch.search_jobs import SearchJob

_RESUME_HINT = "The same command repeats only what is missing."


class SweepError(JobError):
    """Some jobs of a sweep failed. Their errors have been printed, and all other jobs finished."""

    def __init__(self, results: Sequence[JobResult]) -> None:
        failed = [result for result in results if result.status]
        self.status = min(result.status for result in failed)
        indices = ", ".join(str(result.job) for result in failed)
        summary = f"{len(results) - len(failed)} of {len(results)} jobs are done, all but {indices}"
        super().__init__(f"{summary}. {_RESUME_HINT}")


class _HydraBypass(BaseException):
    """Wraps an error so that it propagates through Hydra, which prints a line for an Exception."""


def launch_command(command: str, arguments: Sequence[str]) -> Path | None:
    """Run one job or a sweep.

    Args:
        command: `train` or `prepare`.
        arguments: Hydra's flags and overrides, in any order.

    Returns:
        The run or sweep directory; None if Hydra only printed information, as for `--help`.
    """
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Otherwise Hydra prints the error and exits with 1.
    if SWEEPER_OVERRIDE in arguments:
        arguments = ["--multirun", *arguments]
    register_sweeper()
    # Hydra's parser requires the overrides to be contiguous.
    tokens = quote_paths(_join_config_dir_flag(arguments))
    tokens.sort(key=lambda token: "=" not in token or token[0] == "-")
    original_argv, sys.argv = sys.argv, [f"adx {command}", *tokens]
    run_directories: list[Path] = []
    task_function = partial(_dispatch_job, command, run_directories)
    slurm_error: RuntimeError | None = None
    try:
        with translate_disk_errors():
            hydra.main(str(CONFIG_DIRECTORY), "config", version_base="1.3")(task_function)()
    except _HydraBypass as bypass:
        raise bypass.args[0] from None
    except HydraException as error:
        raise convert_hydra_error(error) from None
    except OmegaConfBaseException as error:
        raise InputError(str(error)) from None
    except yaml.YAMLError as error:
        raise InputError(f"A configuration file is not valid YAML: {error}") from None
    except RuntimeError as error:
        is_from_slurm = type(error).__module__.startswith("submitit") or "srun" in str(error)
        if not (is_from_slurm and SweepMonitor.active):
            raise
        slurm_error = error
    finally:
        sys.argv = original_argv
        monitor = SweepMonitor.active.pop() if SweepMonitor.active else None
        results = monitor.stop() if monitor else []
    if monitor:
        _finish_sweep(command, monitor, results, slurm_error)
        return monitor.status_store.directory
    return run_directories[0] if run_directories else None


def _join_config_dir_flag(arguments: Sequence[str]) -> list[str]:
    """Join `--config-dir` with its value, which could otherwise be mistaken for an override."""
    tokens, remaining = [], iter(arguments)
    for token in remaining:
        flag, separator, value = token.partition("=")
        if flag in ("--config-dir", "-cd"):
            value = value if separator else next(remaining, "")
            token = f"--config-dir={expand_user(value)}" if value else token
        tokens.append(token)
    return tokens


def _finish_sweep(
    command: str, monitor: SweepMonitor, results: Sequence[JobResult], error: RuntimeError | None
) -> None:
    """Summarize the finished jobs, and raise for `error`, from Slurm, or for a failed job."""
    if command == "train" and any(result.run for result in results):
        from adx.launch.sweep_summary import summarize_sweep

        summarize_sweep(monitor.status_store, monitor.outputs)
    cause = " ".join(str(error).split())[:400]
    if type(error).__name__ == "UncompletedJobError":  # A rejected submission is a subclass.
        advice = "If memory ran out, raise hydra.launcher.mem_gb."
        raise JobError(f"A cluster job did not complete: {cause}\n{advice} {_RESUME_HINT}")
    if error:
        advice = "Check the hydra.launcher.* settings. Queued jobs continue."
        raise InputError(f"The cluster rejected a job: {cause}\n{advice} {_RESUME_HINT}")
    if any(result.status for result in results):
        raise SweepError(results)


def _dispatch_job(
    command: str,
    run_directories: list[Path],
    composed: DictConfig,
    search_jobs: "Mapping[int, SearchJob] | None" = None,
) -> object:
    """Hydra's task function. It returns a value only for a search's plan or trial.

    Args:
        command: `train` or `prepare`.
        run_directories: Receives the directory of a single run.
        composed: The job's configuration.
        search_jobs: In a search, what each job runs instead of `command`, by job index.
    """
    hydra_config = HydraConfig.get()
    runtime = hydra_config.runtime
    try:
        config = upgrade_components(OmegaConf.to_container(composed, resolve=True))
        config_error = _describe_shadowed_file(runtime) or _describe_missing_recipe(runtime)
    except OmegaConfBaseException as error:
        config, config_error = {}, str(error)
    run_job = partial(_run_job, command, config, config_error, is_gpu_requested(hydra_config))
    if hydra_config.mode == RunMode.MULTIRUN:
        from adx.launch.sweep_job import run_isolated, run_sweep_job

        function, settings = partial(run_job, None, hydra_config.sweep.dir), ""
        if search_jobs:
            from adx.launch.search_jobs import FinalJob

            search_job = search_jobs[hydra_config.job.num]
            function = partial(function, search_job=search_job)
            if not isinstance(search_job, FinalJob):
                return run_isolated(hydra_config, function)
            settings = search_job.swept_overrides
        run_sweep_job(hydra_config, function, settings)
        return None
    is_default_directory = hydra_config.run.dir == f"{config.get('outputs')}/."
    run_directory = None if is_default_directory else Path(runtime.output_dir)
    try:
        with translate_disk_errors():
            run_directories.append(run_job(run_directory))
    except (InputError, JobError) as error:
        raise _HydraBypass(error) from None
    return None


def _describe_shadowed_file(runtime: RuntimeConf) -> str:
    """Return a message if a built-in config file shadows a selected file of the user's, else ""."""
    names = ["config.yaml", *(f"{group}/{name}.yaml" for group, name in runtime.choices.items())]
    directories = [source.path for source in runtime.config_sources if source.schema == "file"]
    for directory, name in product(directories, names):
        file, builtin = Path(directory, name), CONFIG_DIRECTORY / name
        if file.is_file() and builtin.is_file() and file.read_bytes() != builtin.read_bytes():
            return (
                f"{file} would be ignored, because adx has a built-in {name}. Rename it to a "
                "name that adx does not use, in a group's directory, and select it by that name."
            )
    return ""


def _describe_missing_recipe(runtime: RuntimeConf) -> str:
    """Return a message if a user's model lacks the recipe for `trainer=paper`, else ""."""
    model = runtime.choices["model"]
    recipe = f"recipe/{model}_paper.yaml"
    is_builtin = (CONFIG_DIRECTORY / f"model/{model}.yaml").exists()
    has_recipe = any(Path(source.path, recipe).exists() for source in runtime.config_sources)
    if runtime.choices["trainer"] != "paper" or is_builtin or has_recipe:
        return ""
    return f"trainer=paper needs {recipe} in the directory that contains model={model}."


def _run_job(
    command: str,
    config: dict[str, Any],
    config_error: str,
    needs_gpu: bool,
    run_directory: Path | None,
    sweep_name: str = "",
    swept_overrides: str = "",
    search_job: "SearchJob | None" = None,
) -> Any:
    if config_error:
        raise InputError(config_error)
    if command == "prepare":
        if search_job:
            raise InputError(f"{SWEEPER_OVERRIDE} trains models. Use it with adx train.")
        from adx.experiment.prepare import prepare_and_report

        return prepare_and_report(config, run_directory)
    from adx.tracking import client, worker

    if client.is_safe_to_write(expand_user(str(config.get("outputs")))):
        worker.start_worker()
    from adx.config.schema import ExperimentConfig

    validated = ExperimentConfig.from_config(config)  # Before the slow imports of the experiment.
    if needs_gpu:
        require_gpu(config)
    if search_job:
        return search_job.run_step(config, validated, sweep_name)
    from adx.experiment.cross_validation import cross_validate

    return cross_validate(config, run_directory, sweep_name, swept_overrides, validated=validated)
