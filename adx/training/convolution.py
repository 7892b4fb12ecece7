"""3-D convolution that avoids three slow CPU code paths in torch."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

MAX_SLOW_PATH_SIZE = 20480
"""Up to this value of C * X * Y, torch does not dispatch a batch of one scan to oneDNN."""


def apply_convolution(
    volumes: Tensor, kernel: Tensor, bias: Tensor | None, stride: int = 1
) -> Tensor:
    """Return `conv3d` with a padding of 1, in channels-last format.

    Args:
        volumes: Shape (B, C, X, Y, Z).
        kernel: Shape (output channels, C, 3, 3, 3).
        bias: Shape (output channels,), or None.
        stride: The stride along all axes.
    """
    if volumes.is_cpu and len(volumes) == 1 and math.prod(volumes.shape[:4]) <= MAX_SLOW_PATH_SIZE:
        return apply_convolution(torch.cat([volumes, volumes]), kernel, bias, stride)[:1]
    # With one channel, `contiguous` would keep channels-first strides, also in the result.
    volumes = volumes.to(memory_format=torch.channels_last_3d)
    kernel = kernel.to(memory_format=torch.channels_last_3d)
    if bias is None:
        return F.conv3d(volumes, kernel, None, stride, 1)
    return _BiasGradient.apply(F.conv3d(volumes, kernel, bias.detach(), stride, 1), bias)


class _BiasGradient(torch.autograd.Function):
    """Computes the gradient of an already added bias by summing long rows, which is faster."""

    @staticmethod
    def forward(ctx: Any, result: Tensor, bias: Tensor) -> Tensor:
        ctx.mark_dirty(result)  # Otherwise it is a view, which forbids in-place operations.
        return result

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor, Tensor]:
        row_sums = grad_output.movedim(1, -1).flatten(3).sum(dim=(0, 1, 2))
        return grad_output, row_sums.view(-1, grad_output.shape[1]).sum(dim=0)
