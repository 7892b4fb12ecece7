"""The files that a configuration references apart from scans: templates, atlases, source code."""

import ast
import inspect
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from adx.storage.atomic import write_atomically
from adx.storage.hashing import compute_file_digest
from adx.storage.paths import expand_user

ASSETS_DIRECTORY = "inputs"
GRID_FILE = f"{ASSETS_DIRECTORY}/grid.json"
"""Holds the training scans' `shape` and `affine`, or for fMRI their `repetition_time`."""
_PREDICTION_GROUPS = ("atlas", "guide", "preprocess", "fmri")


def compute_asset_digests(config: Mapping[str, Any]) -> dict[str, str]:
    """Return the content digest of each asset, by config key, and of each user class, by name.

    This imports the user's classes, so `config` must be trusted.
    """
    digests = {}
    for name in sorted({name for name in iterate_targets(config) if not name.startswith("adx.")}):
        with suppress(TypeError, OSError):  # A class from a notebook has no source file.
            digests[name] = compute_file_digest(*_find_source_files(resolve_name(name)))
    for dotted_key, node, key in _iterate_path_keys(config, (*_PREDICTION_GROUPS, "model")):
        if files := _list_asset_files(node[key]):
            digests[dotted_key] = compute_file_digest(*files)
    return digests


def iterate_targets(node: object) -> Iterator[str]:
    """Yield every `_target_` value in a configuration tree."""
    if isinstance(node, Mapping):
        if "_target_" in node:
            yield str(node["_target_"])
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            yield from iterate_targets(child)


def copy_assets(run_directory: Path, config: Mapping[str, Any]) -> None:
    """Copy the assets that prediction needs into a run.

    Args:
        run_directory: Receives each file as `inputs/<dotted key>/<file name>`.
        config: The composed configuration.
    """
    for dotted_key, node, key in _iterate_path_keys(config, _PREDICTION_GROUPS):
        for file in _list_asset_files(node[key]):
            target = run_directory / ASSETS_DIRECTORY / dotted_key / file.name
            with write_atomically(target) as path:
                shutil.copyfile(file, path)


def use_copied_assets(run_directory: Path, config: Mapping[str, Any]) -> None:
    """Replace asset paths by the paths of the copies that `copy_assets` made.

    Args:
        run_directory: The run that holds the copies.
        config: The run's configuration. It is modified in place.
    """
    for dotted_key, node, key in _iterate_path_keys(config, _PREDICTION_GROUPS):
        if (path := run_directory / ASSETS_DIRECTORY / dotted_key / Path(node[key]).name).is_file():
            node[key] = str(path)


def _list_asset_files(value: str) -> list[Path]:
    """Return the file at the path `value`, if any, with the companions of an Analyze image."""
    from adx.imaging.errors import ScanError
    from adx.imaging.io import list_image_files

    try:
        return list_image_files(path) if (path := expand_user(value)).is_file() else []
    except ScanError:  # The component that reads the image reports the missing companion.
        return []


def _iterate_path_keys(
    node: Any, keys: Iterable[str], prefix: str = ""
) -> Iterator[tuple[str, Any, str]]:
    """Yield `(dotted key, parent node, key)` for each string under `keys` with a file suffix."""
    for key in keys:
        value = node.get(key)
        if isinstance(value, Mapping):
            yield from _iterate_path_keys(value, value, f"{prefix}{key}.")
        elif isinstance(value, str) and key != "_target_" and Path(value).suffix:
            yield f"{prefix}{key}", node, key


def _find_source_files(component: type) -> list[Path]:
    """Return the file that defines `component`, then the local modules that it imports.

    Imports are followed transitively within the `sys.path` entry that holds the file. For an
    installed package, and for adx itself, they are not followed.

    Raises:
        TypeError, OSError: If `component` has no source file.
    """
    files = [Path(inspect.getfile(component))]
    root = files[0].parents[component.__module__.count(".") + (files[0].stem == "__init__")]
    if root.name in ("site-packages", "dist-packages") or files[0].suffix != ".py":
        return files
    for file in files:  # Grows during the iteration.
        for module in _list_imported_modules(file, root):
            candidates = (module.with_suffix(".py"), module / "__init__.py")
            files += [path for path in candidates if path.is_file() and path not in files]
    return files


def _list_imported_modules(file: Path, root: Path) -> Iterator[Path]:
    """Yield the path without suffix of every module and package that `file` may import."""
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            base, names = root, [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = file.parents[node.level - 1] if node.level else root
            names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
        else:
            continue
        for parts in (name.split(".") for name in names):
            if parts[0] != "adx":
                yield from (base.joinpath(*parts[: end + 1]) for end in range(len(parts)))
