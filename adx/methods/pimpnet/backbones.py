"""Backbones whose output channels are the image prototypes. Spatial axes are in RAS order."""

import math
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adx.methods.input_layer import InputNormalization
from adx.training.loader import BatchLoader

Triple = tuple[int, int, int]

MIN_INPUT_SPACING_MM = 4.0
KERNEL_SPACING_MM = 8.0
"""At a finer spacing, the convolution overfits a training set of 100 scans."""
CELL_SPACING_MM = 16.0
Z_SCORE_SMOOTHING_MM = 3.0
INITIAL_LOGIT_SD = 2.0
"""At the default of 1, no prototype dominates a cell for most of a short training."""
CONVNEXT_WIDTHS, CONVNEXT_DEPTHS = (96, 192, 384, 768), (3, 3, 9, 3)
MAX_DROP_PATH_RATE = 0.1


class Backbone(nn.Sequential):
    """A layer sequence that tracks the geometry of its output for one input shape.

    Args:
        channel_count: Number of input channels.
        shape: Input shape (X, Y, Z) in voxels.

    Attributes:
        width: Number of output channels.
        grid: Number of output cells per axis.
        stride: Distance between adjacent cells per axis, in voxels.
        origin: Center of the first cell, in voxel coordinates.
        input_layer_count: Number of leading layers that training applies before the augmentation.
            A z-score is tied to its position, so it must be computed before a scan is moved.
        z_score_channel_count: Number of trailing channels of their output that are z-scores.
    """

    def __init__(self, channel_count: int, shape: Sequence[int]) -> None:
        super().__init__()
        self.width, self.grid = channel_count, tuple(shape)
        self.stride, self.origin = np.ones(3, int), np.zeros(3)
        self.input_layer_count = self.z_score_channel_count = 0

    def add_convolution(
        self, width: int, kernel: Triple, stride: Triple = (1, 1, 1), *, relu: bool = True
    ) -> None:
        """Append a convolution and a batch normalization.

        Args:
            width: Number of output channels.
            kernel: Kernel size per axis.
            stride: Stride per axis.
            relu: Whether to append a ReLU.
        """
        self.extend(_make_conv_norm(self.width, width, kernel, self._apply_stride(stride)))
        if relu:
            self.append(nn.ReLU(inplace=True))
        self.width = width

    def add_block(self, width: int, stride: int = 1) -> None:
        """Append a residual block of two convolutions.

        Args:
            width: Number of output channels.
            stride: Stride of the first convolution along all axes.
        """
        self.append(_ResidualBlock(self.width, width, self._apply_stride([stride] * 3)))
        self.width = width

    def add_average_pool(self, block: Sequence[int]) -> None:
        """Append average pooling over `block` voxels per axis."""
        input_stride = self.stride
        self.append(_BlockAverage(self._apply_stride(block)))
        self.origin = self.origin + (self.stride - input_stride) / 2

    def apply_layers(self, features: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Apply the layers from index `start` up to `stop` to (B, C, X, Y, Z) features."""
        return reduce(lambda output, layer: layer(output), list(self)[start:stop], features)

    def fit_input_layers(
        self,
        loader: BatchLoader,
        *,
        focus: float = 0.0,
        mirrored: bool = True,
        by_age: bool = False,
    ) -> None:
        """Fit the layers whose parameters are training set statistics.

        Args:
            loader: Batches of the training scans.
            focus: Exponent of the class-contrast weighting.
            mirrored: Whether the z-scores must also apply to flipped scans.
            by_age: Whether to compute the class contrast within age groups, without z-scores.
        """
        for index, layer in enumerate(self):
            if not isinstance(layer, InputNormalization):
                continue
            preceding = partial(self.apply_layers, stop=index)
            if self.z_score_channel_count:
                layer.fit_z_scores(
                    loader, focus=focus, mirrored=mirrored, preceding_layers=preceding
                )
            else:
                layer.fit_class_contrast(loader, preceding, focus=focus, by_age=by_age)

    def _apply_stride(self, requested_stride: Sequence[int]) -> Triple:
        # A stride along an axis of length 1 has no effect, but the bf16 channels-last CPU
        # kernels crash on it or return wrong values.
        x, y, z = (min(step, size) for step, size in zip(requested_stride, self.grid, strict=True))
        self.grid = tuple(math.ceil(n / step) for n, step in zip(self.grid, (x, y, z), strict=True))
        self.stride = self.stride * (x, y, z)
        return x, y, z


def build_resnet18(channel_count: int, shape: Sequence[int]) -> Backbone:
    """Return the video ResNet-18, with the z axis as its time axis.

    Args:
        channel_count: Number of input channels.
        shape: Input shape (X, Y, Z) in voxels.
    """
    backbone = Backbone(channel_count, shape)
    backbone.add_convolution(64, (7, 7, 3), (2, 2, 1))
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        backbone.add_block(width, stride)
        backbone.add_block(width)
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv3d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return backbone


def build_small_backbone(
    channel_count: int,
    shape: Sequence[int],
    spacing: Sequence[float],
    prototype_count: int,
    *,
    z_score: bool = True,
) -> Backbone:
    """Return a backbone sized for two CPU cores, with cells about 16 mm apart at any spacing.

    After one stride-2 convolution no layer mixes adjacent cells, so the receptive field is at most
    24 mm and fits in a box. The input gradient of a strided convolution is slow on a CPU, so the
    only such layer comes first, where no input gradient is needed.

    Args:
        channel_count: Number of input channels.
        shape: Input shape (X, Y, Z) in voxels.
        spacing: Voxel size in mm, per axis.
        prototype_count: Number of output channels.
        z_score: Read the volumes and their smoothed z-scores, not their deviations from the mean.
    """
    backbone = Backbone(channel_count, shape)
    backbone.add_average_pool([math.ceil(round(MIN_INPUT_SPACING_MM / mm, 2)) for mm in spacing])
    voxel_mm = np.multiply(backbone.stride, spacing)
    if z_score:
        sigmas = (Z_SCORE_SMOOTHING_MM / voxel_mm).tolist()
        layer = InputNormalization(
            channel_count, backbone.grid, blur_sigmas=sigmas, keep_input=True
        )
        backbone.input_layer_count, backbone.z_score_channel_count = 2, channel_count
    else:
        layer = InputNormalization(channel_count, backbone.grid, channels_last=True)
    backbone.append(layer)
    backbone.width = layer.output_channel_count
    backbone.add_average_pool([max(int(round(KERNEL_SPACING_MM / mm, 2)), 1) for mm in voxel_mm])
    backbone.add_convolution(16, (3, 3, 3), (2, 2, 2))
    cell_mm = np.multiply(backbone.stride, spacing)
    backbone.add_average_pool([max(round(CELL_SPACING_MM / mm), 1) for mm in cell_mm])
    backbone.add_convolution(32, (1, 1, 1))
    backbone.add_convolution(32, (1, 1, 1))
    backbone.add_convolution(prototype_count, (1, 1, 1), relu=False)
    nn.init.constant_(backbone[-1].get_parameter("weight"), INITIAL_LOGIT_SD)
    return backbone


class _BlockAverage(nn.Module):
    """Average pooling by summing slices, which is faster than `AvgPool3d` for few channels."""

    def __init__(self, block: Triple) -> None:
        super().__init__()
        self.block = block

    def forward(self, features: Tensor) -> Tensor:
        if self.block == (1, 1, 1):
            return features
        padding = [-size % step for size, step in zip(features.shape[2:], self.block, strict=True)]
        if any(padding):
            features = F.pad(features, [amount for end in padding[::-1] for amount in (0, end)])
        total = features.movedim(1, -1)
        for axis, step in enumerate(self.block, start=1):
            total = reduce(torch.add, total.unflatten(axis, (-1, step)).unbind(axis + 1))
        return (total / math.prod(self.block)).movedim(-1, 1)


class _Convolution(nn.Conv3d):
    """Uses fp32 on a CPU if the first spatial axis has length 2, where bf16 gradients are wrong."""

    def forward(self, features: Tensor) -> Tensor:
        if features.is_cpu and features.shape[2] == 2:
            with torch.autocast("cpu", enabled=False):
                return super().forward(features.float())
        return super().forward(features)


class _ResidualBlock(nn.Module):
    def __init__(self, in_width: int, out_width: int, stride: Triple) -> None:
        super().__init__()
        self.path = nn.Sequential(
            *_make_conv_norm(in_width, out_width, (3, 3, 3), stride),
            nn.ReLU(inplace=True),
            *_make_conv_norm(out_width, out_width, (3, 3, 3), (1, 1, 1)),
        )
        is_identity = in_width == out_width and stride == (1, 1, 1)
        self.shortcut = nn.Sequential(
            *([] if is_identity else _make_conv_norm(in_width, out_width, (1, 1, 1), stride))
        )

    def forward(self, features: Tensor) -> Tensor:
        return (self.path(features) + self.shortcut(features)).relu_()


def _make_conv_norm(
    in_width: int, out_width: int, kernel: Triple, stride: Triple
) -> list[nn.Module]:
    padding = (kernel[0] // 2, kernel[1] // 2, kernel[2] // 2)
    convolution = _Convolution(in_width, out_width, kernel, stride, padding, bias=False)
    return [convolution, nn.BatchNorm3d(out_width)]


def build_convnext_tiny(channel_count: int, shape: Sequence[int]) -> Backbone:
    """Return ConvNeXt-Tiny in 3-D without its final normalization. Its stride is 32 voxels.

    Args:
        channel_count: Number of input channels.
        shape: Input shape (X, Y, Z) in voxels.
    """
    backbone = Backbone(channel_count, shape)
    drop_rates = iter(np.linspace(0, MAX_DROP_PATH_RATE, sum(CONVNEXT_DEPTHS)).tolist())
    for stage, (width, depth) in enumerate(zip(CONVNEXT_WIDTHS, CONVNEXT_DEPTHS, strict=True)):
        stride = 2 if stage else 4
        embedding = _PatchEmbedding(backbone.width, width, stride, stride)
        norm = _ChannelNorm(backbone.width if stage else width)
        backbone.extend([norm, embedding] if stage else [embedding, norm])
        backbone.extend(_ConvNextBlock(width, next(drop_rates)) for _ in range(depth))
        backbone.width = width
        backbone.grid = tuple(max(size // stride, 1) for size in backbone.grid)
        backbone.origin = backbone.origin + backbone.stride * (stride - 1) / 2
        backbone.stride = backbone.stride * stride
    for layer in backbone.modules():
        if isinstance(layer, nn.Conv3d | nn.Linear):
            assert layer.bias is not None
            nn.init.normal_(layer.weight, std=0.02)
            nn.init.zeros_(layer.bias)
    return backbone


class _PatchEmbedding(_Convolution):
    """Pads an axis that is shorter than the kernel, as in a slab, by replicating its last slice."""

    def forward(self, features: Tensor) -> Tensor:
        padding = [max(self.kernel_size[0] - size, 0) for size in features.shape[:1:-1]]
        if any(padding):
            features = F.pad(features, [n for end in padding for n in (0, end)], mode="replicate")
        return super().forward(features)


class _ChannelNorm(nn.LayerNorm):
    """Layer normalization over the channels of a (B, C, X, Y, Z) tensor."""

    def __init__(self, width: int) -> None:
        super().__init__(width, eps=1e-6)

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.movedim(1, -1)).movedim(-1, 1)


class _ConvNextBlock(nn.Module):
    def __init__(self, width: int, drop_rate: float) -> None:
        super().__init__()
        self.drop_rate = drop_rate
        self.gamma = nn.Parameter(torch.full((width,), 1e-6))
        self.spatial = _Convolution(width, width, 7, padding=3, groups=width)
        self.pointwise = nn.Sequential(
            nn.LayerNorm(width, eps=1e-6),
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, width),
        )

    def forward(self, features: Tensor) -> Tensor:
        residual = self.gamma * self.pointwise(self.spatial(features).movedim(1, -1))
        ones = residual.new_ones(len(residual), 1, 1, 1, 1)
        keep_mask = F.dropout(ones, self.drop_rate, self.training)
        return features + (residual * keep_mask).movedim(-1, 1)
