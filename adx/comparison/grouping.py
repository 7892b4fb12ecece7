"""Grouping of runs into configurations (the rows of a comparison) and into studies."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from adx.cohort.naming import get_cohort_name
from adx.comparison import config_diff
from adx.comparison.config_diff import FlatConfig, format_override_value, format_overrides
from adx.comparison.data_versions import have_same_data
from adx.comparison.loading import RunResults
from adx.controls.config import RELABELING_CONTROLS
from adx.evaluation.baselines import REFERENCE_TITLES
from adx.evaluation.prediction_arrays import Mask, PredictionArrays
from adx.evaluation.statistics import Estimate, average_replicates
from adx.report.descriptions import is_baseline, is_synthetic
from adx.runs.variants import ModelLabel

MIN_RUN_COUNT = 3
"""The number of runs that a paired test requires if training depends on the seed."""
TOP_ROW_COUNT = 6
MAX_LABEL_SETTING_COUNT = 6
NEWEST, SUPERSEDED = "newest", "superseded"


@dataclass(frozen=True, eq=False)
class Replicate:
    """The predictions of one cross-validation.

    Attributes:
        split: The split index. Replicates with the same index test each subject in the same fold.
        references: The test predictions of the reference predictors, by name.
        run: None for a reference predictor or a simulation.
    """

    split: int
    test: PredictionArrays
    validation: PredictionArrays
    references: Mapping[str, PredictionArrays] = field(default_factory=dict)
    run: RunResults | None = None


MetricFunction = Callable[[Replicate], Estimate | None]
METRIC_FUNCTIONS: dict[str, MetricFunction] = {
    "test/auc": lambda replicate: replicate.test.estimate_auc(),
    "test/auc_pooled": lambda replicate: replicate.test.pool_folds().estimate_auc(),
    "test/balanced_accuracy": lambda replicate: replicate.test.estimate_balanced_accuracy(),
    "test/sensitivity": lambda replicate: replicate.test.estimate_sensitivity(),
    "test/specificity": lambda replicate: replicate.test.estimate_specificity(),
    "test/accuracy": lambda replicate: replicate.test.estimate_accuracy(),
}
_RunReplicates = dict[RunResults, Replicate]
_RunGroup = tuple[FlatConfig, _RunReplicates]


@dataclass(frozen=True, eq=False)
class ConfigurationResult:
    """One row of a comparison: the runs that differ only in their seeds.

    A `splits` argument restricts a method to those split indices; None selects all.

    Attributes:
        replicates: Without duplicates; see `deduplicate_replicates`.
        settings: The settings that distinguish it from the other rows, by dotted key.
        custom_name: The user's replacement for `model` in tables and figures; empty for none.
        unranked_reason: The reason why it cannot be selected as the best; empty if it can.
        deterministic: Whether its scores are independent of the seed, so that one run suffices.
    """

    model: str
    replicates: Sequence[Replicate]
    runs: Sequence[RunResults] = ()
    settings: Mapping[str, object] = field(default_factory=dict)
    label: str = ""
    is_baseline: bool = False
    unranked_reason: str = ""
    deterministic: bool = False
    custom_name: str = ""

    @cached_property
    def splits(self) -> frozenset[int]:
        """The split indices of its replicates."""
        return frozenset(replicate.split for replicate in self.replicates)

    @cached_property
    def validation_auc(self) -> float:
        """The mean validation AUC over folds, by which rows are ranked."""
        if records := [run.external for run in self.runs if run.external]:
            return float(np.array([record.validation_auc for record in records], float).mean())
        estimate = self.estimate_metric(lambda replicate: replicate.validation.estimate_auc())
        return estimate.value if estimate else np.nan

    def get_tested_subjects(self, splits: Collection[int] | None = None) -> Mask:
        """Return a mask of the subjects that have a test scan in any of `splits`."""
        masks = [replicate.test.subject_mask for replicate in self.select_replicates(splits)]
        return np.any(masks, axis=0)

    def select_replicates(self, splits: Collection[int] | None) -> list[Replicate]:
        """Return the replicates on `splits`."""
        splits = self.splits if splits is None else splits
        return [replicate for replicate in self.replicates if replicate.split in splits]

    def needs_more_runs(self, splits: Collection[int] | None = None) -> bool:
        """Return whether the runs on `splits` are too few to measure its training variance."""
        return not self.deterministic and len(self.select_replicates(splits)) < MIN_RUN_COUNT

    def estimate_metric(
        self, metric: MetricFunction, splits: Collection[int] | None = None
    ) -> Estimate | None:
        """Return the mean of a metric over the replicates, with equal weight for every split.

        Args:
            metric: Returns the estimate of one replicate, or None to omit the replicate.
            splits: The split indices to include; None for all.
        """
        replicates = self.select_replicates(splits)
        estimates = {replicate: value for replicate in replicates if (value := metric(replicate))}
        weights = compute_replicate_weights(estimates)
        return average_replicates(list(estimates.values()), weights) if estimates else None

    def estimate_metrics(self, names: Iterable[str]) -> dict[str, Estimate | None]:
        """Return the estimates on all splits for `names`, which are keys of `METRIC_FUNCTIONS`."""
        return {name: self.estimate_metric(METRIC_FUNCTIONS[name]) for name in names}

    def get_reference_result(self, name: str) -> "ConfigurationResult | None":
        """Return the reference predictor `name` on this row's folds; None if it was not fitted."""
        replicates = deduplicate_replicates(
            Replicate(replicate.split, replicate.references[name], replicate.validation)
            for replicate in self.replicates
            if name in replicate.references
        )
        label = REFERENCE_TITLES[name]
        row = ConfigurationResult(name, replicates, label=label, deterministic=True)
        return row if replicates else None


