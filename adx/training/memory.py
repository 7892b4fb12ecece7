"""Conversion of out-of-memory conditions, on a GPU or on the host, into an `InputError`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from adx.errors import InputError

MAX_ACTIVATION_MEMORY_FRACTION = 0.75
"""The fraction of host memory for saved activations. The backward pass needs part of the rest."""


@contextmanager
def translate_oom_error(description: str, hint: str) -> Iterator[None]:
    """Convert `torch.OutOfMemoryError` within the block into an `InputError`.

    Args:
        description: The name of the allocation, such as "The network". It starts the message.
        hint: The setting to change. It ends the message.
    """
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(f"{description} does not fit in memory. {hint}") from None


def get_host_memory_bytes() -> int:
    """Return the physical memory size, or the cgroup limit if that is lower."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (cgroup_file := Path("/proc/self/cgroup")).exists():
        cgroup = Path(cgroup_file.read_text().rpartition("::/")[2].strip())
        files = [Path("/sys/fs/cgroup", level, "memory.max") for level in (cgroup, *cgroup.parents)]
        texts = [file.read_text().strip() for file in files if os.access(file, os.R_OK)]
        limits += [int(text) for text in texts if text.isdigit()]
    return min(limits)


def limit_host_memory() -> torch.autograd.graph.saved_tensors_hooks:
    """Return a context that raises `torch.OutOfMemoryError` if saved activations fill the host.

    Linux overcommits memory, so without it the OOM killer would end the process with no message.
    """
    max_bytes, storage_bytes = MAX_ACTIVATION_MEMORY_FRACTION * get_host_memory_bytes(), {}

    def track_tensor(tensor: Tensor) -> Tensor:
        if tensor.is_cpu:
            storage = tensor.untyped_storage()
            storage_bytes[storage.data_ptr()] = storage.nbytes()
            if sum(storage_bytes.values()) > max_bytes:
                raise torch.OutOfMemoryError
        return tensor.detach()

    return torch.autograd.graph.saved_tensors_hooks(track_tensor, lambda tensor: tensor)
