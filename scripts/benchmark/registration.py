"""Benchmark `adx prepare` from an empty cache against ANTsPy's default N4 and registration."""

import argparse
import csv
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import ants
import nibabel as nib
import numpy as np

from adx.imaging.image import Image
from adx.imaging.io import read_scan
from adx.imaging.template import get_packaged_template_path
from scripts.benchmark.measure import (
    ADX,
    ResourceUsage,
    call_in_subprocess,
    measure_command,
    print_resource_usage,
    read_peak_rss,
)

ANTS_TRANSFORM_TYPES = {"affine": "Affine", "syn": "SyN"}


def load_packaged_template(kind: str) -> Image:
    """Return the packaged template `kind` ("t1", "gm"), scaled to a maximum of 1."""
    image, _ = read_scan(get_packaged_template_path(kind))
    return image.like(image.data / image.data.max())


def convert_to_ants(image: Image) -> Any:
    """Return `image` as an `ANTsImage` with the same affine."""
    nifti = nib.Nifti1Image(image.data.astype(np.float32), image.affine)
    nifti.header.set_xyzt_units("mm", "sec")
    return ants.from_nibabel_nifti(nifti)


def measure_ants(scan_path: Path, preset: str) -> ResourceUsage:
    """Return the resource usage of ANTs' bias correction and registration of one scan.

    Args:
        scan_path: A whole-head T1 scan.
        preset: "affine" or "syn".
    """
    template = convert_to_ants(load_packaged_template("t1"))
    start_time = time.perf_counter()
    corrected_image = ants.n4_bias_field_correction(convert_to_ants(read_scan(scan_path)[0]))
    with tempfile.TemporaryDirectory() as directory:
        ants.registration(
            template, corrected_image, ANTS_TRANSFORM_TYPES[preset], outprefix=f"{directory}/"
        )
    return ResourceUsage(time.perf_counter() - start_time, read_peak_rss())


def measure_adx(scan_paths: list[Path], preset: str) -> ResourceUsage:
    """Return the resource usage of `adx prepare` per scan.

    Args:
        scan_paths: Whole-head T1 scans.
        preset: "affine" or "syn".
    """
    with tempfile.TemporaryDirectory() as directory:
        with Path(directory, "scans.csv").open("w", newline="", encoding="utf-8") as stream:
            rows = [
                (f"s{index}", scan_path, ("CN", "AD")[index % 2])
                for index, scan_path in enumerate(scan_paths)
            ]
            csv.writer(stream).writerows([("subject", "path", "diagnosis"), *rows])
        overrides = ["data=table", "data.path=scans.csv", f"preprocess={preset}"]
        total_usage = measure_command([ADX, "prepare", *overrides], Path(directory))
    return replace(total_usage, seconds=total_usage.seconds / len(scan_paths))


def run_benchmark(preset: str, options: argparse.Namespace) -> None:
    """Print the resource usage per scan. ANTs takes minutes, so it processes only the first scan.

    Args:
        preset: "affine" or "syn".
        options: The parsed command line.
    """
    usages = {}
    if not options.no_baseline:
        usages["ANTs"] = call_in_subprocess(measure_ants, options.heads[0], preset)
    usages["adx"] = measure_adx(options.heads, preset)
    print_resource_usage(f"{preset}, {len(options.heads)} scans, per scan", usages)
