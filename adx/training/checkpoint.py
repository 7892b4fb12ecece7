"""The state that resumes an interrupted training exactly, stored in one safetensors file."""

import json
import time
from collections import defaultdict
from dataclasses import asdict, dataclass, field
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from adx.storage.atomic import write_file
from adx.training.loop import EpochResult
from adx.training.optimizer import Optimizer

MAX_CHECKPOINT_TIME_FRACTION = 0.05
"""Checkpoints are skipped as needed to keep their writing below this fraction of the wall time."""


@dataclass
class TrainingState:
    """The state of a training after its last finished epoch.

    Attributes:
        epochs: The finished epochs of all stages.
        curves: The metrics that were reported for each of them.
        selected_epoch: The 1-based number of the best epoch so far, or 0 if there is none.
        selection_score: The sort key of that epoch.
        rng_state: The state of the numpy generator.
        tensors: By section: `network`, `best`, `random`, and each optimizer parameter's index.
    """

    epochs: list[EpochResult] = field(default_factory=list)
    curves: list[dict[str, float]] = field(default_factory=list)
    selected_epoch: int = 0
    selection_score: list[float] = field(default_factory=list)
    rng_state: dict = field(default_factory=dict)
    tensors: dict[str, dict[str, Tensor]] = field(default_factory=dict)

    def capture_state(
        self, network: nn.Module, optimizer: Optimizer, rng: np.random.Generator
    ) -> None:
        """Record the state after an epoch, with that of torch's generators.

        Args:
            network: The network in training. Its tensors are referenced, not copied.
            optimizer: The optimizer of the current stage.
            rng: The generator of the batch order and the augmentation.
        """
        self.rng_state = dict(rng.bit_generator.state)
        self.tensors = {
            "best": self.tensors.get("best", {}),
            "network": network.state_dict(),
            "random": {"cpu": torch.get_rng_state()},
            **{str(index): moments for index, moments in enumerate(optimizer.state.values())},
        }
        if next(network.parameters()).is_cuda:
            self.tensors["random"]["cuda"] = torch.cuda.get_rng_state()

    def restore_state(
        self, network: nn.Module, optimizer: Optimizer, rng: np.random.Generator
    ) -> None:
        """Restore in place what `capture_state` recorded, and torch's generators.

        Args:
            network: Receives the parameters and buffers.
            optimizer: Receives the step counts and moments.
            rng: Receives `rng_state`.
        """
        rng.bit_generator.state = self.rng_state
        torch.set_rng_state(self.tensors["random"]["cpu"])
        if "cuda" in self.tensors["random"] and next(network.parameters()).is_cuda:
            torch.cuda.set_rng_state(self.tensors["random"]["cuda"])
        network.load_state_dict(self.tensors["network"])
        # Copy in place: fused AdamW needs each moment in the memory format of its parameter.
        for index, moments in enumerate(optimizer.state.values()):
            for name, tensor in self.tensors.get(str(index), {}).items():
                moments[name].copy_(tensor)


class Checkpoint:
    """The checkpoint file of one training. With `path=None` it stores nothing."""

    def __init__(self, path: Path | None) -> None:
        self.path, self._next_write_time = path, 0.0

    def read_state(self) -> TrainingState:
        """Return the saved state, or an empty one if the file is missing or corrupt."""
        if self.path is None:
            return TrainingState()
        tensors: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safe_open(self.path, "pt") as file:
                metadata = json.loads(file.metadata()["state"])
                for key in file.keys():  # noqa: SIM118
                    section, name = key.split("/", 1)
                    tensors[section][name] = file.get_tensor(key).clone()
        except (FileNotFoundError, KeyError, SafetensorError):
            return TrainingState()
        epochs = [EpochResult(**epoch) for epoch in metadata.pop("epochs")]
        return TrainingState(epochs, tensors=dict(tensors), **metadata)

    def write_state(self, state: TrainingState) -> None:
        """Replace the file atomically, unless that would exceed `MAX_CHECKPOINT_TIME_FRACTION`."""
        start_time = time.perf_counter()
        if self.path is None or start_time < self._next_write_time:
            return
        tensors = {
            f"{section}/{name}": tensor.detach().cpu().clone(memory_format=torch.contiguous_format)
            for section, section_tensors in state.tensors.items()
            for name, tensor in section_tensors.items()
        }
        metadata = {name: value for name, value in vars(state).items() if name != "tensors"}
        write_file(self.path, save(tensors, {"state": json.dumps(metadata, default=asdict)}))
        duration = time.perf_counter() - start_time
        self._next_write_time = start_time + duration / MAX_CHECKPOINT_TIME_FRACTION
