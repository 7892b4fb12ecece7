"""A convolution block's training pass, with an explicit vector-Jacobian product (VJP).

Autograd's double backward through a convolution and a batch norm is slow. Here the input gradient
is built from ordinary operations, so that one backward pass differentiates it. Pooling comes first,
so that normalization, ReLU and dropout process an eighth of the voxels.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adx.training.device import convert_to_channels_last

VjpFunction = Callable[[Tensor], Tensor]
"""Maps the gradient of a pass's output to the gradient of its input. It is differentiable."""

DROPOUT_OFFSET = 1e30
"""Subtracted from dropped voxels, so that max-pooling ignores them."""


def forward_block_with_vjp(
    volumes: Tensor, conv: nn.Conv3d, norm: nn.BatchNorm3d, dropout: float
) -> tuple[Tensor, VjpFunction]:
    """Apply convolution, batch norm, ReLU, dropout and max-pooling, in training mode.

    Args:
        volumes: Shape (B, C, X, Y, Z), with at least two voxels along each axis.
        conv: A 3x3x3 convolution with a bias.
        norm: The batch norm. Its running statistics are updated.
        dropout: Dropout probability.

    Returns:
        The features, shape (B, output channels, X // 2, Y // 2, Z // 2), and their VJP.
    """
    device, dtype = volumes.device.type, conv.weight.dtype
    conv_dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else dtype
    if min(volumes.shape[2:]) < 3:  # The CPU's bf16 gradients are incorrect on such a short axis.
        conv_dtype = dtype
    # With the norm's sign moved into the kernel, the largest response gives the largest output.
    sign = torch.where(norm.weight < 0, -1, 1)
    kernel = conv.weight * sign.view(-1, 1, 1, 1, 1)
    with torch.autocast(device, enabled=False):
        responses, conv_vjp = _convolve_with_vjp(volumes.to(conv_dtype), kernel.to(conv_dtype))
        mean, variance = _ChannelMoments.apply(responses)
        max_indices, is_retained = _find_pooling_indices(responses.detach(), dropout)
    batch_size, *_, channel_count = responses.shape
    voxel_count, flat_shape = responses.numel() // channel_count, (batch_size, -1, channel_count)
    _update_running_stats(norm, sign * mean, variance * voxel_count / (voxel_count - 1), conv.bias)

    centered = responses.view(flat_shape).gather(1, max_indices).to(dtype) - mean
    gain = norm.weight * sign * torch.rsqrt(variance + norm.eps)
    normalized = torch.addcmul(norm.bias, centered, gain)
    gate = (is_retained & (normalized > 0)).to(dtype) / (1 - dropout)

    def compute_vjp(grad_output: Tensor) -> Tensor:
        sparse = grad_output.movedim(1, -1).reshape(gate.shape) * gate * gain
        # Each voxel also contributes through the batch mean and variance.
        slope = -(sparse * centered).sum(dim=(0, 1)) / (voxel_count * (variance + norm.eps))
        offset = -sparse.sum(dim=(0, 1)) / voxel_count - slope * mean
        dense = _apply_channel_affine(responses, slope, offset).view(flat_shape)
        dense = dense.scatter_add(1, max_indices, sparse.to(conv_dtype))
        return conv_vjp(dense.view(responses.shape)).to(dtype)

    pooled_shape = [size // 2 for size in volumes.shape[2:]]
    return (normalized * gate).unflatten(1, pooled_shape).movedim(-1, 1), compute_vjp


def _convolve_with_vjp(volumes: Tensor, kernel: Tensor) -> tuple[Tensor, VjpFunction]:
    """Return a padded 3x3x3 convolution's result, shape (B, X, Y, Z, C), and its VJP."""
    channel_count, depth = volumes.shape[1], volumes.shape[-1]
    # With few channels, stacking the last axis's three taps as channels is several times faster.
    is_stacked = channel_count < 8
    if is_stacked:
        padded = F.pad(volumes, (1, 1))
        volumes = torch.cat([padded.narrow(-1, tap, depth) for tap in range(3)], dim=1)
        kernel = torch.cat(kernel.split(1, dim=-1), dim=1)
    kernel, padding = convert_to_channels_last(kernel), (1, 1, int(not is_stacked))

    def compute_vjp(grad_output: Tensor) -> Tensor:
        gradient = F.conv_transpose3d(grad_output.movedim(-1, 1), kernel, padding=padding)
        if not is_stacked:
            return gradient
        left, center, right = gradient.split(channel_count, dim=1)
        return F.pad(left, (-1, 1)) + center + F.pad(right, (1, -1))

    responses = F.conv3d(convert_to_channels_last(volumes), kernel, padding=padding)
    return responses.movedim(1, -1).contiguous(), compute_vjp


def _apply_channel_affine(responses: Tensor, slope: Tensor, offset: Tensor) -> Tensor:
    """Return `slope * responses + offset` per channel, on long rows, which vectorize better."""
    slope, offset = (row.repeat(responses.shape[3]).to(responses.dtype) for row in (slope, offset))
    return torch.addcmul(offset, responses.flatten(3), slope).view(responses.shape)


class _ChannelMoments(torch.autograd.Function):
    """Each channel's mean and variance, in at least fp32, with a single-pass backward."""

    @staticmethod
    def forward(ctx: Any, responses: Tensor) -> tuple[Tensor, Tensor]:
        dtype = torch.promote_types(responses.dtype, torch.float32)
        buffers = responses.new_zeros(2, responses.shape[-1], dtype=dtype)  # They set the dtype.
        channels_first = responses.movedim(-1, 1)
        mean, variance = torch.batch_norm_update_stats(channels_first, buffers[0], buffers[1], 0.0)
        ctx.save_for_backward(responses, mean)
        return mean, variance

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> Tensor:
        responses, mean = ctx.saved_tensors
        grad_mean, grad_variance = (grad * (len(mean) / responses.numel()) for grad in grad_outputs)
        offset = grad_mean - 2 * grad_variance * mean
        return _apply_channel_affine(responses, 2 * grad_variance, offset)


def _find_pooling_indices(responses: Tensor, dropout: float) -> tuple[Tensor, Tensor]:
    """Return the index of each window's maximum after dropout, and whether any voxel remains."""
    if dropout:
        # One random int64 covers four voxels, which is several times faster than `bernoulli_`.
        words = responses.new_empty(responses.numel() // 4, dtype=torch.int64)
        draws = words.random_(-(2**63), None).view(torch.int16).view(responses.shape)
        threshold = max(round(dropout * 2**16), 1) - 2**15
        offsets = draws.clamp_(threshold - 1, threshold).sub_(threshold).to(responses.dtype)
        responses = torch.add(responses, offsets, alpha=DROPOUT_OFFSET, out=offsets)
    outputs = F.max_pool3d(responses.movedim(-1, 1), 2, return_indices=True)
    maxima, indices = (output.movedim(1, -1).flatten(1, 3) for output in outputs)
    return indices, maxima > -DROPOUT_OFFSET / 2


@torch.no_grad()
def _update_running_stats(
    norm: nn.BatchNorm3d, mean: Tensor, variance: Tensor, bias: Tensor | None
) -> None:
    """Update the running statistics, the only result that depends on the convolution's bias."""
    assert norm.running_mean is not None and norm.running_var is not None and bias is not None
    assert norm.momentum is not None
    norm.running_mean.lerp_(mean + bias, norm.momentum)
    norm.running_var.lerp_(variance, norm.momentum)
