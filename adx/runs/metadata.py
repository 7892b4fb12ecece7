"""Read, write and verify a run's `config.yaml`: its configuration, digests and versions."""

import json
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from adx.console import console
from adx.errors import InputError, check_format_version
from adx.runs.migrations.config import upgrade_run_metadata
from adx.runs.migrations.integrity import is_modified_format1
from adx.storage.atomic import write_file
from adx.storage.hashing import compute_digest
from adx.storage.output_directory import get_alternate_path, report_preserved_file

RUN_FORMAT_VERSION = 2
"""Version of the whole run directory. Every release must open the runs in tests/released."""
CONFIG_FILE = "config.yaml"
RUNTIME_KEYS = ("outputs", "fresh", "figures", "tracking")
"""The config keys that do not affect results."""
SEARCH_KEY = "search"
"""Present only in the run of a search. See `adx.runs.search_metadata`."""
_DIGEST_KEYS = ("digest", "data_digest", "files", "checksum")
_NON_CONFIG_KEYS = ("format_version", "versions", "edited", SEARCH_KEY, *_DIGEST_KEYS)
_MAX_YAML_DEPTH = 50


def read_run_metadata(run_directory: Path) -> dict[str, Any]:
    """Return the verified, upgraded `config.yaml`. Nothing is interpolated or instantiated.

    Raises:
        InputError: If the file is missing or malformed, or does not match its checksum.
    """
    if not (path := get_metadata_path(run_directory)).exists():
        raise InputError(
            f"The settings in {run_directory / CONFIG_FILE} have been changed since the run was "
            "trained. Undo the change, or repeat the run's command, which preserves it and writes "
            f"{path.name}."
        )
    if is_modified_format1(metadata := parse_run_metadata(path)):
        _warn_modified_once(path)
    return upgrade_run_metadata(metadata)


def get_metadata_path(run_directory: Path) -> Path:
    """Return `config.yaml` or, if that fails its checksum, its alternate, which may not exist."""
    path = run_directory / CONFIG_FILE
    while not _has_valid_checksum(parse_run_metadata(path)):
        if not (path := get_alternate_path(path)).exists():
            break
    return path


def parse_run_metadata(path: Path) -> dict[str, Any]:
    """Return the content of a `config.yaml` as stored, without verifying its checksum."""
    try:
        content = path.read_bytes()
        metadata = yaml.load(content, yaml.CSafeLoader) if _is_plain_yaml(content) else None
    except (OSError, ValueError, yaml.YAMLError):
        metadata = None
    if not isinstance(metadata, dict) or not isinstance(metadata.get("format_version"), int):
        raise InputError(
            f"{path} is missing or was not written by adx. Name a run directory of adx train."
        )
    check_format_version(path.parent, metadata["format_version"], RUN_FORMAT_VERSION)
    return metadata


def write_run_metadata(
    run_directory: Path, metadata: Mapping[str, Any], name: str = CONFIG_FILE
) -> None:
    """Write a run's metadata atomically, with a checksum.

    Args:
        run_directory: The destination.
        metadata: The configuration, with `format_version` and the digests.
        name: The file name.
    """
    content = json.loads(json.dumps(metadata))  # Shared objects would become YAML aliases.
    content["checksum"] = _compute_checksum(content)
    write_file(run_directory / name, yaml.safe_dump(content, sort_keys=False, allow_unicode=True))


def ensure_run_metadata(run_directory: Path, metadata: Mapping[str, Any]) -> None:
    """Write a run's metadata unless a valid copy exists. An edited `config.yaml` is preserved.

    Args:
        run_directory: The destination, whose lock the caller holds.
        metadata: As for `write_run_metadata`.
    """
    config_path = run_directory / CONFIG_FILE
    path = get_metadata_path(run_directory) if config_path.exists() else config_path
    if not path.exists():
        write_run_metadata(run_directory, metadata, path.name)
    if path != config_path:
        report_preserved_file(config_path, path)


def extract_config(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the configuration keys of a run's `metadata`."""
    return {key: value for key, value in metadata.items() if key not in _NON_CONFIG_KEYS}


@cache
def _warn_modified_once(path: Path) -> None:
    console.print(f"Warning: {path} has been edited, and may not describe how the run was trained.")


def _compute_checksum(metadata: Mapping[str, Any]) -> str:
    """Return a digest that ignores comments, layout, and the locations of data and outputs."""
    covered = {k: v for k, v in metadata.items() if k not in ("checksum", *RUNTIME_KEYS)}
    if isinstance(data := covered.get("data"), Mapping):
        covered["data"] = {k: v for k, v in data.items() if k not in ("root", "path")}
    try:
        return compute_digest(covered)
    except TypeError:  # An edit added a key that is not a string.
        return ""


def _has_valid_checksum(metadata: Mapping[str, Any]) -> bool:
    """Return whether `metadata` matches its checksum, or has none (format 1)."""
    return metadata.get("checksum") in (None, _compute_checksum(metadata))


def _is_plain_yaml(content: bytes) -> bool:
    """Return False for tags, deep nesting, and aliases, which can expand without bound."""
    depth = 0
    for event in yaml.parse(content, yaml.CSafeLoader):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        is_alias = isinstance(event, yaml.AliasEvent)
        if depth > _MAX_YAML_DEPTH or is_alias or getattr(event, "tag", None):
            return False
    return True
