"""A slow, literal implementation of the Graz+ network and the z+ rule, as a test reference."""

import math

import torch
import torch.nn.functional as F
from torch import nn

from adx.methods.graz.network import GrazNetwork


def make_random_network(shape, class_count=2, input_layer=None):
    """Return a float64 network whose biases are all negative.

    Args:
        shape: The input grid, (X, Y, Z).
        class_count: Number of classes.
        input_layer: The input layer; by default the identity.
    """
    torch.manual_seed(0)
    network = GrazNetwork(shape, class_count, input_layer).double()
    for layer in network.list_layers():
        layer.bias.data.uniform_(-0.002, -0.001)
        layer.weight.data += 0.2 * layer.weight.data.abs()  # Prevents dead ReLUs on tiny grids.
    return network


def make_random_input(shape):
    """Return three float64 images with a zero corner, and soft masks, each (3, 1, *shape)."""
    images, masks = torch.rand(2, 3, 1, *shape, dtype=torch.float64)
    images[:, :, : shape[0] // 2, : shape[1] // 2] = 0
    return images, masks


def build_reference_network(network):
    """Return an equivalent sequence of standard torch layers with the same parameter objects."""
    *convolutions, hidden, output = network.list_layers()
    shape, layers = network.shape, []
    for index, convolution in enumerate(convolutions):
        stride, padding = 1 + index % 2, []
        for size in reversed(shape):
            total_padding = (math.ceil(size / stride) - 1) * stride + 3 - size
            padding += [total_padding // 2, total_padding - total_padding // 2]
        layer = nn.Conv3d(convolution.in_channels, 8, 3, stride)
        layer.weight, layer.bias = convolution.weight, convolution.bias
        layers += [nn.ConstantPad3d(padding, 0), layer, nn.ReLU()]
        shape = [math.ceil(size / stride) for size in shape]
    return nn.Sequential(*layers, nn.Flatten(), hidden, nn.ReLU(), output)


def compute_reference_relevance(network, images):
    """Return the logits and the z+ maps from an explicit backward pass, both differentiable.

    Args:
        network: A `GrazNetwork`. Its input layer is not applied.
        images: Shape (B, C, X, Y, Z), which is also the shape of the maps.
    """
    layers, activations = build_reference_network(network), [images.clone().requires_grad_()]
    for layer in layers:
        activations.append(layer(activations[-1]))
    relevance = activations[-1].softmax(dim=1)
    steps = list(zip(layers, activations, activations[1:], strict=False))
    for layer, inputs, outputs in reversed(steps):
        if isinstance(layer, nn.Conv3d | nn.Linear):
            if isinstance(layer, nn.Linear):
                total = F.linear(inputs, layer.weight.relu())
            else:
                total = F.conv3d(inputs, layer.weight.relu(), stride=layer.stride)
            ratio = relevance / torch.where(total > 0, total, math.inf)
            relevance = inputs * torch.autograd.grad(total, inputs, ratio, create_graph=True)[0]
        elif not isinstance(layer, nn.ReLU):
            (relevance,) = torch.autograd.grad(outputs, inputs, relevance, create_graph=True)
    return activations[-1], relevance