@dataclass(frozen=True)
class Study:
    """Configurations with the same task, labels and data, whose scores are comparable.

    Attributes:
        number: Its position among the studies of the comparison, starting at 1.
        configurations: In the order of `rank_configurations`.
        data_version: `NEWEST` or `SUPERSEDED` if the source's data changed between runs, else "".
    """

    number: int
    title: str
    classes: tuple[str, ...]
    synthetic: bool
    configurations: Sequence[ConfigurationResult]
    data_version: str

    @cached_property
    def ranked_configurations(self) -> list[ConfigurationResult]:
        """The rows that can be selected as the best."""
        return [row for row in self.configurations if not row.unranked_reason]

    @cached_property
    def best_per_model(self) -> list[ConfigurationResult]:
        """The best row of every model, in rank order."""
        best_rows = {row.model: row for row in reversed(self.configurations)}
        return [row for row in self.configurations if best_rows[row.model] is row]

    @cached_property
    def top_configurations(self) -> list[ConfigurationResult]:
        """The rows that get a column in the tables by group and by metric."""
        return self.select_top_configurations(TOP_ROW_COUNT)

    def select_top_configurations(self, count: int) -> list[ConfigurationResult]:
        """Return up to `count` rows: the best of every model, then the next best overall."""
        top_rows = list(dict.fromkeys([*self.best_per_model, *self.configurations]))[:count]
        return [row for row in self.configurations if row in top_rows]

    def get_row_number(self, row: ConfigurationResult) -> int:
        """Return the position of `row` in the results table, starting at 1."""
        return self.configurations.index(row) + 1

    def format_short_name(self, row: ConfigurationResult) -> str:
        """Return the number and the model of `row`, such as `#2 svm`."""
        return f"#{self.get_row_number(row)} {row.custom_name or row.model}"


def compute_replicate_weights(replicates: Collection[Replicate]) -> list[float]:
    """Return a weight for every replicate, such that those of one split sum to 1."""
    counts = Counter(replicate.split for replicate in replicates)
    return [1 / counts[replicate.split] for replicate in replicates]


def deduplicate_replicates(replicates: Iterable[Replicate]) -> list[Replicate]:
    """Drop replicates with identical split and test probabilities, which add no information."""
    by_content = {(item.split, item.test.probabilities.tobytes()): item for item in replicates}
    return list(by_content.values())


def rank_configurations(rows: Iterable[ConfigurationResult]) -> list[ConfigurationResult]:
    """Sort `rows` by descending validation AUC, unranked rows last. No test score breaks a tie."""

    def get_sort_key(row: ConfigurationResult) -> tuple[bool, float, str]:
        return bool(row.unranked_reason), -round(np.nan_to_num(row.validation_auc), 9), row.label

    return sorted(rows, key=get_sort_key)


