"""Training through a sequence of stages, with learning curves, epoch selection and checkpoints."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from adx.training.checkpoint import Checkpoint
from adx.training.config import Context
from adx.training.loader import BatchLoader
from adx.training.loop import EpochResult, Stage, train_stage
from adx.training.optimizer import Optimizer


@dataclass(frozen=True)
class TrainingResult:
    """The result of `run_stages`.

    Attributes:
        epochs: The epochs of all stages, in order.
        selected_epoch: The 1-based number of the epoch whose weights the network has; 0 with
            `Context.skip_training`.
        selection_score: The sort key of that epoch; empty if there is no `Stage.selection_key`.
    """

    epochs: Sequence[EpochResult]
    selected_epoch: int
    selection_score: Sequence[float]

    def compute_speed_metrics(self, skipped_epoch_count: int = 0) -> dict[str, float]:
        """Return the training time per scan, without the first `skipped_epoch_count` epochs."""
        if not (epochs := self.epochs[skipped_epoch_count:]):
            return {}
        seconds = sum(epoch.seconds for epoch in epochs) / sum(epoch.scan_count for epoch in epochs)
        return {"speed/train_seconds_per_scan": seconds}


def run_stages(
    network: nn.Module, stages: Sequence[Stage], loader: BatchLoader, context: Context
) -> TrainingResult:
    """Train through the stages, resuming from the checkpoint if there is one.

    A resumed training equals an uninterrupted one if all state that the stages modify is in the
    network's `state_dict`.

    Args:
        network: The network, already on the loader's device. It is trained in place.
        stages: The stages, in order.
        loader: The training scans.
        context: The trainer configuration, seed, callbacks and checkpoint directory.
    """
    if context.skip_training:
        last = stages[-1]
        return TrainingResult(
            [], 0, last.selection_key(0, last.validate()) if last.selection_key else []
        )
    checkpoint = Checkpoint(context.checkpoints and context.checkpoints / "network.safetensors")
    state, rng = checkpoint.read_state(), np.random.default_rng(context.seed)
    for epoch_number, metrics in enumerate(state.curves, start=1):
        context.on_epoch(epoch_number, metrics)
    epoch_count = sum(stage.epochs for stage in stages)
    resume_epoch, stage_start = len(state.epochs), 0

    def report_progress(elapsed_epochs: float) -> None:
        context.on_progress((stage_start + elapsed_epochs) / epoch_count)

    for stage in stages:
        optimizer, first_epoch = Optimizer(stage.parameter_groups), resume_epoch - stage_start
        if 0 < first_epoch <= stage.epochs:
            state.restore_state(network, optimizer, rng)
        first_epoch = max(first_epoch, 0)
        for epoch in train_stage(
            network, stage, loader, context.trainer, rng, report_progress, optimizer, first_epoch
        ):
            scores = stage.validate()
            metrics = {f"{stage.name}/{name}": loss for name, loss in epoch.losses.items()}
            metrics |= {f"{stage.name}/validation_{name}": scores[name] for name in scores}
            state.epochs.append(epoch)
            state.curves.append(metrics)
            epoch_number = len(state.epochs)
            if stage.selection_key:
                score = list(map(float, stage.selection_key(epoch_number, scores)))
                if not state.selected_epoch or score > state.selection_score:
                    state.selected_epoch, state.selection_score = epoch_number, score
                    state.tensors["best"] = copy.deepcopy(network.state_dict())
            state.capture_state(network, optimizer, rng)
            checkpoint.write_state(state)
            context.on_epoch(epoch_number, metrics)
        stage_start += stage.epochs

    if state.selected_epoch:
        network.load_state_dict(state.tensors["best"])
    return TrainingResult(state.epochs, state.selected_epoch or epoch_count, state.selection_score)
