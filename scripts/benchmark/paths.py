"""Benchmark whole commands: start-up, run phases, tracking, large cohorts, predict and compare."""

import argparse
import json
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median

from scripts.benchmark import large_inputs
from scripts.benchmark.measure import ADX, ResourceUsage, measure_command
from scripts.benchmark.probe import FIRST_STEP, PHASES

INVALID_ARGUMENTS = ("modle=graz", "trainer.epoch=3", "model=grz", "--nope", "trainer.epochs=x")
PROBE_SCRIPT = Path(__file__).with_name("probe.py")
SHORT_RUN_OVERRIDES = ("trainer=quick", "cv.only=0")
DISABLE_TRACKING = {"SLURM_JOB_ID": "1"}
"""Environment variables. Within a Slurm job adx does not open the SQLite store."""

type OverridesByCase = Mapping[str, Sequence[str]]
"""The overrides of `adx train`, by column title."""


def run_benchmark(name: str, options: argparse.Namespace) -> None:
    """Print a Markdown table for each of `options.parts`.

    Args:
        name: The job's name, unused.
        options: The parsed command line.
    """
    benchmarks = {
        "start": _benchmark_startup,
        "runs": _benchmark_runs,
        "scale": _benchmark_large_cohorts,
        "compare": _benchmark_compare,
    }
    with tempfile.TemporaryDirectory() as directory:
        os.environ["ADX_CACHE"] = f"{directory}/cache"  # For the phantoms generated in-process.
        for part in options.parts or benchmarks:
            benchmarks[part](Path(directory), options)


def _benchmark_startup(directory: Path, options: argparse.Namespace) -> None:
    expected_statuses = {"--help": 0, "train --help": 0}
    expected_statuses |= {f"train {argument}": 2 for argument in INVALID_ARGUMENTS}
    rows = []
    for arguments, status in expected_statuses.items():
        usages = [
            measure_command([ADX, *arguments.split()], directory, expected_status=status)
            for _ in range(options.repeats)
        ]
        rows.append([f"`{arguments}`", f"{median(usage.seconds for usage in usages):.2f}"])
    _print_table(["Arguments", "Seconds"], rows)


def _benchmark_runs(directory: Path, options: argparse.Namespace) -> None:
    """Time the phases of the default run and its variants, then tracking, then `adx predict`."""
    cases = {"Demo": [], "2 mm": ["data.spacing=2", "data.size=20", *SHORT_RUN_OVERRIDES]}
    if options.table:
        cases["Table"] = ["data=table", f"data.path={options.table}", "preprocess=none"]
    total_seconds = _benchmark_phases(directory, cases)
    demo_run = next(directory.glob("outputs/*-phantom-*/fold-4")).parent
    _benchmark_first_step(directory, cases)
    _benchmark_tracking(directory, options.repeats, total_seconds["Demo"])

    scans = list(large_inputs.generate_phantom_cohort("data.size=20", "data.seed=1").path)
    arguments = ["predict", demo_run, "--age", "74", "--out", "predicted"]
    commands = {f"`predict`, scans: {count}": [*arguments, *scans[:count]] for count in (1, 20)}
    _benchmark_commands(directory, commands)


def _benchmark_tracking(directory: Path, repeat_count: int, demo_seconds: float) -> None:
    """Time a short run with and without MLflow. In a long run, noise would mask the difference."""
    arguments = ["train", "trainer=quick", f"data.spacing={large_inputs.SPACING_MM}"]
    _probe_command(directory, "first", arguments, DISABLE_TRACKING)  # Fills the cache.
    durations: dict[str, list[float]] = {"None": [], "The first on a machine": []}
    for _ in range(repeat_count):
        shutil.rmtree(directory / "cache/tracking", ignore_errors=True)
        for store, seconds in durations.items():
            outputs = f"outputs={tempfile.mkdtemp(dir=directory)}"
            environment = DISABLE_TRACKING if store == "None" else {}
            usage = measure_command([ADX, *arguments, outputs], directory, environment=environment)
            seconds.append(usage.seconds)
    rows = []
    for store, seconds in durations.items():
        overhead = median(seconds) - median(durations["None"])
        summary = f"{median(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"
        rows.append([store, summary, f"{overhead:.1f}", f"{overhead / demo_seconds:.1%}"])
    _print_table(["Tracking store", "Seconds", "Added", "Of the demo"], rows)


