"""JAL's loss, cross-entropy plus a Jacobian-weighted input gradient penalty, and its stage."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adx.methods.jal.network import JalNetwork
from adx.methods.jal.vjp import VjpFunction
from adx.training.config import TrainerConfig
from adx.training.loader import Batch
from adx.training.loop import Stage, make_lr_schedule
from adx.training.optimizer import ParameterGroup

PenaltyPreset = Literal["paper", "poster", "intent"]
REFERENCE_VOXEL_MM3 = 8.0

REFERENCE_FEATURE_COUNT = 500
"""A step changes the logits in proportion to the head's input count, so the learning rate of a
head with more inputs than this is reduced in that proportion."""


def compute_grid_scale(
    shape: Sequence[int], spacing: Sequence[float], *, standardized: bool
) -> float:
    """Return the factor that makes a sum of squared gradients independent of the grid.

    A gradient is proportional to its voxel's volume, and so is the sum of squares over a brain,
    which is therefore rescaled to 2 mm voxels. A standardized input also grows with the amount of
    background, so its gradient is rescaled to a total variance of 1.

    Args:
        shape: The grid, (X, Y, Z).
        spacing: Voxel size along each axis, in mm.
        standardized: Whether the input has unit variance.
    """
    return math.prod(shape) if standardized else REFERENCE_VOXEL_MM3 / math.prod(spacing)


@dataclass(frozen=True)
class GradientPenalty:
    """The sum of squared input gradients, weighted voxel by voxel according to the Jacobian.

    Attributes:
        preset: Selects the voxel weights and the score to differentiate.
        weight: Weight of the penalty in the loss.
        threshold: A voxel counts as changed if |ln J| exceeds this.
        scale: Multiplies the sum; see `compute_grid_scale`.
    """

    preset: PenaltyPreset
    weight: float
    threshold: float
    scale: float = 1.0

    def compute_voxel_weights(self, log_jacobian: Tensor) -> Tensor:
        """Return the multiplier of each voxel's gradient, with the shape of `log_jacobian`."""
        changed = (log_jacobian.abs() > self.threshold).to(log_jacobian.dtype)
        if self.preset == "paper":
            return (0.2 + 0.6 * changed) * log_jacobian.exp()
        return 1 - changed if self.preset == "poster" else 0.8 - 0.6 * changed

    def compute_score_gradient(self, logits: Tensor) -> Tensor:
        """Return the score's gradient with respect to the logits, shape (B, classes).

        The score is the log-sum-exp for `poster`, and otherwise the sum of the log-probabilities.
        """
        probabilities = logits.softmax(dim=1)
        return probabilities if self.preset == "poster" else 1 - logits.shape[1] * probabilities

    def __call__(self, gradient: Tensor, log_jacobian: Tensor) -> Tensor:
        """Return the penalty without `weight`, shape (B,).

        Args:
            gradient: The score's input gradient, shape (B, C, X, Y, Z).
            log_jacobian: Shape (B, channels, X, Y, Z), repeated to match `gradient`.
        """
        gradient = gradient.unflatten(1, (-1, log_jacobian.shape[1]))
        squares = (self.compute_voxel_weights(log_jacobian)[:, None] * gradient).square()
        return squares.flatten(1).sum(dim=1) * self.scale


def compute_branch_losses(
    logits: Tensor,
    vjp: VjpFunction,
    log_jacobian: Tensor,
    labels: Tensor,
    weights: Tensor,
    penalty: GradientPenalty,
) -> dict[str, Tensor]:
    """Return one branch's mean `loss` and, if the penalty has a weight, its two terms.

    Args:
        logits: Shape (B, classes).
        vjp: Maps a gradient of the logits to the gradient of the branch's input.
        log_jacobian: Shape (B, C, X, Y, Z).
        labels: Class indices, shape (B,).
        weights: Scan weights for both terms, shape (B,).
        penalty: The gradient penalty.
    """
    cross_entropy = torch.mean(weights * F.cross_entropy(logits, labels, reduction="none"))
    if not penalty.weight:
        return {"loss": cross_entropy}
    gradient = vjp(penalty.compute_score_gradient(logits))
    term = penalty.weight * torch.mean(weights * penalty(gradient, log_jacobian))
    return {"loss": cross_entropy + term, "classification": cross_entropy, "penalty": term}


def compute_batch_losses(
    network: JalNetwork, batch: Batch, penalty: GradientPenalty
) -> dict[str, Tensor]:
    """Return the mean over the branches of each loss term.

    Args:
        network: The network in training.
        batch: The images followed by their log Jacobians, with weights of shape (B, channels).
        penalty: The gradient penalty.
    """
    images, log_jacobians = batch.volumes.chunk(2, dim=1)
    losses = [
        compute_branch_losses(
            *branch.forward_with_vjp(images[:, channels]),
            log_jacobians[:, channels],
            batch.labels,
            batch.weights[:, channels.start],
            penalty,
        )
        for branch, channels in zip(network.branches, network.branch_channels, strict=True)
    ]
    return {name: torch.stack([terms[name] for terms in losses]).mean() for name in losses[0]}


def build_training_stage(
    network: JalNetwork, trainer: TrainerConfig, penalty: GradientPenalty, *, constant_rate: bool
) -> Stage:
    """Return the stage, for batches of images followed by their log Jacobians.

    Args:
        network: The network to train.
        trainer: Supplies the epoch count, learning rate and weight decay.
        penalty: The gradient penalty.
        constant_rate: Use the peak learning rate for all steps and all layers.
    """

    def make_group(layers: Sequence[nn.Module], scale: float) -> ParameterGroup:
        lr_schedule = make_lr_schedule(trainer, scale=scale, constant=constant_rate)
        parameters = [parameter for layer in layers for parameter in layer.parameters()]
        return ParameterGroup(parameters, lr_schedule, trainer.weight_decay)

    blocks = [block for branch in network.branches for block in (branch.first, branch.second)]
    heads = [branch.head for branch in network.branches]
    head_scale = 1 if constant_rate else min(REFERENCE_FEATURE_COUNT / heads[0].in_features, 1)
    return Stage(
        "train",
        trainer.epochs,
        [make_group(blocks, 1), make_group(heads, head_scale)],
        lambda batch, epoch: compute_batch_losses(network, batch, penalty),
        mask_channel_count=network.channel_count,
    )
