"""Tests of JAL's loss and its explicit input gradient, against worked examples and autograd."""

import copy
from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from adx.methods.jal import vjp
from adx.methods.jal.network import ConvBlock, JalNetwork
from adx.methods.jal.training import (
    GradientPenalty,
    compute_batch_losses,
    compute_branch_losses,
    compute_grid_scale,
)
from adx.training.device import disable_tf32, select_hardware
from adx.training.loader import Batch
from tests.support.devices import parametrize_device
from tests.support.gradients import (
    MAX_BF16_GRADIENT_ERROR,
    Bf16ConvolutionChecker,
    BranchDecisions,
    compute_flat_gradient,
    compute_relative_error,
)

EXAMPLE_MATRIX = [[1, 0, -1, 0.5], [0, 1, 0.5, -1], [-1, 0.5, 0, 1], [0.5, -1, 1, 0]]
LOG_PROBABILITY_GRADIENT = [-1.5062619, 0.3651464, 2.2245350, -1.0834196]
LOG_SUM_EXP_GRADIENT = [0.5015655, 0.0337134, -0.4311338, 0.3958549]
INTENT_PENALTY = GradientPenalty("intent", 0.3, 0.1)

parametrize_grid = pytest.mark.parametrize(
    "shape", [(17, 20, 15), (16, 2, 18), (12, 14, 5), (6, 16, 16)], ids=str
)


def make_float64_tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def build_test_case(shape, fusion="mri", dtype=torch.float64, device="cpu", sigmas=(0, 0, 0)):
    """Return a network without dropout and with some negative batch norm weights, and a batch."""
    torch.manual_seed(0)
    network = JalNetwork(shape, 3, fusion, dropout=0, blur_sigmas=sigmas).to(device, dtype)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm3d):
            torch.nn.init.normal_(layer.weight, 0.5)
            torch.nn.init.normal_(layer.bias, 0, 0.3)
    images, noise = torch.rand(2, 3, network.channel_count, *shape).to(device, dtype)
    weights = 0.5 + torch.rand(3, network.channel_count).to(device, dtype)
    labels = torch.arange(3, device=device)
    return network, Batch(torch.cat([images, 0.4 * noise - 0.2], dim=1), labels, labels, weights)


def apply_reference_block(block, volumes):
    padding = [amount for size in volumes.shape[:1:-1] for amount in (0, int(size == 1))]
    return F.max_pool3d(block.norm(block.conv(F.pad(volumes, padding))).relu(), 2)


def compute_reference_loss(network, batch, penalty):
    """Return the loss from the published formula, with standard layers and double backward."""
    images, log_jacobians = batch.volumes.chunk(2, dim=1)
    total = 0
    for branch, channels in zip(network.branches, network.branch_channels, strict=True):
        inputs = branch.input_layer(images[:, channels]).requires_grad_()
        features = apply_reference_block(branch.second, apply_reference_block(branch.first, inputs))
        logits = branch.head(features.movedim(1, -1).flatten(1))
        score = logits.logsumexp(dim=1) if penalty.preset == "poster" else logits.log_softmax(dim=1)
        (gradient,) = torch.autograd.grad(score.sum(), inputs, create_graph=True)
        log_jacobian = log_jacobians[:, channels]
        is_changed, jacobian = log_jacobian.abs() > 0.1, log_jacobian.exp()
        ones = torch.ones_like(jacobian)
        voxel_weights = {
            "paper": torch.where(is_changed, 0.8 * jacobian, 0.2 * jacobian),
            "poster": torch.where(is_changed, 0, ones),
            "intent": torch.where(is_changed, 0.2 * ones, 0.8 * ones),
        }[penalty.preset]
        losses = F.cross_entropy(logits, batch.labels, reduction="none")
        losses = losses + penalty.weight * (voxel_weights * gradient).square().sum(dim=(1, 2, 3, 4))
        total = total + (batch.weights[:, channels.start] * losses).mean()
    return total / len(network.branches)


def compute_total_loss(network, batch, penalty):
    return compute_batch_losses(network, batch, penalty)["loss"]


