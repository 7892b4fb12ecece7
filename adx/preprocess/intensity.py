"""Intensity normalization of a preprocessed image."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from adx.constraints import Bounds
from adx.imaging.image import Array


@dataclass(frozen=True, kw_only=True)
class PercentileScaling:
    """Division by a percentile of the image's foreground.

    Attributes:
        percentile: With 100 the result is min-max scaling.
        clip: Limit the result to 1. The scalp is brighter than the brain, and loses its contrast.
    """

    percentile: Annotated[float, Bounds(ge=50, le=100)]
    clip: bool = True

    def __call__(self, image: Array, brain: Array | bool = True) -> Array:
        """Return the normalized image.

        Args:
            image: Shape (X, Y, Z).
            brain: The mask within which the percentile is taken, so that the scalp's intensity
                does not affect the scale; True for the whole image.
        """
        masked = image * brain
        foreground = masked[masked > masked.mean() / 2]
        return np.clip(
            image / np.percentile(foreground, self.percentile), 0, 1 if self.clip else None
        )
