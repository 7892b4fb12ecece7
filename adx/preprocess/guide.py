"""The configuration of the guide mask, to which a guided model's relevance is constrained."""

from dataclasses import dataclass
from pathlib import Path

from adx.errors import InputError
from adx.imaging.atlas import Atlas, read_template_space_image
from adx.imaging.image import Image


@dataclass(frozen=True, kw_only=True)
class Guide:
    """A mask in template space. With neither attribute set, each scan uses its brain mask.

    Attributes:
        regions: The names of atlas regions.
        file: A mask image with values in [0, 1].
    """

    regions: tuple[str, ...]
    file: Path | None

    def __post_init__(self) -> None:
        if self.regions and self.file:
            raise InputError("guide.regions and guide.file both give the mask. Set only one.")

    def build_template_mask(self, atlas: Atlas) -> Image | None:
        """Return the configured mask, or None if each scan uses its brain mask."""
        if not self.file:
            return atlas.select_regions(self.regions) if self.regions else None
        mask = read_template_space_image(self.file, "guide.file")
        if mask.data.min() < 0 or mask.data.max() > 1.001:
            raise InputError(f"guide.file={self.file} has values beyond 0 to 1. Save it as a mask.")
        return mask