@pytest.mark.parametrize(
    ("preset", "voxel_weights", "input_gradient", "penalty_value", "weight_gradient"),
    [
        ("paper", [0.2, 0.21, 1.2, 0.64], LOG_PROBABILITY_GRADIENT, 7.7033413, 9.4082169),
        ("poster", [1, 1, 0, 0], LOG_SUM_EXP_GRADIENT, 0.2527045, 0.9123891),
        ("intent", [0.8, 0.8, 0.2, 0.2], LOG_PROBABILITY_GRADIENT, 1.7822746, 5.4034863),
    ],
)
def test_penalty_matches_worked_example(
    preset, voxel_weights, input_gradient, penalty_value, weight_gradient
):
    matrix = make_float64_tensor(EXAMPLE_MATRIX).requires_grad_()
    logits = make_float64_tensor([[1, 0.5, 0, 1]]) @ matrix.T
    log_jacobian = make_float64_tensor([[1, 1.05, 1.5, 0.8]]).log()
    labels, weights = torch.tensor([0]), make_float64_tensor([1])
    penalty = GradientPenalty(preset, 1, 0.1)

    losses = compute_branch_losses(
        logits, lambda grad_logits: grad_logits @ matrix, log_jacobian, labels, weights, penalty
    )

    def assert_values_close(actual, expected):
        assert actual.tolist() == pytest.approx(expected, abs=1e-6)

    assert_values_close(penalty.compute_voxel_weights(log_jacobian)[0], voxel_weights)
    assert_values_close((penalty.compute_score_gradient(logits) @ matrix)[0], input_gradient)
    assert list(losses) == ["loss", "classification", "penalty"]
    expected_losses = [0.4977223 + penalty_value, 0.4977223, penalty_value]
    assert_values_close(torch.stack(list(losses.values())), expected_losses)
    assert_values_close(torch.autograd.grad(losses["penalty"], matrix)[0][0, 0], weight_gradient)


@parametrize_device
@pytest.mark.parametrize(
    ("shape", "fusion", "preset", "sigma"),
    [
        ((8, 12, 4), "mri", "intent", 0),
        ((7, 9, 11), "early", "paper", 0),
        ((9, 2, 6), "late", "poster", 1),
        ((5, 6, 1), "early", "intent", 0.7),
    ],
)
def test_training_pass_matches_double_backward(shape, fusion, preset, sigma, device):
    sigmas = [sigma, sigma / 2, sigma * 2]
    network, batch = build_test_case(shape, fusion, device=device, sigmas=sigmas)
    reference, penalty = copy.deepcopy(network), GradientPenalty(preset, 0.3, 0.1)

    losses = compute_batch_losses(network, batch, penalty)
    expected = compute_reference_loss(reference, batch, penalty)

    assert losses["penalty"] > 1e-3
    assert_close(losses["loss"], expected)
    gradient = compute_flat_gradient(losses["loss"], network)
    assert_close(gradient, compute_flat_gradient(expected, reference))
    assert_close(network.eval()(batch.volumes), reference.eval()(batch.volumes))


@pytest.mark.parametrize("is_training", [True, False])
def test_loss_gradient_matches_finite_differences(is_training):
    network, batch = build_test_case((5, 4, 6))
    compute_loss = compute_total_loss if is_training else compute_reference_loss
    parameters = list(network.train(is_training).parameters())

    # gradcheck perturbs the parameters in place.
    assert torch.autograd.gradcheck(
        lambda *_: compute_loss(network, batch, INTENT_PENALTY), parameters, fast_mode=True
    )


def test_zero_penalty_weight_gives_cross_entropy_without_input_gradient(monkeypatch):
    network, batch = build_test_case((7, 8, 9))
    reference = copy.deepcopy(network)
    monkeypatch.delattr(F, "conv_transpose3d")
    batch.weights.fill_(1)

    loss = compute_total_loss(network, batch, GradientPenalty("intent", 0, 0.1))
    expected = F.cross_entropy(reference(batch.volumes)[:, 0], batch.labels)

    tolerances = {"rtol": 0, "atol": 1e-12}
    assert_close(loss, expected, **tolerances)
    gradient = compute_flat_gradient(loss, network)
    assert_close(gradient, compute_flat_gradient(expected, reference), **tolerances)
    assert_close(network.eval()(batch.volumes), reference.eval()(batch.volumes), **tolerances)


@parametrize_device
@parametrize_grid
@pytest.mark.parametrize(
    ("precision", "loss_tolerance", "gradient_tolerance"),
    [("fp32", 1e-5, 1e-4), ("bf16", 0.02, 0.4)],
)
@disable_tf32()
def test_gradient_matches_fp32_reference(
    shape, precision, loss_tolerance, gradient_tolerance, device
):
    network, batch = build_test_case(shape, dtype=torch.float32, device=device)
    expected_loss = compute_reference_loss(network, batch, INTENT_PENALTY)
    expected = compute_flat_gradient(expected_loss, network)

    with select_hardware(device, precision).autocast():
        loss = compute_total_loss(network, batch, INTENT_PENALTY)

    assert loss.item() == pytest.approx(expected_loss.item(), rel=loss_tolerance)
    # In bf16, rounding changes the pooling indices. The next two tests have tight bounds.
    assert (
        compute_relative_error(compute_flat_gradient(loss, network), expected) < gradient_tolerance
    )


