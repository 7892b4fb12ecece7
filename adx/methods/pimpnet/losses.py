"""Loss terms. PIP-Net's three losses take two views of a batch, concatenated along axis 0."""

import torch.nn.functional as F
from torch import Tensor

from adx.methods.pimpnet.head import AGE_WIDTH_YEARS, compute_logits


def compute_alignment_loss(maps: Tensor) -> Tensor:
    """Return a loss that is 0 if both views assign every cell to the same single prototype.

    Args:
        maps: Softmax over the prototypes, shape (2B, cells, prototypes).
    """
    first, second = maps.chunk(2)
    loss = -((first * second).sum(dim=-1) + 1e-12).log().mean()
    # The published loss averages two copies with one view detached, which halves the gradient.
    return (loss + loss.detach()) / 2


def compute_tanh_loss(presence: Tensor) -> Tensor:
    """Return a loss that is low if every prototype is present at least once per view of the batch.

    Args:
        presence: Shape (2B, prototypes).
    """
    return -(presence.unflatten(0, (2, -1)).sum(dim=1).tanh() + 1e-8).log().mean()


def compute_classification_loss(scores: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted cross-entropy.

    Args:
        scores: Class scores, shape (2B, classes).
        labels: Class indices, shape (B,).
        weights: Sample weights, shape (B,).
    """
    losses = F.cross_entropy(compute_logits(scores), labels.repeat(2), reduction="none")
    return (losses * weights.repeat(2)).mean()


def compute_age_overlap_penalty(ages: Tensor) -> Tensor:
    """Return a penalty on pairs of prototype `ages`, shape (N,), within `AGE_WIDTH_YEARS`."""
    overlap = (1 - (ages[:, None] - ages).abs() / AGE_WIDTH_YEARS).relu()
    return overlap.square().triu(diagonal=1).sum()
