"""Probabilities and input gradients of a trained JAL network, always in fp32."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from adx.methods.jal.loader import MultimodalLoader
from adx.methods.jal.network import JalNetwork
from adx.training.device import disable_tf32

BYTES_PER_VOXEL = 150
"""The memory estimate of an inference pass, which sets the batch size."""


@torch.no_grad()
@disable_tf32()
def predict_probabilities(network: JalNetwork, loader: MultimodalLoader) -> NDArray[np.float64]:
    """Return the mean of the branches' probabilities, shape (scans, classes).

    Args:
        network: The network, on the loader's device.
        loader: The scans, without Jacobian channels.
    """
    network.eval()
    batch_size = loader.hardware.get_max_batch_size(BYTES_PER_VOXEL * math.prod(network.shape))
    probabilities = [
        _average_branches(network, network(batch.volumes).double().softmax(dim=2), batch.weights)
        for batch in loader.iterate_batches(batch_size)
    ]
    return torch.cat(probabilities).numpy(force=True)


@disable_tf32()
def compute_input_gradients(
    network: JalNetwork, loader: MultimodalLoader, index: int
) -> NDArray[np.float32]:
    """Return the gradient of one scan's summed log-probabilities, shape (channels, X, Y, Z).

    Args:
        network: The network, on the loader's device.
        loader: The scans, without Jacobian channels.
        index: Index of the scan.
    """
    network.eval()
    images = loader.load_batch(np.array([index])).volumes.requires_grad_()
    (gradient,) = torch.autograd.grad(network(images).log_softmax(dim=2).sum(), images)
    return gradient[0].numpy(force=True)


@disable_tf32()
def compute_contributions(
    network: JalNetwork, loader: MultimodalLoader, index: int, mean_image: Tensor
) -> NDArray:
    """Return gradient times deviation for one scan's evidence for disease, shape (X, Y, Z).

    The evidence is the mean logit of the other classes minus the logit of the first.

    Args:
        network: The network, on the loader's device.
        loader: The scans, without Jacobian channels.
        index: Index of the scan.
        mean_image: The reference of the deviation, shape (channels, X, Y, Z).
    """
    network.eval()
    batch = loader.load_batch(np.array([index]))
    images = batch.volumes.requires_grad_()
    logits = _average_branches(network, network(images), batch.weights)[0]
    (gradient,) = torch.autograd.grad(logits[1:].mean() - logits[0], images)
    return (gradient * (images - mean_image))[0].sum(dim=0).numpy(force=True)


def _average_branches(network: JalNetwork, outputs: Tensor, has_modality: Tensor) -> Tensor:
    """Average (B, branches, classes) outputs over the branches whose modality a scan has."""
    weights = has_modality[:, [channels.start for channels in network.branch_channels]]
    return (outputs * (weights / weights.sum(dim=1, keepdim=True))[..., None]).sum(dim=1)
