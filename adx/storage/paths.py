"""The cache root, `~` expansion and symlink checks."""

import os
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_cache_path

from adx.errors import InputError


def expand_user(path: str | os.PathLike[str]) -> Path:
    """Return `path` with `~` expanded. Unlike pathlib, this accepts the file name `~scans.csv`."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def get_cache_root() -> Path:
    """Return `$ADX_CACHE`, or the user's cache directory. Everything in it can be rebuilt."""
    return expand_user(os.environ.get("ADX_CACHE") or user_cache_path("adx")).absolute()


def find_package_directory(name: str) -> Path:
    """Return the directory of the installed package `name`, without importing it."""
    spec = find_spec(name)
    assert spec and spec.origin, f"{name} is a dependency"
    return Path(spec.origin).parent


def reject_external_symlinks(root: Path, paths: Iterable[Path]) -> None:
    """Raise InputError if a symlink among or below `paths` resolves to outside `root`.

    Args:
        root: The directory that every symlink must resolve into.
        paths: Files, or directories that are searched recursively.
    """
    resolved_root = root.resolve()
    for path in paths:
        entries = () if path.is_symlink() else path.walk()  # `walk` lists symlinks as files.
        for file in [path, *(parent / name for parent, _, names in entries for name in names)]:
            if file.is_symlink() and not file.resolve().is_relative_to(resolved_root):
                raise InputError(
                    f"{file} is a link to a path outside {root}, so adx could overwrite or upload "
                    "another file. Replace the link by a copy, or remove it."
                )
