"""`model=class_contrast`: the networks' class-contrast weighting, summed with no network."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from adx.constraints import PositiveFloat
from adx.methods.baselines.logistic import LogisticBaseline
from adx.methods.protocol import Context, Exhibit, Explanation, Need
from adx.methods.weights import load_weights, save_weights
from adx.scans import Scans, Volume

INPUT_VOLUMES: tuple[Volume, ...] = ("image", "grey")


@dataclass(kw_only=True)
class ClassContrast(LogisticBaseline):
    """Logistic regression on one score: a scan's weighted deviation from the mean training scan.

    Attributes:
        name: The name in run directories and result tables.
        focus: Exponent of the between-class variance fraction that weights each voxel.
        mirrored: Average the class statistics over left and right.
    """

    name: str
    focus: PositiveFloat
    mirrored: bool

    needs = frozenset[Need]({*INPUT_VOLUMES, "mask"})

    def fit(self, train: Scans, validation: Scans, context: Context) -> Mapping[str, float]:
        # A Slurm job requests a GPU if its model's module imports torch, and this model needs none.
        import torch

        from adx.methods.input_layer import InputNormalization
        from adx.training.device import Hardware
        from adx.training.loader import BatchLoader

        layer = InputNormalization(len(INPUT_VOLUMES), train.shape)
        hardware = Hardware(torch.device("cpu"), bf16=False)
        loader = BatchLoader(train, INPUT_VOLUMES, hardware, train.weights)
        mask = torch.from_numpy(train.mean("mask"))
        layer.fit_in_mask(loader, mask, focus=self.focus, mirrored=self.mirrored)
        self.means_, self.weight_maps_ = layer.mean.numpy(), layer.gain.numpy()
        return super().fit(train, validation, context)

    def extract_features(self, scans: Scans) -> dict[str, NDArray[np.float64]]:
        maps = (self._compute_evidence(scans, index) for index in range(len(scans)))
        return {"contrast_score": np.array([values.sum(dtype=np.float64) for values in maps])}

    def explain(self, scans: Scans) -> Explanation:
        exhibit = Exhibit(
            "Class contrast",
            f"More gray matter is evidence for {scans.classes[0]} where blue, and against it where "
            "red. The background is the mean of the training scans.",
            self.means_[INPUT_VOLUMES.index("image")],
            overlay=self.weight_maps_[INPUT_VOLUMES.index("grey")],
        )
        return replace(
            super().explain(scans),
            exhibits=[exhibit],
            evidence=lambda index: self._compute_evidence(scans, index),
        )

    def save(self, directory: Path) -> None:
        arrays = {"means": self.means_, "weights": self.weight_maps_}
        save_weights(directory, {**arrays, "line": self.coefficients_})

    def load(self, directory: Path) -> None:
        arrays = load_weights(directory)
        self.means_, self.weight_maps_ = arrays["means"], arrays["weights"]
        self.coefficients_ = arrays["line"]

    def _compute_evidence(self, scans: Scans, index: int) -> NDArray[np.float32]:
        """Return each voxel's contribution to the score, shape (X, Y, Z)."""
        volumes = np.stack([scans.read(name, index) for name in INPUT_VOLUMES])
        return ((volumes - self.means_) * self.weight_maps_).sum(axis=0)
