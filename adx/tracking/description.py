"""The name, tags, parameters and dataset by which MLflow shows a run."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from adx.cohort.naming import get_cohort_name
from adx.cohort.schema import select_included_scans
from adx.errors import InputError
from adx.runs.external import ExternalValidation, is_external_validation
from adx.runs.metadata import RUNTIME_KEYS, extract_config, read_run_metadata
from adx.runs.reader import RunReader
from adx.runs.results import COHORT_FILE
from adx.runs.variants import ModelLabel
from adx.tracking.config import is_reserved_tag
from adx.tracking.keys import make_valid_key
from adx.tracking.privacy import redact_paths
from adx.tracking.sweeps import FOLD_SELECTION_KEY, SweepMembership, read_memberships

SWEEP_TAG_PREFIX = "sweep."
"""Followed by a sweep's id. The tag's value is the sweep's name."""
SWEPT_KEYS_TAG_PREFIX = "adx.swept."
"""Followed by a sweep's id. The tag's value is a JSON list of the swept parameters."""
SEARCH_FOLD_TAG = "search_fold"
"""Marks a trial of a search, with the index of its fold."""
_SEARCHED = "searched"
"""The swept value in the final run of a search, whose folds have different values."""
_MAX_NAME_LENGTH = 200
_DEFAULT_DIRECTORY_PATTERN = re.compile(r".+-([0-9a-f]{8}(-\d+)?)")
_PLANTED_LESION_KEYS = [
    f"control.{name}" for name in ("placement", "centres", "radius", "max_radius", "strength")
]


@dataclass(frozen=True)
class TrackedRun:
    """A run directory, with its tracking settings.

    Attributes:
        directory: A run of `adx train` or `adx edit`, or an external validation.
        experiment: The name of the MLflow experiment.
        share_people: The value of `tracking.share_people`.
        tags: The tags that the directory does not determine.
        name: The value of `tracking.name`; empty for the default.
        unused_keys: The dotted config keys, or groups of keys, that have no effect on the model.
    """

    directory: Path
    experiment: str
    share_people: bool
    tags: Mapping[str, str]
    name: str = ""
    unused_keys: Sequence[str] = field(default_factory=list)


