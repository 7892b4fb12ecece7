"""Run the ClinicaDL baseline of the `peer` benchmark.

Usage: `in_clinicadl.py MODEL EPOCHS DEVICE`, in the directory that `peer.py` prepares. It runs
under an interpreter that has ClinicaDL 2, and does not import adx.
"""

import sys
from typing import Any

import pandas as pd
import torch
from clinicadl.callbacks import ModelCheckpointCallback
from clinicadl.data.dataloader import DataLoader
from clinicadl.data.datasets import BidsDataset
from clinicadl.io.bids import BidsFileType
from clinicadl.metrics.config import LossMetricConfig, ROCAUCMetricConfig
from clinicadl.models import SupervisedModel
from clinicadl.optim import OptimizationConfig
from clinicadl.optim.optimizers.config import AdamConfig
from clinicadl.split import Split
from clinicadl.train import ComputationalConfig, Trainer
from clinicadl.transforms import TransformsHandler
from clinicadl.transforms.config import RescaleIntensityConfig
from plain import Graz
from torch import Tensor, nn

BATCH_SIZE = 8


class Classifier(nn.Module):
    """The Graz classifier with one log-odds output, as ClinicaDL's binary metrics require."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.graz = Graz(shape, 2)

    def forward(self, images: Tensor) -> Tensor:
        return self.graz.compute_activations(images)[-1].diff(dim=1)


class RelevanceGuidedModel(SupervisedModel):
    """A supervised model that trains on the relevance-guided Graz+ loss."""

    def forward_step(self, batch: Any) -> Tensor:
        images, masks = (batch.get_field(name, dtype=torch.float32) for name in ("image", "brain"))
        return self.network.graz(images, masks, batch.get_field("label", dtype=torch.int64))


def main(model: str, epochs: str, device: str) -> None:
    """Train and test on each fold of `run/splits.csv`.

    Args:
        model: "graz", or "cnn" for the same network without relevance guidance.
        epochs: The epoch count, as a command-line string.
        device: "cpu" or "cuda".
    """
    column_names = {"subject": "participant_id", "session": "session_id"}
    table, splits = (
        pd.read_csv(name).rename(columns=column_names)
        for name in ("bids/scans.csv", "run/splits.csv")
    )
    table["label"] = (table.diagnosis == "AD").astype(float)
    dataset = BidsDataset(
        "bids",
        BidsFileType(data_type="anat", suffix="T1w"),
        table,
        TransformsHandler(image_transforms=[RescaleIntensityConfig(percentiles=(0, 99))]),
        columns=["label"],
        masks={"brain": BidsFileType(data_type="anat", suffix="mask")} if model == "graz" else None,
    ).to_tensors("scaled", save_transforms=True)

    model_class = RelevanceGuidedModel if model == "graz" else SupervisedModel
    network = Classifier(dataset[0].spatial_shape)
    native_bf16 = device == "cuda" or torch.cpu._is_avx512_bf16_supported()
    hardware = ComputationalConfig(gpu=device == "cuda", amp=native_bf16, seed=0)
    for fold, rows in splits.groupby("fold"):
        partitions = {role: dataset.subset(subjects) for role, subjects in rows.groupby("role")}
        split = Split(int(fold), partitions["train"], partitions["validation"])
        split.build_train_loader(batch_size=BATCH_SIZE, drop_last=True)
        split.build_val_loader(batch_size=BATCH_SIZE)
        # One MAPS per fold: a MAPS rejects test subjects that any of its splits trained on.
        trainer = Trainer(
            f"maps{fold}",
            model_class(network, nn.BCEWithLogitsLoss(), AdamConfig(lr=1e-4)),
            {"loss": LossMetricConfig(), "auc": ROCAUCMetricConfig()},
            OptimizationConfig(num_epochs=int(epochs)),
            [ModelCheckpointCallback(metric="loss")],
        )
        trainer.train(split, hardware)
        test_loader = DataLoader(partitions["test"], batch_size=BATCH_SIZE, shuffle=False)
        trainer.test(f"split-{fold}_best-loss", "test", None, test_loader, hardware)


if __name__ == "__main__":
    main(*sys.argv[1:])
