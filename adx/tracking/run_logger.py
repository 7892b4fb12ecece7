"""Log one run to MLflow: a parent run, a child run for each fold, and one with all metrics.

Each method logs only what the store lacks, so it can be repeated after an interruption.
"""

import json
import re
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from filelock import FileLock

from adx.runs.directory import is_result_path
from adx.runs.external import list_unmodified_files
from adx.runs.manifest import get_verified_path, select_verified_files
from adx.runs.metadata import get_metadata_path
from adx.runs.results import METRICS_FILE, FoldResults, list_finished_folds
from adx.tracking import database, privacy, summary
from adx.tracking.client import (
    connect_to_store,
    get_tracking_uri,
    is_default_store,
    is_sqlite_store,
)
from adx.tracking.description import RunDescription, TrackedRun
from adx.tracking.keys import make_valid_key
from adx.tracking.summary import MetricPoint
from adx.tracking.system_metrics import read_system_samples

EpochMetrics = Sequence[Mapping[str, float]]
"""The metrics of each epoch so far, with its 1-based index under `epoch`."""

DIRECTORY_KEY_TAG = "adx.folder"
"""The tag of a parent run that holds the result of `read_run_key`."""
_PARENT_TAG = "mlflow.parentRunId"
_FOLD_TAG = "adx.fold"
_SUMMARY_TAG = "adx.summary"
_NAME_TAG = "adx.name"
_CURVE_FOLDS_TAG = "adx.curve_folds"
_SAMPLE_COUNT_TAG = "adx.system_samples"
_INHERITED_TAGS = ("model", "recipe", "variant", "data", "cohort", "synthetic", "edited")
_STATUSES_BY_SEVERITY = ("FAILED", "KILLED", "RUNNING", "FINISHED")
_KEY_FILE = ".mlflow-run"


def read_run_key(run_directory: Path) -> str:
    """Return the random key that identifies a run directory in stores; empty if it has none."""
    file = run_directory / _KEY_FILE
    return "".join(re.findall("[0-9a-f]", file.read_text("latin-1"))) if file.is_file() else ""


def get_or_create_run_key(run_directory: Path) -> str:
    """Return a run directory's key, creating it if necessary."""
    if not read_run_key(run_directory):
        with FileLock(run_directory / f"{_KEY_FILE}.lock"):
            if not read_run_key(run_directory):
                # Not `write_file`: a job that holds the run's lock removes temporary directories.
                (path := run_directory / _KEY_FILE).unlink(missing_ok=True)
                path.write_text(uuid.uuid4().hex)
    return read_run_key(run_directory)


def reset_run_key(run_directory: Path) -> None:
    """Delete a directory's key, so that stores treat its next results as another run."""
    (run_directory / _KEY_FILE).unlink(missing_ok=True)