def group_runs_into_studies(runs: Sequence[RunResults]) -> list[Study]:
    """Return the studies by descending run count, with those on superseded data last."""
    groups: list[list[RunResults]] = []
    for run in sorted(runs, key=lambda run: run.start_time):
        for group in reversed(groups):
            if _get_task_key(run) == _get_task_key(group[0]) and have_same_data(run, group):
                group.append(run)
                break
        else:
            groups.append([run])
    pairs = [(group, _get_data_version(group, groups)) for group in groups]
    pairs.sort(key=lambda pair: (pair[1] == SUPERSEDED, -len(pair[0])))
    studies = [_group_runs_by_config(sorted(group, key=runs.index)) for group, _ in pairs]
    configs = [config for study in studies for config, _ in study]
    settings = iter(config_diff.find_distinguishing_settings(configs))
    rows = [[(next(settings), members) for _, members in study] for study in studies]
    return [_build_study(index + 1, rows[index], pair[1]) for index, pair in enumerate(pairs)]


def _get_task_key(run: RunResults) -> tuple[object, ...]:
    """Return the settings that define the labels, and so must be equal within a study."""
    relabeling = run.control in RELABELING_CONTROLS and run.config["control"]
    return run.classes, run.config["task"], relabeling, run.external is None


def _get_data_version(group: Sequence[RunResults], groups: Sequence[Sequence[RunResults]]) -> str:
    """Return `NEWEST` or `SUPERSEDED` if another group read other data from the same source."""
    sources = [(run.config["data"], run.is_fmri) for run in group]
    versions = [
        other
        for other in groups
        if _get_task_key(other[0]) == _get_task_key(group[0])
        and any((run.config["data"], run.is_fmri) in sources for run in other)
    ]
    if len(versions) == 1:
        return ""
    return NEWEST if max(versions, key=lambda runs: runs[-1].start_time) is group else SUPERSEDED


def _group_runs_by_config(runs: Sequence[RunResults]) -> list[_RunGroup]:
    """Group runs that differ only in their seeds."""
    configs, replicates = _flatten_configs(runs), _build_replicates(runs)
    format_versions = defaultdict(set)
    for run, config in configs.items():
        format_versions[frozenset(config.items())].add(run.config["format_version"])
    members: dict[frozenset[tuple[str, object]], _RunReplicates] = defaultdict(dict)
    for run, config in configs.items():
        if len(format_versions[frozenset(config.items())]) > 1:
            config["format_version"] = run.config["format_version"]
        if "edited" in run.config:
            config["edited"] = format_override_value(run.config["edited"])
        if run.finished_fraction < 1:
            folds = format_override_value(np.unique(run.test.fold).tolist())
            config["folds_finished"] = f"{run.finished_fraction:.0%}" if run.external else folds
        members[frozenset(config.items())][run] = replicates[run]
    return [(dict(key), members[key]) for key in members]


def _flatten_configs(runs: Sequence[RunResults]) -> dict[RunResults, dict[str, object]]:
    """Return every run's settings, with a digest appended to a path whose content has changed."""
    configs = {run: config_diff.flatten_run_config(run.config) for run in runs}
    digests_by_path: dict[tuple[str, object], dict[RunResults, str]] = defaultdict(dict)
    for run in runs:
        for key, digest in run.config["files"].items():
            digests_by_path[key, configs[run].get(key)][run] = str(digest)
    for (key, path), digests in digests_by_path.items():
        if len(set(digests.values())) > 1:
            for run, digest in digests.items():
                configs[run][key] = f"{path} ({digest[:8]})"
    return configs


