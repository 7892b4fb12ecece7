"""Tests of the training loop with PIMPNet's stages. They need only torch, numpy and pytest."""

import copy
import itertools
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

import adx.training
from adx.methods.pimpnet import backbones, training
from adx.methods.pimpnet.network import PrototypeNetwork
from adx.training.config import AugmentationConfig, TrainerConfig
from adx.training.device import disable_tf32, select_hardware
from adx.training.loader import BatchLoader
from adx.training.loop import make_cosine_schedule, train_stage
from scripts.benchmark.generated_scans import generate_scans
from tests.support.devices import parametrize_device
from tests.support.gradients import (
    MAX_BF16_GRADIENT_ERROR,
    Bf16ConvolutionChecker,
    BranchDecisions,
    compute_flat_gradient,
    compute_relative_error,
)

AUGMENTATION = AugmentationConfig(
    flip=True, shift=1, rotation=5, zoom=0.05, jitter=1, gamma=1.1, noise=0.01
)
TRAINER = TrainerConfig(
    name="test", epochs=12, batch_size=8, learning_rate=0.005, augmentation=AUGMENTATION
)
SCHEDULE = training.PimpNetSchedule(
    pretraining_epochs=1, frozen_epochs=1, alignment_loss_weight=0.1, tanh_loss_weight=0.1
)
SCANS = generate_scans(32, (14, 17, 12), spacing=4)
SMALL_BACKBONE_SHAPES = [(30, 34, 28), (44, 5, 44), (33, 1, 31), (37, 41, 2)]

parametrize_backbone = pytest.mark.parametrize(
    ("backbone_name", "shape"),
    [
        *itertools.product(["small"], SMALL_BACKBONE_SHAPES),
        *(
            pytest.param("resnet18", shape, marks=pytest.mark.integration)
            for shape in [(34, 30, 12), (41, 3, 21), (33, 35, 1)]
        ),
    ],
    ids=str,
)


def build_network(hardware, scans=SCANS, backbone_name="small"):
    """Return a network with fitted input layers, and the loader of `scans`."""
    with hardware.seed_rng(0):
        if backbone_name == "small":
            backbone = backbones.build_small_backbone(1, scans.shape, scans.spacing, 8)
        else:
            backbone = backbones.build_resnet18(1, scans.shape)
        network = hardware.move_network(PrototypeNetwork(backbone, 2, torch.tensor([70.0, 80.0])))
    loader = BatchLoader(scans, ["image"], hardware)
    backbone.fit_input_layers(loader)
    return network, loader


def iterate_epochs(build_stage, network, loader, **callbacks):
    stage = build_stage(network, SCHEDULE, TRAINER)
    return train_stage(network, stage, loader, TRAINER, np.random.default_rng(0), **callbacks)


def find_modules_updated_by_next_epoch(network, epochs):
    before = copy.deepcopy(network)
    next(epochs)
    pairs = zip(before.named_parameters(), network.parameters(), strict=True)
    return {name.split(".")[0] for (name, old), new in pairs if not torch.equal(old, new)}


def predict_after_training(device):
    network, loader = build_network(select_hardware(device))
    with loader.hardware.seed_rng(1):
        list(iterate_epochs(training.build_classification_stage, network, loader))
    return network.run_inference(loader.iterate_batches(8)).probabilities[:, 1]


def compute_pretraining_gradient(network, loader, memory_format=torch.channels_last_3d):
    """Return the loss of the first four scans, and its gradient for the backbone."""
    batch = loader.load_batch(np.arange(4))
    views = network.normalize_volumes(torch.cat([batch.volumes, batch.volumes**1.1]))
    views = views.clone(memory_format=memory_format)
    stage = training.build_pretraining_stage(network, SCHEDULE, TRAINER)
    with loader.hardware.autocast():
        loss = stage.compute_losses(replace(batch, volumes=views), 0)["loss"]
    return loss.item(), compute_flat_gradient(loss, network.backbone)


def skip_emulated_resnet(backbone_name, device):
    if backbone_name == "resnet18" and not select_hardware(device).bf16:
        pytest.skip("emulated bf16 is too slow for the ResNet")


@parametrize_device
def test_training_separates_classes(device):
    probabilities = predict_after_training(device)
    assert probabilities[SCANS.labels == 1].min() > probabilities[SCANS.labels == 0].max()


@pytest.mark.integration
@parametrize_device
def test_training_is_deterministic(device):
    assert np.array_equal(predict_after_training(device), predict_after_training(device))


@parametrize_device
def test_pretraining_updates_only_backbone(device):
    network, loader = build_network(select_hardware(device))
    epochs = iterate_epochs(training.build_pretraining_stage, network, loader)
    assert find_modules_updated_by_next_epoch(network, epochs) == {"backbone"}


