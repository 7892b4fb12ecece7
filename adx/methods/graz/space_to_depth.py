"""A stride-1 and a stride-2 convolution, rewritten on cells of 2x2x2 voxels.

With each cell's eight voxels stacked as channels, both become stride-1 convolutions with 2x2x2
kernels. That needs 2.4 times the arithmetic, but it fills the wide bf16 compute units and avoids
the slow gradient of a strided convolution. Both convolutions pad by one voxel.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from adx.training.device import convert_to_channels_last


def apply_space_to_depth(volumes: Tensor) -> Tensor:
    """Pad (B, C, X, Y, Z) volumes for the first convolution, and return cells with 8C channels."""
    padding = [amount for size in volumes.shape[:1:-1] for amount in (1, 1 + size % 2)]
    parts = [F.pad(volumes.movedim(1, -1), [0, 0, *padding])]
    for axis in (1, 2, 3):  # Many times faster than one permuted copy.
        parts = [half for part in parts for half in part.unflatten(axis, (-1, 2)).unbind(axis + 1)]
    return torch.stack(parts, dim=4).flatten(4).movedim(-1, 1)


def build_tap_table(stride: int) -> Tensor:
    """Return the 0/1 table that maps a 3x3x3 kernel of stride 1 or 2 to a kernel on cells.

    Its axes are: kernel tap (27), voxel in the output cell (8, or 1 for stride 2), input cell (8)
    and voxel in the input cell (8). The stride-2 windows start one voxel earlier.
    """
    ranges = map(torch.arange, (3, 2 // stride, 2, 2))
    tap, output_offset, cell, input_offset = torch.meshgrid(*ranges, indexing="ij")
    table = (2 * cell + input_offset == output_offset + tap + stride - 1).float().contiguous()
    return torch.kron(torch.kron(table, table), table)


def scatter_kernel(weight: Tensor, tap_table: Tensor) -> Tensor:
    """Return the equivalent kernel on cells, shape (8 * out or out, 8 * in, 2, 2, 2).

    Args:
        weight: Shape (out, in, 3, 3, 3).
        tap_table: The result of `build_tap_table` for the kernel's stride.
    """
    kernel = torch.einsum("oit,tacb->aocbi", weight.flatten(2), tap_table)
    return convert_to_channels_last(kernel.reshape(-1, 2, 2, 2, 8 * weight.shape[1]).movedim(-1, 1))


def zero_padding_voxels(cells: Tensor, shape: Sequence[int]) -> None:
    """Zero in place the voxels of the last cells that are beyond an axis of odd length.

    This bypasses autograd, which is valid only if a ReLU follows: its gradient at zero is zero.

    Args:
        cells: Shape (B, 8C, ceil(X / 2), ceil(Y / 2), ceil(Z / 2)).
        shape: The voxel grid, (X, Y, Z).
    """
    voxels = cells.detach().movedim(1, -1).unflatten(-1, (2, 2, 2, -1))
    for axis, size in enumerate(shape):
        if size % 2:
            voxels.select(4 + axis, 1).select(1 + axis, -1).zero_()


def apply_strided_convolution(cells: Tensor, kernel: Tensor, bias: Tensor | None) -> Tensor:
    """Apply the stride-2 convolution. The result has one voxel per cell.

    Args:
        cells: Shape (B, 8C, X, Y, Z).
        kernel: From `scatter_kernel`, shape (out, 8C, 2, 2, 2).
        bias: Shape (out,), or None.
    """
    if min(cells.shape[2:]) < 2:
        # The CPU's bf16 weight gradient is incorrect if an axis is shorter than the kernel.
        return F.conv3d(F.pad(cells, (1, 0) * 3), kernel, bias)
    # Padding both ends and cropping the result saves a copy of the much larger input.
    return F.conv3d(cells, kernel, bias, padding=1)[:, :, :-1, :-1, :-1]
