"""The T1 template that scans are registered to."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np
from nibabel.affines import from_matvec

from adx.errors import InputError
from adx.imaging.errors import ScanError
from adx.imaging.image import Grid, Image, compute_bounding_box
from adx.imaging.io import list_image_files, read_associated_image, read_scan
from adx.storage.hashing import compute_file_digest
from adx.storage.paths import find_package_directory

TissueContrast = tuple[float, ...]
"""The intensities of CSF, gray matter and white matter."""
T1_CONTRAST = (0.33, 0.75, 1.0)
"""Relative to the 90th percentile of the brain."""


def get_packaged_template_path(kind: str) -> Path:
    """Return the path of nilearn's ICBM152 2009a image of `kind` `t1`, `gm` or `wm`."""
    name = f"mni_icbm152_{kind}_tal_nlin_sym_09a_converted.nii.gz"
    return find_package_directory("nilearn") / "datasets" / "data" / name


@dataclass(frozen=True, kw_only=True)
class Template:
    """A T1 template.

    Attributes:
        image: The template's file; None for nilearn's ICBM152 2009a symmetric brain.
        mask: Its brain mask; None if `image` is skull-stripped.
    """

    # Cache keys use `digests`, so the paths are omitted from the repr.
    image: Path | None = field(repr=False)
    mask: Path | None = field(repr=False)

    @property
    def name(self) -> str:
        return self.image.name if self.image else "ICBM152 2009a symmetric"

    @property
    def digests(self) -> list[str]:
        """The content digests of the template's files."""
        paths = [self.image or get_packaged_template_path("t1"), *filter(None, [self.mask])]
        try:
            return [compute_file_digest(file) for path in paths for file in list_image_files(path)]
        except ScanError as error:
            raise InputError(f"The template cannot be used. {error.detail}") from None

    def load_brain(self) -> Image:
        """Return the masked brain, cropped to its bounding box."""
        return _read_brain(self.image or get_packaged_template_path("t1"), self.mask, *self.digests)

    def load_downsampled_brain(
        self, spacing: float, contrast: TissueContrast | None = None
    ) -> Image:
        """Return the brain with a margin of 12 mm, as the fixed image of a registration.

        Args:
            spacing: The voxel size in mm.
            contrast: The tissue intensities to simulate; None keeps those of the T1.
        """
        return _downsample_brain(self.load_brain(), spacing, contrast)

    def load_brain_mask(self) -> Image:
        """Return the brain mask on the grid of `load_brain`."""
        brain = self.load_brain()
        return brain.like(brain.data > 0)

    def compute_bounding_grid(self, margin: tuple[float, float, float], spacing: float) -> Grid:
        """Return an axis-aligned grid that encloses the brain.

        Args:
            margin: Millimeters to add on both sides of each axis.
            spacing: The voxel size in mm.
        """
        return _pad_grid(self.load_brain().grid, margin, spacing)


def _pad_grid(grid: Grid, margin: tuple[float, float, float], spacing: float) -> Grid:
    center = grid.affine[:3] @ [*(np.array(grid.shape) - 1) / 2, 1]
    shape = (grid.extent + np.multiply(margin, 2) + 1e-3) // spacing
    affine = from_matvec(np.eye(3) * spacing, center - (shape - 1) * spacing / 2)
    return Grid(tuple(shape.astype(int).tolist()), affine)


@cache
def _downsample_brain(brain: Image, spacing: float, contrast: TissueContrast | None) -> Image:
    if contrast:  # Before smoothing, so that partial volumes are those of the simulated modality.
        relative = brain.data / np.percentile(brain.data[brain.data > 0], 90)
        brain = brain.like(np.interp(relative, (0, *T1_CONTRAST), (0, *contrast)))
    return brain.resample_to_grid(_pad_grid(brain.grid, (12, 12, 12), spacing))


@cache
def _read_brain(image: Path, mask: Path | None, *_digests: str) -> Image:
    try:
        brain, _ = read_scan(image)
        if mask:
            brain = brain.apply_mask(read_associated_image(mask, "", brain).data > 0.5)
    except ScanError as error:
        raise InputError(f"The template {image} cannot be used. {error.detail}") from None
    liters = (brain.data > 0).sum() * brain.grid.spacing.prod() / 1e6
    if not 0.5 < liters < 2.5:
        raise InputError(
            f"The template {image} has a brain volume of {liters:.1f} liters. If it has a skull, "
            "set preprocess.registration.template.mask to its brain mask."
        )
    return brain[compute_bounding_box(brain.data > 0)]
