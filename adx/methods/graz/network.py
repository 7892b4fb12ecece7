"""The published Graz+ classifier, whose forward pass also computes the relevance inside a mask."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adx.methods.graz.lrp import compute_activation, make_safe_divisor
from adx.methods.graz.space_to_depth import (
    apply_space_to_depth,
    apply_strided_convolution,
    build_tap_table,
    scatter_kernel,
    zero_padding_voxels,
)
from adx.methods.input_layer import InputNormalization
from adx.training.convolution import apply_convolution

BLOCK_COUNT = 4
CHANNEL_COUNT = 8
HIDDEN_UNIT_COUNT = 16
SPATIAL_AXES = (2, 3, 4)
DENSE_INIT_SCALE, KERNEL_INIT_SCALE = 0.3, 0.1
"""The factors that `init_blur_kernels` applies to the random initial weights."""
POSITION_INIT_SCALE = 0.3
"""The size of the position-specific weights after `init_shared_head`, relative to the shared."""


@dataclass(frozen=True)
class NetworkOutput:
    """The network's output for a batch.

    Attributes:
        logits: Shape (B, classes).
        relevance_in_mask: G in the paper, shape (B,); None without a mask.
        total_relevance: Shape (B,). It is 1 minus the probability of the classes that have no
            positive weight from an active hidden unit.
    """

    logits: Tensor
    relevance_in_mask: Tensor | None
    total_relevance: Tensor


class GrazNetwork(nn.Module):
    """Four blocks of two convolutions, followed by two dense layers.

    Args:
        shape: The input grid, (X, Y, Z).
        class_count: Number of classes.
        input_layer: Its output must be non-negative. By default the identity on one channel.
    """

    def __init__(
        self, shape: Sequence[int], class_count: int, input_layer: InputNormalization | None = None
    ) -> None:
        super().__init__()
        self.shape, self.input_layer = tuple(shape), input_layer or InputNormalization()
        # Convolutions are slow on a short last axis, so the blocks use the axes sorted by length.
        self.axes = [0, 1, *sorted(SPATIAL_AXES, key=lambda axis: shape[axis - 2])]
        widths = [self.input_layer.output_channel_count] + [CHANNEL_COUNT] * (BLOCK_COUNT - 1)
        self.blocks = nn.ModuleList(ConvBlock(width, self.axes) for width in widths)
        cell_count = math.prod(math.ceil(size / 2**BLOCK_COUNT) for size in shape)
        self.head = DenseHead(CHANNEL_COUNT * cell_count, HIDDEN_UNIT_COUNT, class_count)
        for layer in self.list_layers():
            nn.init.kaiming_uniform_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.get_parameter("bias"))

    def list_layers(self) -> list[nn.Conv3d | nn.Linear]:
        """Return the ten weight layers in order."""
        return [layer for layer in self.modules() if isinstance(layer, nn.Conv3d | nn.Linear)]

    def init_blur_kernels(self) -> None:
        """Initialize each block close to a blur, and the output close to equal logits.

        Random kernels would mix the few regional means that a hundred scans can estimate.
        """
        *kernels, hidden, output = (layer.weight.data for layer in self.list_layers())
        # One hidden unit of each negated pair is active, so the head cannot start with dead ReLUs.
        hidden *= DENSE_INIT_SCALE
        hidden[1::2] = -hidden[::2]
        output.fill_(0.01)
        for label, row in enumerate(output):
            row[label :: len(output)] = 0.25
        for index, kernel in enumerate(kernels):
            taps = kernel.new_tensor([0.25, 0.5, 0.25] if index % 2 else [0, 1, 0])
            kernel *= KERNEL_INIT_SCALE
            for channel, filters in enumerate(kernel):
                filters[channel % len(filters)] += torch.einsum("x,y,z->xyz", taps, taps, taps)

    def init_shared_head(self) -> None:
        """Make each hidden unit's weights similar at all positions.

        The convolutions can then learn a pattern whose position varies between the scans.
        """
        weights = self.head.hidden.weight.data.view(HIDDEN_UNIT_COUNT, CHANNEL_COUNT, -1)
        weights.copy_(weights[:, :, :1] + POSITION_INIT_SCALE * weights)

    @torch.no_grad()
    def normalize_activations(self, images: Tensor) -> None:
        """Scale each block's kernels so that its output has a root mean square of 1.

        Small activations vanish as soon as the biases become negative, and do not recover.

        Args:
            images: A batch of training scans, shape (B, C, X, Y, Z).
        """
        features = self.input_layer(images).permute(self.axes).flip(SPATIAL_AXES)
        for block in self.blocks:
            features, _ = block(features, None)
            mean_square = features.square().mean()
            scale = torch.where(mean_square > 0, mean_square.rsqrt(), 1)
            for parameter in block.parameters():  # The biases are 0.
                parameter.mul_(scale.sqrt())
            features = features * scale

    def init_linear_head(self) -> None:
        """Initialize the head close to the sum of the signed deviations.

        Call it after `init_blur_kernels`, with an input layer fitted with `focus` above 0. The
        hidden units of the first class sum the deviations in the direction of the controls.
        """
        hidden, class_count = self.head.hidden.weight.data, self.head.output.out_features
        channels = torch.arange(CHANNEL_COUNT, device=hidden.device)
        channels %= self.input_layer.output_channel_count
        is_patient_channel = channels < self.input_layer.output_channel_count // 2
        is_patient_unit = torch.arange(HIDDEN_UNIT_COUNT, device=hidden.device) % class_count > 0
        signs = 2 * (is_patient_unit[:, None] == is_patient_channel) - 1
        hidden.view(*signs.shape, -1).add_(signs[..., None] / hidden.shape[1] ** 0.5)

    def rescale_logits(self, factor: float, offsets: Sequence[float]) -> None:
        """Scale and shift the logits. Each class's relevance map and `bias <= 0` are preserved.

        Args:
            factor: A non-negative multiplier of the logits.
            offsets: Added to the scaled logits, up to a common constant; one per class.
        """
        output = self.head.output
        output.weight.data *= factor
        bias = factor * output.bias.data + output.bias.new_tensor(offsets)
        output.bias.data = bias - bias.max()

    def clamp_biases(self) -> None:
        """Clamp all biases to at most 0, as the z+ rule requires."""
        for layer in self.list_layers():
            layer.get_parameter("bias").data.clamp_(max=0)

    def forward(self, images: Tensor, mask: Tensor | None = None) -> NetworkOutput:
        """Classify a batch.

        Args:
            images: Non-negative values, shape (B, C, X, Y, Z).
            mask: The region whose relevance to compute, shape (B, 1, X, Y, Z).
        """
        device = images.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else None
        inputs = self.input_layer(images)

        def reorder_axes(volumes: Tensor) -> Tensor:
            return volumes.to(dtype or images.dtype).permute(self.axes).flip(SPATIAL_AXES)

        def flatten_features(volumes: Tensor) -> Tensor:
            volumes = volumes.flip(SPATIAL_AXES).movedim(list(range(5)), self.axes)
            return volumes.flatten(1).to(images.dtype)

        with torch.autocast(device, enabled=False):
            features = reorder_axes(inputs)
            masked = None if mask is None else reorder_axes(mask * inputs)
            for block in self.blocks:
                features, masked = block(features, masked)
            features = flatten_features(features)
            return self.head(features, None if masked is None else flatten_features(masked))

    def compute_relevance(self, images: Tensor) -> Tensor:
        """Return the z+ maps of (B, C, X, Y, Z) images, shape (B, 1, X, Y, Z).

        The relevance inside a mask is linear in the mask, so its gradient with respect to the mask
        is the map, and autograd performs the backward pass of the z+ rule.
        """
        with torch.enable_grad():
            mask = torch.ones_like(images[:, :1], requires_grad=True)
            return torch.autograd.grad(self(images, mask).relevance_in_mask.sum(), mask)[0]


class DenseHead(nn.Module):
    """The two dense layers. The softmax of the second is the initial relevance.

    Args:
        feature_count: Number of input features.
        hidden_unit_count: Number of hidden units.
        class_count: Number of classes.
    """

    def __init__(self, feature_count: int, hidden_unit_count: int, class_count: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(feature_count, hidden_unit_count)
        self.output = nn.Linear(hidden_unit_count, class_count)

    def forward(self, features: Tensor, masked: Tensor | None) -> NetworkOutput:
        """Compute the logits and the relevance.

        Args:
            features: The last block's activations, shape (B, feature_count).
            masked: Its masked activations, of the same shape, or None.
        """
        hidden = self.hidden(features)
        if masked is None:
            hidden = hidden.relu()
        else:
            positive = self.hidden.weight.relu()
            hidden, masked = compute_activation(hidden, features @ positive.T, masked @ positive.T)
        logits, positive = self.output(hidden), self.output.weight.relu()
        probabilities, divisors = logits.softmax(dim=1), make_safe_divisor(hidden @ positive.T)
        total = (probabilities * divisors.isfinite()).sum(dim=1)
        if masked is None:
            return NetworkOutput(logits, None, total)
        in_mask = (probabilities * (masked @ positive.T / divisors)).sum(dim=1)
        return NetworkOutput(logits, in_mask, total)


def should_use_space_to_depth(features: Tensor) -> bool:
    """Return whether the space-to-depth form is faster for the dtype of `features`."""
    return features.dtype == torch.bfloat16


class ConvBlock(nn.Module):
    """Two convolutions with ReLUs, on volumes whose spatial axes are permuted and reversed.

    The published stride-2 layer pads an even axis only at its end, like TensorFlow's `same`. On a
    reversed axis that equals torch's built-in padding, which needs no copy.

    Args:
        input_channel_count: Number of input channels.
        axes: The permutation of the five axes that was applied to the volumes.
    """

    first_taps: Tensor
    second_taps: Tensor

    def __init__(self, input_channel_count: int, axes: list[int]) -> None:
        super().__init__()
        self.axes = axes
        self.first = nn.Conv3d(input_channel_count, CHANNEL_COUNT, 3)
        self.second = nn.Conv3d(CHANNEL_COUNT, CHANNEL_COUNT, 3, stride=2)
        self.register_buffer("first_taps", build_tap_table(1), persistent=False)
        self.register_buffer("second_taps", build_tap_table(2), persistent=False)

    def forward(self, features: Tensor, masked: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Return the activations and the masked activations, at half the resolution.

        Args:
            features: Shape (B, C, X, Y, Z).
            masked: The masked input activations, of the same shape, or None.
        """
        if should_use_space_to_depth(features):
            return self._forward_space_to_depth(features, masked)
        for layer in (self.first, self.second):
            kernel, stride = self._get_kernel(layer), layer.stride[0]
            bias = layer.get_parameter("bias")
            if masked is None:
                features = apply_convolution(features, kernel, bias, stride).relu_()
                continue
            positive = kernel.relu()
            kernels, biases = torch.cat([kernel, positive]), F.pad(bias, (0, CHANNEL_COUNT))
            sums = apply_convolution(features, kernels, biases, stride).chunk(2, dim=1)
            masked_sum = apply_convolution(masked, positive, None, stride)
            features, masked = compute_activation(sums[0], sums[1], masked_sum)
        return features, masked

    def _get_kernel(self, layer: nn.Conv3d) -> Tensor:
        return layer.weight.permute(self.axes).flip(SPATIAL_AXES)

    def _forward_space_to_depth(
        self, features: Tensor, masked: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        dtype = features.dtype
        first = scatter_kernel(self._get_kernel(self.first), self.first_taps).to(dtype)
        second = scatter_kernel(self._get_kernel(self.second), self.second_taps).to(dtype)
        first_bias = self.first.get_parameter("bias").to(dtype).repeat(8)
        second_bias = self.second.get_parameter("bias").to(dtype)

        cells = apply_space_to_depth(features)
        preactivation = F.conv3d(cells, first, first_bias)
        zero_padding_voxels(preactivation, features.shape[2:])
        if masked is None:
            output = apply_strided_convolution(preactivation.relu_(), second, second_bias)
            return output.relu(), None

        positive = first.relu()
        cells, masked = compute_activation(
            preactivation,
            F.conv3d(cells, positive),
            F.conv3d(apply_space_to_depth(masked), positive),
        )
        # Sixteen output channels cost no more than eight.
        positive = second.relu()
        kernel, bias = torch.cat([second, positive]), F.pad(second_bias, (0, CHANNEL_COUNT))
        preactivation, positive_sum = apply_strided_convolution(cells, kernel, bias).chunk(2, dim=1)
        masked_sum = apply_strided_convolution(masked, positive, None)
        return compute_activation(preactivation, positive_sum, masked_sum)
