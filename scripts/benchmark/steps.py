"""Benchmark a training step of each published network: adx's loop against plain PyTorch."""

import argparse
import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

from adx.methods.graz import training
from adx.methods.graz.network import GrazNetwork
from adx.methods.jal.loader import MultimodalLoader
from adx.methods.jal.network import JalNetwork
from adx.methods.jal.training import GradientPenalty, build_training_stage
from adx.methods.pimpnet import backbones
from adx.methods.pimpnet.network import PrototypeNetwork
from adx.methods.pimpnet.training import PimpNetSchedule, build_classification_stage
from adx.scans import Scans
from adx.training.config import AugmentationConfig, TrainerConfig
from adx.training.device import Hardware, select_hardware
from adx.training.loader import BatchLoader
from adx.training.loop import Stage, train_stage
from scripts.benchmark import plain
from scripts.benchmark.generated_scans import generate_scans
from scripts.benchmark.measure import (
    ResourceUsage,
    call_in_subprocess,
    print_resource_usage,
    read_peak_rss,
)

TrainingSetup = tuple[nn.Module, Stage, BatchLoader]
GPU_STEPS_PER_ITERATION = 10
"""Several, because adx queues GPU kernels asynchronously. On a CPU an iteration is one step."""


def _build_pimpnet_training(
    scans: Scans, trainer: TrainerConfig, hardware: Hardware
) -> TrainingSetup:
    backbone = backbones.build_resnet18(1, scans.shape)
    network = hardware.move_network(
        PrototypeNetwork(backbone, len(scans.classes), torch.linspace(60, 90, 5))
    )
    stage = build_classification_stage(network, PimpNetSchedule(frozen_epochs=0), trainer)
    return network, stage, BatchLoader(scans, ["image"], hardware)


def _build_graz_training(scans: Scans, trainer: TrainerConfig, hardware: Hardware) -> TrainingSetup:
    network = GrazNetwork(scans.shape, len(scans.classes)).to(hardware.device)
    stage = training.build_training_stage(
        network, trainer, hardware, guidance=1.0, constant_rate=True
    )
    return network, stage, BatchLoader(scans, ["image", "guide"], hardware)


def _build_jal_training(scans: Scans, trainer: TrainerConfig, hardware: Hardware) -> TrainingSetup:
    network = JalNetwork(scans.shape, len(scans.classes)).to(hardware.device)
    stage = build_training_stage(
        network, trainer, GradientPenalty("intent", 0.01, 0.1), constant_rate=True
    )
    loader = MultimodalLoader(
        scans, ["image", "jacobian"], hardware, np.zeros(scans.shape, np.float32)
    )
    return network, stage, loader


@dataclass(frozen=True)
class NetworkBenchmark:
    """The two implementations of one network, with their default workload.

    Attributes:
        build_plain_network: Maps a grid shape and a class count to the plain PyTorch module.
        build_training: Returns adx's network, training stage and loader.
        shape: The voxel grid, (D, H, W).
        batch_sizes: The batch size for each device type.
        class_count: The number of classes.
        iteration_count: The number of timed iterations, whose median is reported. One more runs
            first, to warm up and to count the operations.
        augmentation: The augmentation of `trainer=paper`.
    """

    build_plain_network: Callable[[tuple[int, ...], int], nn.Module]
    build_training: Callable[[Scans, TrainerConfig, Hardware], TrainingSetup]
    shape: tuple[int, ...]
    batch_sizes: dict[str, int]
    class_count: int = 2
    iteration_count: int = 7
    augmentation: AugmentationConfig = field(default_factory=AugmentationConfig)


BENCHMARKS = {
    "pimpnet": NetworkBenchmark(
        plain.PimpNet,
        _build_pimpnet_training,
        (96, 114, 80),
        {"cpu": 2, "cuda": 12},
        iteration_count=3,
        augmentation=AugmentationConfig(
            shift=5, rotation=10, zoom=0.1, jitter=1, gamma=1.25, noise=0.01
        ),
    ),
    "graz": NetworkBenchmark(
        plain.Graz, _build_graz_training, (88, 112, 128), {"cpu": 4, "cuda": 8}
    ),
    "jal": NetworkBenchmark(
        plain.Jal, _build_jal_training, (91, 109, 91), {"cpu": 4, "cuda": 10}, class_count=4
    ),
}


@dataclass(frozen=True)
class Workload:
    """A benchmark with the requested grid, batch size and device."""

    benchmark: NetworkBenchmark
    shape: tuple[int, ...]
    batch_size: int
    device: str

    @property
    def scan_count(self) -> int:
        """The number of scans in one iteration."""
        return self.batch_size * (GPU_STEPS_PER_ITERATION if self.device == "cuda" else 1)


