"""A directory in which adx replaces only the files that it wrote and that are unmodified."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from adx.console import console
from adx.errors import InputError
from adx.storage.atomic import TEMPORARY_PREFIX, write_file
from adx.storage.hashing import compute_digest, compute_file_digest


@dataclass(frozen=True)
class OutputDirectory:
    """One command's files in a directory that may hold others.

    Attributes:
        path: The directory.
        manifest_name: Name of the manifest in `path`. For each file that the command wrote, it
            holds a digest of the name, and a digest of the name and content.
        patterns: Globs that match every file that the command may write.
        preserve_modified: If true, a modified file stays and the new version is written to its
            `get_alternate_path`. If false, a modified file raises InputError.
    """

    path: Path
    manifest_name: str
    patterns: tuple[str, ...]
    preserve_modified: bool = False

    def check_no_conflicts(self, names: Iterable[str]) -> None:
        """Raise InputError if one of `names` exists and is not as adx wrote it."""
        manifest = self.read_manifest()
        for name in names:
            self._require_replaceable(self.path / name, manifest)

    @contextmanager
    def stage_files(self, *, complete: bool = True) -> Iterator[Path]:
        """Yield an empty staging directory, whose files move into `path` on success.

        Args:
            complete: Also removes the unmodified files that only an earlier command wrote.
        """
        self.path.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=TEMPORARY_PREFIX, dir=self.path) as name:
            yield (stage := Path(name))
            manifest = self.read_manifest()
            targets = {
                file: self._choose_target(file, self.path / file.relative_to(stage), manifest)
                for file in self._list_files(stage)
            }
            added = {self.hash_file(target, file) for file, target in targets.items()}
            added |= {self.hash_name(self.path / file.relative_to(stage)) for file in targets}
            obsolete = {self.hash_file(target) for target in targets.values()}
            self._write_manifest(manifest | added)  # After a kill, both versions are replaceable.
            for file, target in targets.items():
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
                if self.hash_file(outdated := get_alternate_path(target)) in manifest:
                    outdated.unlink()
        if complete:
            for file in {*self._list_files(self.path)}.difference(targets.values()):
                if self.hash_file(file) in manifest:
                    file.unlink()
        self._write_manifest(added if complete else manifest - obsolete | added)

    def record_files(self, files: Iterable[Path]) -> None:
        """Write a manifest of `files`, which adx has just written into `path`."""
        self._write_manifest(
            entry for file in files for entry in (self.hash_name(file), self.hash_file(file))
        )

    def read_manifest(self) -> set[str]:
        """Return the manifest's digests; none if the directory has no manifest."""
        path = self.path / self.manifest_name
        return set(path.read_text("ascii", "replace").split()) if path.exists() else set()

    def hash_name(self, path: Path) -> str:
        """Return the manifest entry that marks `path` as written by adx."""
        return compute_digest(path.relative_to(self.path).as_posix())

    def hash_file(self, path: Path, source: Path | None = None) -> str:
        """Return the manifest entry for `path` with the content of `source`, or of `path`.

        Args:
            path: The destination, within `self.path`.
            source: A staged file that will be moved to `path`.
        """
        file = source or path
        name = path.relative_to(self.path).as_posix()
        return compute_digest(name, file.is_file() and compute_file_digest(file))

    def _choose_target(self, file: Path, path: Path, manifest: set[str]) -> Path:
        """Return the destination of the staged `file`: `path`, unless that is modified."""
        if not self.preserve_modified:
            self._require_replaceable(path, manifest)
            return path
        target = path
        while not (
            self._is_replaceable(target, manifest)
            or self.hash_file(target) == self.hash_file(target, file)
        ):
            target = get_alternate_path(target)
        if target != path:
            report_preserved_file(path, target)
        return target

    def _require_replaceable(self, path: Path, manifest: set[str]) -> None:
        if not self._is_replaceable(path, manifest):
            raise InputError(
                f"The results would replace {path}, which adx did not write or which has "
                "been changed since. Move it, or choose another --out."
            )

    def _is_replaceable(self, path: Path, manifest: set[str]) -> bool:
        return not path.exists(follow_symlinks=False) or self.hash_file(path) in manifest

    def _list_files(self, directory: Path) -> list[Path]:
        files = {file for pattern in self.patterns for file in directory.glob(pattern)}
        return sorted(filter(Path.is_file, files))

    def _write_manifest(self, entries: Iterable[str]) -> None:
        write_file(self.path / self.manifest_name, "".join(f"{e}\n" for e in sorted(entries)))


def get_alternate_path(path: Path) -> Path:
    """Return where adx writes its version of a modified file: `a.csv` gives `a.adx.csv`."""
    stem, dot, suffixes = path.name.partition(".")
    return path.with_name(f"{stem}.adx{dot}{suffixes}")


def report_preserved_file(path: Path, alternate_path: Path) -> None:
    """Print that the modified `path` was preserved, and that the new version is `alternate_path`.

    Args:
        path: The file that differs from the manifest.
        alternate_path: The result of `get_alternate_path`.
    """
    console.print(f"Preserved {path}, which is modified. The new version is {alternate_path.name}.")
