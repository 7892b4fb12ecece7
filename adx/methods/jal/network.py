"""JAL's lightweight CNN, with early or late fusion of MRI and CT."""

import math
from collections.abc import Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adx.methods.input_layer import InputNormalization
from adx.methods.jal.vjp import VjpFunction, forward_block_with_vjp
from adx.training.convolution import apply_convolution

Fusion = Literal["mri", "early", "late"]

BLOCK_WIDTHS = (8, 16)
KERNEL_INIT_SCALE = 0.5
"""The factor that `init_identity_kernels` applies to the random initial kernels."""


class ConvBlock(nn.Module):
    """Convolution, batch norm, ReLU, dropout and max-pooling. An axis of one voxel is padded.

    Args:
        input_channel_count: Number of input channels.
        output_channel_count: Number of output channels.
        dropout: Dropout probability.
    """

    def __init__(self, input_channel_count: int, output_channel_count: int, dropout: float) -> None:
        super().__init__()
        self.conv = nn.Conv3d(input_channel_count, output_channel_count, 3, padding=1)
        self.norm = nn.BatchNorm3d(output_channel_count)
        self.dropout = dropout

    def forward(self, volumes: Tensor) -> Tensor:
        """Map (B, C, X, Y, Z) volumes to features at half the resolution."""
        features = apply_convolution(_pad_singleton_axes(volumes), self.conv.weight, self.conv.bias)
        return F.max_pool3d(F.dropout(self.norm(features).relu(), self.dropout, self.training), 2)

    def forward_with_vjp(self, volumes: Tensor) -> tuple[Tensor, VjpFunction]:
        """Return the result of `forward` in training mode, and its vector-Jacobian product."""
        padded = _pad_singleton_axes(volumes)
        features, vjp = forward_block_with_vjp(padded, self.conv, self.norm, self.dropout)
        return features, lambda grad_output: vjp(grad_output)[:, :, *map(slice, volumes.shape[2:])]


def _pad_singleton_axes(volumes: Tensor) -> Tensor:
    padding = [amount for size in volumes.shape[:1:-1] for amount in (0, int(size == 1))]
    return F.pad(volumes, padding) if any(padding) else volumes


class Branch(nn.Module):
    """An input layer, two convolution blocks and one linear layer.

    Args:
        input_layer: Determines the grid and the number of input channels.
        class_count: Number of classes.
        dropout: Dropout probability in each block.
    """

    def __init__(self, input_layer: InputNormalization, class_count: int, dropout: float) -> None:
        super().__init__()
        channel_count, shape = input_layer.output_channel_count, input_layer.mean.shape[1:]
        self.input_layer = input_layer
        self.first = ConvBlock(channel_count, BLOCK_WIDTHS[0], dropout)
        self.second = ConvBlock(*BLOCK_WIDTHS, dropout)
        cell_count = math.prod(max(size // 4, 1) for size in shape)
        self.head = nn.Linear(BLOCK_WIDTHS[1] * cell_count, class_count)

    @torch.no_grad()
    def init_identity_kernels(self) -> None:
        """Zero the head, and initialize each channel close to an input channel or its negative."""
        self.head.weight.zero_()
        self.head.bias.zero_()
        for conv in (self.first.conv, self.second.conv):
            conv.weight *= KERNEL_INIT_SCALE
            outputs = torch.arange(conv.out_channels, device=conv.weight.device)
            signs = 1 - 2 * (outputs // conv.in_channels % 2)
            conv.weight[outputs, outputs % conv.in_channels, 1, 1, 1] += signs

    def forward(self, images: Tensor) -> Tensor:
        """Map (B, C, X, Y, Z) images to logits of shape (B, classes)."""
        features = self.second(self.first(self.input_layer(images)))
        return self.head(features.movedim(1, -1).flatten(1))

    def forward_with_vjp(self, images: Tensor) -> tuple[Tensor, VjpFunction]:
        """Return the training-mode logits, and their VJP with respect to the normalized input."""
        full_precision = torch.autocast(images.device.type, enabled=False)
        with full_precision:
            inputs = self.input_layer(images)
        hidden, first_vjp = self.first.forward_with_vjp(inputs)
        features, second_vjp = self.second.forward_with_vjp(hidden)
        features = features.movedim(1, -1)
        with full_precision:
            logits = self.head(features.flatten(1))

        def compute_vjp(grad_logits: Tensor) -> Tensor:
            with full_precision:
                gradient = (grad_logits @ self.head.weight).view(features.shape).movedim(-1, 1)
                return first_vjp(second_vjp(gradient))

        return logits, compute_vjp


class JalNetwork(nn.Module):
    """One branch, or with late fusion one branch per modality.

    Args:
        shape: The input grid, (X, Y, Z).
        class_count: Number of classes.
        fusion: With `early` or `late`, the last input channel is the CT.
        dropout: Dropout probability in each block.
        blur_sigmas: Standard deviation of the input layer's blur along each axis, in voxels.
        tail_threshold: As for `InputNormalization`.
        mri_channel_count: Number of leading input channels that come from the MRI.
    """

    def __init__(
        self,
        shape: Sequence[int],
        class_count: int,
        fusion: Fusion = "mri",
        dropout: float = 0.2,
        blur_sigmas: Sequence[float] = (0, 0, 0),
        tail_threshold: float | None = None,
        mri_channel_count: int = 1,
    ) -> None:
        super().__init__()
        self.shape, self.channel_count = tuple(shape), mri_channel_count + (fusion != "mri")
        self.branch_channels = [slice(0, self.channel_count)]
        if fusion == "late":
            mri_channels = slice(0, mri_channel_count)
            self.branch_channels = [mri_channels, slice(mri_channel_count, self.channel_count)]
        input_layers = [
            InputNormalization(
                channels.stop - channels.start,
                shape,
                blur_sigmas=blur_sigmas,
                tail_threshold=tail_threshold,
            )
            for channels in self.branch_channels
        ]
        self.branches = [Branch(layer, class_count, dropout) for layer in input_layers]
        named_branches = dict(zip(("main", "ct"), self.branches, strict=False))
        self.branches_by_name = nn.ModuleDict(named_branches)

    def forward(self, images: Tensor) -> Tensor:
        """Map (B, channels, X, Y, Z) images to logits of shape (B, branches, classes)."""
        pairs = zip(self.branches, self.branch_channels, strict=True)
        return torch.stack([branch(images[:, channels]) for branch, channels in pairs], dim=1)