@parametrize_device
@parametrize_grid
def test_bf16_gradient_matches_float64_with_same_branch_decisions(shape, device):
    network, batch = build_test_case(shape, dtype=torch.float32, device=device)
    reference = copy.deepcopy(network).double()
    reference_batch = replace(batch, volumes=batch.volumes.double())
    decisions = BranchDecisions()

    with decisions.record_branches(), select_hardware(device, "bf16").autocast():
        loss = compute_total_loss(network, batch, INTENT_PENALTY)
    with decisions.replay_branches():
        expected_loss = compute_total_loss(reference, reference_batch, INTENT_PENALTY)

    expected = compute_flat_gradient(expected_loss, reference)
    error = compute_relative_error(compute_flat_gradient(loss, network), expected)
    assert error < MAX_BF16_GRADIENT_ERROR


@parametrize_device
@pytest.mark.parametrize("shape", [(17, 20, 15), (12, 14, 5), (6, 16, 16)], ids=str)
def test_bf16_convolutions_match_float64(shape, device):
    network, batch = build_test_case(shape, dtype=torch.float32, device=device)
    with Bf16ConvolutionChecker() as checker:
        with select_hardware(device, "bf16").autocast():
            loss = compute_total_loss(network, batch, INTENT_PENALTY)
        loss.backward()
    checker.assert_within_rounding_error()


@parametrize_device
def test_dropout_before_pooling_matches_torch_distribution(device):
    torch.manual_seed(0)
    block, volumes = ConvBlock(1, 8, 0.7).to(device), torch.rand(4, 1, 32, 32, 32, device=device)

    actual, expected = block.forward_with_vjp(volumes)[0], block(volumes)

    for statistic in (torch.mean, torch.std, lambda values: (values == 0).float().mean()):
        assert statistic(actual).item() == pytest.approx(statistic(expected).item(), rel=0.02)


def test_vjp_uses_dropout_mask_of_forward_pass():
    torch.manual_seed(0)
    block = ConvBlock(1, 8, 0.5).double()
    volumes = torch.rand(2, 1, 6, 5, 4).double().requires_grad_()
    features, compute_vjp = vjp.forward_block_with_vjp(volumes, block.conv, block.norm, 0.5)
    grad_output = torch.randn_like(features)

    assert_close(compute_vjp(grad_output), torch.autograd.grad(features, volumes, grad_output)[0])


@pytest.mark.parametrize("standardized", [False, True])
def test_scaled_penalty_is_independent_of_grid(standardized):
    def compute_penalty(spacing, extent_mm=48):
        axis = torch.arange(spacing / 2, extent_mm, spacing, dtype=torch.float64)
        x, y, z = torch.meshgrid(axis, axis, axis, indexing="ij")
        brain = (x < 48) & (y < 48) & (z < 48)
        # The score is an integral over the brain, in which the images have unit variance.
        gradient = torch.sin(x / 9) * torch.cos(y / 13) * brain * spacing**3
        if standardized:
            gradient *= brain.double().mean().sqrt()
        scale = compute_grid_scale(x.shape, [spacing] * 3, standardized=standardized)
        return GradientPenalty("intent", 1, 0.1, scale)(gradient[None], (z[None] > 24) * 0.3).item()

    penalties = [*map(compute_penalty, (1, 4, 6)), compute_penalty(4, extent_mm=80)]
    assert penalties == pytest.approx([compute_penalty(2)] * 4, rel=0.02)


def test_poster_penalty_is_zero_if_all_voxels_are_changed():
    penalty = GradientPenalty("poster", 1, 0.1)
    assert penalty(torch.randn(2, 9), torch.full((2, 9), -0.2)).tolist() == [0, 0]


def test_late_fusion_branch_gets_no_gradient_from_other_branch():
    network, batch = build_test_case((6, 6, 6), "late")
    batch.weights[:, 1] = 0
    loss = compute_total_loss(network, batch, INTENT_PENALTY)

    assert not compute_flat_gradient(loss, network.branches[1]).any()


@pytest.mark.parametrize(("shape", "expected"), [((32, 32, 32), 36_516), ((91, 109, 91), 840_100)])
def test_parameter_count_matches_architecture(shape, expected):
    assert sum(parameter.numel() for parameter in JalNetwork(shape, 4).parameters()) == expected
