"""Optional MONAI intensity transforms. No preset uses one, as MONAI takes seconds to import."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from adx.errors import InputError
from adx.imaging.image import Array

Filters = Mapping[str, Mapping[str, Any]]
"""The keyword arguments of each transform, by class name, in order of application."""


def apply_filters(filters: Filters, image: Array) -> Array:
    """Return the filtered image.

    Args:
        filters: The transforms to apply.
        image: Shape (X, Y, Z).
    """
    for name, arguments in filters.items():
        image = np.asarray(_get_transform_class(name)(**arguments)(image[None]))[0]
    return image


def check_filters(filters: Filters) -> None:
    """Run `filters` on a small volume, to raise InputError before any scan is read."""
    sample = np.random.default_rng(0).random((12, 12, 12), np.float32)
    for name, arguments in filters.items():
        try:
            result = apply_filters({name: arguments}, sample)
        except (TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"preprocess.filters.{name} cannot run: {error}") from None
        if result.shape != sample.shape:
            raise InputError(f"preprocess.filters.{name} changes the grid. Choose another.")


def _get_transform_class(name: str) -> Any:
    from monai.transforms.intensity import array

    # A random transform would be sampled once and cached, so it would not augment the data.
    choices = sorted(choice for choice in array.__all__ if not choice.startswith("Rand"))
    if name not in choices:
        raise InputError(f"There is no preprocess.filters.{name}. Choose: {', '.join(choices)}.")
    return getattr(array, name)
