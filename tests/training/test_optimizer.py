"""Tests of the fused AdamW optimizer."""

import copy

import torch

from adx.training.device import select_hardware
from adx.training.optimizer import Optimizer, ParameterGroup
from tests.support.devices import parametrize_device


@parametrize_device
def test_optimizer_matches_torch_adamw_with_initially_frozen_layer(device):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv3d(2, 3, 3), torch.nn.Conv3d(3, 2, 1))
    reference = copy.deepcopy(network).to(device)
    select_hardware(device).move_network(network)
    volumes = torch.rand(2, 2, 4, 5, 6, device=device)
    # With the identity as the schedule, the argument of `step` is the learning rate.
    groups = [ParameterGroup([*layer.parameters()], float, 0.3, 0.1) for layer in network]
    optimizer = Optimizer(groups)
    adamw = torch.optim.AdamW(reference.parameters(), weight_decay=0.3, eps=0.1, foreach=False)
    for learning_rate in (0.01, 0.02, 0.03, 0.04):
        for layers in (network, reference):
            layers[0].requires_grad_(learning_rate > 0.02)
            layers(volumes).square().mean().backward()
        optimizer.step(learning_rate)
        adamw.param_groups[0]["lr"] = learning_rate
        adamw.step()
        adamw.zero_grad()
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), rtol=0, atol=1e-4)
