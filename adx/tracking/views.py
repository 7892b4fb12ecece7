"""Saved views of the MLflow UI: the columns, order and charts that a link opens on.

A view is an experiment tag in the format of the UI's own "Save view". It is derived from the runs
in the store, and the browser test checks it against the installed MLflow.
"""

import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from adx.errors import InputError
from adx.runs.sweep_status import SweepStatusStore
from adx.tracking.client import format_store_error, format_ui_hint, is_server_store, open_store
from adx.tracking.description import SEARCH_FOLD_TAG, SWEEP_TAG_PREFIX, SWEPT_KEYS_TAG_PREFIX
from adx.tracking.run_logger import DIRECTORY_KEY_TAG
from adx.tracking.summary import DENSITY_METRIC

_ALL_RUNS_VIEW = "all"
_VIEW_TAG_PREFIX = "mlflow.sharedViewState."
_RANKING_METRIC = "validation/auc"
_COLUMN_METRICS = (
    *(_RANKING_METRIC, "test/auc", "test/balanced_accuracy"),
    *("prototypes/localization_consistency", "prototypes/entropy"),
    *("external/auc", "external/balanced_accuracy"),
    *("validation/loss", "search/pruned"),
)
_RUN_NAME_COLUMN = "attributes.`Run Name`"
_CREATED_COLUMN = "runDateAndNestInfo"
_MIN_COLUMN_CHARACTER_COUNT, _MAX_COLUMN_CHARACTER_COUNT = 9, 23


def save_views(outputs: Path, sweep: SweepStatusStore | None = None) -> str:
    """Save a view of every sweep and of every experiment with runs of adx.

    A server may have other users' experiments, so it gets only the view of `sweep`.

    Args:
        outputs: The directory of the default store.
        sweep: Selects the view whose page is returned; None for that of all runs.

    Returns:
        The URL fragment of the view in the experiment with the newest run; empty if there is none.

    Raises:
        InputError: If the store fails, or has no run of `sweep`.
    """
    view_id = sweep.read_sweep_id() if sweep else _ALL_RUNS_VIEW
    try:
        with open_store(outputs) as client:
            page = _save_matching_views(client, view_id, only_requested=is_server_store(outputs))
    except InputError:
        raise
    except Exception as error:  # Each kind of store has its specific exception types.
        raise InputError(format_store_error(outputs, error)) from None
    if sweep and not page:
        raise InputError(
            f"The store has no run of the sweep {sweep.directory}. Name the sweep's `outputs` "
            "with --outputs, or repeat its command."
        )
    return page


def build_server_link(outputs: Path, sweep: SweepStatusStore) -> str:
    """Save the view on the tracking server, and return the URL of the view of `sweep`.

    Args:
        outputs: The directory of the store's lock.
        sweep: A sweep whose runs have been logged.
    """
    return f"{format_ui_hint(outputs).rstrip('/')}/{save_views(outputs, sweep)}"


def _save_matching_views(client: Any, requested_view_id: str, *, only_requested: bool) -> str:
    tag = f"{SWEEP_TAG_PREFIX}{requested_view_id}" if only_requested else DIRECTORY_KEY_TAG
    pages = {}
    for experiment in client.search_experiments():
        runs = list(_search_tagged_runs(client, experiment.experiment_id, tag))
        for view_id, name, members in _group_runs_by_view(runs):
            if view_id == requested_view_id or not only_requested:
                _save_view(client, experiment, view_id, name, members)
            if view_id == requested_view_id:
                # The UI's default workflow is for language models, and lists no runs.
                query = f"workflowType=machine_learning&viewStateShareKey={view_id}"
                page = f"#/experiments/{experiment.experiment_id}/runs?{query}"
                pages[max(run.info.start_time for run in members)] = page
    return pages[max(pages)] if pages else ""


def _search_tagged_runs(client: Any, experiment_id: str, tag: str) -> Iterator[Any]:
    query, token = f"tags.`{tag}` != ''", None
    while True:
        yield from (page := client.search_runs([experiment_id], query, page_token=token))
        if not (token := page.token):
            return


def _group_runs_by_view(runs: Sequence[Any]) -> Iterator[tuple[str, str, Sequence[Any]]]:
    """Yield the id, the name and the runs of each view."""
    if runs:
        yield _ALL_RUNS_VIEW, "All runs", runs
    tags = {key: value for run in runs for key, value in run.data.tags.items()}
    for key in tags:
        if key.startswith(SWEPT_KEYS_TAG_PREFIX):
            sweep_id = key.removeprefix(SWEPT_KEYS_TAG_PREFIX)
            name = tags.get(f"{SWEEP_TAG_PREFIX}{sweep_id}", sweep_id)
            yield sweep_id, f"Sweep {name}", [run for run in runs if key in run.data.tags]


