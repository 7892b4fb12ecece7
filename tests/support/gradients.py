"""Gradient comparisons, and two float64 references for the bf16 training step."""

from collections import deque

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

MAX_BF16_GRADIENT_ERROR = 0.05
"""For a whole gradient with `BranchDecisions`."""
MAX_BF16_OPERATOR_ERROR = 0.01
"""Rounding one result to bf16 causes a relative error of up to 0.004."""


def compute_flat_gradient(loss, network):
    """Return the gradient as one float64 vector on the CPU, and keep the graph.

    Args:
        loss: A scalar.
        network: The module whose parameters to differentiate by. An unused one gets zeros.
    """
    parameters = list(network.parameters())
    gradients = torch.autograd.grad(loss, parameters, retain_graph=True, materialize_grads=True)
    return torch.cat([gradient.flatten() for gradient in gradients]).cpu().double()


def compute_relative_error(actual, expected):
    """Return the norm of the difference over the norm of `expected`.

    Args:
        actual: A tensor of any shape.
        expected: A float64 tensor of the same shape, on the CPU.
    """
    return ((actual.cpu().double() - expected).norm() / expected.norm().clamp(min=1e-30)).item()


class Bf16ConvolutionChecker(TorchDispatchMode):
    """Repeats each bf16 convolution and convolution gradient in float64, on the same inputs.

    A whole bf16 gradient differs from the fp32 one by much more than the rounding error, because
    rounding also flips ReLUs and changes pooling indices. A single operator has no such effect, so
    it has a tight bound. torch's bf16 kernels return incorrect gradients for some shapes.

    Attributes:
        errors: The relative error of each output, by operator.
    """

    def __init__(self):
        super().__init__()
        aten = torch.ops.aten
        self.errors = {aten.convolution.default: [], aten.convolution_backward.default: []}

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        outputs = operator(*args, **kwargs or {})
        if operator in self.errors and args[0].dtype == torch.bfloat16:
            args = tree_map_only(torch.Tensor, lambda arg: arg.cpu().double().contiguous(), args)
            pairs = zip(tree_leaves(outputs), tree_leaves(operator(*args)), strict=True)
            # The last argument of the backward operator selects the gradients to compute.
            is_computed = args[-1] if isinstance(outputs, tuple) else [True]
            self.errors[operator] += [
                compute_relative_error(*pair)
                for pair, is_selected in zip(pairs, is_computed, strict=True)
                if is_selected
            ]
        return outputs

    def assert_within_rounding_error(self):
        """Assert that both operators ran in bf16, with errors below `MAX_BF16_OPERATOR_ERROR`."""
        for operator, errors in self.errors.items():
            assert errors, f"{operator} did not run in bf16"
            assert all(error < MAX_BF16_OPERATOR_ERROR for error in errors), (operator, errors)


class BranchDecisions:
    """Records the ReLU masks and argmax indices of a forward pass, and imposes them on another.

    The loss is then the same smooth function in both passes, so the gradients of a bf16 pass and a
    float64 pass differ only by rounding. Both passes must call the same operators in order.
    """

    def __init__(self):
        self._decisions = deque()

    def record_branches(self):
        """Return a context that records the decisions of the operators that run within it."""
        return _DecisionMode(lambda decision: self._decisions.append(decision) or decision)

    def replay_branches(self):
        """Return a context that replaces each decision by the next recorded one."""
        return _DecisionMode(lambda decision: self._decisions.popleft())


class _DecisionMode(TorchDispatchMode):
    def __init__(self, select_decision):
        super().__init__()
        self._select_decision = select_decision

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        aten, outputs = torch.ops.aten, operator(*args, **kwargs or {})
        if operator is aten.gt.Scalar:
            return self._select_decision(outputs)
        if operator in (aten.max.dim, aten.max_pool3d_with_indices.default):
            return outputs[0], self._select_decision(outputs[1])
        if operator in (aten.relu.default, aten.relu_.default):
            # The ReLU's gradient is 1 where its output is positive.
            is_active = self._select_decision(outputs > 0)
            return outputs.clamp_(min=1e-30).mul_(is_active)
        return outputs
