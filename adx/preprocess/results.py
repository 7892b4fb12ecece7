"""The preprocessed cohort: access to its cached arrays, and validation across its scans."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adx.cohort.schema import select_included_scans
from adx.cohort.summary import format_exclusion_lines
from adx.errors import InputError
from adx.imaging.fingerprints import find_duplicate_images
from adx.imaging.image import Array, Grid, Image
from adx.imaging.io import read_scan
from adx.preprocess import jobs
from adx.preprocess.cache import get_cache_directory
from adx.preprocess.descriptors import DESCRIPTOR_LENGTH
from adx.preprocess.duplicates import Twins, are_twins, find_matches, format_twins_override
from adx.preprocess.pipeline import PreprocessingPipeline
from adx.preprocess.transforms import SpatialTransforms
from adx.scans import Volume
from adx.storage.checksums import get_or_build_directory
from adx.storage.hashing import compute_digest

FILL_VALUES = {"lesion": 0, "ct": 0, "ct_jacobian": 1}
"""The value of each optional volume for a scan that lacks it."""
MAX_LISTED_PAIR_COUNT = 20


@dataclass(frozen=True)
class PreprocessedCohort:
    """The QC results and cache entries of a preprocessed cohort, structural or functional.

    Attributes:
        table: The cohort table, with `excluded` and `detail` updated and two columns added:
            `prepared` (the NIfTI file of each included scan) and `warning`.
        pipeline: The preprocessing configuration.
        qc_results: The QC result of each scan that entered preprocessing, by row.
        cache_directories: The cache entries by row. A missing file or a crashed job has none.
    """

    table: pd.DataFrame
    pipeline: PreprocessingPipeline
    qc_results: jobs.QcResults
    cache_directories: Mapping[int, Path]

    @property
    def _included_rows(self) -> pd.Index:
        return select_included_scans(self.table).index

    @property
    def digest(self) -> str:
        """A digest of the included scans' content and order, independent of their paths."""
        return compute_digest([self.qc_results[row].content_digest for row in self._included_rows])

    def read_thumbnail(self, row: int, name: str = jobs.THUMBNAIL_FILE) -> bytes | None:
        """Return the JPEG file `name` of the scan in `row`, or None if its cache entry lacks it."""
        directory = self.cache_directories.get(row)
        if directory and (path := directory / name).exists():
            return path.read_bytes()
        return None

    def build_score_table(self) -> pd.DataFrame:
        """Return the QC metrics as `qc_<name>` columns, for the rows of `table` that have any."""
        scores = {row: result.scores for row, result in self.qc_results.items()}
        table = pd.DataFrame.from_dict(scores, "index", float).round(4)
        return table.rename(columns={"most_motion": "max_motion"}).add_prefix("qc_")

    def find_duplicates(self) -> Iterator[tuple[int, int]]:
        """Yield pairs of included rows with the same data and different subjects or labels."""
        table = select_included_scans(self.table)
        return find_duplicate_images(
            {row: values for row in table.index if (values := self.qc_results[row].fingerprint)},
            (table.subject + "\n" + table.label).to_dict(),
            lambda row: read_scan(Path(table.path[row]), table["axes"][row])[0].data,
        )

    def get_t1_cache_directories(self) -> Mapping[int, Path]:
        """Return the cache entry of each row's T1 scan."""
        return self.cache_directories

    def load_descriptors(self) -> Array:
        """Return shape (included scans, `DESCRIPTOR_LENGTH`), with zeros for a row without a T1."""
        rows, directories = self._included_rows, self.get_t1_cache_directories()
        descriptors = np.zeros((len(rows), DESCRIPTOR_LENGTH), np.float16)
        for index, row in enumerate(rows):
            if row in directories:
                descriptors[index] = np.load(directories[row] / jobs.DESCRIPTOR_FILE)
        return descriptors

    def validate_results(self, twins: Twins = ()) -> None:
        """Validate the cohort as a whole.

        Args:
            twins: The value of `data.twins`.

        Raises:
            InputError: An image or a subject appears under two ids, or too many scans failed.
        """
        table = select_included_scans(self.table)
        if duplicates := list(islice(self.find_duplicates(), 5)):
            names = table.subject + ", " + table.label + " (" + table.path + ")"
            raise InputError(
                "The same image appears under two subjects or two labels, so a model could be "
                "tested on its training data:\n"
                + "".join(f"  {names[first]} = {names[second]}\n" for first, second in duplicates)
                + "Give those rows one subject id and one label, or remove all but one."
            )
        processed = self.table.loc[list(self.qc_results)]
        if processed.empty:
            heading = "No scan is left to prepare. Remove the causes:"
            raise InputError("\n".join([heading, *format_exclusion_lines(self.table)]))
        failed, limit = processed[processed.excluded != ""], self.pipeline.most_failed
        if table.empty or len(failed) > max(1, limit * len(processed)):
            lines = [f"{len(failed)} of {len(processed)} scans failed preprocessing:"]
            lines += format_exclusion_lines(failed)
            advice = f"To continue without them, raise preprocess.most_failed from {limit:g}."
            raise InputError("\n".join(lines if table.empty else [*lines, advice]))
        if self.cache_directories.keys() >= {*table.index}:  # Screening computes no descriptors.
            self._reject_duplicate_subjects(table, twins)

    def _reject_duplicate_subjects(self, table: pd.DataFrame, twins: Twins) -> None:
        """Raise InputError if two subject ids that `twins` does not list have the same anatomy."""
        subjects, names = table.subject.tolist(), (table.subject + " (" + table.path + ")").tolist()
        descriptors, is_registered = self.load_descriptors(), bool(self.pipeline.registration)
        matches = find_matches(descriptors, np.array(subjects), is_registered=is_registered)
        lines: dict[tuple[str, ...], str] = {}
        for first, second, similarity in matches:
            if not are_twins(subjects[first], subjects[second], twins):
                line = f"  {names[first]} = {names[second]}, similarity {similarity:.2f}\n"
                lines.setdefault(tuple(sorted([subjects[first], subjects[second]])), line)
        if pairs := [*lines][:MAX_LISTED_PAIR_COUNT]:
            raise InputError(
                "The same anatomy appears under two subject ids, so a model could be tested on a "
                "subject that it was trained on:\n"
                + "".join(lines[pair] for pair in pairs)
                + f"  and {len(lines) - len(pairs)} more pairs\n" * (len(lines) > len(pairs))
                + "Give each subject's scans one id and different sessions, or remove the repeats. "
                f"For identical twins, add {format_twins_override([*twins, *pairs])}"
            )


