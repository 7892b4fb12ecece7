"""Fused AdamW through torch's functional API.

`torch.optim.AdamW` imports `torch._dynamo`, which delays the first step by 1.8 s of CPU time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw


@dataclass(frozen=True)
class ParameterGroup:
    """Parameters with common optimizer settings.

    Attributes:
        parameters: The parameters to update.
        lr_schedule: Maps the fractional number of finished epochs to the learning rate.
        weight_decay: AdamW's decoupled weight decay.
        epsilon: Added to the denominator of the update.
    """

    parameters: Sequence[nn.Parameter]
    lr_schedule: Callable[[float], float]
    weight_decay: float = 0.0
    epsilon: float = 1e-8


class Optimizer:
    """AdamW over `groups`. `state` holds the step count and both moments of each parameter."""

    def __init__(self, groups: Sequence[ParameterGroup]) -> None:
        self.groups = groups
        self.state: dict[Tensor, dict[str, Tensor]] = {
            parameter: {
                "step": parameter.new_zeros((), dtype=torch.float32),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
            for group in groups
            for parameter in group.parameters
        }

    @torch.no_grad()
    def step(self, elapsed_epochs: float) -> None:
        """Update each parameter that has a gradient, and clear the gradient."""
        for group in self.groups:
            gradients: dict[Tensor, Tensor] = {
                tensor: tensor.grad for tensor in group.parameters if tensor.grad is not None
            }
            states = [self.state[parameter] for parameter in gradients]
            adamw(
                params=list(gradients),
                grads=list(gradients.values()),
                exp_avgs=[state["exp_avg"] for state in states],
                exp_avg_sqs=[state["exp_avg_sq"] for state in states],
                max_exp_avg_sqs=[],
                state_steps=[state["step"] for state in states],
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=group.lr_schedule(elapsed_epochs),
                weight_decay=group.weight_decay,
                eps=group.epsilon,
                maximize=False,
            )
            for parameter in gradients:
                parameter.grad = None
