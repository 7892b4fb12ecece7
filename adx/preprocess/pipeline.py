"""The preprocessing configuration, which `conf/preprocess` composes from steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Literal

from adx.constraints import Bounds, UnitInterval
from adx.errors import InputError
from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array, Grid, Image
from adx.imaging.template import Template
from adx.preprocess.ct import CtPreprocessing
from adx.preprocess.filters import Filters, check_filters
from adx.preprocess.prealigned import PrealignedWarp
from adx.preprocess.quality import QualityThresholds
from adx.preprocess.registration import AffineRegistration, SynRegistration, restrict_transform
from adx.storage.hashing import compute_digest

Margin = Annotated[float, Bounds(ge=0, le=60)]
MAX_OUTPUT_VOXEL_COUNT = 400**3
LATEST_VERSION = 2
"""Increment this with any change to the output voxels of a previously accepted scan, and apply the
change only from the new `PreprocessingPipeline.version` on. Version 2 removes background noise."""


@dataclass(frozen=True, kw_only=True)
class RegistrationConfig:
    """The configuration of registration. Every `space` derives from the same affine transform.

    Attributes:
        template: The registration target.
        affine: The affine registration step.
        warp: Runs if the pipeline is `warped`, or a method requests the Jacobian.
        limits: The quality thresholds that a scan must meet.
        space: The transform of the output image: a translation that centers the brain (`native`),
            plus a rotation (`rigid`), plus isotropic scaling (`similarity`), or the full `affine`.
        margin: Millimeters around the template's brain in the output grid, along the left-right,
            posterior-anterior and inferior-superior axes.
    """

    template: Template
    affine: AffineRegistration
    warp: SynRegistration
    limits: QualityThresholds
    space: Literal["native", "rigid", "similarity", "affine"]
    margin: tuple[Margin, Margin, Margin]

    def compute_output_transform(self, matrix: Array) -> Array:
        """Restrict the template-to-scan `matrix`, shape (4, 4), to the transform of `space`."""
        if self.space == "affine":
            return matrix
        return restrict_transform(matrix, self.space, self.template.load_downsampled_brain(6))


@dataclass(frozen=True, kw_only=True)
class PreprocessingPipeline:
    """The steps applied to each scan, in order. No step is fitted across scans.

    A step is a callable frozen dataclass; its class and fields are part of the cache key.

    Attributes:
        name: The preset's name, for reports.
        version: The version of the numerical results, so that stored weights receive the same
            inputs as in training.
        require_t1: Without a registration, exclude a scan of another contrast instead of warning.
        brain: The brain extraction of a scan that has no mask.
        bias: Estimates the bias field that the scan is divided by.
        tissue: Segments the brain at the scan's native resolution.
        registration: None for scans that are already aligned.
        spacing: The output voxel size in mm.
        keep: The region that is not set to 0: the whole image, the scan's brain or the template's.
        filters: MONAI transforms of the output image.
        intensity: Normalizes the output image to [0, 1], given its brain mask.
        most_failed: The maximum fraction of failed scans before the cohort is rejected.
        aligned: The warp that is used if `registration` is None.
        warped: Whether the warp is applied to the output volumes.
        ct: Runs if a method requests the CT.
    """

    name: str
    version: Annotated[int, Bounds(ge=1)]
    require_t1: bool
    brain: Callable[[Image], Array]
    bias: Callable[[Image, Array], Image] | None
    tissue: Callable[[Image, Array], dict[str, Array]]
    registration: RegistrationConfig | None
    spacing: Annotated[float, Bounds(ge=0.5, le=16)]
    keep: Literal["head", "brain", "template"]
    filters: Filters
    intensity: Callable[[Array, Array | bool], Array]
    most_failed: UnitInterval
    # Omitted from the repr, and so from `digest`: they key only the results that use them.
    aligned: PrealignedWarp | None = field(repr=False)
    warped: bool = field(repr=False)
    ct: CtPreprocessing = field(repr=False)

    def __post_init__(self) -> None:
        if self.version > LATEST_VERSION:
            raise InputError(
                f"preprocess.version={self.version} comes from a later release of adx; this one "
                f"supports versions up to {LATEST_VERSION}. Upgrade adx."
            )
        check_filters(self.filters)
        if self.keep == "template" and not self.registration:
            raise InputError(
                f"preprocess.keep=template needs a registration, which preprocess={self.name} "
                "lacks. Choose head or brain."
            )
        if bool(self.registration) == bool(self.aligned):
            raise InputError("Set one of preprocess.registration and preprocess.aligned to null.")
        if self.warped and self.registration and self.registration.space != "affine":
            raise InputError(
                "preprocess.warped=true requires the full affine transform. "
                "Set preprocess.registration.space=affine, or use preprocess=syn."
            )

    def compute_output_grid(self, scan_grid: Grid) -> Grid:
        """Return the output grid of a scan.

        Raises:
            InputError: The template's output grid exceeds `MAX_OUTPUT_VOXEL_COUNT`.
            ScanError: Without a registration, the scan's output grid exceeds it.
        """
        if registration := self.registration:
            grid = registration.template.compute_bounding_grid(registration.margin, self.spacing)
        else:
            grid = scan_grid.change_spacing(self.spacing)
        if math.prod(grid.shape) <= MAX_OUTPUT_VOXEL_COUNT:
            return grid
        detail = (
            f"preprocess.spacing={self.spacing:g} makes a grid of {grid}; the limit is "
            f"{MAX_OUTPUT_VOXEL_COUNT:,} voxels. Raise the spacing"
        )
        if registration:
            raise InputError(f"{detail}, or lower preprocess.registration.margin.")
        raise ScanError(ExclusionReason.TOO_LARGE, f"{detail}, or correct the header's voxel size.")

    @cached_property
    def warp_key(self) -> list[object]:
        """The cache key of the warp settings that `digest` omits."""
        return [self.warped, repr(self.aligned), self.aligned and self.aligned.template.digests]

    @cached_property
    def digest(self) -> str:
        """A digest of the settings that every scan's result depends on."""
        template = self.registration.template.digests if self.registration else None
        settings = replace(self, name="", most_failed=0, spacing=float(self.spacing))
        return compute_digest(repr(settings), template)
