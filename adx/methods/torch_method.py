"""The base class of the torch methods: device, loaders, network construction, save and load."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from adx.errors import InputError
from adx.methods.weights import load_weights, save_weights
from adx.scans import Scans, Volume
from adx.training.config import Context
from adx.training.device import select_hardware
from adx.training.loader import BatchLoader


class TorchMethod[NetworkT: nn.Module](ABC):
    """Implements `fit`, `save` and `load` of the `Method` protocol for one network.

    Attributes:
        PRECISION: Overrides `trainer.precision`, if not None.
        CHANNELS_LAST: Store the convolution kernels in channels-last format.
        STORED_KEY_PARTS: Substring of a `state_dict` key to its replacement in the weights file.
            The stored keys are a file format, so renaming a module attribute needs an entry here.
        hardware_: The device and precision, set by `fit` and `load`.
        shape_: The grid that the network was built for, (X, Y, Z).
        network_: The network, on the device.
    """

    PRECISION: ClassVar[str | None] = None
    CHANNELS_LAST: ClassVar[bool] = False
    STORED_KEY_PARTS: ClassVar[Mapping[str, str]] = {}

    def fit(self, train: Scans, validation: Scans, context: Context) -> Mapping[str, float]:
        """Select the device, seed torch, and train a new network.

        Args:
            train: The scans to learn from.
            validation: The scans for learning curves and epoch selection.
            context: The trainer configuration, seed and callbacks.

        Returns:
            Metrics of the fit, by name.
        """
        trainer = context.trainer
        self.hardware_ = select_hardware(trainer.device, self.PRECISION or trainer.precision)
        with self.hardware_.seed_rng(context.seed):
            return self._train_network(train, validation, context)

    def save(self, directory: Path) -> None:
        """Write the network's state and the method's metadata to the weights file."""
        state = self.network_.state_dict()
        arrays = {self._get_stored_key(key): state[key].numpy(force=True) for key in state}
        save_weights(directory, arrays | self._export_metadata())

    def load(self, directory: Path) -> None:
        """Rebuild the network from what `save` wrote.

        Raises:
            InputError: If the weights file lacks an array that this method needs.
        """
        arrays, self.hardware_ = load_weights(directory), select_hardware()
        try:
            network = self._init_network(*self._restore_metadata(arrays))
            state = {key: arrays[self._get_stored_key(key)] for key in network.state_dict()}
        except KeyError as error:
            raise InputError(
                f"The weights in {directory} lack the array {error}, so they belong to another "
                "model or version. Train the model again."
            ) from None
        network.load_state_dict({key: torch.from_numpy(array) for key, array in state.items()})

    @torch.no_grad()
    def shuffle_parameters(self, rng: np.random.Generator) -> None:
        """Permute the entries of each learned tensor in place. Fitted buffers keep their values."""
        for parameter in self.network_.parameters():
            indices = torch.from_numpy(rng.permutation(parameter.numel())).to(parameter.device)
            parameter.copy_(parameter.flatten()[indices].reshape(parameter.shape))

    @abstractmethod
    def _train_network(
        self, train: Scans, validation: Scans, context: Context
    ) -> Mapping[str, float]:
        """Call `_init_network`, train the network, and return the metrics of the fit."""

    @abstractmethod
    def _build_network(self, shape: tuple[int, ...], class_count: int) -> NetworkT:
        """Return an untrained network on the CPU."""

    @abstractmethod
    def _restore_metadata(self, arrays: Mapping[str, NDArray]) -> tuple[Sequence[int], int]:
        """Restore what `_export_metadata` saved, and return the grid shape and the class count."""

    def _export_metadata(self) -> dict[str, NDArray]:
        """Return the fitted arrays that are not in the network's `state_dict`."""
        return {}

    def _init_network(self, shape: Sequence[int], class_count: int) -> NetworkT:
        """Build `network_` on the device, and return it."""
        self.shape_ = tuple(shape)
        self.network_: NetworkT = self._build_network(self.shape_, class_count)
        if self.CHANNELS_LAST:
            return self.hardware_.move_network(self.network_)
        return self.network_.to(self.hardware_.device)

    def _make_loader(self, scans: Scans, channels: Sequence[Volume]) -> BatchLoader:
        self._check_grid_shape(scans)
        return BatchLoader(scans, channels, self.hardware_)

    def _check_grid_shape(self, scans: Scans) -> None:
        if scans.shape != self.shape_:
            raise InputError(
                f"The model was trained on a grid of {self.shape_} voxels, but these scans have "
                f"{scans.shape}. Prepare them with the run's preprocessing settings."
            )

    def _get_stored_key(self, key: str) -> str:
        for name, stored_name in self.STORED_KEY_PARTS.items():
            key = key.replace(name, stored_name)
        return key
