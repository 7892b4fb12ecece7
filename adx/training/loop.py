"""The epoch loop of one training stage, and learning rate schedules."""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor, nn

from adx.errors import InputError
from adx.training.augmentation import Augmenter
from adx.training.config import TrainerConfig
from adx.training.loader import Batch, BatchLoader
from adx.training.memory import limit_host_memory, translate_oom_error
from adx.training.optimizer import Optimizer, ParameterGroup

BATCH_NORM_MOMENTUM = 0.1
_BATCH_OOM_HINT = "Lower trainer.batch_size, or raise preprocess.spacing."


@dataclass(frozen=True)
class Stage:
    """A sequence of epochs with one optimizer and one loss.

    Attributes:
        name: The prefix of the stage's metric names.
        epochs: Number of epochs.
        parameter_groups: The parameters to train.
        compute_losses: Maps a batch and the 0-based epoch to named scalars. `loss` is minimized.
        view_count: Number of augmented views of each scan in `Batch.volumes`.
        after_step: Called after each optimizer step, to enforce constraints on the weights.
        mask_channel_count: Number of trailing channels that get no intensity augmentation.
        mix: Transforms the volumes of a batch before augmentation.
        micro_batch_size: Maximum number of scans per pass, with gradient accumulation. Valid only
            if `view_count` is 1 and the loss is a mean of independent per-scan terms.
        validate: Returns the validation metrics after each epoch.
        selection_key: Maps `(epoch, validation_metrics)` to a sort key. The weights of the first
            epoch with the largest key are restored. Only the last stage may have one.
    """

    name: str
    epochs: int
    parameter_groups: Sequence[ParameterGroup]
    compute_losses: Callable[[Batch, int], dict[str, Tensor]]
    view_count: int = 1
    after_step: Callable[[], None] = lambda: None
    mask_channel_count: int = 0
    mix: Callable[[Tensor], Tensor] | None = None
    micro_batch_size: int | None = None
    validate: Callable[[], Mapping[str, float]] = dict
    selection_key: Callable[[int, Mapping[str, float]], Sequence[float]] | None = None


@dataclass(frozen=True)
class EpochResult:
    """The result of one epoch.

    Attributes:
        losses: The mean of each loss term over the steps.
        seconds: Wall time, including loading and augmentation.
        scan_count: Number of scans processed.
    """

    losses: dict[str, float]
    seconds: float
    scan_count: int


def make_cosine_schedule(
    max_lr: float, min_lr: float, period: float, *, warmup: float = 0.0, start_epoch: float = 0.0
) -> Callable[[float], float]:
    """Return a cosine schedule with restarts, from fractional epoch to learning rate.

    Args:
        max_lr: The learning rate after the warmup.
        min_lr: The learning rate at the start of the warmup and at the end of a period.
        period: Number of epochs between restarts.
        warmup: Fraction of each period over which the learning rate rises linearly.
        start_epoch: The epoch at which the first period starts.
    """

    def get_learning_rate(elapsed_epochs: float) -> float:
        phase = (elapsed_epochs - start_epoch) / period % 1
        if phase < warmup:
            return min_lr + (max_lr - min_lr) * phase / warmup
        decay = (1 + math.cos(math.pi * (phase - warmup) / (1 - warmup))) / 2
        return min_lr + (max_lr - min_lr) * decay

    return get_learning_rate


def make_lr_schedule(
    trainer: TrainerConfig,
    *,
    scale: float = 1.0,
    constant: bool = False,
    epochs: int | None = None,
    start_epoch: int = 0,
) -> Callable[[float], float]:
    """Return the trainer's schedule, from fractional epoch to learning rate.

    Args:
        trainer: Supplies the peak learning rate, the warmup and the default `epochs`.
        scale: Multiplies the learning rate.
        constant: Keep the peak learning rate, with no warmup or decay.
        epochs: Length of the schedule.
        start_epoch: The epoch at which the schedule starts.
    """
    max_lr = scale * trainer.learning_rate
    min_lr = max_lr if constant else max_lr / 100
    period, warmup = trainer.epochs if epochs is None else epochs, trainer.warmup
    return make_cosine_schedule(max_lr, min_lr, period, warmup=warmup, start_epoch=start_epoch)