def _benchmark_large_cohorts(directory: Path, options: argparse.Namespace) -> None:
    cases = {}
    for scan_count in options.scans:
        root = directory / f"adni-{scan_count}"
        large_inputs.write_adni_download(root, scan_count)
        overrides = ["data=adni", f"data.root={root}", "preprocess=none", *SHORT_RUN_OVERRIDES]
        overrides += [f"preprocess.spacing={large_inputs.SPACING_MM}", "atlas.trust_headers=true"]
        cases[f"{scan_count:,} scans"] = overrides
    _benchmark_phases(directory, cases)
    _benchmark_first_step(directory, cases)


def _benchmark_compare(directory: Path, options: argparse.Namespace) -> None:
    large_inputs.write_sweep(directory / "sweep", run_count=200, subject_count=500)
    runs = sorted((directory / "sweep").iterdir())
    arguments = ["compare", "--out", "compared"]
    commands = {f"`compare`, runs: {count}": [*arguments, *runs[:count]] for count in (20, 200)}
    _benchmark_commands(directory, commands)


def _benchmark_phases(directory: Path, cases: OverridesByCase) -> dict[str, float]:
    """Print the seconds per phase of `adx train`, and return the total seconds by case."""
    columns = {}
    for title, overrides in cases.items():
        usage, timings = _probe_command(directory, "all", ["train", *overrides])
        phases = {phase: timings[phase] for phase in PHASES.values() if phase != FIRST_STEP}
        columns[title] = {
            "Imports and other": usage.seconds - sum(phases.values()),
            **phases,
            "**Total**": usage.seconds,
            "Memory in GiB": usage.peak_memory_bytes / 2**30,
        }
    rows = (
        [row_title, *(f"{column[row_title]:.1f}" for column in columns.values())]
        for row_title in next(iter(columns.values()))
    )
    _print_table(["Seconds", *cases], rows)
    return {title: column["**Total**"] for title, column in columns.items()}


def _benchmark_first_step(directory: Path, cases: OverridesByCase) -> None:
    row = ["To the first step, with the scans cached"]
    for overrides in cases.values():
        start_time = time.time()
        _, timings = _probe_command(directory, "first", ["train", *overrides, "fresh=true"])
        row.append(f"{timings[FIRST_STEP] - start_time:.1f}")
    _print_table(["Seconds", *cases], [row])


def _benchmark_commands(directory: Path, commands: Mapping[str, Sequence[object]]) -> None:
    rows = []
    for title, arguments in commands.items():
        usage = measure_command(
            [ADX, *map(str, arguments)], directory, sample_anonymous_memory=True
        )
        rows.append([title, f"{usage.seconds:.1f}", f"{usage.peak_memory_bytes / 2**30:.1f}"])
    _print_table(["Command", "Seconds", "Memory in GiB"], rows)


def _probe_command(
    directory: Path,
    mode: str,
    arguments: Sequence[str],
    environment: Mapping[str, str] | None = None,
) -> tuple[ResourceUsage, dict[str, float]]:
    """Run adx under `probe.py` in `mode`, and return its resource usage and the probe's timings."""
    timings_path = directory / "phases.json"
    usage = measure_command(
        [sys.executable, "-P", PROBE_SCRIPT, timings_path, mode, *arguments],
        directory,
        environment=environment,
        sample_anonymous_memory=True,
    )
    return usage, json.loads(timings_path.read_bytes())


def _print_table(header: list[str], rows: Iterable[list[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n|---|{'--:|' * (len(header) - 1)}")
    print(*(f"| {' | '.join(row)} |" for row in rows), sep="\n", flush=True)
