"""Tests of the Graz+ training step on each device. They need only torch, numpy and pytest."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from adx.methods.graz.inference import get_micro_batch_size, run_inference
from adx.methods.graz.network import GrazNetwork
from adx.methods.graz.training import build_training_stage, compute_losses
from adx.training.config import AugmentationConfig, TrainerConfig
from adx.training.device import Hardware, disable_tf32, select_hardware
from adx.training.loader import Batch, BatchLoader
from adx.training.loop import train_stage
from scripts.benchmark.generated_scans import generate_scans
from tests.support.devices import parametrize_device
from tests.support.gradients import (
    MAX_BF16_GRADIENT_ERROR,
    Bf16ConvolutionChecker,
    BranchDecisions,
    compute_flat_gradient,
    compute_relative_error,
)
from tests.support.graz_reference import (
    compute_reference_relevance,
    make_random_input,
    make_random_network,
)

SCANS = generate_scans(16, (14, 17, 12))
TRAINER = TrainerConfig(name="test", epochs=10, batch_size=8, learning_rate=0.003)

parametrize_grid = pytest.mark.parametrize(
    "shape",
    [
        pytest.param((32, 34, 30), marks=pytest.mark.integration),
        (44, 3, 44),
        (33, 1, 31),
        (37, 41, 2),
    ],
    ids=str,
)


def make_batch(images, masks, hardware):
    ones, labels = torch.ones(len(images)), torch.arange(len(images)) % 2
    columns = (torch.cat([images, masks], dim=1).float(), ones, labels, ones)
    return Batch(*map(hardware.copy_to_device, columns))


def build_training(hardware, trainer=TRAINER, guidance=1.0):
    """Return a new network, its training stage, and a loader with unequal scan weights."""
    with hardware.seed_rng(0):
        network = GrazNetwork(SCANS.shape, 2).to(hardware.device)
    stage = build_training_stage(network, trainer, hardware, guidance=guidance, constant_rate=True)
    loader = BatchLoader(SCANS, ["image", "guide"], hardware, np.linspace(1, 2, len(SCANS)))
    return network, stage, loader


@parametrize_device
@parametrize_grid
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.2)])
@disable_tf32()
def test_gradient_matches_float64_reference(device, precision, tolerance, shape):
    hardware = select_hardware(device, precision)
    reference, (images, masks) = make_random_network(shape), make_random_input(shape)
    masks[:] = torch.arange(shape[0]).view(-1, 1, 1) > shape[0] // 4
    batch = make_batch(images, masks, hardware)
    logits, maps = compute_reference_relevance(reference, images)
    expected_losses = {
        "classification": F.cross_entropy(logits, batch.labels.cpu()),
        "in_mask": (maps * masks).sum() / len(images),
    }

    network = copy.deepcopy(reference).float().to(hardware.device)
    with hardware.autocast():
        losses = compute_losses(network, batch, 1.0)

    for name, expected_loss in expected_losses.items():
        assert losses[name].item() == pytest.approx(expected_loss.item(), rel=tolerance / 10)
        expected = compute_flat_gradient(expected_loss, reference)
        error = compute_relative_error(compute_flat_gradient(losses[name], network), expected)
        assert error < tolerance  # In bf16, rounding flips ReLUs. The next tests have tight bounds.


@parametrize_device
@parametrize_grid
@pytest.mark.parametrize("term", ["classification", "in_mask"])
def test_bf16_gradient_matches_float64_with_same_branch_decisions(device, shape, term, monkeypatch):
    monkeypatch.setattr("adx.methods.graz.network.should_use_space_to_depth", lambda features: True)
    hardware, decisions = select_hardware(device, "bf16"), BranchDecisions()
    reference, (images, masks) = make_random_network(shape).to(device), make_random_input(shape)
    masks[:] = torch.arange(shape[0]).view(-1, 1, 1) > shape[0] // 4
    network, batch = copy.deepcopy(reference).float(), make_batch(images, masks, hardware)

    with decisions.record_branches(), hardware.autocast():
        loss = compute_losses(network, batch, 1.0)[term]
    with decisions.replay_branches():
        expected_loss = compute_losses(reference, replace(batch, volumes=batch.volumes.double()), 1)

    expected = compute_flat_gradient(expected_loss[term], reference)
    error = compute_relative_error(compute_flat_gradient(loss, network), expected)
    # The relevance gradient is a difference of similar terms, which amplifies rounding errors.
    assert error < MAX_BF16_GRADIENT_ERROR * (2 if term == "in_mask" else 1)


@parametrize_device
@parametrize_grid
@pytest.mark.parametrize("guidance", [0, 1])
def test_bf16_convolutions_match_float64(device, shape, guidance):
    hardware = select_hardware(device, "bf16")
    network = make_random_network(shape).float().to(device)
    batch = make_batch(*make_random_input(shape), hardware)
    with Bf16ConvolutionChecker() as checker:
        with hardware.autocast():
            loss = compute_losses(network, batch, guidance)["loss"]
        loss.backward()
    checker.assert_within_rounding_error()


@parametrize_device
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("scale", "dead_layer_index"),
    [(scale, None) for scale in (0, 1e-42, 1e-38, 1e-20, 1e-18, 1e6)]
    + [(1, index) for index in (0, 3, 8, 9)],
)
def test_degenerate_activations_give_finite_results(device, precision, scale, dead_layer_index):
    hardware, shape = select_hardware(device, precision), (6, 5, 7)
    network, (images, masks) = make_random_network(shape).float(), make_random_input(shape)
    for index, layer in enumerate(network.to(hardware.device).list_layers()):
        layer.bias.data.zero_()
        if index == dead_layer_index:
            layer.weight.data.clamp_(max=0)
    batch = make_batch(scale * images, masks, hardware)
    with hardware.autocast():
        loss = compute_losses(network, batch, 1.0)["loss"]
    maps = network.compute_relevance(batch.volumes[:, :1])
    assert loss.isfinite() and maps.isfinite().all()
    assert compute_flat_gradient(loss, network).isfinite().all()
    if scale == 0 or dead_layer_index is not None:
        assert not maps.any()


@pytest.mark.integration
@parametrize_device
def test_guidance_increases_relevance_in_guide(device):
    def measure_relevance_in_guide(guidance):
        network, stage, loader = build_training(select_hardware(device), guidance=guidance)
        list(train_stage(network, stage, loader, TRAINER, np.random.default_rng(0)))
        return run_inference(network, loader).relevance_in_mask.mean()

    assert measure_relevance_in_guide(1.0) > measure_relevance_in_guide(0.0) + 0.1


@pytest.mark.integration
@parametrize_device
@pytest.mark.parametrize("guidance", [0.0, 1.0])
def test_biases_stay_non_positive(device, guidance):
    network, stage, loader = build_training(select_hardware(device), guidance=guidance)
    biases = []

    def record_biases(elapsed_epochs):
        biases.append(torch.cat([layer.bias.detach() for layer in network.list_layers()]))

    list(train_stage(network, stage, loader, TRAINER, np.random.default_rng(0), record_biases))
    assert torch.stack(biases).max() == 0 > biases[-1].min()


def test_uneven_micro_batches_match_whole_batch():
    augmentation = AugmentationConfig(flip=True, shift=1, noise=0.1)
    trainer = replace(TRAINER, epochs=1, batch_size=16, augmentation=augmentation)

    def run_step(micro_batch_size):
        hardware, gradients = select_hardware("cpu", "fp32"), []
        network, stage, loader = build_training(hardware, trainer)
        network.list_layers()[0].weight.register_post_accumulate_grad_hook(
            lambda weight: gradients.append(weight.grad.clone())
        )
        stage = replace(stage, micro_batch_size=micro_batch_size)
        with hardware.seed_rng(0):
            (epoch,) = train_stage(network, stage, loader, trainer, np.random.default_rng(0))
        return gradients, epoch.losses

    gradients, losses = run_step(3)
    (expected_gradient,), expected_losses = run_step(None)
    assert len(gradients) == 6
    torch.testing.assert_close(gradients[-1], expected_gradient, rtol=1e-4, atol=1e-6)
    assert losses == pytest.approx(expected_losses, abs=1e-5)


def test_cpu_micro_batch_size_decreases_with_grid_size():
    hardware = Hardware(torch.device("cpu"), bf16=False)
    assert get_micro_batch_size(GrazNetwork((176, 224, 256), 2), hardware) == 1
    assert get_micro_batch_size(GrazNetwork((32, 32, 32), 2), hardware) >= 8
