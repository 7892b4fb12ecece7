"""Detect changes to a format 1 run, which has no manifest and no checksum of `config.yaml`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from adx.runs.results import METRICS_FILE, PREDICTION_FILES, list_finished_folds
from adx.storage.hashing import compute_digest
from adx.tabular.csv_io import read_table

_UNHASHED_KEYS = "format_version digest data_digest files versions checksum outputs fresh tracking"
_HASHED_COLUMNS = ["subject", "session", "label", "age", "sex", "site", "excluded"]


def is_modified_format1(metadata: Mapping[str, Any]) -> bool:
    """Return whether `metadata`, as stored, is of format 1 and contradicts its run digest."""
    if metadata["format_version"] > 1 or "edited" in metadata:
        return False
    config = {key: value for key, value in metadata.items() if key not in _UNHASHED_KEYS.split()}
    try:
        expected = compute_digest(config, metadata["files"], metadata["data_digest"], "0.1.0")
    except (KeyError, TypeError):
        return True
    return metadata.get("digest") != expected


def is_consistent_with_folds(file: Path, run_directory: Path) -> bool:
    """Return False if a top-level summary contradicts the folds, and True for any other file.

    Args:
        file: The file to check.
        run_directory: The run whose checksummed folds are the reference.
    """
    is_summary = file.name in (*PREDICTION_FILES, METRICS_FILE)
    if not is_summary or not (folds := list_finished_folds(run_directory)):
        return True
    try:
        if file.name == METRICS_FILE:
            means = pd.DataFrame([fold.read_metrics() for fold in folds]).mean()
            stored = json.loads(file.read_bytes())
            return bool(np.allclose([stored[name] for name in means.index], means))
        expected = pd.concat([f.read_predictions(file.name) for f in folds], ignore_index=True)
        pd.testing.assert_frame_equal(read_table(file), expected, check_dtype=False)
    except (AssertionError, LookupError, OSError, TypeError, ValueError):
        return False
    return True


def compute_format1_data_digest(
    content_digest: str, cohort: pd.DataFrame, splits: pd.DataFrame, stored_cohort: pd.DataFrame
) -> str | None:
    """Return the data digest as format 1 computed it.

    Args:
        content_digest: Digest of the included scans' voxels.
        cohort: The current cohort table, after quality control.
        splits: The role of each scan in each fold.
        stored_cohort: The run's `cohort.csv`, as text. It is hashed instead of `cohort`, because
            format 1 hashed the wording of exclusion reasons, which has changed since.

    Returns:
        None if the two tables differ in the identifiers, labels or ages of their included scans.
    """
    stored, actual = (
        table.loc[table.excluded == "", _HASHED_COLUMNS[:4]].to_csv(index=False)
        for table in (stored_cohort.reindex(columns=_HASHED_COLUMNS), cohort)
    )
    if stored != actual:
        return None
    stored_text = stored_cohort.reindex(columns=_HASHED_COLUMNS).to_csv(index=False)
    return compute_digest(content_digest, stored_text, splits.to_csv(index=False))
