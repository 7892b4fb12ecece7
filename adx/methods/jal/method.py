"""`model=jal`: a CNN on MRI and optionally CT, with a Jacobian-weighted gradient penalty."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from adx.constraints import Bounds, NonNegativeFloat, PositiveFloat, PositiveInt
from adx.errors import InputError
from adx.methods.epoch_selection import compute_selection_score, compute_validation_scores
from adx.methods.jal import training
from adx.methods.jal.adasyn import InterpolatedSamples, oversample_adasyn
from adx.methods.jal.explain import Explainer
from adx.methods.jal.inference import compute_contributions, predict_probabilities
from adx.methods.jal.loader import MultimodalLoader, OversampledLoader, get_jacobian_name, has_ct
from adx.methods.jal.network import Fusion, JalNetwork
from adx.methods.protocol import Context, Explanation, Need, Prediction
from adx.methods.torch_method import TorchMethod
from adx.scans import Scans, Volume, compute_balanced_weights
from adx.training.loader import BatchLoader
from adx.training.stages import run_stages

ADASYN_POOL_SIZE = 4
"""ADASYN measures distances between images after average pooling by this many voxels per axis."""
LOG_EPSILON = 1e-12


@dataclass(kw_only=True)
class Jal(TorchMethod[JalNetwork]):
    """A lightweight CNN whose input gradients are penalized according to each scan's Jacobian.

    Attributes:
        name: The name in run directories and result tables.
        fusion: Only the `mri`, MRI and CT as channels (`early`), or one branch for each (`late`).
        preset: The formula that maps the Jacobian to the voxel weights of the penalty.
        penalty: Weight of the penalty; with 0 the loss is the cross-entropy.
        threshold: A voxel counts as changed if |ln J| exceeds this.
        mri: The MRI input: the T1 `image`, its gray matter map (`grey`), or `both`.
        deviation: Use each image's standardized difference from the mean training scan as input.
        z_score: That difference is a voxel-wise z-score against the training controls.
        tail_threshold: Also read the part of the difference beyond this magnitude, unless None.
        focus: Exponent of the class-contrast weighting of that difference.
        smoothing: Standard deviation in mm of a Gaussian blur before the first convolution.
        dropout: Dropout probability in each block.
        balance: Balance the classes by `adasyn` oversampling, or by loss `weights`.
        neighbours: Number of nearest neighbors for ADASYN.
        selection: Select the epoch by validation `balanced_accuracy` or `loss`, or the `last`.
        constant_rate: Use one constant learning rate, with no cosine decay or lower head rate.
        start: The initialization. `plain` has a zero head and kernels close to the identity.
        maps: The `gradient` magnitude, or signed `contributions` to the evidence for disease.
    """

    STORED_KEY_PARTS: ClassVar = {
        "branches_by_name.": "named.",
        "input_layer.mean": "intake.typical",
        "input_layer.gain": "intake.gain",
    }

    name: str
    fusion: Fusion
    preset: training.PenaltyPreset
    penalty: NonNegativeFloat
    threshold: PositiveFloat
    mri: Literal["image", "grey", "both"]
    deviation: bool
    z_score: bool
    tail_threshold: PositiveFloat | None
    focus: NonNegativeFloat
    smoothing: NonNegativeFloat
    dropout: Annotated[float, Bounds(ge=0, le=0.9)]
    balance: Literal["adasyn", "weights"]
    neighbours: PositiveInt
    selection: Literal["balanced_accuracy", "loss", "last"]
    constant_rate: bool
    start: Literal["random", "plain"]
    maps: Literal["gradient", "contributions"]

    @property
    def needs(self) -> frozenset[Need]:
        """The input volumes with their Jacobians, the T1 image and the brain mask."""
        return frozenset({"image", "mask", *self._training_volumes})

    @property
    def _mri_volumes(self) -> list[Volume]:
        return ["image", "grey"] if self.mri == "both" else [self.mri]

    @property
    def _input_volumes(self) -> list[Volume]:
        return self._mri_volumes if self.fusion == "mri" else [*self._mri_volumes, "ct"]

    @property
    def _training_volumes(self) -> list[Volume]:
        return [*self._input_volumes, *map(get_jacobian_name, self._input_volumes)]

    def predict(self, scans: Scans) -> Prediction:
        """Return the raw class probabilities. The scans need no Jacobian."""
        loader = self._make_loader(scans, self._input_volumes)
        return Prediction(predict_probabilities(self.network_, loader))

    def explain(self, scans: Scans) -> Explanation:
        """Return the gradient maps and their agreement with the Jacobians."""
        loader, evidence = self._make_loader(scans, self._input_volumes), None
        if self.maps == "contributions":
            mean_image = self.hardware_.copy_to_device(self.mean_image_)
            evidence = partial(compute_contributions, self.network_, loader, mean_image=mean_image)
        return Explainer(self.network_, loader, self.threshold, evidence).build_explanation()

    def _train_network(
        self, train: Scans, validation: Scans, context: Context
    ) -> Mapping[str, float]:
        trainer, mirrored = context.trainer, context.trainer.augmentation.flip
        self.mean_image_ = self._compute_mean_image(train, mirrored=mirrored)
        self.spacing_ = np.array(train.spacing)
        network = self._init_network(train.shape, len(train.classes))
        loader = self._make_loader(train, self._training_volumes)
        if self.deviation:
            self._fit_input_layers(train, mirrored=mirrored)
        if self.start == "plain":
            for branch in network.branches:
                branch.init_identity_kernels()
        validation_loader = self._make_loader(validation, self._input_volumes)

        def validate_network() -> dict[str, float]:
            probabilities = predict_probabilities(network, validation_loader)
            return compute_validation_scores(validation, np.log(probabilities + LOG_EPSILON))

        def compute_selection_key(epoch: int, scores: Mapping[str, float]) -> list[float]:
            return [compute_selection_score(self.selection, epoch, scores)]

        scale = training.compute_grid_scale(train.shape, train.spacing, standardized=self.deviation)
        penalty = training.GradientPenalty(self.preset, self.penalty, self.threshold, scale)
        stage = training.build_training_stage(
            network, trainer, penalty, constant_rate=self.constant_rate
        )
        stage = replace(stage, validate=validate_network, selection_key=compute_selection_key)
        result = run_stages(network, [stage], self._balance_classes(loader, context.seed), context)
        return {"selection/epoch": result.selected_epoch, **result.compute_speed_metrics()}

    def _build_network(self, shape: tuple[int, ...], class_count: int) -> JalNetwork:
        blur_sigmas = (self.smoothing / self.spacing_).tolist()
        tail_threshold = self.tail_threshold if self.deviation else None
        return JalNetwork(
            shape,
            class_count,
            self.fusion,
            self.dropout,
            blur_sigmas,
            tail_threshold,
            len(self._mri_volumes),
        )

    def _export_metadata(self) -> dict[str, NDArray]:
        return {"typical": self.mean_image_, "spacing": self.spacing_}

    def _restore_metadata(self, arrays: Mapping[str, NDArray]) -> tuple[Sequence[int], int]:
        self.mean_image_, self.spacing_ = arrays["typical"], arrays["spacing"]
        return self.mean_image_.shape[1:], len(arrays["named.main.head.bias"])

    def _make_loader(self, scans: Scans, channels: Sequence[Volume]) -> MultimodalLoader:
        self._check_grid_shape(scans)
        return MultimodalLoader(scans, channels, self.hardware_, self.mean_image_[-1])

    def _compute_mean_image(self, train: Scans, *, mirrored: bool) -> NDArray[np.float32]:
        """Return each channel's mean over the scans that have it, shape (channels, X, Y, Z).

        With z-scores it is the mean of the controls, at which the network's input is 0.
        """

        def compute_mean(scans: Scans, name: Volume) -> NDArray[np.float32]:
            return (scans[scans.labels == 0] if self.deviation and self.z_score else scans).mean(
                name
            )

        means = [compute_mean(train, name) for name in self._mri_volumes]
        if self.fusion != "mri":
            scans_with_ct = train[has_ct(train)]
            for label, name in enumerate(train.classes):
                if label not in scans_with_ct.labels:
                    raise InputError(
                        f"model.fusion={self.fusion} needs CTs, and no {name} scan in a training "
                        "set has a usable one. See the warnings in qc.html, fill in the table's "
                        "ct column, raise data.ct_window for OASIS-3, "
                        "use data=phantom_ct for the phantom, or set model.fusion=mri."
                    )
            means.append(compute_mean(scans_with_ct, "ct"))
        mean_image = np.stack(means)
        return (mean_image + mean_image[:, ::-1]) / 2 if mirrored else mean_image

    def _fit_input_layers(self, train: Scans, *, mirrored: bool) -> None:
        network, means = self.network_, self.hardware_.copy_to_device(self.mean_image_)
        for branch, channels in zip(network.branches, network.branch_channels, strict=True):
            for index, name in enumerate(self._input_volumes[channels]):
                scans = train[has_ct(train)] if name == "ct" else train
                loader = BatchLoader(scans, [name], self.hardware_, scans.weights)
                layer, mean = branch.input_layer, means[channels][index]
                if self.z_score:
                    channel = slice(index, index + 1)
                    layer.fit_z_scores(
                        loader, focus=self.focus, mirrored=mirrored, channels=channel
                    )
                else:
                    layer.fit_channel(index, mean, loader, focus=self.focus, mirrored=mirrored)

    def _balance_classes(self, loader: MultimodalLoader, seed: int) -> OversampledLoader:
        train = loader.scans
        if self.balance == "weights":
            samples = InterpolatedSamples.from_scan_count(len(train))
            return OversampledLoader(loader, samples, compute_balanced_weights(train))
        window = [min(ADASYN_POOL_SIZE, size) for size in train.shape]
        pooled = [
            F.avg_pool3d(batch.volumes[:, : len(self._input_volumes)], window).flatten(1)
            for batch in loader.iterate_batches(1)
        ]
        features, rng = torch.cat(pooled).numpy(force=True), np.random.default_rng([seed, 1])
        samples = oversample_adasyn(features, train.labels, self.neighbours, rng)
        return OversampledLoader(loader, samples, np.ones(len(samples.fraction)))
