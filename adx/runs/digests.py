"""The digests that identify a run and its data, and the metadata that records them."""

import platform
from collections.abc import Mapping
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import pandas as pd

from adx import __version__
from adx.runs.assets import compute_asset_digests
from adx.runs.metadata import RUN_FORMAT_VERSION, RUNTIME_KEYS
from adx.runs.source import get_source_commit
from adx.storage.hashing import compute_digest

RECORDED_LIBRARIES = ("torch", "monai", "antspyx", "nibabel", "numpy", "scikit-learn", "mlflow")
"""The distributions whose versions a run records, if they are installed."""
_HASH_COLUMNS = ["subject", "session", "label", "age", "sex", "site", "scanner", "field_strength"]


def compute_run_digest(config: Mapping[str, Any], data_digest: str) -> str:
    """Return a digest of everything that determines a run's results, the adx version included.

    Args:
        config: The composed configuration. `cv.only` and `RUNTIME_KEYS` are ignored.
        data_digest: The result of `compute_data_digest`.
    """
    covered = {k: v for k, v in _clear_fold_selection(config).items() if k not in RUNTIME_KEYS}
    return compute_digest(covered, compute_asset_digests(config), data_digest, __version__)


def compute_data_digest(content_digest: str, cohort: pd.DataFrame, splits: pd.DataFrame) -> str:
    """Return a digest of the included scans. The wording of exclusion reasons has no effect on it.

    Args:
        content_digest: Digest of the included scans' voxels.
        cohort: The cohort table after quality control.
        splits: The role of each scan in each fold.
    """
    included = cohort.loc[cohort.excluded == "", _HASH_COLUMNS]
    return compute_digest(content_digest, included.to_csv(index=False), splits.to_csv(index=False))


def build_run_metadata(config: Mapping[str, Any], data_digest: str) -> dict[str, Any]:
    """Return the content of a new run's `config.yaml`: digests, versions and configuration.

    Args:
        config: The composed configuration.
        data_digest: The result of `compute_data_digest`.
    """
    versions = {"adx": __version__, "python": platform.python_version()}
    if commit := get_source_commit():
        versions["adx_commit"] = commit
    for name in RECORDED_LIBRARIES:
        with suppress(PackageNotFoundError):
            versions[name] = version(name)
    return {
        "format_version": RUN_FORMAT_VERSION,
        "digest": compute_run_digest(config, data_digest),
        "data_digest": data_digest,
        "files": compute_asset_digests(config),
        "versions": versions,
        **_clear_fold_selection(config),
    }


def _clear_fold_selection(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return `config` with `cv.only=null`. Jobs that differ only in that key share a run."""
    return {**config, "cv": {**config["cv"], "only": None}}
