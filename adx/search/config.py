"""The `hydra.sweeper` settings of a search. `conf/hydra/sweeper/optuna.yaml` has the defaults."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from adx.config.instantiate import instantiate_node
from adx.constraints import Bounds, NonNegativeInt, PositiveInt, Seed

LOSS_METRIC = "validation/loss"
Objective = Literal[
    "validation/auc",
    "validation/balanced_accuracy",
    "validation/accuracy",
    "validation/f1",
    "validation/loss",
]


@dataclass(frozen=True, kw_only=True)
class SamplerConfig:
    """Settings of Optuna's `TPESampler`.

    Attributes:
        seed: Combined with the run's seed and the fold index.
        n_startup_trials: Number of trials that are sampled at random.
    """

    seed: Seed
    n_startup_trials: NonNegativeInt


@dataclass(frozen=True, kw_only=True)
class PrunerConfig:
    """Settings of Optuna's `PercentilePruner`.

    Attributes:
        percentile: A trial continues while it ranks within this percentage of completed trials.
        n_startup_trials: Number of trials that must complete before any is pruned.
        n_warmup_steps: Number of validated epochs that never prune a trial.
    """

    percentile: Annotated[float, Bounds(ge=0, le=100)]
    n_startup_trials: NonNegativeInt
    n_warmup_steps: NonNegativeInt


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """The settings of every fold's study.

    Attributes:
        n_trials: Number of trials per fold.
        n_jobs: Number of trials per fold that are sampled before any of their results is known.
        objective: The metric to maximize or, for `validation/loss`, to minimize.
        sampler: Proposes the trials.
        pruner: Stops poor trials; None to complete all.
    """

    n_trials: PositiveInt
    n_jobs: PositiveInt
    objective: Objective
    sampler: SamplerConfig
    pruner: PrunerConfig | None

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> Self:
        """Validate the `hydra.sweeper` node, and raise InputError for an invalid setting."""

        def add_target(node: object, target: type) -> object:
            name = f"{__name__}.{target.__name__}"
            return {**node, "_target_": name} if isinstance(node, Mapping) else node

        node = {key: value for key, value in config.items() if key != "params"}
        node["sampler"] = add_target(node.get("sampler"), SamplerConfig)
        node["pruner"] = add_target(node.get("pruner"), PrunerConfig)
        return instantiate_node(node | {"_target_": f"{__name__}.{cls.__name__}"}, "hydra.sweeper")
