"""`model=blackbox`: a standard CNN that is explained by post-hoc attribution maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from adx.constraints import NonNegativeFloat
from adx.methods.blackbox.attribution import AttributionKind, compute_attribution_map
from adx.methods.input_layer import InputNormalization
from adx.methods.protocol import Context, Explanation, Need, Prediction
from adx.methods.torch_method import TorchMethod
from adx.scans import Scans, Volume, compute_balanced_weights
from adx.training.device import disable_tf32
from adx.training.loader import Batch, BatchLoader
from adx.training.loop import Stage, make_lr_schedule
from adx.training.optimizer import ParameterGroup
from adx.training.stages import run_stages

LAYER_WIDTHS = (8, 16)
INFERENCE_BATCH_SIZE = 8
INPUT_VOLUMES: tuple[Volume, ...] = ("image", "grey")


@dataclass(kw_only=True)
class BlackBox(TorchMethod[nn.Sequential]):
    """MONAI's `Classifier` on the input of Graz+: the deviations from the mean training scan.

    Attributes:
        name: The name in run directories and result tables.
        focus: Exponent of the class-contrast weighting of the deviations.
        maps: The attribution method. `input`, `edges` and `random` are model-independent controls.
    """

    PRECISION = "fp32"
    CHANNELS_LAST = True

    name: str
    focus: NonNegativeFloat
    maps: AttributionKind

    needs = frozenset[Need]({*INPUT_VOLUMES, "mask"})

    @torch.no_grad()
    @disable_tf32()
    def predict(self, scans: Scans) -> Prediction:
        """Return the raw class probabilities."""
        self.network_.eval()
        batches = self._make_loader(scans, INPUT_VOLUMES).iterate_batches(INFERENCE_BATCH_SIZE)
        logits = torch.cat([self.network_(batch.volumes) for batch in batches])
        return Prediction(logits.double().softmax(dim=1).numpy(force=True))

    def explain(self, scans: Scans) -> Explanation:
        """Return the attribution maps, which are computed on demand."""
        loader = self._make_loader(scans, INPUT_VOLUMES)

        @disable_tf32()
        def compute_evidence(index: int) -> NDArray:
            input_layer, classifier = self.network_.eval()
            scan = input_layer(loader.load_batch(np.array([index])).volumes)
            image = scans.read("image", index)
            return compute_attribution_map(self.maps, classifier, scan, image, min(scans.spacing))

        return Explanation(evidence=compute_evidence)

    def _train_network(
        self, train: Scans, validation: Scans, context: Context
    ) -> Mapping[str, float]:
        trainer, network = context.trainer, self._init_network(train.shape, len(train.classes))
        loader = BatchLoader(train, INPUT_VOLUMES, self.hardware_, compute_balanced_weights(train))
        mask = self.hardware_.copy_to_device(train.mean("mask"))
        mirrored = trainer.augmentation.flip
        self.input_layer_.fit_in_mask(loader, mask, focus=self.focus, mirrored=mirrored)

        def compute_losses(batch: Batch, epoch: int) -> dict[str, Tensor]:
            losses = F.cross_entropy(network(batch.volumes), batch.labels, reduction="none")
            return {"loss": (batch.weights * losses).mean()}

        lr_schedule = make_lr_schedule(trainer)
        group = ParameterGroup(list(network.parameters()), lr_schedule, trainer.weight_decay)
        stage = Stage("train", trainer.epochs, [group], compute_losses)
        return run_stages(network, [stage], loader, context).compute_speed_metrics()

    def _build_network(self, shape: tuple[int, ...], class_count: int) -> nn.Sequential:
        from monai.networks.nets import Classifier

        self.input_layer_ = InputNormalization(len(INPUT_VOLUMES), shape, split_sign=True)
        input_shape = (self.input_layer_.output_channel_count, *shape)
        strides = [2] * len(LAYER_WIDTHS)
        classifier = Classifier(input_shape, class_count, LAYER_WIDTHS, strides, 3, 0, norm="batch")
        return nn.Sequential(self.input_layer_, classifier)

    def _restore_metadata(self, arrays: Mapping[str, NDArray]) -> tuple[Sequence[int], int]:
        return arrays["0.mean"].shape[1:], len(arrays["1.final.1.bias"])
