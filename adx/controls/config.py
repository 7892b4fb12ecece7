"""Schema of the `control` configuration group."""

from dataclasses import dataclass
from typing import Annotated, Literal

from adx.constraints import Bounds, PositiveFloat, Seed
from adx.errors import InputError


@dataclass(frozen=True, kw_only=True)
class ControlConfig:
    """A transformation of the cohort that is applied before training.

    Attributes:
        name: `permuted` permutes the labels among the subjects. `outline` replaces each scan by
            its brain mask. `planted` keeps the healthy subjects and adds a lesion to half of them.
        seed: Random seed of the permutation or of the lesions' assignment, position and size.
        placement: `fixed` plants a sphere at each of `centres`. `random` plants one per subject,
            centered on a random point of the template's gray matter.
        centres: Centers of the spherical lesions, in template coordinates (mm).
        radius: Lesion radius in mm.
        max_radius: If given, each subject's radius is uniform between `radius` and this.
        strength: Fraction of the tissue inside a lesion that is replaced by CSF.
    """

    name: Literal["none", "permuted", "outline", "planted"]
    seed: Seed
    placement: Literal["fixed", "random"]
    centres: tuple[tuple[float, float, float], ...]
    radius: PositiveFloat
    max_radius: PositiveFloat | None
    strength: Annotated[float, Bounds(gt=0, le=1)]

    def __post_init__(self) -> None:
        if self.max_radius and self.max_radius < self.radius:
            raise InputError(
                f"control.max_radius={self.max_radius:g} is below control.radius={self.radius:g}, "
                "which is the minimum radius. Lower control.radius."
            )


RELABELING_CONTROLS = ("permuted", "planted")
"""The controls that replace the labels, so that their scores are not comparable with other runs."""
