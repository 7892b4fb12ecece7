"""Tests of the training loop's guarantees for all three networks, on each available device."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from adx.errors import InputError
from adx.methods.pimpnet import backbones
from adx.training import memory
from adx.training.device import disable_tf32, select_hardware
from adx.training.loop import train_stage
from scripts.benchmark.generated_scans import generate_scans
from scripts.benchmark.steps import BENCHMARKS
from tests.support.devices import needs_cuda, parametrize_device
from tests.training.test_loop import TRAINER

parametrize_network = pytest.mark.parametrize("name", BENCHMARKS)


@pytest.fixture(autouse=True)
def small_backbone(monkeypatch):
    monkeypatch.setattr(
        backbones, "build_resnet18", lambda *args: backbones.build_small_backbone(*args, [4] * 3, 8)
    )


@pytest.fixture
def small_host_memory(monkeypatch):
    monkeypatch.setattr(memory, "get_host_memory_bytes", lambda: 4e6)


def iterate_epochs(name, device, scan_count, on_step=lambda elapsed_epochs: None, **settings):
    hardware, trainer = select_hardware(device), replace(TRAINER, **{"batch_size": 2} | settings)
    scans = generate_scans(scan_count, (14, 17, 12))
    with hardware.seed_rng(0):
        network, stage, loader = BENCHMARKS[name].build_training(scans, trainer, hardware)
    return train_stage(network, stage, loader, trainer, np.random.default_rng(0), on_step)


@needs_cuda
@parametrize_network
def test_step_does_not_synchronize_with_cuda(name):
    def forbid_synchronization_within_epoch(elapsed_epochs):
        torch.cuda.set_sync_debug_mode("default" if elapsed_epochs % 1 == 0 else "error")

    try:
        epochs = iterate_epochs(name, "cuda", 8, forbid_synchronization_within_epoch, epochs=2)
        assert len(list(epochs)) == 2
    finally:
        torch.cuda.set_sync_debug_mode("default")


@parametrize_network
def test_step_uses_no_synchronizing_operator(name):
    with profile(activities=[ProfilerActivity.CPU]) as profiler:
        next(iterate_epochs(name, "cpu", 4))
    events = profiler.events()
    # Ignore reads inside CPU operators: they read scalar arguments, which a GPU keeps on the host.
    top_level_names = [
        event.name
        for event in events
        if not getattr(event.cpu_parent, "name", "").startswith("aten")
    ]
    read_count = top_level_names.count("aten::item") + top_level_names.count("aten::is_nonzero")
    assert read_count == 1  # At the end of the epoch.
    # The output size of these operators depends on tensor values.
    assert not {"aten::nonzero", "aten::masked_select"} & {event.name for event in events}


@parametrize_device
@parametrize_network
@pytest.mark.parametrize("scan_count", [2, 8], ids=["last_step", "earlier_step"])
def test_divergence_error_names_learning_rate(device, name, scan_count):
    with pytest.raises(InputError, match=r"diverged in epoch 1.*trainer\.learning_rate"):
        list(iterate_epochs(name, device, scan_count, epochs=1, learning_rate=1e38))


@parametrize_network
def test_batch_within_host_memory_trains(name, small_host_memory):
    assert next(iterate_epochs(name, "cpu", 2)).scan_count == 2


@parametrize_network
def test_batch_exceeding_host_memory_is_rejected(name, small_host_memory):
    with pytest.raises(InputError, match=r"A batch of 100 scans.*Lower trainer\.batch_size"):
        next(iterate_epochs(name, "cpu", 100, batch_size=100))


@needs_cuda
def test_inference_oom_error_suggests_cpu():
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"), disable_tf32():
        torch.empty(2**42, device="cuda")
