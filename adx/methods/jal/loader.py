"""Batch loaders for MRI and CT with their log Jacobians, and for oversampled training sets."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from adx.methods.jal.adasyn import InterpolatedSamples
from adx.scans import Scans, Volume
from adx.training.device import Hardware
from adx.training.loader import Batch, BatchLoader

JACOBIAN_VOLUMES: tuple[Volume, ...] = ("jacobian", "ct_jacobian")


def get_jacobian_name(input_name: Volume) -> Volume:
    """Return the name of the Jacobian that belongs to the volume `input_name`."""
    return JACOBIAN_VOLUMES[input_name == "ct"]


def has_ct(scans: Scans) -> NDArray[np.bool_]:
    """Return whether each scan has a CT, shape (scans,). Preprocessing stores zeros for none."""
    return np.array([scans.volumes["ct"][row].any() for row in scans.rows], bool)


class MultimodalLoader(BatchLoader):
    """Loads images and log Jacobians.

    `Batch.weights` has shape (B, input channels), and is 0 where a scan lacks the channel.

    Args:
        scans: The scans to load.
        channels: The MRI volumes, optionally the CT, and optionally a Jacobian for each of these.
        hardware: The target device.
        default_ct: Replaces a missing CT, shape (X, Y, Z).
    """

    def __init__(
        self,
        scans: Scans,
        channels: Sequence[Volume],
        hardware: Hardware,
        default_ct: NDArray[np.float32],
    ) -> None:
        input_count = sum(name not in JACOBIAN_VOLUMES for name in channels)
        self.has_modality = np.ones((len(scans), input_count), bool)
        if "ct" in channels:
            self.has_modality[:, -1] = has_ct(scans)
        super().__init__(scans, channels, hardware, self.has_modality.astype(float))
        self._default_ct = hardware.copy_to_device(default_ct)

    def load_batch(self, indices: NDArray[np.integer]) -> Batch:
        """Return the scans at `indices`, shape (B,), with the logarithm of their Jacobians."""
        batch = super().load_batch(indices)
        input_count = self.has_modality.shape[1]
        if not self.has_modality[indices].all():
            is_missing = (1 - batch.weights[:, -1]).view(-1, 1, 1, 1)
            batch.volumes[:, input_count - 1] += is_missing * self._default_ct
        batch.volumes[:, input_count:].log_()
        return batch


class OversampledLoader(BatchLoader):
    """Loads interpolations of another loader's scans. A sample has a CT if both parents have one.

    Args:
        loader: Loads the parent scans.
        samples: The parents and the interpolation fraction of each sample.
        weights: Loss weights, shape (samples,).
    """

    def __init__(
        self, loader: MultimodalLoader, samples: InterpolatedSamples, weights: NDArray[np.floating]
    ) -> None:
        self.scans, self.channels, self.hardware = loader.scans, loader.channels, loader.hardware
        self.loader, self.samples = loader, samples
        has_modality = loader.has_modality[samples.first] & loader.has_modality[samples.second]
        self.weights = (weights[:, None] * has_modality).astype(np.float32)

    def __len__(self) -> int:
        return len(self.weights)

    def load_batch(self, indices: NDArray[np.integer]) -> Batch:
        """Return the samples at `indices`, shape (B,)."""
        batch = self.loader.load_batch(self.samples.first[indices])
        fractions = self.samples.fraction[indices]
        if len(synthetic_rows := np.flatnonzero(fractions)):
            second_parents = self.loader.load_batch(self.samples.second[indices[synthetic_rows]])
            for row, volume in zip(synthetic_rows, second_parents.volumes, strict=True):
                batch.volumes[row].lerp_(volume, float(fractions[row]))
        return replace(batch, weights=self.hardware.copy_to_device(self.weights[indices]))
