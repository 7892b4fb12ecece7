"""`model=graz`, and `model=cnn`, which is the same network without the relevance loss."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from adx.constraints import Bounds, NonNegativeFloat, PositiveFloat, UnitInterval
from adx.errors import InputError
from adx.methods.bundle import fit_rule
from adx.methods.graz import training
from adx.methods.graz.inference import get_micro_batch_size, run_inference
from adx.methods.graz.network import GrazNetwork
from adx.methods.input_layer import InputNormalization
from adx.methods.protocol import Context, Explanation, Need, Prediction
from adx.methods.torch_method import TorchMethod
from adx.scans import Scans, Volume
from adx.training.device import disable_tf32
from adx.training.loader import BatchLoader
from adx.training.stages import run_stages


@dataclass(kw_only=True)
class Graz(TorchMethod[GrazNetwork]):
    """A small CNN on the whole image, whose loss rewards relevance inside the guide.

    Attributes:
        name: The name in run directories and result tables.
        guidance: Weight of the relevance term in the loss.
        least_in_mask: Minimum validation relevance inside the guide for an epoch to be selected.
            It applies only if `guidance` is above 0.
        selection: Select the epoch with the best validation `accuracy` or `loss`, or the `last`.
        constant_rate: Keep the learning rate at its peak.
        dense_rate: Learning rate multiplier of the first dense layer.
        swap_outside: During training, replace the voxels outside the guide by another scan's.
        rescale: Merge the calibration from the validation scans into the last layer, so that the
            explanation metrics, which use the raw output, refer to the decision threshold.
        start: The initialization. `he` is random. `smooth` is close to a blur, with dense weights
            that are similar at all positions; if `focus` is above 0 they sum the deviations.
        input: The `image`, or its positive and negative `deviation` from the training scans.
        z_score: The deviation is a z-score against the controls, not the difference from the mean.
        smoothing: Standard deviation in mm of a Gaussian blur of the deviation.
        tail_threshold: Also read the part of the deviation beyond this magnitude, unless None.
        gray_matter: Also read the deviation of the gray matter map, which needs a brain mask.
        focus: Exponent of the class-contrast weighting of the deviations.
        binarise: An intensity threshold that binarizes the input, as a control experiment.
    """

    STORED_KEY_PARTS: ClassVar = {"input_layer.": "intake."}

    name: str
    guidance: NonNegativeFloat
    least_in_mask: UnitInterval
    selection: training.SelectionCriterion
    constant_rate: bool
    dense_rate: PositiveFloat
    swap_outside: bool
    rescale: bool
    start: Literal["he", "smooth"]
    input: Literal["image", "deviation"]
    z_score: bool
    smoothing: NonNegativeFloat
    tail_threshold: PositiveFloat | None
    gray_matter: bool
    focus: NonNegativeFloat
    binarise: Annotated[float, Bounds(ge=0, lt=1)] | None

    @property
    def needs(self) -> frozenset[Need]:
        """The input volumes, and the guide."""
        return frozenset({*self._input_volumes, "guide"})

    @property
    def _input_volumes(self) -> list[Volume]:
        has_gray_matter = self.gray_matter and self.input == "deviation" and self.binarise is None
        return ["image", "grey"] if has_gray_matter else ["image"]

    def predict(self, scans: Scans) -> Prediction:
        """Return the raw class probabilities. The scans need no guide."""
        loader = self._make_loader(scans, self._input_volumes)
        return Prediction(run_inference(self.network_, loader).probabilities)

    def explain(self, scans: Scans) -> Explanation:
        """Return the z+ relevance maps and their metrics."""
        loader = self._make_loader(scans, [*self._input_volumes, "guide"])
        return build_explanation(self.network_, loader, self.mean_image_)

    def _train_network(
        self, train: Scans, validation: Scans, context: Context
    ) -> Mapping[str, float]:
        channels: list[Volume] = [*self._input_volumes, "guide"]
        validate_volumes(train, channels)
        trainer, guide = context.trainer, train.mean("guide")
        if is_one_sided(guide):  # A flipped scan would reward the other hemisphere.
            trainer = replace(trainer, augmentation=replace(trainer.augmentation, flip=False))
        self.spacing_ = np.array(train.spacing)
        network, hardware = self._init_network(train.shape, len(train.classes)), self.hardware_
        loader = BatchLoader(train, channels, hardware, compute_class_weights(train))
        validation_loader = self._make_loader(validation, channels)
        self.mean_image_ = np.stack([train.mean(name) for name in self._input_volumes])

        self._fit_input_layer(loader, guide, mirrored=trainer.augmentation.flip)
        if self.start == "smooth":
            network.init_blur_kernels()
            if self.input == "deviation" and self.focus:
                network.init_linear_head()
            else:
                network.init_shared_head()
                batch = next(loader.iterate_batches(get_micro_batch_size(network, hardware)))
                network.normalize_activations(batch.volumes[:, :-1])
        stage = training.build_training_stage(
            network,
            trainer,
            hardware,
            guidance=self.guidance,
            constant_rate=self.constant_rate,
            dense_lr_factor=self.dense_rate,
            swap_outside=self.swap_outside,
        )
        min_in_mask = self.least_in_mask if self.guidance else 0.0
        validate = partial(training.compute_validation_metrics, network, validation_loader)
        selection_key = partial(training.compute_selection_key, self.selection, min_in_mask)
        stage = replace(stage, validate=validate, selection_key=selection_key)
        result = run_stages(network, [stage], loader, replace(context, trainer=trainer))

        if self.rescale and not context.skip_training:
            rule = fit_rule(self, train, validation)
            network.rescale_logits(rule.scale, (rule.offsets - np.log(rule.thresholds)).tolist())
        metrics = {"selection/epoch": result.selected_epoch, **result.compute_speed_metrics()}
        if self.guidance:
            metrics["selection/in_mask_rule_met"] = result.selection_score[0]
        return metrics

    def _fit_input_layer(self, loader: BatchLoader, guide: NDArray, *, mirrored: bool) -> None:
        if self.input == "image":
            return
        layer = self.network_.input_layer
        if self.z_score:
            loader = BatchLoader(
                loader.scans, self._input_volumes, self.hardware_, loader.scans.weights
            )
            layer.fit_z_scores(loader, focus=self.focus, mirrored=mirrored)
        else:
            mask = self.hardware_.copy_to_device(guide)
            layer.fit_in_mask(loader, mask, focus=self.focus, mirrored=mirrored)

    def _build_network(self, shape: tuple[int, ...], class_count: int) -> GrazNetwork:
        channel_count, threshold = len(self._input_volumes), self.binarise
        if self.input == "deviation":
            layer = InputNormalization(
                channel_count,
                shape,
                threshold=threshold,
                blur_sigmas=(self.smoothing / self.spacing_).tolist(),
                tail_threshold=self.tail_threshold,
                split_sign=True,
            )
        else:
            layer = InputNormalization(channel_count, threshold=threshold)
        return GrazNetwork(shape, class_count, layer)

    def _export_metadata(self) -> dict[str, NDArray]:
        return {"typical": self.mean_image_, "spacing": self.spacing_}

    def _restore_metadata(self, arrays: Mapping[str, NDArray]) -> tuple[Sequence[int], int]:
        # Format 1 has no spacing, and no smoothing that would need it.
        self.mean_image_, self.spacing_ = arrays["typical"], arrays.get("spacing", np.ones(3))
        return self.mean_image_.shape[1:], len(arrays["head.output.bias"])

    def _make_loader(self, scans: Scans, channels: Sequence[Volume]) -> BatchLoader:
        loader = super()._make_loader(scans, channels)
        validate_volumes(scans, channels)
        return loader


def compute_class_weights(scans: Scans) -> NDArray[np.float64]:
    """Return loss weights of shape (scans,), inversely proportional to the class's subject count.

    A subject's weight is divided among its scans. The largest class has a factor of 1.
    """
    subject_counts = np.bincount(scans.labels, scans.weights)
    weights = scans.weights / scans.weights.mean()
    return weights * subject_counts.max() / subject_counts[scans.labels]


def is_one_sided(guide: NDArray[np.floating]) -> bool:
    """Return whether less than half of an (X, Y, Z) guide overlaps its left-right mirror image."""
    return bool(np.minimum(guide, guide[::-1]).sum() < guide.sum() / 2)


def validate_volumes(scans: Scans, volumes: Sequence[Volume]) -> None:
    """Check that the volumes are valid input for the z+ rule.

    Args:
        scans: The scans to check.
        volumes: The names of the volumes to check.

    Raises:
        InputError: If a value is negative or not finite, or a guide exceeds 1.
    """
    for index, subject in enumerate(scans.subjects):
        for name in volumes:
            voxels = scans.read(name, index)
            minimum, maximum = voxels.min(), voxels.max()
            if name == "guide" and not 0 <= minimum <= maximum <= 1:
                raise InputError(
                    f"The guide of {subject} has values from {minimum:g} to {maximum:g}. "
                    "Use a mask with values from 0 to 1."
                )
            if not 0 <= minimum <= maximum < np.inf:
                raise InputError(
                    f"A scan of {subject} has intensities from {minimum:g} to {maximum:g}, but the "
                    "z+ rule requires finite, non-negative input. Scale the scans to [0, 1], as "
                    "adx's preprocessing does; do not z-score them or resample them with splines."
                )


def build_explanation(
    network: GrazNetwork, loader: BatchLoader, mean_image: NDArray[np.float32]
) -> Explanation:
    """Return the relevance maps and their metrics.

    Negative weights affect a prediction but carry no relevance, so relevance inside the guide does
    not prove that the other voxels are ignored. Each scan is therefore classified again with
    `mean_image` outside its guide. That has no subject information and, unlike zeros, is within
    the training distribution.

    Args:
        network: The trained network.
        loader: The scans to explain, with the guide as the last channel.
        mean_image: The mean training scan, shape (C, X, Y, Z).
    """
    original = run_inference(network, loader)
    replaced = run_inference(network, loader, loader.hardware.copy_to_device(mean_image))
    before, after = original.probabilities, replaced.probabilities
    columns = {
        "in_mask": original.relevance_in_mask,
        "total": original.total_relevance,
        "outside_shift": np.abs(after - before).sum(axis=1) / 2,
        "outside_flips": (after.argmax(axis=1) != before.argmax(axis=1)).astype(float),
    }

    @disable_tf32()
    def compute_evidence(index: int) -> NDArray[np.float32]:
        images = loader.load_batch(np.array([index])).volumes[:, :-1]
        return network.compute_relevance(images)[0, 0].numpy(force=True)

    rows = [
        {"scan": index, **{name: float(values[index]) for name, values in columns.items()}}
        for index in range(len(loader))
    ]
    metrics = {
        f"relevance/{name}": float(np.average(values, weights=loader.scans.weights))
        for name, values in columns.items()
    }
    return Explanation(metrics, {"relevance": rows}, evidence=compute_evidence, is_relevance=True)