def _save_view(client: Any, experiment: Any, view_id: str, name: str, runs: Sequence[Any]) -> None:
    """Write a view's tag, unless the user has saved changes to the view."""
    key, time_ms = f"{_VIEW_TAG_PREFIX}{view_id}", min(run.info.start_time for run in runs)
    with suppress(LookupError, TypeError, ValueError):
        stored = json.loads(experiment.tags[key])
        if stored["updatedAt"] != stored["createdAt"]:
            return
    state = json.dumps(_build_table(view_id, runs) | _build_charts(runs), separators=(",", ":"))
    value = json.dumps({"name": name, "createdAt": time_ms, "updatedAt": time_ms, "state": state})
    if experiment.tags.get(key) != value:
        client.set_experiment_tag(experiment.experiment_id, key, value)


def _build_table(view_id: str, runs: Sequence[Any]) -> dict[str, object]:
    metrics = {name for run in runs for name in run.data.metrics}
    columns = [("metrics", name) for name in _COLUMN_METRICS if name in metrics]
    state: dict[str, object] = {}
    if view_id == _ALL_RUNS_VIEW:
        columns += [("attributes", "Dataset"), ("attributes", "Source"), ("tags", "sweep")]
    else:
        key_lists = (run.data.tags[f"{SWEPT_KEYS_TAG_PREFIX}{view_id}"] for run in runs)
        keys = dict.fromkeys(key for text in key_lists for key in json.loads(text))
        columns[:0] = [("params", key) for key in keys]
        if any(SEARCH_FOLD_TAG in run.data.tags for run in runs):
            columns.insert(0, ("tags", SEARCH_FOLD_TAG))
        elif len({run.data.tags.get("folds_finished") for run in runs}) > 1:
            columns.append(("tags", "folds_finished"))
        state = {
            "searchFilter": f"tags.`{SWEEP_TAG_PREFIX}{view_id}` != ''",
            "orderByKey": f"metrics.`{_RANKING_METRIC}`",
            "orderByAsc": False,
            "runsHiddenMode": "SHOW_ALL",
        }
    selected = {f"{kind}.`{name}`": _estimate_width(kind, name, runs) for kind, name in columns}
    # A sweep's columns repeat the end of each name, and it needs only the status icon of Created.
    name_width, created_width = (400, 150) if view_id == _ALL_RUNS_VIEW else (170, 40)
    widths = {_RUN_NAME_COLUMN: name_width, _CREATED_COLUMN: created_width, **selected}
    return state | {
        "selectedColumns": [*selected],
        "columnOrder": [*widths],
        "columnWidths": widths,
    }


def _estimate_width(kind: str, name: str, runs: Sequence[Any]) -> int:
    """Return the width in pixels of a column's header or longest value, within limits."""
    lengths = [len(name), _MIN_COLUMN_CHARACTER_COUNT]
    if kind in ("params", "tags"):
        lengths += [len(getattr(run.data, kind).get(name, "")) for run in runs]
    if kind == "attributes":
        lengths.append(_MAX_COLUMN_CHARACTER_COUNT)
    return 30 + round(6.2 * min(max(lengths), _MAX_COLUMN_CHARACTER_COUNT))


def _build_charts(runs: Sequence[Any]) -> dict[str, object]:
    """Return the first chart sections. The UI appends a chart for each other metric."""
    metrics = {name for run in runs for name in run.data.metrics}
    losses = {name for name in metrics if name.endswith("loss")}.difference(_COLUMN_METRICS)
    curves = sorted(name for name in losses if not name.startswith("pretrain/"))
    sections = {
        "Curves": ("LINE", [*curves, *{DENSITY_METRIC} & metrics]),
        "Scores": ("BAR", [name for name in _COLUMN_METRICS if name in metrics]),
    }
    return {
        "isAccordionReordered": True,
        "compareRunSections": [
            {"uuid": title, "name": title, "display": True, "isReordered": True}
            for title, (_, names) in sections.items()
            if names
        ],
        "compareRunCharts": [
            _build_chart(title, chart_type, name)
            for title, (chart_type, names) in sections.items()
            for name in names
        ],
    }


def _build_chart(section: str, chart_type: str, metric: str) -> dict[str, object]:
    chart = {"uuid": metric, "type": chart_type, "metricSectionId": section, "metricKey": metric}
    line = {"xAxisKey": "step", "scaleType": "linear", "lineSmoothness": 0, "range": {}}
    return {**chart, "displayName": metric, **(line if chart_type == "LINE" else {})}
