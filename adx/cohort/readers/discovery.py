"""Discovery of a download's root directory, image files and published tables."""

import os
import re
import unicodedata
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import ClassVar

import pandas as pd

from adx.cohort.readers.base import CohortReader
from adx.console import console
from adx.errors import InputError
from adx.storage.paths import expand_user
from adx.tabular import parsers
from adx.tabular.dates import parse_date_column
from adx.tabular.reader import TABLE_SUFFIXES, ColumnSpec, TableFile, TableRecord, TableSchema

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".7z")
_HIDDEN_PREFIXES = (".", "~$", "__MACOSX")
_DOCUMENTATION_NAME = re.compile(r"reliability|(?<![a-z])(data)?dict", re.I)
_ADNI_TABLE_NAME = re.compile(r"_\d\d[a-z]{3}\d{4}( ?\(\d+\))?\.|TADPOLE", re.I)
_ANALYZE_PAIR_SUFFIXES = {".hdr": ".img", ".img": ".hdr"}
_MAX_PRINTED_ERROR_COUNT = 3


class DirectoryListing:
    """A recursive file listing. Paths are strings, which is several times faster than `Path`.

    Args:
        root: Directory to list. Symbolic links are followed; hidden files are omitted.
        skipped_directories: Names of directories not to descend into.

    Attributes:
        files: Sorted file names by directory, for `root` and all its subdirectories.
        row_errors: One message per invalid row in the published tables read so far.
    """

    def __init__(self, root: Path, skipped_directories: Sequence[str] = ()) -> None:
        self.root = root
        self.files: dict[str, list[str]] = {}
        self.row_errors: list[str] = []
        visited = set()
        entries = os.walk(root, onerror=_raise_listing_error, followlinks=True)
        for directory, subdirectories, names in entries:
            status = os.stat(directory)  # noqa: PTH116
            if status.st_ino and (status.st_dev, status.st_ino) in visited:  # A symbolic link.
                subdirectories.clear()
                continue
            visited.add((status.st_dev, status.st_ino))
            subdirectories[:] = _drop_hidden_names({*subdirectories} - {*skipped_directories})
            self.files[directory] = _drop_hidden_names(names)

    def match_files(self, pattern: re.Pattern[str]) -> Iterator[tuple[str, re.Match[str]]]:
        """Yield `(path, match)` for each file whose whole name matches `pattern`."""
        for directory, names in self.files.items():
            for match in filter(None, map(pattern.fullmatch, names)):
                yield f"{directory}{os.sep}{match[0]}", match

    def find_by_suffix(self, suffixes: tuple[str, ...]) -> list[Path]:
        """Return the files that end in one of `suffixes`, in lowercase or uppercase."""
        suffixes += tuple(map(str.upper, suffixes))
        entries = ((directory, name) for directory, names in self.files.items() for name in names)
        return [Path(directory, name) for directory, name in entries if name.endswith(suffixes)]


@dataclass(frozen=True, eq=False)
class TableSpec:
    """A table that a study publishes, identified by its file name or else by its columns.

    Attributes:
        title: Name of the table in messages.
        file_pattern: A file whose name matches is this table, even if it is corrupt or incomplete.
        columns: Column specifications by record field.
        required: Groups of fields; the table must have at least one column of each group.
        key: Fields that every row must have.
        signature: Headers that the publisher's other tables lack. If given, a renamed file must
            have one of them, or no columns other than `columns`.
        date_fields: Fields to parse as dates.
        has_parts: Whether several files complement each other and the published names vary.
        is_optional: Whether the table only adds details. It is then read only from a file that
            matches both `file_pattern` and `required`.
    """

    title: str
    file_pattern: str
    columns: Mapping[str, ColumnSpec]
    required: Sequence[Sequence[str]]
    key: Sequence[str] = ("subject",)
    signature: Sequence[str] = ()
    date_fields: Sequence[str] = ()
    has_parts: bool = False
    is_optional: bool = False

    @cached_property
    def schema(self) -> TableSchema:
        """The schema. It is tolerant because users cannot correct a publisher's rows."""
        return TableSchema(self.columns, self.required, self.key, tolerant=True)

    def select_files(self, paths: Sequence[Path]) -> list[TableFile]:
        """Return the files that contain this table. A name match precedes a column match."""
        files = [TableFile(path) for path in paths if not _DOCUMENTATION_NAME.search(path.name)]
        name_matches = [file for file in files if re.match(self.file_pattern, file.path.name, re.I)]
        if self.is_optional:
            return [file for file in name_matches if _has_columns(file, self.schema)]
        if name_matches and not self.has_parts:
            return name_matches
        return [file for file in files if file in name_matches or self._is_renamed_copy(file)]

    def _is_renamed_copy(self, file: TableFile) -> bool:
        is_other_table = _ADNI_TABLE_NAME.search(file.path.name) and not self.has_parts
        if is_other_table or not _has_columns(file, self.schema):
            return False
        signature_schema = TableSchema({"any": ColumnSpec(self.signature)}, [["any"]])
        if not self.signature or file.matches_schema(signature_schema):
            return True
        known_headers = [text for column in self.columns.values() for text in column.headers]
        known_tokens = {"", "viscode", "viscode2", *map(parsers.normalize_token, known_headers)}
        with suppress(InputError):
            header, _ = file.read_cells(self.schema)
            if known_tokens.issuperset(map(parsers.normalize_token, header)):
                return True
        console.print(
            f"Ignored {file.path}, whose name and columns differ from those of {self.title}. "
            f"If it is that table, name it {self.title}{file.path.suffix}."
        )
        return False


