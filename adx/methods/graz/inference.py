"""Batched Graz+ inference, always in fp32 so that all machines give the same result."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adx.methods.graz.network import GrazNetwork
from adx.training.device import Hardware, disable_tf32
from adx.training.loader import BatchLoader

BYTES_PER_VOXEL = 500
"""The peak memory of a guided training step in fp32, rounded up."""
MAX_PAIRED_SCAN_BYTES = 2**31
"""Up to this size, an fp32 pass has at least two scans: `apply_convolution` would duplicate one."""


@dataclass(frozen=True)
class InferenceResult:
    """The network's outputs, with one row per scan.

    Attributes:
        log_probabilities: Shape (scans, classes).
        relevance_in_mask: Shape (scans,); NaN without a guide, or with a replaced background.
        total_relevance: Shape (scans,).
    """

    log_probabilities: NDArray[np.float64]
    relevance_in_mask: NDArray[np.float64]
    total_relevance: NDArray[np.float64]

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """The raw probabilities, shape (scans, classes)."""
        return np.exp(self.log_probabilities)


def get_micro_batch_size(network: GrazNetwork, hardware: Hardware) -> int:
    """Return the number of scans per pass.

    Args:
        network: Supplies the grid shape.
        hardware: Supplies the memory budget and the precision.
    """
    scan_bytes = BYTES_PER_VOXEL * math.prod(network.shape)
    min_batch_size = 2 if not hardware.bf16 and scan_bytes <= MAX_PAIRED_SCAN_BYTES else 1
    return max(hardware.get_max_batch_size(scan_bytes), min_batch_size)


@torch.no_grad()
@disable_tf32()
def run_inference(
    network: GrazNetwork, loader: BatchLoader, background: Tensor | None = None
) -> InferenceResult:
    """Run the network on all scans.

    Args:
        network: The network, on the loader's device.
        loader: The input volumes, optionally followed by the guide.
        background: Replaces the images outside the guide, shape (C, X, Y, Z).
    """
    rows = []
    for batch in loader.iterate_batches(get_micro_batch_size(network, loader.hardware)):
        images, guides = batch.volumes.tensor_split([network.input_layer.channel_count], dim=1)
        if background is not None:
            output = network(background.lerp(images, guides))
        else:
            output = network(images, guides if guides.numel() else None)
        in_mask = output.relevance_in_mask
        if in_mask is None:
            in_mask = torch.full_like(output.total_relevance, torch.nan)
        rows.append((output.logits.double().log_softmax(dim=1), in_mask, output.total_relevance))
    columns = (torch.cat(column).double().numpy(force=True) for column in zip(*rows, strict=True))
    return InferenceResult(*columns)
