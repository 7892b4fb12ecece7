"""Batch augmentation on the device.

The random parameters are drawn on the host, so that no step synchronizes with the GPU.
"""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from adx.training.config import AugmentationConfig
from adx.training.device import Hardware

MAX_SHIFT_DIVISOR = 12
"""A shift is limited to the axis length divided by this, so that a thin slab stays in the grid."""


@dataclass(frozen=True)
class Augmenter:
    """Creates random views of scans. The views of one scan have the same geometry, up to jitter.

    Attributes:
        config: The range of each transform.
        spacing: Voxel size along each axis, in mm.
        hardware: The device that holds the volumes.
        rng: The source of the transform parameters. The noise uses torch's generator.
    """

    config: AugmentationConfig
    spacing: tuple[float, ...]
    hardware: Hardware
    rng: np.random.Generator

    def __call__(self, volumes: Tensor, view_count: int, mask_channel_count: int = 0) -> Tensor:
        """Return augmented views of a batch.

        Args:
            volumes: Values in [0, 1], shape (B, C, X, Y, Z).
            view_count: Number of views per scan.
            mask_channel_count: Number of trailing channels that get only the spatial transforms.

        Returns:
            Shape (view_count * B, C, X, Y, Z), ordered by view and then by scan.
        """
        config, rng, scan_count = self.config, self.rng, len(volumes)
        if config.rotation or config.zoom:
            volumes = self._rotate_and_zoom(volumes)
        max_shifts = np.array(volumes.shape[2:]) // MAX_SHIFT_DIVISOR
        shift, jitter = np.minimum(config.shift, max_shifts), np.minimum(config.jitter, max_shifts)
        shifts = rng.integers(-shift, shift, (scan_count, 3), endpoint=True)
        shifts = shifts + rng.integers(-jitter, jitter, (view_count, scan_count, 3), endpoint=True)
        is_flipped = (rng.random(scan_count) < 0.5) & config.flip
        views = _shift_and_flip(volumes, shifts, is_flipped)

        images = views[:, : views.shape[1] - mask_channel_count]
        if config.gamma > 1:
            images.pow_(self._copy_view_scalars(config.gamma ** rng.uniform(-1, 1, len(views))))
        if config.noise:
            noise_std = self._copy_view_scalars(rng.uniform(0, config.noise, len(views)))
            images.addcmul_(torch.randn_like(images), noise_std).clamp_(0, 1)
        return views

    def _copy_view_scalars(self, values: NDArray[np.floating]) -> Tensor:
        return self.hardware.copy_to_device(values.astype(np.float32)).view(-1, 1, 1, 1, 1)

    def _rotate_and_zoom(self, volumes: Tensor) -> Tensor:
        scan_count, config = len(volumes), self.config
        angles = np.radians(self.rng.uniform(-config.rotation, config.rotation, (scan_count, 3)))
        rotation = torch.linalg.matrix_exp(torch.from_numpy(np.cross(np.eye(3), angles[:, None])))
        zoom = self.rng.uniform(1 - config.zoom, 1 + config.zoom, (scan_count, 1, 1))
        # grid_sample normalizes each axis to [-1, 1], last axis first. A rotation in those units
        # would shear a volume that is not a cube.
        extent = np.multiply(volumes.shape[2:], self.spacing)[::-1]
        matrix = rotation.numpy() / zoom * extent / extent[:, None]
        theta = self.hardware.copy_to_device(F.pad(torch.from_numpy(matrix).float(), (0, 1)))
        grid = F.affine_grid(theta, list(volumes.shape), align_corners=False)
        return F.grid_sample(volumes, grid, align_corners=False)


def _shift_and_flip(
    volumes: Tensor, shifts: NDArray[np.integer], is_flipped: NDArray[np.bool_]
) -> Tensor:
    """Return one zero-filled copy per shift. `shifts` is in voxels, shape (views, B, 3)."""
    view_count, scan_count, _ = shifts.shape
    channel_count, *shape = volumes.shape[1:]
    views = volumes.new_zeros(view_count * scan_count, *shape, channel_count).movedim(-1, 1)
    for scan_index in range(scan_count):
        volume = volumes[scan_index].flip(1) if is_flipped[scan_index] else volumes[scan_index]
        for view_index in range(view_count):
            axes = list(zip(shifts[view_index, scan_index].tolist(), shape, strict=True))
            target = [slice(max(shift, 0), size + min(shift, 0)) for shift, size in axes]
            source = [slice(max(-shift, 0), size - max(shift, 0)) for shift, size in axes]
            views[view_index * scan_count + scan_index, :, *target] = volume[:, *source]
    return views
