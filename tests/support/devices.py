"""Pytest marks for tests that also run on a CUDA device, if one is available."""

import pytest
import torch

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
parametrize_device = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=needs_cuda)]
)