@parametrize_device
def test_classification_updates_backbone_only_after_frozen_epochs(device):
    network, loader = build_network(select_hardware(device))
    epochs = iterate_epochs(training.build_classification_stage, network, loader)
    assert find_modules_updated_by_next_epoch(network, epochs) == {"sheet"}
    assert find_modules_updated_by_next_epoch(network, epochs) == {"backbone", "sheet"}


@parametrize_device
def test_head_weights_stay_non_negative(device):
    network, loader = build_network(select_hardware(device))
    network.sheet.weights.data[:, :4] = 0.0005
    minima = []

    def record_minimum(elapsed_epochs):
        minima.append(network.sheet.weights.min().item())

    build_stage = training.build_classification_stage
    list(itertools.islice(iterate_epochs(build_stage, network, loader, on_step=record_minimum), 2))
    assert min(minima) == 0


@parametrize_device
@parametrize_backbone
@pytest.mark.parametrize(
    ("precision", "loss_tolerance", "gradient_tolerance"),
    [("fp32", 1e-5, 0.03), ("bf16", 0.02, 0.45)],
)
@disable_tf32()
def test_channels_last_gradient_matches_contiguous_fp32(
    device, backbone_name, shape, precision, loss_tolerance, gradient_tolerance
):
    if precision == "bf16":
        skip_emulated_resnet(backbone_name, device)
    scans = generate_scans(4, shape)
    network, loader = build_network(select_hardware(device, precision), scans, backbone_name)
    reference = copy.deepcopy(network).cpu()
    for parameter in reference.parameters():
        parameter.data = parameter.data.contiguous()
    reference_loader = BatchLoader(scans, ["image"], select_hardware("cpu", "fp32"))

    loss, gradient = compute_pretraining_gradient(network, loader)
    expected_loss, expected = compute_pretraining_gradient(
        reference, reference_loader, torch.contiguous_format
    )

    assert loss == pytest.approx(expected_loss, rel=loss_tolerance)
    # In bf16, rounding changes the cell of a prototype's maximum. The next tests have tight bounds.
    assert compute_relative_error(gradient, expected) < gradient_tolerance
    assert gradient.norm() / expected.norm() == pytest.approx(1, abs=0.1)


@parametrize_device
@pytest.mark.parametrize("shape", SMALL_BACKBONE_SHAPES, ids=str)
@disable_tf32()
def test_bf16_gradient_matches_fp32_with_same_branch_decisions(device, shape):
    scans, decisions = generate_scans(4, shape), BranchDecisions()
    network, loader = build_network(select_hardware(device, "bf16"), scans)
    reference_loader = BatchLoader(scans, ["image"], select_hardware(device, "fp32"))

    with decisions.record_branches():
        _, gradient = compute_pretraining_gradient(network, loader)
    with decisions.replay_branches():
        _, expected = compute_pretraining_gradient(network, reference_loader)

    assert compute_relative_error(gradient, expected) < MAX_BF16_GRADIENT_ERROR


@parametrize_device
@parametrize_backbone
def test_bf16_convolutions_match_float64(device, backbone_name, shape):
    skip_emulated_resnet(backbone_name, device)
    hardware, scans = select_hardware(device, "bf16"), generate_scans(4, shape)
    network, loader = build_network(hardware, scans, backbone_name)
    with Bf16ConvolutionChecker() as checker:
        compute_pretraining_gradient(network, loader)
    checker.assert_within_rounding_error()


def test_cosine_schedule_matches_torch_warm_restarts():
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.05)
    reference = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 10, eta_min=0.001)
    schedule = make_cosine_schedule(0.05, 0.001, 10)
    for epoch in np.arange(0, 25, 0.25):
        reference.step(epoch)
        assert schedule(epoch) == pytest.approx(reference.get_last_lr()[0])


def test_cosine_schedule_rises_linearly_during_warmup():
    schedule = make_cosine_schedule(1, 0, 10, warmup=0.2)
    assert [schedule(epoch) for epoch in (0, 1, 2, 6)] == pytest.approx([0, 0.5, 1, 0.5])


@pytest.mark.parametrize("name", adx.training.__all__)
def test_package_exports_public_name(name):
    assert getattr(adx.training, name).__name__ == name


@pytest.mark.parametrize(
    ("modules", "blocked_libraries"),
    [
        ("adx.training.config", "torch"),
        pytest.param(
            "adx.methods.pimpnet.training, adx.methods.graz.training, "
            "scripts.benchmark.generated_scans",
            "hydra mlflow monai nibabel pandas pydantic rich safetensors scipy sklearn",
            marks=pytest.mark.integration,
        ),
    ],
    ids=["config", "stages"],
)
def test_modules_import_without_other_libraries(modules, blocked_libraries):
    code = f"import sys; sys.modules.update(dict.fromkeys({blocked_libraries.split()}))"
    assert subprocess.run([sys.executable, "-c", f"{code}; import {modules}"]).returncode == 0