@dataclass(frozen=True)
class RunDescription:
    """Describes `tracked_run` to one store. Paths are withheld unless `allows_subject_data`."""

    tracked_run: TrackedRun
    allows_subject_data: bool

    @cached_property
    def external(self) -> ExternalValidation | None:
        """The directory's record, if it holds an external validation."""
        directory = self.tracked_run.directory
        return ExternalValidation.load(directory) if is_external_validation(directory) else None

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        """The content of `config.yaml`, or its equivalent for an external validation."""
        if self.external:
            return self.external.metadata
        return read_run_metadata(self.tracked_run.directory)

    @cached_property
    def memberships(self) -> list[SweepMembership]:
        """The run's sweeps, oldest first."""
        return read_memberships(self.tracked_run.directory)

    @property
    def has_job_per_fold(self) -> bool:
        """Whether separate jobs add folds to the run. A search's trial has only one fold."""
        is_swept = any(FOLD_SELECTION_KEY in sweep.values for sweep in self.memberships)
        return is_swept and SEARCH_FOLD_TAG not in self.tracked_run.tags

    @cached_property
    def _settings(self) -> dict[str, object]:
        return dict(_flatten_config(extract_config(self.metadata)))

    @cached_property
    def _swept_values(self) -> dict[str, object]:
        """The values of all sweeps' keys. The choice of a config group is not a stored setting."""
        overrides = {k: v for sweep in self.memberships for k, v in sweep.values.items()}
        overrides.pop(FOLD_SELECTION_KEY, None)
        return {
            key: text
            if text == _SEARCHED
            else self._redact_value(key, self._settings.get(key, text))
            for key, text in overrides.items()
        }

    def format_name(self) -> str:
        """Return a name such as `pimpnet adni1 learning_rate=0.01 cv.seed=1`."""
        model, cohort = str(self.metadata["model"]["name"]), self._get_cohort_name("data")
        name = self.tracked_run.name or self.metadata.get("tracking", {}).get("name")
        training_cohort = self._get_cohort_name("training_data") if self.external else cohort
        words = [str(name or f"{model} {training_cohort}")]
        words += ["edited"] * ("edited" in self.metadata)
        words += [f"validated on {cohort}"] * bool(self.external)
        words += [
            f"{re.sub(r'^(model|trainer)[.]', '', key)}={_format_value(value)}"
            for key, value in self._swept_values.items()
            if name or (key, value) not in (("model", model), ("data", cohort))
        ]
        if fold := self.tracked_run.tags.get(SEARCH_FOLD_TAG):
            words.append(f"(trial, fold {fold})")
        if not (name or self._swept_values):
            directory = self.tracked_run.directory.name
            match = _DEFAULT_DIRECTORY_PATTERN.fullmatch(directory)
            words.append(f"({match[1] if match else directory})")
        return " ".join(words)[:_MAX_NAME_LENGTH]

    def build_tags(self) -> dict[str, str]:
        """Return the tags of the parent run."""
        versions = self.metadata["versions"]
        stored_tags = self.metadata.get("tracking", {}).get("tags", {})
        tags = {
            **{key: value for key, value in stored_tags.items() if not is_reserved_tag(key)},
            **self.tracked_run.tags,
            **ModelLabel.from_config(self.metadata).to_tags(),
            "cohort": self._get_cohort_name("data"),
            "directory": self.tracked_run.directory.name,
            "evaluation": "external" if self.external else "cross-validation",
            "adx.version": versions["adx"],
            "mlflow.source.name": f"adx {versions['adx']}",
            "mlflow.source.type": "LOCAL",
        }
        if commit := versions.get("adx_commit"):
            tags["mlflow.source.git.commit"] = commit
        if self.external:
            tags["trained_on"] = self._get_cohort_name("training_data")
            tags["training_run"] = self.external.training_run
        for sweep in self.memberships:
            keys = [make_valid_key(key) for key in sweep.values if key != FOLD_SELECTION_KEY]
            tags["sweep"] = tags[f"{SWEEP_TAG_PREFIX}{sweep.sweep_id}"] = sweep.name
            tags[f"{SWEPT_KEYS_TAG_PREFIX}{sweep.sweep_id}"] = json.dumps(keys)
        return {make_valid_key(key): format_tag_value(value) for key, value in tags.items()}

    def build_params(self) -> dict[str, str]:
        """Return the settings that apply to the run's model, and every swept value."""
        unused = [*RUNTIME_KEYS, FOLD_SELECTION_KEY, *self.tracked_run.unused_keys]
        control = self.metadata["control"]["name"]
        unused += _PLANTED_LESION_KEYS * (control != "planted")
        unused += ["control.seed"] * (control == "none")
        prefixes = tuple(f"{key}." for key in unused)
        settings = {
            key: self._redact_value(key, value)
            for key, value in self._settings.items()
            if not f"{key}.".startswith(prefixes) and not (value is None and ".columns." in key)
        }
        return {make_valid_key(k): str(v) for k, v in (settings | self._swept_values).items()}

    def build_dataset(self) -> Any:
        """Return the MLflow dataset input: the cohort's name, the data digest and counts."""
        from mlflow.entities import Dataset, DatasetInput, InputTag

        profile: dict[str, object] = {}
        with suppress(InputError):  # The user has edited cohort.csv.
            if self.external:
                scans = self.external.scans
            else:
                cohort = RunReader(self.tracked_run.directory).read_table(COHORT_FILE)
                scans = select_included_scans(cohort)
            counts = scans.groupby("label").subject.nunique().to_dict()
            profile = {"num_rows": len(scans), "subjects": scans.subject.nunique()}
            profile["subjects_by_class"] = counts
        name = self._get_cohort_name("data")[:_MAX_NAME_LENGTH]
        source = json.dumps({"tags": {"data": self.metadata["data"]["name"]}})
        digest = str(self.metadata["data_digest"])
        dataset = Dataset(name, digest, "code", source, profile=json.dumps(profile))
        context = "eval" if self.external else "train"
        return DatasetInput(dataset, [InputTag("mlflow.data.context", context)])

    def _get_cohort_name(self, key: str) -> str:
        data = self.metadata[key]
        return get_cohort_name(data) if self.allows_subject_data else str(data["name"])

    def _redact_value(self, key: str, value: object) -> object:
        return value if self.allows_subject_data else redact_paths(key, value)


def format_tag_value(value: object) -> str:
    """Return `value` as text, with a Boolean in lower case as on the command line."""
    return str(value).lower() if isinstance(value, bool) else str(value)


def _format_value(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else format_tag_value(value)


def _flatten_config(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from _flatten_config(value, f"{prefix}{key}.")
        elif key != "_target_":
            yield f"{prefix}{key}", value
