"""The input layer of Graz+, JAL, PIMPNet and the black box, fitted on the training scans.

A hundred scans are too few for a network to learn the normal anatomy of every position. By default
the layer therefore outputs each voxel's z-score against the training controls. With `focus` above 0
it also weights each voxel by the difference between the classes there.
"""

from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from adx.methods.class_statistics import (
    STATISTICS_BATCH_SIZE,
    compute_channel_means,
    compute_class_statistics,
)
from adx.training.device import convert_to_channels_last
from adx.training.loader import BatchLoader

DEVIATION_RMS = 2.0
"""The root mean square of the output inside the mask, after `fit_in_mask`."""
TAIL_GAIN = 4.0
"""Gives the tails of a z-score beyond 1.5 about the variance of the z-score."""
Z_SCORE_VARIANCE_FLOOR = 0.05
"""The fraction of the typical variance that is added to each voxel's, for the background."""


class InputNormalization(nn.Module):
    """Computes `blur(volumes - mean) * gain`, with a voxel-wise `mean` and `gain`.

    The two buffers start at 0 and 1. One of the `fit_*` methods sets them; they get no gradient.

    Args:
        channel_count: Number of input channels.
        shape: The grid, (X, Y, Z). With None the layer has no buffers and applies only `threshold`.
        threshold: If given, each voxel is first replaced by 1 above this value and by 0 otherwise.
        blur_sigmas: Standard deviation of a Gaussian blur along each axis, in voxels.
        tail_threshold: If given, further channels hold the amount by which the output exceeds this
            in magnitude. They expose a small lesion, which a sum over the brain would hide.
        keep_input: Return the input channels, followed by the normalized ones.
        split_sign: Return the positive parts of all channels, then their negative parts. The z+
            rule needs non-negative input, and its relevance is proportional to the input, so
            tissue loss receives relevance only in this form.
        channels_last: Store the buffers with shape (1, X, Y, Z, C), not (C, X, Y, Z), and return
            channels-last tensors. It cannot be combined with `blur_sigmas`.
    """

    mean: Tensor
    gain: Tensor

    def __init__(
        self,
        channel_count: int = 1,
        shape: Sequence[int] | None = None,
        *,
        threshold: float | None = None,
        blur_sigmas: Sequence[float] = (0, 0, 0),
        tail_threshold: float | None = None,
        keep_input: bool = False,
        split_sign: bool = False,
        channels_last: bool = False,
    ) -> None:
        super().__init__()
        self.channel_count, self.shape, self.threshold = channel_count, shape, threshold
        self.split_sign, self.channels_last = split_sign, channels_last
        self.tail_threshold, self.keep_input = tail_threshold, keep_input
        copy_count = (1 + bool(tail_threshold)) * (1 + split_sign) + keep_input
        self.output_channel_count = copy_count * channel_count
        self.has_blur = any(blur_sigmas)
        if shape is None:
            return
        buffer_shape = (1, *shape, channel_count) if channels_last else (channel_count, *shape)
        self.register_buffer("mean", torch.zeros(buffer_shape))
        self.register_buffer("gain", torch.ones(buffer_shape))
        if self.has_blur:
            for axis, (size, sigma) in enumerate(zip(shape, blur_sigmas, strict=True)):
                self.register_buffer(f"blur{axis}", _build_blur_matrix(size, sigma), False)

    def forward(self, volumes: Tensor) -> Tensor:
        """Normalize volumes of shape (B, C, X, Y, Z)."""
        volumes = self._binarize_volumes(volumes)
        if self.shape is None:
            return volumes
        if self.channels_last:
            deviations = (volumes.movedim(1, -1) - self.mean) * self.gain
            deviations = convert_to_channels_last(deviations.movedim(-1, 1))
        else:
            deviations = self._blur_volumes(volumes - self.mean) * self.gain
        if self.tail_threshold:
            tails = TAIL_GAIN * F.softshrink(deviations, self.tail_threshold)
            deviations = torch.cat([deviations, tails], dim=1)
        if self.split_sign:
            deviations = torch.cat([deviations, -deviations], dim=1).relu()
        return torch.cat([volumes, deviations], dim=1) if self.keep_input else deviations

    @torch.no_grad()
    def fit_z_scores(
        self,
        loader: BatchLoader,
        *,
        focus: float,
        mirrored: bool,
        preceding_layers: Callable[[Tensor], Tensor] = lambda volumes: volumes,
        channels: slice = slice(None),
    ) -> None:
        """Fit the z-score of the blurred volumes against the scans of the first class.

        Args:
            loader: The training scans, with only the volumes of `channels`.
            focus: Exponent of the between-class variance fraction that weights each voxel. With 0
                the weights are uniform. Otherwise the output is positive for deviations in the
                direction of the patients.
            mirrored: Include each scan's left-right mirror image.
            preceding_layers: Maps a batch's volumes to this layer's input.
            channels: The channels to fit.
        """

        def get_input(volumes: Tensor) -> Tensor:
            return self._binarize_volumes(preceding_layers(volumes))

        controls = loader.scans[loader.scans.labels == 0]
        control_loader = BatchLoader(controls, loader.channels, loader.hardware, controls.weights)
        sums = torch.zeros((), dtype=torch.float64)
        for batch in control_loader.iterate_batches(STATISTICS_BATCH_SIZE):
            for volumes in [batch.volumes, *[batch.volumes.flip(2)] * mirrored]:
                blurred = self._blur_volumes(inputs := get_input(volumes)).double()
                moments = torch.stack([inputs.double(), blurred, blurred.square()], dim=1)
                sums = sums + torch.tensordot(batch.weights.double(), moments, dims=1)
        mean, blurred_mean, mean_square = sums / (controls.weights.sum() * (1 + mirrored))
        variance = (mean_square - blurred_mean.square()).clamp(min=0)
        # A mean that is weighted by the variance does not depend on the amount of background.
        typical_variance = compute_channel_means(variance.square()) / compute_channel_means(
            variance
        )
        gain = (variance + Z_SCORE_VARIANCE_FLOOR * typical_variance).rsqrt()
        if focus:
            statistics = compute_class_statistics(loader, get_input, mirrored=mirrored)
            gain *= (
                statistics.direction
                * _normalize_maximum(statistics.between_class_fraction) ** focus
            )
        self.mean[channels], self.gain[channels] = mean, gain

    def fit_in_mask(
        self, loader: BatchLoader, mask: Tensor, *, focus: float, mirrored: bool
    ) -> None:
        """Fit all channels, scaled to `DEVIATION_RMS` inside `mask` (Graz+ and the black box).

        Args:
            loader: The training scans. Channels beyond `channel_count` are ignored.
            mask: Values in [0, 1], shape (X, Y, Z). It sets only the scale. Weights outside it are
                clipped to the maximum inside it, so that a confound cannot suppress the brain.
            focus: Exponent of the between-class variance fraction that weights each voxel. With 0
                the weights are uniform. Otherwise the output is positive for deviations in the
                direction of the patients.
            mirrored: Average the statistics over left and right.
        """
        statistics = compute_class_statistics(
            loader,
            lambda volumes: self._binarize_volumes(volumes[:, : self.channel_count]),
            mirrored=mirrored,
        )
        contrast = statistics.between_class_fraction
        max_contrast = (contrast * mask).amax(dim=(1, 2, 3), keepdim=True).clamp(min=1e-12)
        gain = (contrast / max_contrast).clamp(0, 1) ** focus
        variance = compute_channel_means(gain.square() * statistics.variance * mask)
        variance /= mask.mean().clamp(min=1e-8)
        if focus:
            gain *= statistics.direction
        self.mean.copy_(statistics.mean)
        self.gain.copy_(DEVIATION_RMS * gain / variance.sqrt())

    def fit_channel(
        self, channel: int, mean: Tensor, loader: BatchLoader, *, focus: float, mirrored: bool
    ) -> None:
        """Fit one channel, scaled to unit variance (JAL, whose channels have different scans).

        Args:
            channel: Index of the channel.
            mean: The channel's mean, shape (X, Y, Z).
            loader: The training scans, with only this channel.
            focus: Exponent of the between-class variance fraction that weights each voxel.
            mirrored: Average the statistics over left and right.
        """
        statistics = compute_class_statistics(loader, self._blur_volumes, mirrored=mirrored)
        gain = _normalize_maximum(statistics.between_class_fraction) ** focus
        self.mean[channel] = mean
        variance = compute_channel_means(statistics.variance * gain**2)
        self.gain[channel] = (gain / variance.sqrt())[0]

    def fit_class_contrast(
        self,
        loader: BatchLoader,
        preceding_layers: Callable[[Tensor], Tensor],
        *,
        focus: float,
        by_age: bool,
    ) -> None:
        """Fit a `channels_last` layer, with one voxel weight for all channels (PIMPNet).

        The output is positive for deviations in the direction of the patients. A prototype has no
        position input, so it could not otherwise separate tissue loss from adjacent gain.

        Args:
            loader: The training scans.
            preceding_layers: Maps a batch's volumes to this layer's input.
            focus: Exponent of the between-class variance fraction that weights each voxel. With 0
                the weights are uniform and positive.
            by_age: Compare the classes within the younger and the older half of the scans.
        """
        statistics = compute_class_statistics(
            loader,
            # Mirror first, because the preceding layers may pad only one side.
            lambda volumes: preceding_layers((volumes + volumes.flip(2)) / 2),
            mirrored=False,
            by_age=by_age,
        )
        contrast = _normalize_maximum(statistics.between_class_fraction.sum(dim=0))
        gain = statistics.direction ** bool(focus) * contrast**focus
        gain /= 2 * compute_channel_means(statistics.variance).sqrt()
        self.mean.copy_(statistics.mean.movedim(0, -1))
        self.gain.copy_(gain.movedim(0, -1))

    def _binarize_volumes(self, volumes: Tensor) -> Tensor:
        return volumes if self.threshold is None else (volumes > self.threshold).to(volumes.dtype)

    def _blur_volumes(self, volumes: Tensor) -> Tensor:
        if self.has_blur:
            for axis in range(3):  # Each product moves the blurred axis to the end.
                volumes = torch.tensordot(volumes, self.get_buffer(f"blur{axis}"), ([2], [0]))
        return volumes


def _normalize_maximum(values: Tensor) -> Tensor:
    return values / values.max().clamp(min=1e-12)


def _build_blur_matrix(size: int, sigma: float) -> Tensor:
    """Return the (size, size) matrix of a 1-D Gaussian blur, truncated at four `sigma`."""
    distances = torch.arange(size) - torch.arange(size)[:, None]
    matrix = torch.exp(-0.5 * (distances / sigma).square()) * (distances.abs() <= 4 * sigma)
    return matrix / matrix.sum(dim=1).max()
