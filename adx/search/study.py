"""One fold's Optuna study. It is a deterministic function of its seed and its trials' results."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Literal

import numpy as np
import optuna
from optuna.trial import TrialState

from adx.search.config import LOSS_METRIC, PrunerConfig, SearchConfig
from adx.search.space import Sample, SearchSpace

_TIE_BREAKING_WEIGHT = 1e-9
"""Of the loss in the objective. It is below the smallest difference between two AUCs."""

optuna.logging.set_verbosity(optuna.logging.WARNING)


@dataclass(frozen=True)
class TrialResult:
    """The result of training one sample on one fold. The field names are the stored JSON keys.

    Attributes:
        state: `failed` means that the sample is invalid, as when the loss diverges.
        metrics: The validation metrics of a complete trial.
        losses: The validation loss after each validated epoch.
        message: The error of a failed trial.
    """

    state: Literal["complete", "pruned", "failed"]
    metrics: Mapping[str, float] = field(default_factory=dict)
    losses: Sequence[float] = ()
    message: str = ""


@dataclass(frozen=True)
class Trial:
    """A sample, with its 0-based index in the study and its result."""

    index: int
    sample: Sample
    result: TrialResult


class Study:
    """Proposes samples from the results that it has been given, and selects the best.

    Args:
        space: The settings to sample.
        config: The trial count, the objective and the sampler's settings.
        entropy: Combined with `config.sampler.seed` into the sampler's seed.
    """

    def __init__(self, space: SearchSpace, config: SearchConfig, entropy: Sequence[int]) -> None:
        self.trials: list[Trial] = []
        self._space, self._config = space, config
        self._pending_samples: dict[int, Sample] = {}
        seed = int(np.random.SeedSequence([config.sampler.seed, *entropy]).generate_state(1)[0])
        startup_count = config.sampler.n_startup_trials
        sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=startup_count)
        self._study = optuna.create_study(sampler=sampler, direction="minimize")

    @property
    def complete_trials(self) -> list[Trial]:
        """The trials that were neither pruned nor failed."""
        return [trial for trial in self.trials if trial.result.state == "complete"]

    def propose_samples(self) -> dict[int, Sample]:
        """Return the next batch by trial index; empty after `n_trials`. Each needs `add_result`."""
        dimensions = self._space.dimensions
        for _ in range(min(self._config.n_jobs, self._config.n_trials - len(self.trials))):
            trial = self._study.ask({item.key: item.distribution for item in dimensions})
            sample = {item.key: item.format_value(trial.params[item.key]) for item in dimensions}
            self._pending_samples[trial.number] = sample
        return dict(self._pending_samples)

    def add_result(self, index: int, result: TrialResult) -> Trial:
        """Record the `result` of the proposed trial `index`, and return the trial."""
        if result.state == "complete":
            self._study.tell(index, self._compute_cost(result))
        else:
            # TPE ignores a failed trial, and would sample near it again. It ranks a pruned trial
            # by its epoch count and then its last loss, and one without any epoch last.
            if result.state == "pruned":
                trial = optuna.Trial(self._study, index)
                trial.report(result.losses[-1], len(result.losses))
            self._study.tell(index, state=TrialState.PRUNED)
        self.trials.append(Trial(index, self._pending_samples.pop(index), result))
        return self.trials[-1]

    def find_best_trial(self) -> Trial:
        """Return the first complete trial with the best objective. Lower loss breaks a tie."""
        return min(self.complete_trials, key=lambda trial: self._compute_cost(trial.result))

    def _compute_cost(self, result: TrialResult) -> float:
        loss = result.metrics[LOSS_METRIC]
        if self._config.objective == LOSS_METRIC:
            return loss
        return _TIE_BREAKING_WEIGHT * loss - result.metrics[self._config.objective]


class EpochPruner:
    """Compares one trial's validation losses with those of its study's complete trials.

    Args:
        config: The settings of Optuna's `PercentilePruner`.
        reference_losses: `TrialResult.losses` of each complete trial.
    """

    def __init__(self, config: PrunerConfig, reference_losses: Sequence[Sequence[float]]) -> None:
        study = optuna.create_study(pruner=optuna.pruners.PercentilePruner(**asdict(config)))
        for losses in reference_losses:
            curve = dict(enumerate(losses))
            study.add_trial(optuna.trial.create_trial(value=0.0, intermediate_values=curve))
        self._trial = study.ask()

    def should_prune(self, losses: Sequence[float]) -> bool:
        """Return whether to stop the trial. Call it once per epoch, with all `losses` so far."""
        self._trial.report(losses[-1], len(losses) - 1)
        return self._trial.should_prune()
