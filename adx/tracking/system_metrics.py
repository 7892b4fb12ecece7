"""Sample the training process's resource use into the run directory.

MLflow's own monitor needs a connection to the store, which a cluster job does not have.
"""

import json
import resource
import sys
import time
from contextlib import suppress
from pathlib import Path

_SAMPLES_FILE = ".mlflow-system"
_BYTES_PER_MEGABYTE = 1e6
_MAX_RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024

type SystemSample = tuple[int, dict[str, float]]
"""The time in milliseconds since the epoch, and the values by metric name."""


class SystemSampler:
    """Appends samples to the file of `run_directory`, which concurrent jobs share."""

    def __init__(self, run_directory: Path) -> None:
        self._path = run_directory / _SAMPLES_FILE
        self._wall_time, self._cpu_time = time.monotonic(), time.process_time()

    def record_sample(self) -> None:
        """Record the CPU use since the previous sample (100 is one core), and the peak memory."""
        wall_time, cpu_time = time.monotonic(), time.process_time()
        core_count = (cpu_time - self._cpu_time) / max(wall_time - self._wall_time, 1e-3)
        self._wall_time, self._cpu_time = wall_time, cpu_time
        peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _MAX_RSS_UNIT_BYTES
        values = {
            "process_cpu_percentage": 100 * core_count,
            "process_peak_memory_megabytes": peak_bytes / _BYTES_PER_MEGABYTE,
        }
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            gpu_bytes = torch.cuda.max_memory_allocated()
            values["gpu_peak_memory_megabytes"] = gpu_bytes / _BYTES_PER_MEGABYTE
        # A full disk is reported when a result is written.
        with suppress(OSError), self._path.open("a", encoding="ascii") as stream:
            stream.write(json.dumps([int(time.time() * 1000), values]) + "\n")


def read_system_samples(run_directory: Path) -> list[SystemSample]:
    """Return the complete samples of a run, in the order in which they were written."""
    path, samples = run_directory / _SAMPLES_FILE, []
    for line in path.read_bytes().splitlines() if path.is_file() else ():
        with suppress(ValueError, TypeError, AttributeError):
            time_ms, values = json.loads(line)
            samples.append((int(time_ms), {f"system/{k}": float(v) for k, v in values.items()}))
    return samples