@dataclass(frozen=True)
class PreprocessedT1Cohort(PreprocessedCohort):
    """A preprocessed cohort of structural scans, with their volumes and transforms."""

    @property
    def grid(self) -> Grid:
        """The output grid of all included scans."""
        return self.qc_results[self._included_rows[0]].grid

    @property
    def affine(self) -> NDArray[np.float64]:
        """Maps output voxel indices to RAS millimeters, shape (4, 4)."""
        return self.grid.affine

    def stack_volumes(self, name: Volume) -> NDArray[np.float16]:
        """Return the volume `name` of each included scan, memory-mapped, shape (scans, X, Y, Z)."""

        def read_volume(row: int) -> Array:
            with np.load(self.cache_directories[row] / jobs.VOLUMES_FILE) as volumes:
                is_missing = name in FILL_VALUES and name not in volumes
                return np.full(self.grid.shape, FILL_VALUES[name]) if is_missing else volumes[name]

        return self._load_or_build_stack(name, map(read_volume, self._included_rows))

    def stack_template_map(self, mask: Image) -> NDArray[np.float16]:
        """Resample `mask` from template space to each included scan, shape (scans, X, Y, Z).

        A binary mask stays binary.
        """
        key = [sha256(mask.data.tobytes()).hexdigest(), mask.data.shape, mask.affine.tolist()]
        spacing, is_binary = self.grid.spacing.min(), np.isin(mask.data, (0, 1)).all()
        volumes = (
            mask.sample_points(self.load_transforms(row).compute_template_coordinates(), spacing)
            for row in self._included_rows
        )
        return self._load_or_build_stack(key, map(np.round, volumes) if is_binary else volumes)

    def _load_or_build_stack(self, key: object, volumes: Iterable[Array]) -> NDArray[np.float16]:
        scan_keys = [self.cache_directories[row].name for row in self._included_rows]
        shape = (len(scan_keys), *self.grid.shape)

        def write_stack(directory: Path) -> None:
            # Not through a memory map, with which a full disk kills the process by SIGBUS.
            header = {"descr": "<f2", "fortran_order": False, "shape": shape}
            with (directory / "stack.npy").open("wb") as stream:
                np.lib.format.write_array_header_1_0(stream, header)
                stream.writelines(values.astype("<f2").tobytes() for values in volumes)

        directory = get_cache_directory("stacks", key, scan_keys)
        return np.load(get_or_build_directory(directory, write_stack) / "stack.npy", mmap_mode="r")

    def load_transforms(self, row: int) -> SpatialTransforms:
        """Return the transforms of the included scan in `row`."""
        return SpatialTransforms.load(self.cache_directories[row] / jobs.TRANSFORMS_FILE)


def add_qc_columns(
    table: pd.DataFrame, results: jobs.QcResults, directories: Mapping[int, Path], file_name: str
) -> pd.DataFrame:
    """Return a copy of a cohort table with the columns of `PreprocessedCohort.table`.

    Args:
        table: The cohort table.
        results: The QC results by row.
        directories: The cache entries by row.
        file_name: The name of the preprocessed file in a cache entry.
    """
    paths = {row: str(path / file_name) for row, path in directories.items()}
    columns = {
        "excluded": table.excluded.to_dict() | {row: qc.excluded for row, qc in results.items()},
        "prepared": {row: path for row, path in paths.items() if not results[row].excluded},
        "warning": {row: " ".join(qc.warnings) for row, qc in results.items()},
        "detail": table.detail.to_dict() | {row: qc.detail for row, qc in results.items()},
    }
    return table.assign(**pd.DataFrame(columns, table.index, dtype=str).fillna(""))
