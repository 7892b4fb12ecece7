"""The Hydra plugin behind `hydra/sweeper=optuna`. Every command imports it, so it is minimal."""

import sys
from typing import Any

from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

SWEEPER_OVERRIDE = "hydra/sweeper=optuna"
_PLUGIN_MODULE = "hydra_plugins.adx"
"""An alias of this module. Hydra loads plugins only from `hydra_plugins`, and its scan would not
find a real package of that name in an editable install."""


class OptunaSweeper(Sweeper):
    """Delegates to `SearchRunner`, which validates `hydra.sweeper` and imports Optuna."""

    __module__ = _PLUGIN_MODULE

    def __init__(self, **settings: Any) -> None:
        pass

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        self._arguments = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> None:
        from adx.launch.search_runner import SearchRunner

        SearchRunner(*self._arguments, arguments).run_searches()


def register_sweeper() -> None:
    """Make `OptunaSweeper` known to Hydra."""
    sys.modules[_PLUGIN_MODULE] = sys.modules[__name__]
    Plugins.instance().register(OptunaSweeper)
