"""Voxel-wise statistics of the training classes, from which the input layer is fitted."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from adx.training.loader import BatchLoader

STATISTICS_BATCH_SIZE = 4
VARIANCE_FLOOR = 0.1
"""The fraction of the mean variance that is added to each voxel's, to suppress the background."""


@dataclass(frozen=True)
class ClassStatistics:
    """Statistics of shape (channels, X, Y, Z), with equal weight for each class.

    Attributes:
        mean: The mean over the scans.
        variance: The variance over the scans.
        between_class_fraction: Between-class variance over total variance, after a 3x3x3 box blur.
        direction: 1 where patients have higher values than controls, and -1 where lower.
    """

    mean: Tensor
    variance: Tensor
    between_class_fraction: Tensor
    direction: Tensor


def compute_channel_means(values: Tensor) -> Tensor:
    """Return the means of (C, X, Y, Z) values, shape (C, 1, 1, 1), clamped to at least 1e-8."""
    return values.mean(dim=(1, 2, 3), keepdim=True).clamp(min=1e-8)


@torch.no_grad()
def compute_class_statistics(
    loader: BatchLoader,
    transform: Callable[[Tensor], Tensor],
    *,
    mirrored: bool = True,
    by_age: bool = False,
) -> ClassStatistics:
    """Compare the classes voxel by voxel.

    Args:
        loader: The training scans, with their weights.
        transform: Maps a batch's volumes to the features to compare, shape (B, C, X, Y, Z).
        mirrored: Average over left and right, so that the statistics also apply to flipped scans.
        by_age: Compare the classes within the younger and the older half of the scans. This also
            detects differences whose sign reverses with age.
    """
    class_count = len(loader.scans.classes)
    age_threshold = float(np.median(loader.scans.ages)) if by_age else np.inf
    sums = weight_sums = torch.zeros((), dtype=torch.float64)
    for batch in loader.iterate_batches(STATISTICS_BATCH_SIZE):
        features = transform(batch.volumes).double()
        features = (features + features.flip(2)) / 2 if mirrored else features
        blurred = F.avg_pool3d(F.pad(features, (1,) * 6), 3, stride=1)
        moments = torch.stack([features, features.square(), blurred, blurred.square()], dim=1)
        groups = batch.labels + class_count * (batch.ages > age_threshold)
        weights = (F.one_hot(groups, 2 * class_count) * batch.weights[:, None]).double()
        sums = sums + torch.tensordot(weights.T, moments, dims=1)
        weight_sums = weight_sums + weights.sum(dim=0)
    # Axes: age group, class, moment, channel, X, Y, Z.
    weight_sums = weight_sums.view(2, class_count, 1, 1, 1, 1, 1)
    means = sums.unflatten(0, (2, class_count)) / weight_sums.clamp(min=1e-12)
    fractions = weight_sums / weight_sums.sum(dim=0) / class_count
    mean, mean_square, blurred_mean, blurred_mean_square = (fractions * means).sum(dim=(0, 1))
    age_means = (fractions * means).sum(1, keepdim=True)
    age_means /= fractions.sum(1, keepdim=True).clamp(min=1e-12)
    contrast = (fractions * (means - age_means).square()).sum(dim=(0, 1))[2]
    variance = blurred_mean_square - blurred_mean.square()
    contrast /= variance + VARIANCE_FLOOR * compute_channel_means(variance)
    # An age group may lack a class, which then gets the group's mean.
    direction = _compute_direction(means.where(weight_sums > 0, age_means)[:, :, 2])
    return ClassStatistics(mean, mean_square - mean.square(), contrast, direction)


def _compute_direction(means: Tensor) -> Tensor:
    """Return the sign of patients minus controls, from means of shape (age group, class, ...).

    Where the age interaction exceeds the main effect, return the sign of the interaction.
    """
    younger, older = means[:, 1:].mean(dim=1) - means[:, 0]
    main_effect, interaction = younger + older, younger - older
    effect = torch.where(interaction.abs() > main_effect.abs(), interaction, main_effect)
    return torch.where(effect < 0, -1, 1)
