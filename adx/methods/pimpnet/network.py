"""PIMPNet's network, and its inference from volumes and ages to prototype presence and points."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from adx.methods.pimpnet.backbones import Backbone
from adx.methods.pimpnet.head import GatedScoringHead, ScoringHead, compute_logits
from adx.training.device import disable_tf32
from adx.training.loader import Batch


@dataclass(frozen=True)
class InferenceResult:
    """The network's outputs for a set of scans. The M image prototypes precede the age prototypes.

    Attributes:
        presence: Shape (scans, prototypes).
        cells: Flat index of each image prototype's maximum cell, shape (scans, M).
        points: Shape (scans, classes, prototypes).
    """

    presence: NDArray[np.float64]
    cells: NDArray[np.int64]
    points: NDArray[np.float64]

    @property
    def scores(self) -> NDArray[np.float64]:
        """The sum of the points, shape (scans, classes)."""
        return self.points.sum(axis=2)

    @property
    def image_scores(self) -> NDArray[np.float64]:
        """The sum of the image prototypes' points, shape (scans, classes)."""
        return self.points[:, :, : self.cells.shape[1]].sum(axis=2)

    @property
    def probabilities(self) -> NDArray[np.float64]:
        """The raw probabilities, shape (scans, classes)."""
        return compute_logits(torch.from_numpy(self.scores)).softmax(dim=1).numpy()

    @property
    def abstained(self) -> NDArray[np.bool_]:
        """Whether the image prototypes score no points or the top scores tie, shape (scans,)."""
        sorted_scores = np.sort(self.scores, axis=1)
        return ~self.image_scores.any(axis=1) | (sorted_scores[:, -1] == sorted_scores[:, -2])


class PrototypeNetwork(nn.Module):
    """A backbone and a scoring sheet.

    Args:
        backbone: Has one output channel per image prototype.
        class_count: Number of classes.
        ages: The initial age prototypes in years, shape (age prototypes,).
        gated: Age scales the image prototypes' points, and adds no points.
        gate_width: As for `GatedScoringHead`.
    """

    def __init__(
        self,
        backbone: Backbone,
        class_count: int,
        ages: Tensor,
        *,
        gated: bool = False,
        gate_width: float | None = None,
    ) -> None:
        super().__init__()
        self.backbone = backbone
        head_class = partial(GatedScoringHead, width=gate_width) if gated else ScoringHead
        self.sheet = head_class(class_count, backbone.width, ages)

    def forward(self, volumes: Tensor) -> Tensor:
        """Map (B, C, X, Y, Z) volumes to an fp32 softmax over prototypes, shape (B, cells, M)."""
        return self.compute_maps(self.normalize_volumes(volumes))

    def normalize_volumes(self, volumes: Tensor) -> Tensor:
        """Apply the layers that precede the augmentation to (B, C, X, Y, Z) volumes."""
        return self.backbone.apply_layers(volumes, stop=self.backbone.input_layer_count)

    def compute_maps(self, inputs: Tensor) -> Tensor:
        """Map the result of `normalize_volumes` to the result of `forward`."""
        features = self.backbone.apply_layers(inputs, start=self.backbone.input_layer_count)
        return features.movedim(1, -1).flatten(1, 3).float().softmax(dim=-1)

    @torch.no_grad()
    @disable_tf32()
    def run_inference(self, batches: Iterable[Batch]) -> InferenceResult:
        """Run the network in fp32, so that a saved model gives the same result on any machine."""
        self.eval()
        presence, cells, ages = [], [], []
        for batch in batches:
            maxima, cell_indices = self(batch.volumes).max(dim=1)
            presence.append(self.sheet.compute_presence(maxima, batch.ages))
            cells.append(cell_indices)
            ages.append(batch.ages)
        all_presence = torch.cat(presence).double()
        points = self.sheet.compute_points(all_presence, torch.cat(ages))
        outputs = (all_presence, torch.cat(cells), points)
        return InferenceResult(*(output.numpy(force=True) for output in outputs))
