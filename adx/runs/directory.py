"""Create, claim and lock a run directory, and name the files in it."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from adx.errors import InputError
from adx.runs.digests import build_run_metadata
from adx.runs.manifest import stage_files
from adx.runs.metadata import CONFIG_FILE, ensure_run_metadata, parse_run_metadata
from adx.runs.results import FIGURES_DIRECTORY, list_finished_folds
from adx.storage.atomic import remove_stale_temporary_files
from adx.storage.hashing import compute_digest
from adx.storage.paths import expand_user, reject_external_symlinks

_RESULT_PATTERN = re.compile(
    r"config\.yaml|metrics\.json|(report|qc)\.html|(roc|curves)\.png|fold-\d+|inputs"
    r"|(relevance|prototypes|regions)[_.].*|(cohort|splits|(validation_|reference_)?predictions)\.csv"
)
_INTERNAL_PATTERN = re.compile(r"\.(adx.*|lock|fold-\d+.*|mlflow.*)")
_MARKER_FILE = ".adx"
_MAX_NAME_BYTES = 160


def sanitize_file_name(text: str) -> str:
    """Return `text`, truncated, with `_` for each character but letters, digits and inner `-`."""
    name = re.sub(r"[^\w-]|^-", "_", text)[:80]
    return name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore")


def make_scan_file_names(scans: pd.DataFrame) -> pd.Series:
    """Return a file stem for each row of `scans`, unique on case-insensitive file systems too."""
    names = (scans.subject + "_" + scans.session).str.removesuffix("_").map(sanitize_file_name)
    is_duplicate = names.str.casefold().duplicated(keep=False)
    return names.mask(is_duplicate, names + "." + scans.index.astype(str))


def is_result_path(path: Path) -> bool:
    """Return whether `path` has the name of a top-level result of a run, or of its alternate."""
    return bool(_RESULT_PATTERN.fullmatch(path.name.replace(".adx.", ".")))


def check_no_external_symlinks(directory: Path) -> None:
    """Raise InputError if a path that adx writes or uploads links to outside `directory`."""
    paths = directory.iterdir()
    managed_paths = [p for p in paths if is_result_path(p) or _INTERNAL_PATTERN.fullmatch(p.name)]
    managed_paths += directory.glob(FIGURES_DIRECTORY)
    reject_external_symlinks(directory, managed_paths)


def create_results_directory(
    directory: Path, config: Mapping[str, Any], option: str = "hydra.run.dir"
) -> None:
    """Create a directory for results, and mark it as managed by adx.

    Args:
        directory: May exist already.
        config: The composed configuration, whose input files must not be replaced.
        option: The option that selects `directory`, for the error message.

    Raises:
        InputError: If a result would replace an input, or a file that adx did not write.
    """
    directory.mkdir(parents=True, exist_ok=True)
    check_no_external_symlinks(directory)
    # List before testing the marker: a concurrent process creates the marker before any result.
    existing_paths = sorted(filter(is_result_path, directory.iterdir()))
    is_managed = (directory / _MARKER_FILE).exists() or _has_run_metadata(directory)
    values = [*config["data"].values(), config["cv"]["file"]]
    input_paths = {expand_user(value).resolve() for value in values if isinstance(value, str)}
    for path in existing_paths:
        if not is_managed or path.resolve() in input_paths:
            raise InputError(f"The results would replace {path}. Choose another {option}.")
    (directory / _MARKER_FILE).touch()


def claim_run_directory(
    requested: Path, config: Mapping[str, Any], data_digest: str, sweep: str = ""
) -> Path:
    """Create or resume a run, and return its directory, which then holds `config.yaml`.

    Args:
        requested: The directory to use. If it holds a run and `fresh=true`, the first unused of
            `<requested>-2`, `<requested>-3`, ... is used instead.
        config: The composed configuration.
        data_digest: The result of `compute_data_digest`.
        sweep: Identifies the job's sweep. With `fresh=true`, its jobs share one new directory.

    Raises:
        InputError: If `requested` holds a different run, or a finished fold is corrupt.
    """
    metadata, sweep_digest = build_run_metadata(config, data_digest), compute_digest(sweep)
    numbered = (requested.with_name(f"{requested.name}-{suffix}") for suffix in count(2))
    for directory in chain([requested], numbered):
        create_results_directory(directory, config)
        marker, config_path = directory / _MARKER_FILE, directory / CONFIG_FILE
        with lock_run_directory(directory):
            if not config_path.exists() and not list_finished_folds(directory):
                marker.write_text(sweep_digest if sweep else "")
            elif config["fresh"] and marker.read_bytes() != sweep_digest.encode():
                continue
            elif parse_run_metadata(config_path).get("digest") != metadata["digest"]:
                if config["fresh"]:
                    continue
                raise InputError(
                    f"{directory} holds a run with other settings or data. Choose another "
                    "hydra.run.dir, or add fresh=true to start a separate run."
                )
            ensure_run_metadata(directory, metadata)
            break
    for fold in list_finished_folds(directory):
        fold.verify_checksums()
    return directory


@contextmanager
def lock_run_directory(directory: Path) -> Iterator[None]:
    """Hold the inter-process lock for writing the top-level files of `directory`."""
    with FileLock(directory / ".lock"):
        remove_stale_temporary_files(directory, within=True)
        yield


@contextmanager
def stage_run_files(directory: Path) -> Iterator[Path]:
    """Lock `directory`, and yield a staging directory for it as `manifest.stage_files` does."""
    with lock_run_directory(directory), stage_files(directory) as staging:
        yield staging


def _has_run_metadata(directory: Path) -> bool:
    """Recognize a copied run that lacks the hidden marker, but not an unrelated `config.yaml`."""
    path = directory / CONFIG_FILE
    return path.is_file() and path.read_bytes().startswith(b"format_version: ")
