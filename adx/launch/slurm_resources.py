"""The resources that a Slurm job requests, and a check that it got its GPU."""

import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from pkgutil import resolve_name
from typing import Any

from hydra import compose
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from hydra.experimental.callback import Callback
from hydra.types import RunMode
from omegaconf import DictConfig, read_write

from adx.errors import InputError

_GPU_VARIABLES = ("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", "SLURM_GPUS_ON_NODE")
_MODEL_SELECTING_KEYS = ("model", "arm", "experiment", "model._target_", "trainer.device")


@dataclass
class SlurmDefaults(Callback):
    """Sets each `hydra.launcher` key of the same name, and a GPU, unless it is overridden."""

    cpus_per_task: int
    mem_gb: int
    timeout_min: int
    max_num_timeout: int

    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        if not _is_slurm(launcher := config.hydra.launcher):
            return
        overridden = {o.lstrip("+").partition("=")[0] for o in config.hydra.overrides.hydra}
        with read_write(launcher):
            for key, plugin_default in (("timeout_min", 60), ("max_num_timeout", 0)):
                if launcher[key] == plugin_default and f"hydra.launcher.{key}" not in overridden:
                    launcher[key] = getattr(self, key)
            # Slurm rejects a job that requests one resource in two ways.
            if not _has_option(launcher, "cpus", "mincpus"):
                launcher.cpus_per_task = self.cpus_per_task
            if not _has_option(launcher, "mem"):
                launcher.mem_gb = self.mem_gb
            if launcher.gpus_per_node == 0:  # A cluster without GPUs rejects even this request.
                launcher.gpus_per_node = None
            elif not _has_option(launcher, "gpus", "gres") and sys.argv[0] == "adx train":
                launcher.gpus_per_node = 1 if any(map(can_use_gpu, _compose_jobs(config))) else None


def can_use_gpu(config: Mapping[str, Any]) -> bool:
    """Return whether `trainer.device` allows a GPU, and the model's module imports torch."""
    if config["trainer"]["device"] == "cpu":
        return False
    try:
        classes = resolve_name(config["model"]["_target_"]).__mro__
    except (AttributeError, ImportError, KeyError, ValueError):  # The job reports the cause.
        return False
    modules = filter(None, (sys.modules.get(cls.__module__) for cls in classes))
    values = [value for module in modules for value in vars(module).values()]
    origins = (str(getattr(v, "__module__", getattr(v, "__name__", ""))) for v in values)
    return any(origin.split(".")[0] in ("torch", "monai") for origin in origins)


def is_gpu_requested(hydra_config: Any) -> bool:
    """Return whether this job asked Slurm for a GPU, or would have if its model can use one."""
    if any(os.environ.get(name) for name in _GPU_VARIABLES):
        return True
    launcher = hydra_config.launcher
    is_submitted = hydra_config.mode == RunMode.MULTIRUN and _is_slurm(launcher)
    return is_submitted and launcher.gpus_per_node != 0


def require_gpu(config: Mapping[str, Any]) -> None:
    """Raise InputError if the model of `config` can use a GPU, and torch finds none."""
    if can_use_gpu(config):
        import torch

        if not torch.cuda.is_available():
            raise InputError(
                "This job requested a GPU, but torch finds no CUDA device on its node. Check "
                "hydra.launcher.partition, the driver, and that torch is a CUDA build. To train on "
                "the CPU, set trainer.device=cpu."
            )


def _is_slurm(launcher: DictConfig) -> bool:
    return launcher._target_.endswith(".SlurmLauncher")


def _has_option(launcher: DictConfig, *prefixes: str) -> bool:
    """Return whether an sbatch option whose name starts with one of `prefixes` is set."""
    options = {**launcher, **launcher.additional_parameters}
    return any(key.startswith(prefixes) and value is not None for key, value in options.items())


def _compose_jobs(config: DictConfig) -> Iterator[Any]:
    """Yield a configuration for each combination of model and device in a sweep."""
    swept = [f"{key}={value}" for key, value in (config.hydra.sweeper.get("params") or {}).items()]
    parser = OverridesParser.create(GlobalHydra.instance().config_loader())
    choices = {}
    for override in parser.parse_overrides([*swept, *config.hydra.overrides.task]):
        if override.key_or_group in _MODEL_SELECTING_KEYS:
            is_sweep = override.is_discrete_sweep()
            values = override.sweep_string_iterator() if is_sweep else [override.value()]
            choices[override.key_or_group] = [f"{override.get_key_element()}={v}" for v in values]
    for overrides in product(*choices.values()):
        try:
            yield compose("config", list(overrides))
        except HydraException:  # The sweeper reports the cause.
            continue
