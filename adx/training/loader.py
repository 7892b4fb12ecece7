"""Loading of scans as batches of tensors on the device."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adx.scans import Scans, Volume
from adx.training.device import Hardware


@dataclass(frozen=True)
class Batch:
    """A batch of scans on the device.

    Attributes:
        volumes: Float32, shape (B, C, X, Y, Z).
        ages: In years, shape (B,).
        labels: Class indices, shape (B,).
        weights: Loss weights, shape (B,).
    """

    volumes: Tensor
    ages: Tensor
    labels: Tensor
    weights: Tensor

    def split(self, batch_size: int) -> Iterator["Batch"]:
        """Return consecutive batches of at most `batch_size` scans."""
        return map(Batch, *(tensor.split(batch_size) for tensor in vars(self).values()))


class BatchLoader:
    """Loads batches from memory-mapped scans, and caches the scans on the GPU if all of them fit.

    Args:
        scans: The scans to load.
        channels: The volumes to stack, in order.
        hardware: The target device.
        weights: Loss weights, shape (scans,); 1 by default.
    """

    def __init__(
        self,
        scans: Scans,
        channels: Sequence[Volume],
        hardware: Hardware,
        weights: NDArray[np.floating] | None = None,
    ) -> None:
        self.scans, self.channels, self.hardware = scans, channels, hardware
        weights = np.ones(len(scans)) if weights is None else weights
        self._ages = hardware.copy_to_device(scans.ages.astype(np.float32))
        self._labels = hardware.copy_to_device(scans.labels.astype(np.int64))
        self._weights = hardware.copy_to_device(weights.astype(np.float32))
        self._cache, self._is_cached = self._allocate_cache(), np.zeros(len(scans), bool)

    def __len__(self) -> int:
        return len(self.scans)

    def load_batch(self, indices: NDArray[np.integer]) -> Batch:
        """Return the scans at `indices`, shape (B,). The caller may modify the batch in place."""
        device_indices = self.hardware.copy_to_device(indices)
        if self._cache is None:
            volumes = self._read_volumes(indices)
        else:
            if len(uncached := np.unique(indices[~self._is_cached[indices]])):
                self._cache[self.hardware.copy_to_device(uncached)] = self._read_volumes(uncached)
                self._is_cached[uncached] = True
            volumes = self._cache[device_indices]
        columns = (column[device_indices] for column in (self._ages, self._labels, self._weights))
        return Batch(volumes.float().movedim(-1, 1), *columns)

    def iterate_batches(self, batch_size: int) -> Iterator[Batch]:
        """Yield all scans in order, in batches of at most `batch_size`."""
        for start in range(0, len(self), batch_size):
            yield self.load_batch(np.arange(start, min(start + batch_size, len(self))))

    def _read_volumes(self, indices: NDArray[np.integer]) -> Tensor:
        """Copy scans to the device in their stored dtype, shape (B, X, Y, Z, C)."""
        rows = self.scans.rows[indices]
        volumes = np.stack([self.scans.volumes[name][rows] for name in self.channels], axis=-1)
        return self.hardware.copy_to_device(volumes)

    def _allocate_cache(self) -> Tensor | None:
        shape = (len(self), *self.scans.shape, len(self.channels))
        dtype = np.result_type(*(self.scans.volumes[name].dtype for name in self.channels))
        if math.prod(shape) * dtype.itemsize > self.hardware.get_scan_cache_bytes():
            return None
        return torch.from_numpy(np.empty(0, dtype)).new_empty(shape, device=self.hardware.device)
