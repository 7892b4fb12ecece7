"""The results of a search: the metadata of its final run, its table of trials, and its printout."""

import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from adx.report.terminal import print_table
from adx.runs.manifest import get_verified_path, stage_files
from adx.search.config import LOSS_METRIC, SearchConfig
from adx.search.plan import SearchPlan
from adx.search.space import SEARCHABLE_GROUPS, SearchSpace
from adx.search.study import Study, Trial
from adx.search.trial_store import get_trial_fold
from adx.tabular.csv_io import write_table

TRIALS_FILE = "trials.csv"


def build_search_metadata(
    space: SearchSpace,
    config: SearchConfig,
    recommended_config: Mapping[str, Any],
    fold_configs: Mapping[int, Mapping[str, Any]],
) -> dict[str, Any]:
    """Return the `search` entry of the final run. See `adx.runs.search_metadata`.

    Args:
        space: The searched settings.
        config: The sweeper's settings.
        recommended_config: The composed configuration of the recommended sample.
        fold_configs: The composed configuration of each fold's best sample, by fold index.
    """
    expressions = {item.key: item.expression for item in space.dimensions}

    def generate_settings(node: Mapping, base: Mapping, prefix: str) -> Iterator[tuple[str, Any]]:
        """Yield the searched values, and those that differ through an interpolation."""
        for name, value in node.items():
            if (key := f"{prefix}.{name}") in expressions:
                yield key, value
            elif isinstance(value, Mapping) and isinstance(base.get(name), Mapping):
                yield from generate_settings(value, base[name], key)
            elif value != base.get(name):
                yield key, value

    folds = {
        str(index): {
            key: value
            for group in SEARCHABLE_GROUPS
            for key, value in generate_settings(item[group], recommended_config[group], group)
        }
        for index, item in fold_configs.items()
    }
    return {"space": expressions, "sweeper": asdict(config), "folds": folds}


def describe_trial(trial: Trial, objective: str) -> str:
    """Return one line with the sample and the result of `trial`, scored by `objective`."""
    result, settings = trial.result, " ".join(map("=".join, trial.sample.items()))
    if result.state == "complete":
        return f"{settings}: {objective} {result.metrics[objective]:.3f}"
    if result.state == "pruned":
        return f"{settings}: pruned after {len(result.losses)} validated epochs"
    return f"{settings}: failed. {result.message}"


def write_trial_table(plan: SearchPlan, studies: Mapping[int, Study]) -> None:
    """Write `trials.csv` into `plan.directory`, with one row per trial of `studies`, by fold."""
    rows = [
        {
            "fold": index,
            "trial": trial.index,
            "state": trial.result.state,
            "best": trial is study.find_best_trial(),
            **trial.sample,
            **trial.result.metrics,
            "validated_epochs": len(trial.result.losses),
            "message": trial.result.message,
            "directory": get_trial_fold(plan, index, trial.sample).run_directory.name,
        }
        for index, study in studies.items()
        for trial in study.trials
    ]
    table = pd.DataFrame(rows)
    columns = sorted(table.columns, key=lambda name: name in ("message", "directory"))
    with stage_files(plan.directory) as staging:
        write_table(staging / TRIALS_FILE, table[columns])


def print_search_summary(
    plan: SearchPlan, studies: Mapping[int, Study], objective: str, recommended: Sequence[str]
) -> None:
    """Print each fold's best trial, and the recommended command.

    Args:
        plan: The search.
        studies: The finished studies, by fold index.
        objective: The name of the objective.
        recommended: All overrides of the recommended configuration.
    """
    best = {index: study.find_best_trial() for index, study in studies.items()}
    states = Counter(trial.result.state for study in studies.values() for trial in study.trials)
    metrics = list(dict.fromkeys([objective, LOSS_METRIC]))
    header = ["Fold", "Trial", *best[plan.folds[0]].sample, *metrics]
    rows = [
        [str(index), str(trial.index), *trial.sample.values()]
        + [f"{trial.result.metrics[name]:.3f}" for name in metrics]
        for index, trial in best.items()
    ]
    counts = ", ".join(f"{states[state]} {state}" for state in ("complete", "pruned", "failed"))
    footer = [
        "These validation scores are optimistic. Quote the test scores of the search's run, in "
        "which each fold has its own best settings.",
        f"Trials:      {get_verified_path(plan.directory, TRIALS_FILE)}",
        f"Recommended: adx train {shlex.join(recommended)}",
        "That choice used all folds, so its own cross-validation on this cohort is optimistic too.",
    ]
    print_table(f"\nBest trial of each fold ({counts}):", header, rows, footer)
