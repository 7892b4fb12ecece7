"""The preprocessing job for one scan, and the files and QC result in its cache entry."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np

from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Grid
from adx.imaging.io import list_image_files
from adx.preprocess.cache import get_cache_directory
from adx.preprocess.descriptors import DESCRIPTOR_VERSION
from adx.preprocess.pipeline import PreprocessingPipeline
from adx.storage.hashing import compute_file_digest

IMAGE_FILE = "image.nii.gz"
CT_FILE = "ct.nii.gz"
VOLUMES_FILE = "volumes.npz"
TRANSFORMS_FILE = "transforms.npz"
THUMBNAIL_FILE = "thumbnail.jpg"
SEGMENTATION_THUMBNAIL_FILE = "segmentation.jpg"
QC_RESULT_FILE = "record.json"
DESCRIPTOR_FILE = "descriptor.npy"


@dataclass(frozen=True)
class ScanJob:
    """The inputs and requested outputs of one scan.

    Attributes:
        path: The image file or DICOM directory.
        axes: Axis codes that override the header's, or empty.
        mask: The path of the user's brain mask, or empty.
        lesion: The path of the lesion map; empty if it is absent or not requested.
        ct: The path of the CT; empty if it is absent or not requested.
        jacobian: Whether the Jacobian of the T1 scan is requested.
        ct_jacobian: Whether the Jacobian of the CT is requested.
        pipeline: The preprocessing configuration.
    """

    path: str
    axes: str
    mask: str
    lesion: str
    ct: str
    jacobian: bool
    ct_jacobian: bool
    pipeline: PreprocessingPipeline

    @cached_property
    def source_digests(self) -> list[object]:
        """The cache key of the scan, its axis codes and the user's mask."""
        scan = compute_image_digests(self.path)
        return [scan, self.axes, compute_image_digests(self.mask, ExclusionReason.ASSOCIATED_IMAGE)]

    @cached_property
    def ct_digests(self) -> list[str]:
        """The cache key of the CT: its content digest, or its path if the file is missing."""
        try:
            return compute_image_digests(self.ct)
        except ScanError:
            return [self.ct]

    @property
    def needs_warp(self) -> bool:
        """Whether the T1 scan is registered by SyN."""
        ct_uses_t1_warp = self.ct_jacobian and not self.pipeline.ct.own_warp
        return self.jacobian or self.pipeline.warped or ct_uses_t1_warp

    @cached_property
    def cache_directory(self) -> Path:
        """The cache entry of the job's result."""
        pipeline = self.pipeline
        lesion = compute_image_digests(self.lesion, ExclusionReason.ASSOCIATED_IMAGE)
        ct = [self.ct_digests, self.ct_jacobian, repr(pipeline.ct)] if self.ct else []
        warp = (self.needs_warp or self.ct_jacobian) and [self.needs_warp, *pipeline.warp_key]
        inputs = self.source_digests, lesion, warp, pipeline.digest, *ct
        return get_cache_directory("prepared", DESCRIPTOR_VERSION, *inputs)


def compute_image_digests(path: str, reason: ExclusionReason | None = None) -> list[str]:
    """Return a list with the content digest of an image's files.

    Args:
        path: An image file or a DICOM directory. If it is empty, so is the list.
        reason: Replaces the reason of the ScanError that a missing file raises.
    """
    try:
        return [compute_file_digest(*list_image_files(Path(path)))] if path else []
    except ScanError as error:
        raise ScanError(reason or error.reason, error.detail) from None


@dataclass
class ScanQcResult:
    """The quality control result of one scan.

    Attributes:
        excluded: The value of an `ExclusionReason`, or empty.
        detail: The cause and the fix of the exclusion.
        warnings: Problems that do not exclude the scan.
        scores: QC metrics by name, such as the fields of `RegistrationMetrics`.
        content_digest: A digest of the voxels, their affine, the user's mask and the CT.
        fingerprint: The result of `compute_fingerprint`.
        shape: The shape of the output grid; empty until the scan has been read.
        affine: The affine of the output grid.
    """

    excluded: str = ""
    detail: str = ""
    warnings: list[str] = field(default_factory=list)
    scores: dict[str, float] = field(default_factory=dict)
    content_digest: str = ""
    fingerprint: list[int] = field(default_factory=list)
    shape: list[int] = field(default_factory=list)
    affine: list[list[float]] = field(default_factory=list)

    @property
    def grid(self) -> Grid:
        return Grid(tuple(self.shape), np.array(self.affine))

    def record_error(self, error: ScanError) -> Self:
        """Mark the scan as excluded by `error`, and return this result."""
        self.excluded, self.detail = error.reason.value, error.detail
        return self

    def save(self, directory: Path) -> None:
        """Write the result to the cache entry `directory`."""
        (directory / QC_RESULT_FILE).write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the result in the cache entry `directory`."""
        return cls(**json.loads((directory / QC_RESULT_FILE).read_bytes()))


QcResults = dict[int, ScanQcResult]
"""The QC result of each scan, by row of the cohort table."""


def collect_qc_result(process_scan: Callable[[ScanQcResult], object]) -> ScanQcResult:
    """Return a new result that `process_scan` filled in, with its ScanError if it raised one."""
    try:
        process_scan(result := ScanQcResult())
    except ScanError as error:
        result.record_error(error)
    return result