def iterate_plain_training(workload: Workload) -> Iterator[None]:
    """Train on one batch that is already on the device, so that loading is not timed."""
    torch.manual_seed(0)
    benchmark, device = workload.benchmark, workload.device
    network = benchmark.build_plain_network(workload.shape, benchmark.class_count).to(device)
    images, auxiliary_volumes = torch.rand(
        2, workload.batch_size, 1, *workload.shape, device=device
    )
    labels = torch.arange(workload.batch_size, device=device) % benchmark.class_count
    optimizer = torch.optim.Adam(network.parameters(), 1e-4)
    while True:
        for _ in range(workload.scan_count // workload.batch_size):
            loss = network(images, auxiliary_volumes, labels)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        loss.item()  # Waits for the device.
        yield


def iterate_adx_training(workload: Workload) -> Iterator[object]:
    """Run the epochs of adx's training loop, with its loading and augmentation."""
    benchmark, hardware = workload.benchmark, select_hardware(workload.device)
    scans = generate_scans(workload.scan_count, workload.shape, class_count=benchmark.class_count)
    trainer = TrainerConfig(
        name="benchmark",
        epochs=60,
        batch_size=workload.batch_size,
        learning_rate=1e-4,
        augmentation=benchmark.augmentation,
    )
    with hardware.seed_rng(0):
        yield from train_stage(
            *benchmark.build_training(scans, trainer, hardware), trainer, np.random.default_rng(0)
        )


def measure_usage_per_scan(
    iterate_training: Callable[[Workload], Iterator[object]], workload: Workload
) -> ResourceUsage:
    """Return the median time and the operation count per scan, and the maximum memory use.

    Args:
        iterate_training: `iterate_plain_training` or `iterate_adx_training`.
        workload: The network, grid, batch size and device.
    """
    iterations = iterate_training(workload)
    with FlopCounterMode(display=False) as counter:
        next(iterations)
    end_times = [time.perf_counter()]
    end_times += [
        time.perf_counter()
        for _ in itertools.islice(iterations, workload.benchmark.iteration_count)
    ]
    seconds = statistics.median(np.diff(end_times))
    memory = torch.cuda.max_memory_allocated() if workload.device == "cuda" else read_peak_rss()
    return ResourceUsage(
        seconds / workload.scan_count, memory, counter.get_total_flops() / workload.scan_count
    )


def profile_operators(workload: Workload) -> str:
    """Return the 20 operators with the largest self time in one adx iteration, by input shape."""
    iterations = iterate_adx_training(workload)
    next(iterations)
    with profile(record_shapes=True) as profiler:
        next(iterations)
    time_attribute = (
        "self_device_time_total" if workload.device == "cuda" else "self_cpu_time_total"
    )
    times = {
        f"{event.count:5} x {event.key} {event.input_shapes[:3]}": getattr(event, time_attribute)
        for event in profiler.key_averages(group_by_input_shape=True)
        if event.device_type == torch.autograd.DeviceType.CPU  # Includes its GPU kernels.
    }
    total, ranked_names = sum(times.values()), sorted(times, key=times.__getitem__, reverse=True)
    lines = [f"  {times[name] / total:6.1%} {name}"[:140] for name in ranked_names[:20]]
    return "\n".join(
        [f"  Operators take {total / 1e6 / workload.scan_count:.4g} s per scan:", *lines]
    )


def measure_peak_flops(device: str) -> tuple[str, float]:
    """Return the hardware's name and its best FLOP/s in a matrix product at adx's precision."""
    hardware, size = select_hardware(device), 8192 if device == "cuda" else 2048
    dtype = torch.bfloat16 if hardware.bf16 else torch.float32
    left, right = torch.randn(2, size, size, dtype=dtype, device=device)
    seconds = []
    for _ in range(10):
        start_time = time.perf_counter()
        (left @ right)[0, 0].item()
        seconds.append(time.perf_counter() - start_time)
    return str(hardware), 2 * size**3 / min(seconds)


@functools.cache
def _report_peak_flops(device: str) -> float:
    name, peak_flops = call_in_subprocess(measure_peak_flops, device)
    print(
        f"{name}; torch {torch.__version__}; matrix-multiply peak {peak_flops / 1e9:,.0f} GFLOP/s"
    )
    return peak_flops


def run_benchmark(name: str, options: argparse.Namespace) -> None:
    """Print the resource usage per scan of a training step in plain PyTorch and in adx.

    Args:
        name: A key of `BENCHMARKS`.
        options: The parsed command line.
    """
    benchmark, device = BENCHMARKS[name], options.device
    shape = tuple(options.shape or benchmark.shape)
    batch_size = options.batch or benchmark.batch_sizes[device]
    workload = Workload(benchmark, shape, batch_size, device)
    peak_flops = _report_peak_flops(device)
    usages = {}
    if not options.no_baseline:
        usages["plain PyTorch"] = call_in_subprocess(
            measure_usage_per_scan, iterate_plain_training, workload
        )
    usages["adx"] = call_in_subprocess(measure_usage_per_scan, iterate_adx_training, workload)
    print_resource_usage(
        f"{name}, {'x'.join(map(str, shape))}, batch {batch_size}, per scan", usages, peak_flops
    )
    if options.profile:
        print(call_in_subprocess(profile_operators, workload), flush=True)