class TableSet:
    """The files of a download's published tables, from its root or else the parent directory.

    Args:
        listing: The download. Invalid rows are appended to its `row_errors`.
        specs: The tables to locate. The first is the label table that an error message requests.

    Attributes:
        files: The files of each table; empty for an absent table.

    Raises:
        InputError: No table is present, or only optional tables.
    """

    def __init__(self, listing: DirectoryListing, *specs: TableSpec) -> None:
        self.listing = listing
        for paths in (listing.find_by_suffix(TABLE_SUFFIXES), _find_sibling_tables(listing.root)):
            self.files = {spec: spec.select_files(paths) for spec in specs}
            if any(self.files[spec] for spec in specs if not spec.is_optional):
                return
        self.require_table(specs[0])

    def require_table(self, spec: TableSpec) -> None:
        """Raise InputError if the label table `spec` is absent."""
        if not self.files[spec]:
            headers = ", ".join(spec.schema.list_missing_columns([]))
            raise InputError(
                f"{self.listing.root} has scans but no label table. Put {spec.title} into that "
                f"directory: a CSV or xlsx file with the columns {headers}."
            )

    def read_records(
        self,
        spec: TableSpec,
        row_filter: Callable[[TableRecord], bool] = bool,
        files: Sequence[TableFile] = (),
    ) -> list[TableRecord]:
        """Return the rows of a table, which may be present in several copies.

        An invalid cell is read as missing, and its row is appended to `listing.row_errors`.

        Args:
            spec: The table. Of an optional table, only the last file is read.
            row_filter: Selects the rows to return and to compare between the copies.
            files: The copies to read; all files of `spec` by default.

        Raises:
            InputError: Two copies differ in the selected rows.
        """
        files = files or self.files[spec][-1 if spec.is_optional else 0 :]
        versions: list[list[TableRecord]] = []
        for file in files:
            rows = file.read_records(spec.schema)
            for name in spec.date_fields:
                rows = parse_date_column(rows, name, month_first=True, tolerant=True)
            errors = [row.pop("error") for row in rows if "error" in row]
            self.listing.row_errors += [] if versions else errors
            versions.append([row for row in rows if row.keys() >= {*spec.key} and row_filter(row)])
        contents = [[row | {"origin": ""} for row in rows] for rows in versions]
        for file, content in zip(files, contents, strict=True):
            if content != contents[0]:
                raise InputError(
                    f"{files[0].path} and {file.path} are conflicting versions of {spec.title}. "
                    "Move one of them out of the directory."
                )
        return versions[0] if versions else []


