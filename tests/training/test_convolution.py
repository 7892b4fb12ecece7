"""Tests of the CPU-optimized 3-D convolution."""

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import profile

from adx.training.convolution import apply_convolution


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("shape", [(1, 1, 5, 6, 7), (3, 4, 6, 1, 2), (1, 8, 52, 51, 3)], ids=str)
def test_apply_convolution_matches_conv3d(shape, stride):
    torch.manual_seed(0)
    inputs = [torch.randn(size, requires_grad=True) for size in (shape, (8, shape[1], 3, 3, 3), 8)]
    actual, expected = apply_convolution(*inputs, stride), F.conv3d(*inputs, stride, 1)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)
    grad_output = torch.randn_like(expected)
    gradients = [torch.autograd.grad(output, inputs, grad_output) for output in (actual, expected)]
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-3)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="oneDNN is not available")
@pytest.mark.parametrize("length", [160, 161])
def test_single_scan_uses_onednn_around_dispatch_threshold(length):
    volumes, kernel = torch.rand(1, 1, length, 128, 2), torch.rand(8, 1, 3, 3, 3)
    with profile() as profiler:
        output = apply_convolution(volumes, kernel, None)
    assert "aten::mkldnn_convolution" in {event.name for event in profiler.events()}
    assert output.stride(1) == 1
