"""Tests of the Graz+ network and its relevance, against torch, zennit and worked examples."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from zennit.composites import LayerMapComposite
from zennit.rules import Pass, ZPlus

from adx.methods.graz.network import ConvBlock, DenseHead, GrazNetwork
from adx.methods.graz.training import compute_losses
from adx.methods.input_layer import InputNormalization
from adx.training.device import select_hardware
from adx.training.loader import Batch, BatchLoader
from scripts.benchmark.generated_scans import generate_scans
from tests.support.gradients import compute_flat_gradient
from tests.support.graz_reference import (
    build_reference_network,
    compute_reference_relevance,
    make_random_input,
    make_random_network,
)

parametrize_grid = pytest.mark.parametrize(
    "shape", [(16, 18, 20), (19, 17, 9), (34, 5, 21), (7, 18, 1), (2, 3, 35)], ids=str
)


def make_float64_tensor(*values):
    return torch.tensor(values, dtype=torch.float64)


def assert_values_close(actual, *expected):
    assert actual.flatten().tolist() == pytest.approx(expected, abs=1e-8)


def run_example_head(first_output_row):
    """Return the head of the worked example, its input mask, and its output."""
    head = DenseHead(3, 2, 2).double()
    head.hidden.weight.data = make_float64_tensor([1, -1, 1], [0.5, 1, -0.5])
    head.hidden.bias.data = make_float64_tensor(-0.5, 0)
    head.output.weight.data = make_float64_tensor(first_output_row, [0.5, 1.5])
    head.output.bias.data = make_float64_tensor(0, -1)
    inputs, mask = make_float64_tensor([1, 2, 3]), make_float64_tensor([1, 1, 0]).requires_grad_()
    return head, mask, head(inputs, inputs * mask)


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        ((176, 224, 256), 327_818),
        ((182, 218, 182), 270_474),
        ((91, 109, 91), 44_682),
        ((32, 32, 32), 13_450),
    ],
)
def test_parameter_count_matches_published_network(shape, expected):
    assert sum(parameter.numel() for parameter in GrazNetwork(shape, 2).parameters()) == expected


def test_default_initialization_is_he_uniform_with_zero_biases():
    torch.manual_seed(0)
    for layer in GrazNetwork((32, 32, 32), 8).list_layers():
        limit = math.sqrt(6 / layer.weight[0].numel())
        assert 0.9 * limit < layer.weight.abs().max() <= limit
        assert not layer.bias.any()


@parametrize_grid
def test_relevance_matches_zennit(shape):
    network, (images, _) = make_random_network(shape), make_random_input(shape)
    rules = [((torch.nn.Conv3d, torch.nn.Linear), ZPlus(1e-30)), (torch.nn.ReLU, Pass())]
    with LayerMapComposite(rules).context(build_reference_network(network)) as reference:
        logits = reference(images.requires_grad_())
        (expected,) = torch.autograd.grad(logits, images, logits.detach().softmax(dim=1))
    assert expected.sum() > 1
    for dtype, tolerance in ((torch.float64, 1e-12), (torch.float32, 1e-4)):
        maps = network.to(dtype).compute_relevance(images.detach().to(dtype))
        assert_close(maps.double(), expected, rtol=tolerance, atol=1e-3 * tolerance * maps.max())


@parametrize_grid
@pytest.mark.parametrize("guidance", [0, 0.7])
def test_loss_matches_reference_backward_pass(shape, guidance):
    network, (images, masks) = make_random_network(shape, class_count=3), make_random_input(shape)
    labels, weights = torch.arange(3), make_float64_tensor(1, 1.43, 2)
    batch = Batch(torch.cat([images, masks], dim=1), weights, labels, weights)
    loss = compute_losses(network, batch, guidance)["loss"]

    logits, maps = compute_reference_relevance(network, images)
    cross_entropies = -logits.log_softmax(dim=1).diagonal()
    expected = weights @ (cross_entropies - guidance * (maps * masks).flatten(1).sum(dim=1)) / 3
    assert_close(loss, expected, rtol=1e-12, atol=0)
    expected_gradient = compute_flat_gradient(expected, network)
    assert expected_gradient[:216].abs().max() > 1e-4  # The first layer's kernel.
    tolerance = 1e-11 * expected_gradient.abs().max()
    assert_close(compute_flat_gradient(loss, network), expected_gradient, rtol=0, atol=tolerance)


def test_relevance_gradient_matches_finite_differences():
    network, (images, masks) = make_random_network((6, 5, 7)), make_random_input((6, 5, 7))
    names, parameters = zip(*network.named_parameters(), strict=True)

    def compute_relevance_in_mask(*values):
        state = dict(zip(names, values, strict=True))
        return torch.func.functional_call(network, state, (images + 0.1, masks)).relevance_in_mask

    assert compute_relevance_in_mask(*parameters).min() > 0.1
    assert torch.autograd.gradcheck(
        compute_relevance_in_mask, parameters, fast_mode=True, atol=1e-8
    )


@parametrize_grid
def test_relevance_is_conserved(shape):
    network, (images, masks) = make_random_network(shape), make_random_input(shape)
    inside, outside = network(images, masks), network(images, 1 - masks)
    assert_close(network.compute_relevance(images).flatten(1).sum(dim=1), inside.total_relevance)
    assert_close(inside.relevance_in_mask + outside.relevance_in_mask, inside.total_relevance)
    assert not network(images, 0 * masks).relevance_in_mask.any()


@parametrize_grid
def test_relevance_is_non_negative_with_support_in_image(shape):
    network, (images, _) = make_random_network(shape), make_random_input(shape)
    maps = network.compute_relevance(images)
    assert maps.min() >= 0 and not maps[images == 0].any()


@parametrize_grid
def test_logits_are_independent_of_mask(shape):
    network, (images, masks) = make_random_network(shape), make_random_input(shape)
    assert_close(network(images).logits, network(images, masks).logits)


def test_dense_head_matches_worked_example():
    head, mask, output = run_example_head([1, -1])
    assert_values_close(output.logits, 0.5, 1.25)
    assert_values_close(output.relevance_in_mask, 0.589589350)
    (relevance,) = torch.autograd.grad(output.relevance_in_mask, mask, retain_graph=True)
    assert_values_close(relevance, 0.227360710, 0.362228640, 0.410410650)
    loss = 1.43 * (F.cross_entropy(output.logits, torch.tensor([1])) - output.relevance_in_mask)
    loss.backward()
    assert_values_close(loss, -0.289887231)
    assert_values_close(head.hidden.weight.grad[0], 0.268476832, 0.830397278, 1.392317725)
    assert_values_close(head.output.bias.grad, 0.614569381, -0.614569381)


def test_class_without_positive_weights_has_no_relevance():
    *_, output = run_example_head([-1, -1])
    assert_values_close(output.total_relevance, 0.977022630)
    assert_values_close(output.relevance_in_mask, 0.732766973)


def test_block_padding_matches_worked_example():
    indices = torch.arange(120, dtype=torch.float64)
    block, head = ConvBlock(1, [0, 1, 2, 3, 4]).double(), DenseHead(18, 18, 2).double()
    for parameter in (*block.parameters(), *head.parameters()):
        parameter.data.zero_()
    # The example has one convolution and one dense layer, so the other two are identities.
    block.first.weight.data[0, 0, 1, 1, 1] = 1
    head.hidden.weight.data.fill_diagonal_(1)
    block.second.weight.data[0, 0] = (5 * indices[:27] % 7 - 2).view(3, 3, 3) / 4
    block.second.bias.data[0] = -0.5
    divisors = make_float64_tensor([20], [-20])
    head.output.weight.data = (3 * indices[:36] % 5 - 1.5).view(2, 18) / divisors
    image = (7 * indices % 11 / 10).view(1, 1, 4, 5, 6)
    mask = F.pad(torch.ones(2, 3, 4), [1] * 6).double().requires_grad_()

    activations = block(image.flip(2, 3, 4), (image * mask).flip(2, 3, 4))
    features, masked = (cells[:, 0].flatten(1).flip(1) for cells in activations)
    output = head(features, masked)
    (relevance,) = torch.autograd.grad(output.relevance_in_mask, mask)
    assert_values_close(features.sum(), 23.725)
    assert_values_close(output.logits, 0.844375, -0.683125)
    assert_values_close(output.relevance_in_mask, 0.391245274)
    assert_values_close(relevance.sum(), 1)
    assert_values_close(torch.stack([relevance.max(), relevance[2, 1, 3]]), *[0.070166934] * 2)


def test_threshold_is_equivalent_to_binarized_input():
    reference, (images, masks) = make_random_network((9, 8, 7)), make_random_input((9, 8, 7))
    network = GrazNetwork((9, 8, 7), 2, InputNormalization(threshold=0.4)).double()
    network.load_state_dict(reference.state_dict())
    binarized = torch.where(images > 0.4, 1.0, 0.0).double()
    assert_close(network(images, masks).logits, reference(binarized).logits)
    assert_close(network.compute_relevance(images), reference.compute_relevance(binarized))


@pytest.mark.parametrize("seed", range(3))
def test_linear_initialization_separates_classes_before_training(seed):
    torch.manual_seed(seed)
    shape = (24, 20, 22)
    scans, input_layer = generate_scans(12, shape), InputNormalization(1, shape, split_sign=True)
    loader = BatchLoader(scans, ["image"], select_hardware("cpu"))
    input_layer.fit_in_mask(loader, torch.ones(shape), focus=1, mirrored=False)
    network = GrazNetwork(shape, 2, input_layer)
    network.init_blur_kernels()
    network.init_linear_head()
    log_odds = network(loader.load_batch(np.arange(12)).volumes).logits.diff()[:, 0]
    assert log_odds[scans.labels == 1].min() > 0 > log_odds[scans.labels == 0].max()


@parametrize_grid
def test_space_to_depth_matches_direct_convolution_in_float64(shape, monkeypatch):
    network, (images, masks) = make_random_network(shape), make_random_input(shape)

    def compute_results(use_space_to_depth):
        target = "adx.methods.graz.network.should_use_space_to_depth"
        monkeypatch.setattr(target, lambda features: use_space_to_depth)
        guided, unguided = network(images, masks), network(images)
        outputs = [guided.logits, guided.relevance_in_mask, unguided.logits]
        return outputs + [compute_flat_gradient(output.sum(), network) for output in outputs]

    assert_close(compute_results(True), compute_results(False), rtol=1e-10, atol=1e-10)


def test_relevance_is_summed_over_input_channels():
    shape = (9, 18, 7)
    input_layer = InputNormalization(1, shape, split_sign=True)
    network = make_random_network(shape, input_layer=input_layer)
    images, _ = make_random_input(shape)
    input_layer.mean.copy_(images.mean(dim=0))
    expected = compute_reference_relevance(network, input_layer(images))[1].sum(dim=1, keepdim=True)
    assert expected.sum() > 1
    assert_close(network.compute_relevance(images), expected, rtol=1e-10, atol=1e-15)
