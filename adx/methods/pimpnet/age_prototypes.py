"""Initialization, pretraining and response curves of the age prototypes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adx.methods.pimpnet.head import GatedScoringHead, ScoringHead
from adx.methods.pimpnet.losses import compute_age_overlap_penalty, compute_classification_loss
from adx.scans import Scans, compute_balanced_weights

PUBLISHED_AGE_RANGE = (40.0, 90.0)
PRETRAINING_STEP_COUNT = 200
AGE_LEARNING_RATE, WEIGHT_LEARNING_RATE = 0.1, 0.05


def compute_initial_ages(train: Scans, prototype_count: int, *, uniform: bool = False) -> Tensor:
    """Return evenly spaced age quantiles: a prototype far from all ages has a vanishing gradient.

    Args:
        train: Training scans.
        prototype_count: Number of quantiles; may be 0.
        uniform: Return evenly spaced ages in `PUBLISHED_AGE_RANGE` instead.
    """
    if uniform:
        return torch.linspace(*PUBLISHED_AGE_RANGE, prototype_count, dtype=torch.float64)
    levels = (np.arange(prototype_count) + 0.5) / max(prototype_count, 1)
    return torch.from_numpy(np.quantile(train.ages, levels))


def pretrain_ages(initial_ages: Tensor, train: Scans, validation: Scans) -> tuple[Tensor, float]:
    """Fit the age prototypes without images.

    Args:
        initial_ages: In years, shape (age prototypes,).
        train: Scans whose ages and labels are fitted.
        validation: Scans on which the fit is scored.

    Returns:
        The learned ages, and their balanced accuracy on `validation`.
    """
    head = ScoringHead(len(train.classes), 0, initial_ages.clone())
    head.weights.data.fill_(1)
    optimizer = torch.optim.Adam([head.ages], AGE_LEARNING_RATE)
    optimizer.add_param_group({"params": head.weights, "lr": WEIGHT_LEARNING_RATE})
    ages, labels = torch.tensor(train.ages.tolist()), torch.tensor(train.labels.tolist())
    weights = torch.tensor(compute_balanced_weights(train))
    for _ in range(PRETRAINING_STEP_COUNT):
        optimizer.zero_grad()
        scores = _compute_age_points(head, ages).sum(dim=2)
        loss = compute_classification_loss(scores.repeat(2, 1), labels, weights)
        (loss + compute_age_overlap_penalty(head.ages)).backward()
        optimizer.step()
        head.shrink_weights(0)
        head.ages.data.clamp_(train.ages.min(), train.ages.max())

    scores = _compute_age_points(head.eval(), torch.tensor(validation.ages.tolist())).sum(dim=2)
    # An age between the prototypes scores 0 for all classes. Ties count as a random guess.
    is_top = (scores == scores.amax(dim=1, keepdim=True)).numpy()
    accuracies = is_top[np.arange(len(is_top)), validation.labels] / is_top.sum(axis=1)
    accuracy = np.average(accuracies, weights=compute_balanced_weights(validation))
    return head.ages.detach(), float(accuracy)


@torch.no_grad()
def compute_age_curves(head: ScoringHead, age_range: Sequence[float]) -> dict[str, NDArray]:
    """Evaluate the response of a scoring head to age.

    Args:
        head: A trained head.
        age_range: Minimum and maximum training age in years.

    Returns:
        `age_axis` of shape (ages,), and `age_points` (`age_factors` for a gated head) of shape
        (ages, classes, prototypes). Empty if the head has no age prototypes.
    """
    if not len(head.ages):
        return {}
    ages = torch.arange(age_range[0] - 2, age_range[1] + 2.1, 0.25, device=head.ages.device)
    if isinstance(head, GatedScoringHead):
        name, values = "age_factors", head.compute_age_factors(ages)
    else:
        name, values = "age_points", _compute_age_points(head.eval(), ages)
    return {"age_axis": ages.numpy(force=True), name: values.numpy(force=True)}


def _compute_age_points(head: ScoringHead, ages: Tensor) -> Tensor:
    image_presence = ages.new_zeros(len(ages), head.image_prototype_count)
    return head.compute_points(head.compute_presence(image_presence, ages), ages)
