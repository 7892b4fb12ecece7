"""The trials on disk. A result is stored by its fold and sample, so no sample is trained twice."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from adx.errors import InputError
from adx.runs.results import METRICS_FILE, FoldResults, get_checksummed_path
from adx.search.config import PrunerConfig
from adx.search.plan import SearchPlan
from adx.search.space import Sample
from adx.search.study import TrialResult
from adx.storage.hashing import compute_digest

TRIAL_FILE = "trial.json"


@dataclass(frozen=True)
class TrialRequest:
    """The input of a trial's job.

    Attributes:
        plan: The search.
        fold: The result of `get_trial_fold`.
        pruner: None if the trial is never pruned.
        reference_losses: The validation losses of the complete trials of this fold alone.
        swept_overrides: Name the trial in MLflow.
    """

    plan: SearchPlan
    fold: FoldResults
    pruner: PrunerConfig | None
    reference_losses: Sequence[Sequence[float]]
    swept_overrides: str


def get_trial_fold(plan: SearchPlan, fold_index: int, sample: Sample) -> FoldResults:
    """Return the location of the results of `sample` on the fold `fold_index`."""
    name = f"trial-{fold_index}-{compute_digest(sample)[:12]}"
    return FoldResults(plan.directory / "trials" / name, fold_index)


def read_trial_result(fold: FoldResults) -> TrialResult | None:
    """Return the verified result in `fold`; None if its job has not finished."""
    if not (fold.directory.exists() and (fold.run_directory / METRICS_FILE).exists()):
        return None
    try:
        return TrialResult(**json.loads(get_checksummed_path(fold, TRIAL_FILE).read_bytes()))
    except InputError:
        raise InputError(
            f"The trial {fold.run_directory} is corrupt. Delete it, and repeat the command."
        ) from None
