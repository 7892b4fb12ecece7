"""The z+ rule of layer-wise relevance propagation, evaluated in the forward direction.

The fraction of a unit's relevance that ends inside a mask is `W+ (fraction * input) / W+ input`,
where `W+` is the positive part of the weights. Each layer outputs its activation and
`fraction * activation`, which is called the masked activation.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

MIN_DIVISOR = 1e-20


def make_safe_divisor(positive_sum: Tensor) -> Tensor:
    """Replace values up to `MIN_DIVISOR` by infinity, so that their quotients are 0."""
    return F.threshold(positive_sum, MIN_DIVISOR, math.inf)


def compute_activation(
    preactivation: Tensor, positive_sum: Tensor, masked_sum: Tensor
) -> tuple[Tensor, Tensor]:
    """Return a ReLU layer's activation and masked activation. All tensors have the same shape.

    Args:
        preactivation: `W input + bias`, with no bias above 0.
        positive_sum: `W+ input`.
        masked_sum: `W+ masked_input`.
    """
    return _MaskedRelu.apply(preactivation, positive_sum, masked_sum)


class _MaskedRelu(torch.autograd.Function):
    """Needs half the memory passes of autograd, and never squares the divisor.

    Both quotients are in [0, 1], so no gradient overflows. On bf16 tensors torch divides in fp32
    and rounds the result.
    """

    @staticmethod
    def forward(
        ctx: Any, preactivation: Tensor, positive_sum: Tensor, masked_sum: Tensor
    ) -> tuple[Tensor, Tensor]:
        activation, divisor = preactivation.relu(), make_safe_divisor(positive_sum)
        fraction = masked_sum / divisor
        ctx.save_for_backward(activation, fraction, torch.div(activation, divisor, out=divisor))
        return activation, fraction * activation

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor, grad_masked: Tensor) -> tuple[Tensor, ...]:
        activation, fraction, ratio = ctx.saved_tensors
        grad_scaled = grad_masked * fraction
        grad_input = torch.ops.aten.threshold_backward(grad_output + grad_scaled, activation, 0)
        return grad_input, grad_scaled.mul_(ratio).neg_(), grad_masked * ratio