class MlflowRunLogger:
    """Logs one run directory. The constructor creates the parent run and logs its description."""

    def __init__(self, outputs: Path, tracked_run: TrackedRun) -> None:
        self._outputs, self._tracked_run = outputs, tracked_run
        self._client, self._experiment_id = connect_to_store(outputs, tracked_run.experiment)
        self._lock = FileLock(tracked_run.directory / ".mlflow.lock")
        self._fold_run_ids: dict[int, str] = {}
        with self._lock:
            tags = {DIRECTORY_KEY_TAG: get_or_create_run_key(tracked_run.directory)}
            parent = self._get_or_create_run(tracked_run.directory.name, tags, {})
            self._parent_id = parent.info.run_id
            self._description = RunDescription(tracked_run, self._allows_subject_data(parent))
            self._log_description(parent)

    def log_epoch_metrics(self, fold: int, rows: EpochMetrics) -> None:
        """Log the epochs in `rows` that the child run of `fold` lacks.

        Args:
            fold: The fold index.
            rows: The metrics of all epochs so far, in order.
        """
        run = self._get_fold_run(fold)
        if run.info.status != "RUNNING":
            self._client.update_run(run.info.run_id, status="RUNNING")
        last_epoch = int(run.data.tags.get("adx.epoch", 0))
        new_rows = [row for row in rows if row["epoch"] > last_epoch]
        points = [(k, row[k], int(row["epoch"])) for row in new_rows for k in row if k != "epoch"]
        if points:
            self._log_metrics(run, points, {"adx.epoch": str(points[-1][2])})

    def log_fold(self, fold: FoldResults) -> None:
        """Log a finished fold, without the files that the user has changed."""
        with self._lock:
            if (run := self._get_fold_run(fold.index)).info.status != "FINISHED":
                rows = fold.read_curves().reset_index().iterrows()
                self.log_epoch_metrics(fold.index, [row.dropna().to_dict() for _, row in rows])
                root = fold.directory
                files = select_verified_files(root, filter(Path.is_file, root.rglob("*")))
                self._log_scalars(run, fold.read_metrics())
                self._log_files(run, root, files)
                self._client.set_terminated(run.info.run_id, "FINISHED")

    def log_system_metrics(self) -> None:
        """Log the samples of the run directory that the parent run lacks."""
        from mlflow.entities import Metric, RunTag

        with self._lock:
            samples = read_system_samples(self._tracked_run.directory)
            tags = self._client.get_run(self._parent_id).data.tags
            metrics = [
                Metric(make_valid_key(name), value, time_ms, step)
                for step, (time_ms, values) in enumerate(samples)
                if step >= int(tags.get(_SAMPLE_COUNT_TAG, 0))
                for name, value in values.items()
            ]
            if metrics:
                count_tag = RunTag(_SAMPLE_COUNT_TAG, str(len(samples)))
                self._client.log_batch(self._parent_id, metrics=metrics, tags=[count_tag])

    def log_run(self) -> None:
        """Log an external validation, or all finished folds and their summary if there is one."""
        directory = self._tracked_run.directory
        if external := self._description.external:
            parent = self._client.get_run(self._parent_id)
            self._log_scalars(parent, external.metrics)
            self._log_files(parent, directory, list_unmodified_files(directory, "[!.]*.*"))
            self.set_status("FINISHED")
            return
        for fold in list_finished_folds(directory):
            self.log_fold(fold)
        self.log_system_metrics()
        if not (directory / METRICS_FILE).exists():
            return
        with self._lock:
            metrics = json.loads(get_verified_path(directory, METRICS_FILE).read_bytes())
            files = [f for f in directory.glob("*.*") if is_result_path(f) and f.suffix != ".yaml"]
            files = [*select_verified_files(directory, files), get_metadata_path(directory)]
            parent = self._client.get_run(self._parent_id)
            self._log_scalars(parent, summary.select_headline_metrics(metrics))
            self._log_files(parent, directory, files)
            self._log_fold_means(parent, list_finished_folds(directory))
            all_metrics_run = self._get_child_run({_SUMMARY_TAG: "true"})
            self._log_scalars(all_metrics_run, metrics)
            self._client.set_terminated(all_metrics_run.info.run_id, "FINISHED")
            children = self._search_runs({_PARENT_TAG: self._parent_id})  # Other jobs' too.
            statuses = [run.info.status for run in children if _FOLD_TAG in run.data.tags]
            self._client.set_tag(self._parent_id, "folds_finished", statuses.count("FINISHED"))
            self.set_status(min(statuses, key=_STATUSES_BY_SEVERITY.index))

    def set_status(self, status: str, fold: int | None = None) -> None:
        """Set the MLflow `status` of the parent run, and of `fold` if it is given.

        Args:
            status: `RUNNING`, `FINISHED`, `FAILED` or `KILLED`.
            fold: The index of a fold whose child run also gets `status`.
        """
        fold_ids = [] if fold is None else [self._get_fold_run(fold).info.run_id]
        update = self._client.update_run if status == "RUNNING" else self._client.set_terminated
        for run_id in (self._parent_id, *fold_ids):
            update(run_id, status=status)

    def _log_description(self, parent: Any) -> None:
        """Log the name, tags, parameters and dataset. A name given in the UI is preserved."""
        from mlflow.entities import Param, RunTag

        description, stored_tags = self._description, parent.data.tags
        previous_name = stored_tags.get(_NAME_TAG, self._tracked_run.directory.name)
        self._name = name = description.format_name()
        tags = description.build_tags() | {_NAME_TAG: name}
        self._child_tags = {key: tags[key] for key in _INHERITED_TAGS if key in tags}
        if parent.info.run_name != previous_name:
            self._name = parent.info.run_name
        elif name != previous_name:
            self._client.update_run(self._parent_id, name=name)
        if name != stored_tags.get(_NAME_TAG):
            for child in self._search_runs({_PARENT_TAG: self._parent_id}):
                role = _format_child_role(child.data.tags)
                if child.info.run_name in (f"{role} of {previous_name}", role):
                    self._client.update_run(child.info.run_id, name=f"{role} of {self._name}")
        params = description.build_params()
        self._client.log_batch(
            self._parent_id,
            params=[Param(k, v) for k, v in params.items() if k not in parent.data.params],
            tags=[RunTag(k, v) for k, v in tags.items() if stored_tags.get(k) != v],
        )
        if not (parent.inputs and parent.inputs.dataset_inputs):
            self._client.log_inputs(self._parent_id, [description.build_dataset()])

    def _log_fold_means(self, parent: Any, folds: Sequence[FoldResults]) -> None:
        """Log the mean curves and the prototype table, unless they cover `folds` already."""
        indices, description = json.dumps([fold.index for fold in folds]), self._description
        if (logged_indices := parent.data.tags.get(_CURVE_FOLDS_TAG)) == indices:
            return
        can_replace = is_sqlite_store(self._outputs)
        if (
            not can_replace
            and description.has_job_per_fold
            and len(folds) < description.metadata["cv"]["folds"]
        ):
            return  # A server can only append points, and other jobs will change the means.
        points = [*summary.compute_mean_curves(folds), *summary.compute_density_curve(folds)]
        if can_replace and logged_indices and points:
            keys = {make_valid_key(name) for name, _, _ in points}
            database.delete_metrics(get_tracking_uri(self._outputs), self._parent_id, keys)
        tags = {_CURVE_FOLDS_TAG: indices}
        if table := summary.build_prototype_table(folds):
            self._client.log_dict(self._parent_id, table, summary.PROTOTYPE_TABLE_FILE)
            # As `log_table` would tag it, which appends to an existing table.
            artifacts = [{"path": summary.PROTOTYPE_TABLE_FILE, "type": "table"}]
            tags["mlflow.loggedArtifacts"] = json.dumps(artifacts)
        self._log_metrics(parent, points, tags)

    def _log_scalars(self, run: Any, metrics: Mapping[str, float]) -> None:
        logged = run.data.metrics
        points = [(k, v, 0) for k, v in metrics.items() if logged.get(make_valid_key(k)) != v]
        self._log_metrics(run, points, {})

    def _log_files(self, run: Any, root: Path, files: Iterable[Path]) -> None:
        if is_default_store():
            database.check_artifact_location(self._outputs, run.info.artifact_uri)
        is_allowed = self._allows_subject_data(run)
        for file in sorted(files):
            name = file.relative_to(root).as_posix()
            if is_allowed or name in privacy.SHAREABLE_FILES:
                directory = name.rpartition("/")[0] or None
                self._client.log_artifact(run.info.run_id, str(file), directory)

    def _allows_subject_data(self, run: Any) -> bool:
        # A server on loopback is not local: it may be a tunnel to another machine.
        has_local_artifacts = run.info.artifact_uri.startswith(("file:", "/"))
        return (
            has_local_artifacts and is_sqlite_store(self._outputs)
        ) or self._tracked_run.share_people

    def _log_metrics(
        self, run: Any, points: Iterable[MetricPoint], tags: Mapping[str, str]
    ) -> None:
        from mlflow.entities import Metric, RunTag

        time_ms = int(time.time() * 1000)
        metrics = [Metric(make_valid_key(k), float(v), time_ms, step) for k, v, step in points]
        run_tags = [RunTag(key, value) for key, value in tags.items()]
        self._client.log_batch(run.info.run_id, metrics=metrics, tags=run_tags)

    def _get_fold_run(self, fold: int) -> Any:
        if fold in self._fold_run_ids:
            return self._client.get_run(self._fold_run_ids[fold])
        run = self._get_child_run({_FOLD_TAG: str(fold)})
        self._fold_run_ids[fold] = run.info.run_id
        return run

    def _get_child_run(self, tags: Mapping[str, str]) -> Any:
        name = f"{_format_child_role(tags)} of {self._name}"
        all_tags = {**tags, _PARENT_TAG: self._parent_id}
        with self._lock:
            return self._get_or_create_run(name, all_tags, self._child_tags)

    def _get_or_create_run(
        self, name: str, identifying_tags: Mapping[str, str], other_tags: Mapping[str, str]
    ) -> Any:
        if runs := self._search_runs(identifying_tags):
            return runs[0]
        tags = {**other_tags, **identifying_tags}
        return self._client.create_run(self._experiment_id, None, tags, name)

    def _search_runs(self, tags: Mapping[str, str]) -> list[Any]:
        query = " and ".join(f"tags.`{key}` = '{value}'" for key, value in tags.items())
        return self._client.search_runs([self._experiment_id], query)


def _format_child_role(tags: Mapping[str, str]) -> str:
    return f"fold-{tags[_FOLD_TAG]}" if _FOLD_TAG in tags else "all metrics"