@dataclass(frozen=True, kw_only=True)
class DownloadReader(CohortReader):
    """Base class of the readers of a downloaded dataset. The download is never modified.

    Attributes:
        root: Directory of the download; `$ADX_DATA/<name>` by default.
        axes: Axis codes, such as RAS, for OASIS NIfTI files whose header has no orientation.
    """

    root: Path | None
    axes: str | None = None

    download_instructions: ClassVar[str]
    skipped_directories: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        if self.axes:
            try:
                parsers.parse_axis_codes(self.axes)
            except ValueError as error:
                raise InputError(f"data.axes={self.axes} {error}") from error

    @property
    def location(self) -> str:
        return str(self._resolve_root())

    @abstractmethod
    def find_scans(self, listing: DirectoryListing) -> list[TableRecord]:
        """Return one record per scan, with the fields that its path encodes."""

    @abstractmethod
    def add_metadata(self, scans: list[TableRecord], listing: DirectoryListing) -> pd.DataFrame:
        """Join scans with the download's tables, and return the cohort table.

        Args:
            scans: The result of `find_scans`.
            listing: The download.
        """

    def read_scans(self) -> pd.DataFrame:
        listing = DirectoryListing(self._resolve_root(), self.skipped_directories)
        if scans := self.find_scans(listing):
            table = self.add_metadata(scans, listing)
            table.attrs["invalid_row_count"] = len(listing.row_errors)
            if errors := listing.row_errors[:_MAX_PRINTED_ERROR_COUNT]:
                console.print("\n  ".join([_describe_invalid_rows(table), *errors]))
            return table
        if archives := listing.find_by_suffix(_ARCHIVE_SUFFIXES):
            raise InputError(
                f"{listing.root} has no unpacked scans, but archives such as {archives[0].name}. "
                "Unpack them all there."
            )
        raise self._make_setup_error(f"{listing.root} has no scans that data={self.name} can read.")

    def describe_provenance(self, table: pd.DataFrame) -> str:
        return _describe_invalid_rows(table)

    def _resolve_root(self) -> Path:
        data_directory = os.environ.get("ADX_DATA", "")
        if self.root is None and not data_directory:
            raise self._make_setup_error(f"data={self.name} needs data.root or $ADX_DATA.")
        root = expand_user(self.root or Path(data_directory, self.name)).resolve()
        if not root.is_dir():
            raise self._make_setup_error(f"{root} is not a directory.")
        return root

    def _make_setup_error(self, cause: str) -> InputError:
        return InputError(
            f"{cause}\n{self.download_instructions}\n"
            f"Put all files in $ADX_DATA/{self.name}, or set data.root to their directory."
        )


def resolve_path(text: str, base_directory: Path) -> str:
    """Return the absolute form of a path given in a table.

    Args:
        text: The path. It may have Windows separators, and be in Unicode form NFC or NFD (macOS).
        base_directory: The absolute directory that a relative path refers to.
    """
    forms = [text, *(unicodedata.normalize(form, text) for form in ("NFC", "NFD"))]
    spellings = dict.fromkeys([*forms, *(form.replace("\\", "/") for form in forms)])
    paths = [str(base_directory / expand_user(form)) for form in spellings]
    path = next(filter(os.path.exists, paths), paths[0])
    normalized = os.path.normpath(path)
    # Collapsing `link/..` textually would change the target.
    return os.path.realpath(path) if normalized != path and "\0" not in path else normalized


def find_missing_file(path: str) -> str:
    """Return `path` or the other file of its Analyze pair if missing, else an empty string."""
    pair_path = path[:-4] + _ANALYZE_PAIR_SUFFIXES.get(path[-4:], path[-4:])
    return next(filterfalse(os.path.exists, dict.fromkeys([path, pair_path])), "")


def _describe_invalid_rows(table: pd.DataFrame) -> str:
    count = table.attrs.get("invalid_row_count")
    rows = "1 row" if count == 1 else f"{count} rows"
    return f"Invalid values in {rows} of the download's tables were skipped." if count else ""


def _has_columns(file: TableFile, schema: TableSchema) -> bool:
    with suppress(InputError):
        return file.matches_schema(schema)
    return False


def _drop_hidden_names(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(_HIDDEN_PREFIXES))


def _find_sibling_tables(root: Path) -> list[Path]:
    """Return the tables in the parent of `root`, and in OASIS-3's table directory there."""
    return [
        path
        for pattern in ("*", "*_data_files/**/*")
        for path in sorted(root.parent.glob(pattern))
        if path.suffix.lower() in TABLE_SUFFIXES and not path.name.startswith(_HIDDEN_PREFIXES)
    ]


def _raise_listing_error(error: OSError) -> None:
    if Path(error.filename).name != "lost+found":
        cause = f"Cannot list {error.filename}: {error.strerror}."
        raise InputError(f"{cause} Grant read permission on it, or move it out of the download.")
