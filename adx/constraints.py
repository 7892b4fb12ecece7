"""Numeric bounds for type annotations, which `adx.config.instantiate` enforces.

This module imports only the standard library, so that the training code does not need pydantic.
"""

from collections.abc import Callable
from typing import Annotated, Any


class Bounds:
    """Bounds of a number, with pydantic's keywords: `Annotated[float, Bounds(gt=0, le=10)]`."""

    def __init__(self, **limits: float) -> None:
        self.limits = limits

    def __get_pydantic_core_schema__(
        self, source: type, handler: Callable[[type], dict[str, Any]]
    ) -> dict[str, Any]:
        finiteness = {"allow_inf_nan": False} if source is float else {}
        return {**handler(source), **self.limits, **finiteness, "strict": True}


PositiveInt = Annotated[int, Bounds(ge=1)]
NonNegativeInt = Annotated[int, Bounds(ge=0)]
Seed = Annotated[int, Bounds(ge=0, lt=2**32)]
PositiveFloat = Annotated[float, Bounds(gt=0)]
NonNegativeFloat = Annotated[float, Bounds(ge=0)]
UnitInterval = Annotated[float, Bounds(ge=0, le=1)]