def train_stage(
    network: nn.Module,
    stage: Stage,
    loader: BatchLoader,
    trainer: TrainerConfig,
    rng: np.random.Generator,
    on_step: Callable[[float], None] = lambda elapsed_epochs: None,
    optimizer: Optimizer | None = None,
    first_epoch: int = 0,
) -> Iterator[EpochResult]:
    """Train one stage, yielding after each epoch. An epoch drops its last incomplete batch.

    Args:
        network: The network, already on the loader's device.
        stage: The loss and the parameters to train.
        loader: The training scans.
        trainer: Supplies the batch size and the augmentation.
        rng: The generator of the batch order and the augmentation.
        on_step: Called after each step with the fractional number of finished epochs.
        optimizer: An optimizer to resume; by default a new one.
        first_epoch: The 0-based epoch to resume from.

    Raises:
        InputError: If the loss diverges, or a batch does not fit in memory.
    """
    augmenter = Augmenter(trainer.augmentation, loader.scans.spacing, loader.hardware, rng)
    optimizer = optimizer or Optimizer(stage.parameter_groups)
    batch_size = min(trainer.batch_size, len(loader))
    step_count = len(loader) // batch_size
    batch_norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm3d)]

    def run_step(indices: np.ndarray, epoch: int, step: int) -> dict[str, Tensor]:
        batch = loader.load_batch(indices)
        volumes = stage.mix(batch.volumes) if stage.mix else batch.volumes
        volumes = augmenter(volumes, stage.view_count, stage.mask_channel_count)
        batch = replace(batch, volumes=volumes)
        micro_batches = batch.split(stage.micro_batch_size) if stage.micro_batch_size else [batch]
        losses: dict[str, Tensor] = {}
        for micro_batch in micro_batches:
            with loader.hardware.autocast(), limit_host_memory() if step == 0 else nullcontext():
                micro_batch_losses = stage.compute_losses(micro_batch, epoch)
            fraction = len(micro_batch.labels) / batch_size
            (fraction * micro_batch_losses["loss"]).backward()
            for name, loss in micro_batch_losses.items():
                losses[name] = losses.get(name, 0) + fraction * loss.detach()
        optimizer.step(epoch + step / step_count)
        stage.after_step()
        return losses

    for epoch in range(first_epoch, stage.epochs):
        start_time = time.perf_counter()
        network.train()
        step_losses = []
        scan_order = rng.permutation(len(loader))[: step_count * batch_size]
        for step, indices in enumerate(scan_order.reshape(-1, batch_size)):
            # Start with a cumulative mean, or a short run would keep the initial statistics.
            for batch_norm in batch_norms:
                batch_norm.momentum = max(BATCH_NORM_MOMENTUM, 1 / (epoch * step_count + step + 1))
            with translate_oom_error(f"A batch of {batch_size} scans", _BATCH_OOM_HINT):
                losses = run_step(indices, epoch, step)
            step_losses.append(torch.stack(list(losses.values())))
            on_step(epoch + (step + 1) / step_count)
        # The only device synchronization in an epoch.
        mean_losses = dict(zip(losses, torch.stack(step_losses).mean(0).tolist(), strict=True))
        # The last step can make the weights non-finite after its loss was computed.
        weight_norm = nn.utils.get_total_norm(network.parameters()).item()
        if not math.isfinite(mean_losses["loss"] + weight_norm):
            raise InputError(
                f"The loss diverged in epoch {epoch + 1} of the {stage.name} stage. "
                "Lower trainer.learning_rate."
            )
        yield EpochResult(mean_losses, time.perf_counter() - start_time, len(scan_order))
