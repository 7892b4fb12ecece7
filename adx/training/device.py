"""Selection of the device, precision and memory format."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from adx.errors import InputError
from adx.training.config import DEFAULT_DEVICE
from adx.training.memory import translate_oom_error

CPU_PASS_BYTES = 2**28
"""The memory budget of one pass on a CPU. A larger pass exceeds the caches and is no faster."""

GPU_PASS_MEMORY_FRACTION = 0.4
"""The fraction of total GPU memory for one pass, if a batch can be split."""

SCAN_CACHE_MEMORY_FRACTION = 0.25
"""The fraction of free GPU memory that one `BatchLoader` may use to cache its scans."""

_NETWORK_OOM_HINT = "Increase preprocess.spacing, or set trainer.device=cpu."
_INFERENCE_OOM_HINT = "Free GPU memory, or set CUDA_VISIBLE_DEVICES= to run on the CPU."
_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # The `mallopt` parameters in glibc's malloc.h.


@dataclass(frozen=True)
class Hardware:
    """The device and precision of a network.

    Attributes:
        device: The torch device of the network and its batches.
        bf16: Run convolutions in bf16 during training. Weights and losses always stay in fp32.
    """

    device: torch.device
    bf16: bool

    def __str__(self) -> str:
        cpu_name = f"CPU, {torch.get_num_threads()} threads"
        name = torch.cuda.get_device_name() if self.device.type == "cuda" else cpu_name
        return f"{name}, {'bf16' if self.bf16 else 'fp32'}"

    def move_network[ModuleT: nn.Module](self, network: ModuleT) -> ModuleT:
        """Move a network to the device, with its kernels in channels-last order."""
        network.to(self.device)
        for parameter in network.parameters():
            if parameter.ndim == 5:
                parameter.data = convert_to_channels_last(parameter.data)
        return network

    def copy_to_device(self, values: Tensor | NDArray) -> Tensor:
        """Copy a host array or tensor of any shape to the device, without synchronizing."""
        tensor = torch.as_tensor(values)
        if self.device.type == "cuda":
            tensor = tensor.pin_memory()
        return tensor.to(self.device, non_blocking=True)

    def get_scan_cache_bytes(self) -> float:
        """Return the size limit of a loader's scan cache: 0 on a CPU, which needs no cache."""
        if self.device.type != "cuda":
            return 0
        # Memory that torch has reserved but not allocated, as after a previous fold, is also free.
        unused_bytes = torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
        return SCAN_CACHE_MEMORY_FRACTION * (torch.cuda.mem_get_info()[0] + unused_bytes)

    def get_max_batch_size(self, bytes_per_scan: int) -> int:
        """Return the number of scans that fit the memory budget of one pass, at least 1.

        The budget is independent of the currently free memory, so that a run is reproducible.
        """
        budget = float(CPU_PASS_BYTES)
        if self.device.type == "cuda":
            total_bytes = torch.cuda.get_device_properties(self.device).total_memory
            budget = GPU_PASS_MEMORY_FRACTION * total_bytes
        return max(int(budget // bytes_per_scan), 1)

    def autocast(self) -> torch.autocast:
        """Return the context for forward passes."""
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)

    @contextmanager
    def seed_rng(self, seed: int) -> Iterator[None]:
        """Make torch deterministic within the block, and restore its random state on exit."""
        with (
            torch.random.fork_rng([self.device] if self.device.type == "cuda" else []),
            torch.backends.cudnn.flags(enabled=True, deterministic=True),
            translate_oom_error("The network", _NETWORK_OOM_HINT),
        ):
            torch.manual_seed(seed)
            yield


def convert_to_channels_last(volumes: Tensor) -> Tensor:
    """Return (B, C, X, Y, Z) volumes in channels-last format, the fastest for convolutions."""
    return volumes.contiguous(memory_format=torch.channels_last_3d)


@contextmanager
def disable_tf32() -> Iterator[None]:
    """Disable TF32 convolutions within the block, so that a GPU matches a CPU in fp32."""
    with (
        torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False),
        translate_oom_error("Inference", _INFERENCE_OOM_HINT),
    ):
        yield


def select_hardware(device: str | None = None, precision: str = "auto") -> Hardware:
    """Resolve `trainer.device` and `trainer.precision` on this machine.

    Args:
        device: `auto`, `cpu` or `cuda`; by default that of `TrainerConfig.use_device`, or `auto`.
        precision: `auto`, `fp32` or `bf16`.

    Raises:
        InputError: If `device` is `cuda` and no CUDA device is available.
    """
    device = device or DEFAULT_DEVICE.get()
    if device == "cuda" and not torch.cuda.is_available():
        raise InputError(
            "trainer.device=cuda, but no CUDA device is available. "
            "Use trainer.device=cpu, or check the driver and that torch is a CUDA build."
        )
    use_cuda = device != "cpu" and torch.cuda.is_available()
    if use_cuda:
        if worker_index := os.environ.get("ADX_WORKER"):  # Round-robin over a sweep's workers.
            torch.cuda.set_device(int(worker_index) % torch.cuda.device_count())
        has_native_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        has_native_bf16 = torch.cpu._is_avx512_bf16_supported()  # Emulation is slower than fp32.
        _disable_malloc_trimming()
    bf16 = has_native_bf16 if precision == "auto" else precision == "bf16"
    return Hardware(torch.device("cuda" if use_cuda else "cpu"), bf16)


def _disable_malloc_trimming() -> None:
    """Stop glibc from returning freed memory to the kernel, which causes page faults per step."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, -1)
