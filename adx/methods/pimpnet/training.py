"""PIMPNet's two training stages: pretraining without a classification loss, then classification."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from adx.constraints import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from adx.methods.pimpnet import losses
from adx.methods.pimpnet.network import PrototypeNetwork
from adx.training.config import TrainerConfig
from adx.training.loader import Batch
from adx.training.loop import Stage, make_cosine_schedule, make_lr_schedule
from adx.training.optimizer import ParameterGroup

PRETRAINING_TANH_LOSS_WEIGHT = 5.0
CLASSIFICATION_LOSS_WEIGHT = 2.0
MIN_HEAD_LEARNING_RATE = 0.001
PRUNING_INTERVAL = (0.3, 0.7)
"""The fractions of the classification stage between which the head is pruned to `per_class`."""


@dataclass(frozen=True, kw_only=True)
class PimpNetSchedule:
    """PIMPNet's training settings beyond the trainer's. The defaults are the published values.

    Attributes:
        pretraining_epochs: Length of the pretraining stage, whose loss uses no labels.
        frozen_epochs: Number of initial classification epochs with a frozen backbone. The last
            epoch is never frozen.
        alignment_loss_weight: Weight of the alignment loss in the classification stage.
        tanh_loss_weight: Weight of the tanh loss in the classification stage.
        pretrained_lr_factor: Learning rate multiplier of a backbone with pretrained weights.
        head_learning_rate: Peak learning rate of the scoring sheet's weights.
        age_learning_rate: Peak learning rate of the age prototypes.
        pretrain_ages: First fit the age prototypes to the ages only, then penalize their overlap.
        shrinkage: Subtracted from each weight after each step, to make the scoring sheet sparse.
        per_class: Maximum final number of image prototypes per class, or None for no limit.
            Training starts with all prototypes, which works better than starting with few.
    """

    pretraining_epochs: NonNegativeInt = 10
    frozen_epochs: NonNegativeInt = 3
    alignment_loss_weight: NonNegativeFloat = 5.0
    tanh_loss_weight: NonNegativeFloat = 2.0
    pretrained_lr_factor: PositiveFloat = 1.0
    head_learning_rate: PositiveFloat = 0.05
    age_learning_rate: NonNegativeFloat = 0.1
    pretrain_ages: bool = False
    shrinkage: NonNegativeFloat = 0.001
    per_class: PositiveInt | None = None

    def get_frozen_epoch_count(self, trainer: TrainerConfig) -> int:
        """Return the number of classification epochs with a frozen backbone."""
        return min(self.frozen_epochs, trainer.epochs - 1)


def build_pretraining_stage(
    network: PrototypeNetwork, schedule: PimpNetSchedule, trainer: TrainerConfig
) -> Stage:
    """Return the first stage, which trains only the backbone, without labels.

    Args:
        network: The network to train.
        schedule: Supplies the epoch count.
        trainer: Supplies the learning rate and the weight decay.
    """
    epochs = schedule.pretraining_epochs

    def compute_losses(batch: Batch, epoch: int) -> dict[str, Tensor]:
        maps = network.compute_maps(batch.volumes)
        alignment = losses.compute_alignment_loss(maps)
        tanh = losses.compute_tanh_loss(maps.max(dim=1).values)
        loss = (epoch + 1) / epochs * alignment + PRETRAINING_TANH_LOSS_WEIGHT * tanh
        return {"loss": loss, "alignment": alignment, "tanh": tanh}

    lr_schedule = make_lr_schedule(trainer, epochs=epochs)
    group = ParameterGroup(list(network.backbone.parameters()), lr_schedule, trainer.weight_decay)
    return _add_two_views(Stage("pretrain", epochs, [group], compute_losses), network)


def build_classification_stage(
    network: PrototypeNetwork, schedule: PimpNetSchedule, trainer: TrainerConfig
) -> Stage:
    """Return the second stage, which trains the head, and then also the backbone.

    Args:
        network: The network to train.
        schedule: Supplies the loss weights, the head's learning rates and the pruning settings.
        trainer: Supplies the epoch count, and the backbone's learning rate and weight decay.
    """
    head, frozen_epoch_count = network.sheet, schedule.get_frozen_epoch_count(trainer)
    progress = 0.0

    def prune_weights() -> None:
        head.shrink_weights(schedule.shrinkage)
        if schedule.per_class:
            prototype_counts = [head.image_prototype_count, schedule.per_class]
            head.keep_top_weights(round(np.interp(progress, PRUNING_INTERVAL, prototype_counts)))

    def compute_losses(batch: Batch, epoch: int) -> dict[str, Tensor]:
        nonlocal progress
        progress = (epoch + 1) / trainer.epochs
        with torch.set_grad_enabled(epoch >= frozen_epoch_count):
            maps = network.compute_maps(batch.volumes)
        presence, ages = maps.max(dim=1).values, batch.ages.repeat(2)
        scores = head.compute_points(head.compute_presence(presence, ages), ages).sum(dim=2)
        nll = losses.compute_classification_loss(scores, batch.labels, batch.weights)
        alignment, tanh = losses.compute_alignment_loss(maps), losses.compute_tanh_loss(presence)
        loss = CLASSIFICATION_LOSS_WEIGHT * nll + schedule.alignment_loss_weight * alignment
        loss = loss + schedule.tanh_loss_weight * tanh + head.compute_penalty()
        if schedule.pretrain_ages:
            loss = loss + losses.compute_age_overlap_penalty(head.ages)
        return {"loss": loss, "classification": nll, "alignment": alignment, "tanh": tanh}

    period = 5 if trainer.epochs <= 30 else 10
    head_lr, age_lr = schedule.head_learning_rate, schedule.age_learning_rate
    backbone_schedule = make_lr_schedule(trainer, start_epoch=frozen_epoch_count)
    head_schedule = make_cosine_schedule(head_lr, MIN_HEAD_LEARNING_RATE, period)
    age_schedule = make_cosine_schedule(age_lr, min(MIN_HEAD_LEARNING_RATE, age_lr), period)
    weights = [parameter for parameter in head.parameters() if parameter is not head.ages]
    groups = [
        ParameterGroup([*network.backbone.parameters()], backbone_schedule, trainer.weight_decay),
        ParameterGroup(weights, head_schedule),
        ParameterGroup([head.ages], age_schedule),
    ]
    stage = Stage("train", trainer.epochs, groups, compute_losses, after_step=prune_weights)
    return _add_two_views(stage, network)


def _add_two_views(stage: Stage, network: PrototypeNetwork) -> Stage:
    """Return `stage` with two augmented views of each normalized scan."""
    channel_count = network.backbone.z_score_channel_count
    return replace(
        stage, view_count=2, mix=network.normalize_volumes, mask_channel_count=channel_count
    )
