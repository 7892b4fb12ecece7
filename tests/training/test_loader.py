"""Tests of batch loading and the scan cache."""

import numpy as np
import pytest

from adx.training.device import Hardware, select_hardware
from adx.training.loader import BatchLoader
from scripts.benchmark.generated_scans import generate_scans
from tests.support.devices import parametrize_device

pytestmark = [parametrize_device, pytest.mark.parametrize("cache_bytes", [0, 2**30])]


@pytest.fixture
def loader(device, cache_bytes, monkeypatch):
    monkeypatch.setattr(Hardware, "get_scan_cache_bytes", lambda self: cache_bytes)
    scans = generate_scans(9, (4, 5, 6))[2:]
    return BatchLoader(scans, ["image", "jacobian"], select_hardware(device))


def test_load_batch_returns_copies_of_requested_scans(loader, device):
    for indices in ([5, 0], [3, 0, 3, 6], [6, 5]):
        expected = [[loader.scans.read(name, row) for name in loader.channels] for row in indices]
        volumes = loader.load_batch(np.array(indices)).volumes
        assert volumes.device.type == device
        np.testing.assert_array_equal(volumes.cpu(), expected)
        volumes.zero_()  # Callers modify batches in place.


def test_cached_scan_is_read_only_once(loader, cache_bytes):
    loader.load_batch(np.array([3]))
    loader.scans.volumes["image"][:] = 0
    assert loader.load_batch(np.array([3])).volumes[:, 0].any() == bool(cache_bytes)
