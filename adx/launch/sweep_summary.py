"""End a sweep: write its tables of controls and explanations, and log its pending runs."""

import math
import shlex
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from adx.console import console
from adx.errors import InputError
from adx.evaluation.classification import compute_auc
from adx.evaluation.summary import read_verified_metrics
from adx.runs.manifest import get_verified_path, stage_files
from adx.runs.reader import RunReader
from adx.runs.results import REFERENCE_PREDICTIONS_FILE
from adx.runs.sweep_status import SweepStatusStore
from adx.tabular.csv_io import write_table
from adx.tracking.client import format_store_command, is_safe_to_write, is_server_store
from adx.tracking.sync import register_sweep, sync_pending_runs
from adx.tracking.views import build_server_link

SHORTCUT_COLUMNS = {"test/auc": "AUC", "reference/age/auc": "age alone"}
EXPLANATION_COLUMNS = {
    "test/auc": "AUC",
    "truth/mass_in_lesion": "in lesion",
    "truth/mass_by_chance": "by chance",
    "truth/peak_in_lesion": "peak hits",
    "checks/deletion": "deletion",
    "checks/deletion_by_chance": "deletion by chance",
    "checks/stability": "stability",
    "checks/like_random_weights": "like random weights",
    "checks/like_random_labels": "like random labels",
}


def summarize_sweep(store: SweepStatusStore, outputs: Path) -> None:
    """Write the tables of the sweep in `store`, and synchronize the tracking store of `outputs`.

    Args:
        store: The job results. Its directory receives the tables.
        outputs: The directory of the default store.
    """
    write_sweep_summary(store)
    print(f"Compare them: adx compare {shlex.quote(str(store.directory))} --out comparison")
    ui_hint = format_store_command("ui", outputs, "--sweep", str(store.directory))
    try:
        register_sweep(outputs, store)
        if is_safe_to_write(outputs):
            sync_pending_runs(outputs)
        if is_server_store(outputs):
            ui_hint = build_server_link(outputs, store)
    except InputError as error:
        console.print(f"{error} `adx track` logs the pending runs.")
    print(f"Rank them:    {ui_hint}")


def write_sweep_summary(store: SweepStatusStore) -> None:
    """Print and write `shortcuts.csv` and `explanations.csv`, if the finished runs provide them."""
    shortcuts, explanations = [], []
    for directory, overrides in store.get_overrides_by_run().items():
        run = RunReader(directory)
        metrics, control = _read_metrics(run), run.metadata["control"]["name"]
        swept = " ".join(o for o in overrides.split() if not o.startswith(("control", "arm=")))
        model_name = run.metadata["model"].get("name", "")
        row = {"model": model_name, "settings": swept, "control": control}
        if control != "planted":
            shortcuts.append(row | _select_metrics(metrics, SHORTCUT_COLUMNS))
        if run.metadata["checks"]["labels"]:
            explanations.append(row | _select_metrics(metrics, EXPLANATION_COLUMNS))
    for name, table in (
        ("shortcuts.csv", _compare_with_uncontrolled(pd.DataFrame(shortcuts))),
        ("explanations.csv", pd.DataFrame(explanations)),
    ):
        if not table.empty:
            with stage_files(store.directory) as staging_directory:
                write_table(staging_directory / name, table)
            path = get_verified_path(store.directory, name)
            print(f"\n{table.round(3).to_string(index=False, na_rep='')}\nTable:        {path}")


def _read_metrics(run: RunReader) -> Mapping[str, float]:
    """Return the means over folds from checksummed files, since users may edit `metrics.json`."""
    references = run.read_fold_tables(REFERENCE_PREDICTIONS_FILE)
    folds = references[references.reference == "age"].groupby("fold")
    age_auc = pd.Series([compute_auc(fold, run.classes) for _, fold in folds], dtype=float).mean()
    return read_verified_metrics(run) | {"reference/age/auc": age_auc}


def _select_metrics(metrics: Mapping[str, float], columns: Mapping[str, str]) -> dict[str, float]:
    return {column: metrics.get(name, math.nan) for name, column in columns.items()}


def _compare_with_uncontrolled(runs: pd.DataFrame) -> pd.DataFrame:
    """Add `survives`: a run's AUC above 0.5 as a fraction of that under `control=none`."""
    if runs.empty or (runs.control == "none").all():
        return pd.DataFrame()
    table = runs.groupby(["model", "settings", "control"], sort=False, as_index=False).mean()
    margins = (table.AUC - 0.5).where((table.control == "none") & (table.AUC > 0.5))
    uncontrolled_margins = margins.groupby([table.model, table.settings]).transform("max")
    return table.assign(survives=(table.AUC - 0.5) / uncontrolled_margins)
