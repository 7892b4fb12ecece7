"""`model=pimpnet`, and `model=pipnet`, which is the same model without age prototypes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from adx.constraints import Bounds, NonNegativeFloat, NonNegativeInt, PositiveFloat
from adx.errors import InputError
from adx.methods.epoch_selection import compute_validation_scores
from adx.methods.pimpnet import age_prototypes, pretrained, training
from adx.methods.pimpnet.backbones import build_small_backbone
from adx.methods.pimpnet.boxes import BoxGrid
from adx.methods.pimpnet.explain import build_explanation
from adx.methods.pimpnet.gallery import build_gallery
from adx.methods.pimpnet.metrics import compute_mean_localization_consistency, get_active_mask
from adx.methods.pimpnet.network import InferenceResult, PrototypeNetwork
from adx.methods.pimpnet.occlusion import OcclusionTest
from adx.methods.pimpnet.scoring_sheet import PrototypeActivations
from adx.methods.pimpnet.thresholds import fit_thresholds, is_below_threshold
from adx.methods.protocol import Context, Explanation, Need, Prediction
from adx.methods.prototype_gallery import Gallery
from adx.methods.torch_method import TorchMethod
from adx.scans import Scans, compute_balanced_weights
from adx.training.loader import BatchLoader
from adx.training.stages import run_stages

INFERENCE_BATCH_SIZE = 8
DEFAULT_BOX_SIZE_MM = {"small": 24.0, "resnet18": 64.0, "convnext_tiny": 64.0}
_FIT_METRIC_NAMES = ("age_alone_balanced_accuracy", "localization_untrained")
_METADATA_PREFIX = "kept/"
"""With the keys of `PimpNet.metadata_`, it is part of the weights file format."""


@dataclass(kw_only=True)
class PimpNet(TorchMethod[PrototypeNetwork]):
    """Scores a scan by the image prototypes that are detected in it, and by the subject's age.

    Attributes:
        name: The name in run directories and result tables.
        backbone: The feature extractor.
        pretrained: `auto`, `kinetics`, `imagenet`, `none`, or the path of a weights file.
        channels: The input volumes of the backbone.
        z_score: `small` reads the volumes and their z-scores against the training controls.
            Otherwise it reads their deviations from the mean training scan.
        focus: Exponent of the class-contrast weighting in the input layer of `small`.
        prototypes: Number of image prototypes of `small`; the other backbones have 512 and 768.
        age_prototypes: Number of age prototypes. With 0 the model is PIPNet-3D.
        initial_ages: `quantiles` of the training ages, or `uniform` from 40 to 90, as published.
        head: Age adds points (`additive`), or scales the image prototypes' points (`gated`).
        gate_width: Standard deviation in years of the gate's age bands; None for steep bands.
        balanced: Weight the classes equally in the loss, and the subjects equally within a class.
        box: Edge length in mm of a prototype's box; by default from `DEFAULT_BOX_SIZE_MM`.
        weak_scores: The rule that sets the low-score thresholds; see `fit_thresholds`.
        schedule: The settings of the two training stages.
    """

    CHANNELS_LAST = True

    name: str
    backbone: Literal["small", "resnet18", "convnext_tiny"]
    pretrained: str
    channels: tuple[Literal["image", "grey", "white", "csf"], ...]
    z_score: bool
    focus: NonNegativeFloat
    prototypes: Annotated[int, Bounds(ge=2)]
    age_prototypes: NonNegativeInt
    initial_ages: Literal["quantiles", "uniform"]
    head: Literal["additive", "gated"]
    gate_width: PositiveFloat | None
    balanced: bool
    box: PositiveFloat | None
    weak_scores: Literal["percentile", "student"]
    schedule: training.PimpNetSchedule

    def __post_init__(self) -> None:
        if not self.channels:
            raise InputError("model.channels is empty. Name one of image, grey, white and csf.")
        if self.head == "gated" and not self.age_prototypes:
            raise InputError(
                "model.head=gated needs model.age_prototypes of 1 or more. "
                "model=pipnet is the model without age."
            )
        if self.schedule.pretrain_ages and not self.age_prototypes:
            raise InputError("model.schedule.pretrain_ages needs model.age_prototypes above 0.")
        if self.focus and self.backbone != "small":
            raise InputError(
                f"model.focus needs model.backbone=small: {self.backbone} has no input layer."
            )
        pretrained.validate_pretrained_option(self.backbone, self.pretrained)

    @property
    def needs(self) -> frozenset[Need]:
        """The input volumes, the T1 image, the brain mask and, with age prototypes, the age."""
        volumes = frozenset[Need]({"image", "mask", *self.channels})
        return volumes | {"age"} if self.age_prototypes else volumes

    @property
    def thresholds(self) -> NDArray[np.float64]:
        """The low-score threshold of each class without disabled prototypes, shape (classes,)."""
        points = self.metadata_["validation_points"] * (self._head_weights > 0)
        scores = points[:, :, : self.network_.backbone.width].sum(axis=2)
        return fit_thresholds(scores, self.weak_scores)

    @property
    def _head_weights(self) -> NDArray[np.float32]:
        return self.network_.sheet.weights.numpy(force=True).copy()

    def preflight(self) -> None:
        """Fetch the pretrained weights, and resolve `auto` once for all folds."""
        self.pretrained = pretrained.fetch_pretrained_weights(self.backbone, self.pretrained)

    def predict(self, scans: Scans) -> Prediction:
        """Return the raw class probabilities, with abstentions and low-score flags."""
        inference = self.run_inference(scans)
        has_low_score = is_below_threshold(inference.image_scores, self.thresholds)
        return Prediction(inference.probabilities, inference.abstained, has_low_score)

    def explain(self, scans: Scans) -> Explanation:
        """Return the prototype metrics, the scoring sheets and the evidence maps."""
        head, inference = self.network_.sheet, self.run_inference(scans)
        age_factors = head.compute_age_factors(head.ages.new_tensor(scans.ages.tolist()))
        activations = PrototypeActivations(
            scans=scans,
            inference=inference,
            boxes=self.boxes_,
            gallery=self.gallery_,
            weights=self._head_weights,
            ages=head.ages.numpy(force=True),
            factors=age_factors.numpy(force=True) if self.head == "gated" else None,
            thresholds=self.thresholds,
            disabled_prototypes=self.metadata_["switched_off"],
        )
        means = dict(zip(self.channels, self.metadata_["means"], strict=True))
        occlusion_test = OcclusionTest(
            self.run_inference, scans, inference, self.boxes_, means, self.gallery_.mask
        )
        metric_names = [name for name in _FIT_METRIC_NAMES if name in self.metadata_]
        fit_metrics = {name: float(self.metadata_[name]) for name in metric_names}
        age_curves = age_prototypes.compute_age_curves(head, self.gallery_.age_range)
        return build_explanation(activations, occlusion_test, age_curves, fit_metrics)

    def run_inference(self, scans: Scans) -> InferenceResult:
        """Return each prototype's presence, location and points in each scan."""
        return self._run_on_loader(self._make_loader(scans, self.channels))

    def disable_prototypes(self, prototypes: Sequence[int]) -> None:
        """Zero the weights of `prototypes`, given by their indices as shown in the gallery.

        Raises:
            InputError: If a prototype is not active.
        """
        active_indices = np.flatnonzero(get_active_mask(self._head_weights)).tolist()
        disabled_indices = self.metadata_["switched_off"]
        for index in prototypes:
            if index not in active_indices:
                status = "already disabled" if index in disabled_indices else "not in use"
                raise InputError(
                    f"Prototype {index} is {status}. "
                    f"This fold uses: {', '.join(map(str, active_indices)) or 'none'}."
                )
        indices = np.array(prototypes, np.int64)
        self._zero_head_weights(indices)
        self.metadata_["switched_off"] = np.union1d(disabled_indices, indices)

    def _train_network(
        self, train: Scans, validation: Scans, context: Context
    ) -> Mapping[str, float]:
        trainer, schedule = context.trainer, self.schedule
        self.metadata_: dict[str, NDArray] = {
            "shape": np.array(train.shape),
            "spacing": np.array(train.spacing),
            "means": np.array([train.mean(name) for name in self.channels], np.float16),
            "switched_off": np.zeros(0, np.int64),
        }
        is_uniform = self.initial_ages == "uniform"
        ages = age_prototypes.compute_initial_ages(train, self.age_prototypes, uniform=is_uniform)
        if schedule.pretrain_ages:  # The pretraining stage does not change the age prototypes.
            ages, accuracy = age_prototypes.pretrain_ages(ages, train, validation)
            self.metadata_["age_alone_balanced_accuracy"] = np.array(accuracy)
        self._initial_ages = ages
        network = self._init_network(train.shape, len(train.classes))
        backbone = network.backbone
        source = pretrained.load_pretrained_weights(backbone, self.backbone, self.pretrained)
        if source["sha256"]:
            learning_rate = trainer.learning_rate * schedule.pretrained_lr_factor
            trainer = replace(trainer, learning_rate=learning_rate)
        weights = compute_balanced_weights(train) if self.balanced else None
        loader = BatchLoader(train, self.channels, self.hardware_, weights)
        validation_loader = self._make_loader(validation, self.channels)
        mirrored, by_age = trainer.augmentation.flip, self.head == "gated"
        backbone.fit_input_layers(loader, focus=self.focus, mirrored=mirrored, by_age=by_age)
        cells = self._run_on_loader(validation_loader).cells
        consistency = compute_mean_localization_consistency(cells, self.boxes_)
        self.metadata_["localization_untrained"] = np.array(consistency)

        def validate_network() -> dict[str, float]:
            probabilities = self._run_on_loader(validation_loader).probabilities
            return compute_validation_scores(validation, np.log(probabilities))

        pretraining = training.build_pretraining_stage(network, schedule, trainer)
        classification = training.build_classification_stage(network, schedule, trainer)
        stages = [pretraining, replace(classification, validate=validate_network)]
        result = run_stages(network, stages, loader, context)

        if context.skip_training:
            network.sheet.detect_all_prototypes()
        inference = self._run_on_loader(loader)
        self._zero_head_weights(np.flatnonzero(~inference.presence.any(axis=0)))
        self.gallery_ = build_gallery(self._head_weights, inference, self.boxes_, train, source)
        self.metadata_["validation_points"] = self._run_on_loader(validation_loader).points
        skipped_epoch_count = schedule.pretraining_epochs + schedule.get_frozen_epoch_count(trainer)
        return result.compute_speed_metrics(skipped_epoch_count)

    def _build_network(self, shape: tuple[int, ...], class_count: int) -> PrototypeNetwork:
        spacing, channel_count = self.metadata_["spacing"].tolist(), len(self.channels)
        if self.backbone == "small":
            backbone = build_small_backbone(
                channel_count, shape, spacing, self.prototypes, z_score=self.z_score
            )
        else:
            backbone = pretrained.BACKBONE_BUILDERS[self.backbone](channel_count, shape)
        box_size_mm = self.box or DEFAULT_BOX_SIZE_MM[self.backbone]
        box_shape = [max(round(box_size_mm / size), 1) for size in spacing]
        lattice = (backbone.origin, backbone.stride) if self.backbone == "small" else None
        self.boxes_ = BoxGrid(shape, backbone.grid, box_shape, lattice)
        is_gated = self.head == "gated"
        return PrototypeNetwork(
            backbone, class_count, self._initial_ages, gated=is_gated, gate_width=self.gate_width
        )

    def _export_metadata(self) -> dict[str, NDArray]:
        arrays = {_METADATA_PREFIX + name: array for name, array in self.metadata_.items()}
        return self.gallery_.to_arrays() | arrays

    def _restore_metadata(self, arrays: Mapping[str, NDArray]) -> tuple[Sequence[int], int]:
        if (gallery := Gallery.from_arrays(arrays)) is None:
            raise KeyError("gallery/text")
        self.gallery_, self._initial_ages = gallery, torch.zeros(self.age_prototypes)
        keys = [key for key in arrays if key.startswith(_METADATA_PREFIX)]
        self.metadata_ = {key.removeprefix(_METADATA_PREFIX): arrays[key] for key in keys}
        return self.metadata_["shape"].tolist(), len(arrays["sheet.weights"])

    def _run_on_loader(self, loader: BatchLoader) -> InferenceResult:
        return self.network_.run_inference(loader.iterate_batches(INFERENCE_BATCH_SIZE))

    def _zero_head_weights(self, prototype_indices: NDArray[np.int64]) -> None:
        self.network_.sheet.weights.data[:, torch.from_numpy(prototype_indices)] = 0
