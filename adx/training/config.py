"""The `trainer` group: training hyperparameters, augmentation and device, and the fit's context."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from adx.constraints import (
    Bounds,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    UnitInterval,
)

DEFAULT_DEVICE = ContextVar("device", default="auto")
"""The device for `Method.load`, which has no trainer argument."""


@dataclass(frozen=True, kw_only=True)
class AugmentationConfig:
    """Random transforms of training scans. The defaults disable all of them.

    Attributes:
        flip: Mirror a scan left to right with probability 0.5.
        shift: Maximum translation along each axis, in voxels.
        rotation: Maximum rotation about each axis, in degrees.
        zoom: Maximum relative change of size.
        jitter: Maximum additional translation of each view of a scan, in voxels.
        gamma: Each view's intensities are raised to a power between 1 / gamma and gamma.
        noise: Maximum standard deviation of the Gaussian noise added to each view.
    """

    flip: bool = False
    shift: NonNegativeInt = 0
    rotation: NonNegativeFloat = 0.0
    zoom: Annotated[float, Bounds(ge=0, lt=1)] = 0.0
    jitter: NonNegativeInt = 0
    gamma: Annotated[float, Bounds(ge=1)] = 1.0
    noise: UnitInterval = 0.0


@dataclass(frozen=True, kw_only=True)
class TrainerConfig:
    """A training recipe, and the hardware that it may use.

    Attributes:
        name: The recipe's name, which selects `recipe/<model>_<name>.yaml`.
        epochs: Number of supervised epochs.
        batch_size: Number of scans per optimizer step.
        learning_rate: The peak of a cosine schedule that decays to 1% of it.
        warmup: Fraction of the steps over which the learning rate rises to its peak.
        weight_decay: AdamW's decoupled weight decay.
        augmentation: The random transforms of the training scans.
        device: `auto` selects CUDA if it is available.
        precision: `auto` selects bf16 if the hardware supports it natively.
    """

    name: str
    epochs: PositiveInt
    batch_size: Annotated[int, Bounds(ge=2)]
    learning_rate: PositiveFloat
    warmup: Annotated[float, Bounds(ge=0, lt=1)] = 0.0
    weight_decay: NonNegativeFloat = 0.0
    augmentation: AugmentationConfig = AugmentationConfig()
    device: Literal["auto", "cpu", "cuda"] = "auto"
    precision: Literal["auto", "fp32", "bf16"] = "auto"

    @contextmanager
    def use_device(self) -> Iterator[None]:
        """Make `Method.load` use `device` within the block."""
        token = DEFAULT_DEVICE.set(self.device)
        try:
            yield
        finally:
            DEFAULT_DEVICE.reset(token)


@dataclass(frozen=True)
class Context:
    """The trainer configuration, seed and callbacks of one `Method.fit` call.

    Attributes:
        trainer: The `trainer` group.
        seed: The seed of all random numbers in the fit.
        on_epoch: Called with the 1-based epoch number and the metrics for the learning curves.
        on_progress: Called with the completed fraction of the fit.
        checkpoints: A directory that persists if the fit is interrupted, and is deleted otherwise.
        skip_training: Makes `run_stages` take no optimizer step, for the untrained reference.
    """

    trainer: TrainerConfig
    seed: int
    on_epoch: Callable[[int, Mapping[str, float]], None] = lambda epoch, metrics: None
    on_progress: Callable[[float], None] = lambda fraction: None
    checkpoints: Path | None = None
    skip_training: bool = False
