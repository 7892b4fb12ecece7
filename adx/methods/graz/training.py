"""The loss, training stage and epoch selection of Graz+."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adx.methods.epoch_selection import compute_selection_score, compute_validation_scores
from adx.methods.graz.inference import get_micro_batch_size, run_inference
from adx.methods.graz.network import GrazNetwork
from adx.training.config import TrainerConfig
from adx.training.device import Hardware
from adx.training.loader import Batch, BatchLoader
from adx.training.loop import Stage, make_lr_schedule
from adx.training.optimizer import ParameterGroup

SelectionCriterion = Literal["accuracy", "loss", "last"]
ADAM_EPSILON = 1e-7


def swap_backgrounds(volumes: Tensor) -> Tensor:
    """Replace each scan by the previous one in the batch, outside the guides of both.

    The relevance term depends only on positive weights, so a network can still use a confound
    through negative ones. A swapped background makes the confound independent of the label.

    Args:
        volumes: Shape (B, C, X, Y, Z), with the guide as the last channel.
    """
    previous = volumes.roll(1, dims=0)
    return previous.lerp(volumes, torch.maximum(volumes[:, -1:], previous[:, -1:]).ceil())


def compute_losses(network: GrazNetwork, batch: Batch, guidance: float) -> dict[str, Tensor]:
    """Return the mean `loss` and, if `guidance` is above 0, its two terms.

    Args:
        network: The network in training.
        batch: The input volumes followed by the guide. Its weights apply to both terms.
        guidance: Weight of the relevance term.
    """
    images, guides = batch.volumes[:, :-1], batch.volumes[:, -1:]
    output = network(images, guides if guidance else None)
    scan_losses = F.cross_entropy(output.logits, batch.labels, reduction="none")
    cross_entropy, in_mask = (batch.weights * scan_losses).mean(), output.relevance_in_mask
    if in_mask is None:
        return {"loss": cross_entropy}
    loss = cross_entropy - guidance * (batch.weights * in_mask).mean()
    return {"loss": loss, "classification": cross_entropy, "in_mask": in_mask.mean()}


def build_training_stage(
    network: GrazNetwork,
    trainer: TrainerConfig,
    hardware: Hardware,
    *,
    guidance: float,
    constant_rate: bool,
    dense_lr_factor: float = 1.0,
    swap_outside: bool = False,
) -> Stage:
    """Return the stage, for batches of the input volumes followed by the guide.

    Args:
        network: The network to train.
        trainer: Supplies the epoch count, learning rate and weight decay.
        hardware: Determines the micro-batch size.
        guidance: Weight of the relevance term.
        constant_rate: Keep the learning rate at its peak.
        dense_lr_factor: Learning rate multiplier of the first dense layer.
        swap_outside: Apply `swap_backgrounds` to each batch.
    """

    def make_group(parameters: list[torch.nn.Parameter], scale: float) -> ParameterGroup:
        lr_schedule = make_lr_schedule(trainer, scale=scale, constant=constant_rate)
        return ParameterGroup(parameters, lr_schedule, trainer.weight_decay, ADAM_EPSILON)

    groups = [
        make_group([*network.blocks.parameters(), *network.head.output.parameters()], 1.0),
        make_group([*network.head.hidden.parameters()], dense_lr_factor),
    ]
    return Stage(
        "train",
        trainer.epochs,
        groups,
        lambda batch, epoch: compute_losses(network, batch, guidance),
        after_step=network.clamp_biases,
        mask_channel_count=1,
        mix=swap_backgrounds if swap_outside else None,
        micro_batch_size=get_micro_batch_size(network, hardware),
    )


def compute_validation_metrics(network: GrazNetwork, loader: BatchLoader) -> dict[str, float]:
    """Return the validation scores, with `accuracy` and `in_mask` as means over subjects.

    Args:
        network: The network in training.
        loader: The validation scans, with the guide as the last channel.
    """
    scans, result = loader.scans, run_inference(network, loader)
    is_correct = result.log_probabilities.argmax(axis=1) == scans.labels
    return compute_validation_scores(scans, result.log_probabilities) | {
        "accuracy": float(np.average(is_correct, weights=scans.weights)),
        "in_mask": float(np.average(result.relevance_in_mask, weights=scans.weights)),
    }


def compute_selection_key(
    criterion: SelectionCriterion, min_in_mask: float, epoch: int, scores: Mapping[str, float]
) -> tuple[bool, float]:
    """Return an epoch's sort key: whether it reaches `min_in_mask`, and then its score.

    Args:
        criterion: Orders the epochs that reach `min_in_mask`. `in_mask` orders the others.
        min_in_mask: Minimum validation relevance inside the guide, in [0, 1].
        epoch: The epoch number.
        scores: The result of `compute_validation_metrics`.
    """
    if scores["in_mask"] < min_in_mask:
        return False, scores["in_mask"]
    return True, compute_selection_score(criterion, epoch, scores)
