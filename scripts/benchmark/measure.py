"""Measure the time and memory of a function or a command in a separate process."""

import multiprocessing
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ADX = Path(sys.executable).with_name("adx")


@dataclass(frozen=True)
class ResourceUsage:
    """The resources that one implementation needs for a unit of work.

    Attributes:
        seconds: The wall-clock time.
        peak_memory_bytes: The maximum memory use, as the measuring function defines it.
        flop_count: The floating-point operations in convolutions and matrix products.
    """

    seconds: float
    peak_memory_bytes: int
    flop_count: float | None = None


def call_in_subprocess[T](function: Callable[..., T], *arguments: Any) -> T:
    """Return `function(*arguments)` from a new process, since adx tunes a process's allocator."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def read_peak_rss() -> int:
    """Return this process's peak resident set size in bytes. `getrusage` includes the parent's."""
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure_command(
    command: Sequence[str | Path],
    directory: Path,
    *,
    expected_status: int = 0,
    environment: Mapping[str, str] | None = None,
    sample_anonymous_memory: bool = False,
) -> ResourceUsage:
    """Return the resource usage of a command, or exit with its output if it fails.

    Args:
        command: The program and its arguments.
        directory: The working directory, which also contains adx's cache and tracking store.
        expected_status: The exit status that counts as success.
        environment: Additional environment variables.
        sample_anonymous_memory: Report the peak sum of anonymous memory over all processes, which
            excludes mapped files. The default is the peak resident set size of the largest process.
    """
    variables = {**os.environ, "ADX_CACHE": str(directory / "cache"), **(environment or {})}
    variables.pop("MLFLOW_TRACKING_URI", None)
    with tempfile.TemporaryFile("w+") as log:
        start_time, anonymous_bytes = time.perf_counter(), 0
        wait_flags = os.WNOHANG if sample_anonymous_memory else 0
        with subprocess.Popen(
            command, cwd=directory, env=variables, stdout=log, stderr=log
        ) as process:
            while not (result := os.wait4(process.pid, wait_flags))[0]:
                anonymous_bytes = max(anonymous_bytes, sum(_read_anonymous_bytes(process.pid)))
                time.sleep(0.05 if time.perf_counter() - start_time > 2 else 0.005)
        seconds = time.perf_counter() - start_time
        _, wait_status, rusage = result
        if (status := os.waitstatus_to_exitcode(wait_status)) != expected_status:
            log.seek(0)
            sys.exit(f"{log.read()}\nExit status {status} from: {shlex.join(map(str, command))}")
    return ResourceUsage(
        seconds, anonymous_bytes if sample_anonymous_memory else 1024 * rusage.ru_maxrss
    )


def _read_anonymous_bytes(process_id: int | str) -> Iterator[int]:
    """Yield the anonymous resident bytes of a process and of each of its descendants."""
    directory = Path(f"/proc/{process_id}")
    with suppress(FileNotFoundError, ProcessLookupError):  # The process has exited.
        for size_kib in re.findall(r"RssAnon:\s*(\d+)", (directory / "status").read_text()):
            yield 1024 * int(size_kib)
        for children_file in directory.glob("task/*/children"):
            for child_id in children_file.read_text().split():
                yield from _read_anonymous_bytes(child_id)


def print_resource_usage(
    title: str, usages: Mapping[str, ResourceUsage], peak_flops: float | None = None
) -> None:
    """Print the resource usage of each implementation, and its speedup over the first.

    Args:
        title: The heading of the table.
        usages: The resource usage of each implementation, by name.
        peak_flops: The machine's FLOP/s in a large matrix product.
    """
    print(f"\n{title}")
    baseline = next(iter(usages.values()))
    for name, usage in usages.items():
        cells = [f"  {name:<14}{usage.seconds:9.4g} s", f"{baseline.seconds / usage.seconds:5.2f}x"]
        cells.append(f"{usage.peak_memory_bytes / 2**30:5.1f} GiB")
        if peak_flops and usage.flop_count:
            cells.append(f"{usage.flop_count / 1e9:7.1f} GFLOP")
            cells.append(f"{usage.flop_count / usage.seconds / peak_flops:4.0%} of peak")
        print(*cells, sep="  ", flush=True)
