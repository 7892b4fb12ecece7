"""Configuration builders and overrides that several test modules use."""

import copy
from functools import cache, reduce

from adx.config.instantiate import CONFIG_DIRECTORY
from adx.config.overrides import compose_config

TINY_PHANTOM = ["data.size=20", "data.spacing=8", "trainer=quick", "cv.folds=2"]


def list_choices(group):
    """Return the sorted option names of a Hydra config group."""
    return sorted(path.stem for path in (CONFIG_DIRECTORY / group).glob("*.yaml"))


def make_config(*overrides):
    """Return the default configuration with the Hydra `overrides` applied."""
    return compose_config(overrides)


_make_cached_config = cache(make_config)


def make_model_config(model, trainer, values=()):
    """Return the configuration of `model` under `trainer`, which is composed only once.

    Args:
        model: A choice in the `model` group.
        trainer: A choice in the `trainer` group.
        values: Replacement values by dotted key.
    """
    config = copy.deepcopy(_make_cached_config(f"model={model}", f"trainer={trainer}"))
    for dotted_key, value in dict(values).items():
        *parents, key = dotted_key.split(".")
        reduce(dict.get, parents, config)[key] = value
    return config


def run_in_process(function, jobs):
    """Replace `run_in_workers`, whose workers start more slowly than small scans are processed.

    Args:
        function: Called once per job, in the current process.
        jobs: The arguments of `function`.

    Returns:
        An iterator of `(job, result)` pairs.
    """
    return ((job, function(job)) for job in jobs)