def _build_replicates(runs: Sequence[RunResults]) -> _RunReplicates:
    """Convert the runs' predictions to arrays on a common subject list, and index their splits."""
    subjects = pd.Index(sorted(set().union(*(run.test_fold_by_subject.index for run in runs))))
    splits: list[np.ndarray] = []
    replicates = {}
    for run in sorted(runs, key=lambda run: -run.finished_fraction):
        split = _register_split(run.test_fold_by_subject.reindex(subjects).to_numpy(float), splits)
        convert = partial(PredictionArrays.from_table, classes=run.classes, subjects=subjects)
        validation = convert(run.validation)
        test = convert(run.test).correct_for_overlap(validation)
        tables = run.references.items()
        references = {name: convert(table).correct_for_overlap() for name, table in tables}
        replicates[run] = Replicate(split, test, validation, references, run)
    return replicates


def _register_split(folds: np.ndarray, splits: list[np.ndarray]) -> int:
    """Return the index of the split that agrees with `folds`, appending `folds` if none does.

    A split has the test fold of every subject, with NaN for a subject that it does not include.
    """
    for index, other in enumerate(splits):
        is_shared = np.isfinite(folds + other)
        if is_shared.any() and (folds == other)[is_shared].all():
            splits[index] = np.fmax(folds, other)
            return index
    splits.append(folds)
    return len(splits) - 1


def _build_study(number: int, groups: Sequence[_RunGroup], version: str) -> Study:
    """Build a study from the distinguishing settings and the runs of its configurations."""
    runs = [run for _, members in groups for run in members]
    common_items = set.intersection(*(set(settings.items()) for settings, _ in groups))
    common = dict(item for item in groups[0][0].items() if item in common_items)
    rows = [_build_configuration(settings, members, common) for settings, members in groups]
    keys = [key for key in common if key.startswith(("task.", "data.", "control."))]
    title_settings = {key: common[key] for key in keys if not key.endswith(".name")}
    if runs[0].control != "none" and all(run.control == runs[0].control for run in runs):
        title_settings = {"control": runs[0].control} | title_settings
    data = " and ".join(dict.fromkeys(get_cohort_name(run.config["data"]) for run in runs))
    name = f"{runs[0].config['task']['name']} on {data}"
    name = f"External validation of {name}" if runs[0].external else name
    title = ", ".join([name, *format_overrides(title_settings)])
    title += f" ({version} data)" if version else ""
    synthetic = any(is_synthetic(run.config["data"]) for run in runs)
    rows = rank_configurations(_mark_unranked_rows(rows))
    return Study(number, title, runs[0].classes, synthetic, rows, version)


def _build_configuration(
    settings: FlatConfig, members: _RunReplicates, common: FlatConfig
) -> ConfigurationResult:
    """Build a row whose label lists the `settings` that are not `common` to the whole study."""
    config = next(iter(members)).config
    model = config["model"]
    overrides = format_overrides({key: settings[key] for key in settings if key not in common})
    if len(overrides) > MAX_LABEL_SETTING_COUNT:
        overrides[MAX_LABEL_SETTING_COUNT - 1 :] = ["and more in comparison.csv"]
    name, replicates = str(model["name"]), deduplicate_replicates(members.values())
    label = ", ".join([str(ModelLabel.from_config(config)), *overrides])
    row = ConfigurationResult(name, replicates, [*members], settings, label, is_baseline(model))
    seeds = {(replicate.split, run.config["seed"]) for run, replicate in members.items()}
    is_external = any(run.external for run in members)  # The trained models are fixed.
    ignores_seed = len(seeds) > len(replicates) == len(row.splits)
    return replace(row, deterministic=row.is_baseline or ignores_seed or is_external)


def _mark_unranked_rows(rows: Sequence[ConfigurationResult]) -> list[ConfigurationResult]:
    """Set `unranked_reason` for edited runs, controls on the inputs, and incomplete runs."""
    reasons = {}
    for row in rows:
        if "edited" in row.runs[0].config:
            reasons[row] = "it was edited, possibly with knowledge of its results"
        elif row.runs[0].control not in ("none", *RELABELING_CONTROLS):
            reasons[row] = f"its inputs were modified by control={row.runs[0].control}"
    fractions = {row: row.runs[0].finished_fraction for row in rows if row not in reasons}
    max_fraction = max(fractions.values(), default=0)
    incomplete_rows = [row for row in fractions if fractions[row] < max_fraction]
    reasons |= dict.fromkeys(incomplete_rows, "some folds have not run")
    return [replace(row, unranked_reason=reasons.get(row, "")) for row in rows]
