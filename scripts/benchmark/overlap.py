"""Compare the registration accuracy of adx with that of ANTs at its default settings."""

import argparse
import sys
import tempfile
from pathlib import Path

import ants
import pandas as pd

from adx.cohort.schema import build_cohort_table
from adx.config.overrides import compose_config
from adx.config.schema import build_config_field
from adx.imaging.image import Array, Image
from adx.imaging.io import read_scan
from adx.preprocess.pipeline import PreprocessingPipeline
from adx.preprocess.runner import preprocess_cohort
from scripts.benchmark.registration import (
    ANTS_TRANSFORM_TYPES,
    convert_to_ants,
    load_packaged_template,
)


def print_template_dice(scans: list[Path], cache_directory: Path) -> None:
    """Print each scan's Dice with the template at 1 mm, by adx and by ANTs on the same brain.

    Args:
        scans: Paths of whole-head T1 scans.
        cache_directory: Stores ANTs' registered gray matter maps, which are reused if present.
    """
    table = build_cohort_table(
        {"subject": f"s{index}", "path": str(scan)} for index, scan in enumerate(scans)
    )
    for preset, transform_type in ANTS_TRANSFORM_TYPES.items():
        config = compose_config([f"preprocess={preset}", "preprocess.spacing=1"])
        pipeline = build_config_field(config, "preprocess")
        cohort = preprocess_cohort(table, pipeline, frozenset({"grey", "mask"}))
        if (cohort.table.excluded != "").any():
            sys.exit(cohort.table[["path", "excluded", "detail"]].to_string())
        gray_matter, brain = (
            load_packaged_template(kind).resample_to_grid(cohort.grid).data for kind in ("gm", "t1")
        )
        rows = []
        stacks = cohort.stack_volumes("grey"), cohort.stack_volumes("mask")
        for scan, adx_gray_matter, mask in zip(scans, *stacks, strict=True):
            ants_path = cache_directory / f"{preset}-{scan.name}.nii.gz"
            if not ants_path.exists():
                _register_gray_matter_with_ants(scan, pipeline, transform_type).save(ants_path)
            ants_gray_matter = read_scan(ants_path)[0].resample_to_grid(cohort.grid).data
            rows.append(
                [
                    _compute_dice(mask, brain > 0),
                    _compute_dice(adx_gray_matter, gray_matter),
                    _compute_dice(ants_gray_matter, gray_matter),
                ]
            )
        columns = ["brain, adx", "gray, adx", "gray, ANTs"]
        result = pd.DataFrame(rows, [scan.name for scan in scans], columns)
        result.loc["mean"] = result.mean()
        print(f"\n{preset}\n{result.round(3).to_string()}", flush=True)


def _register_gray_matter_with_ants(
    path: Path, pipeline: PreprocessingPipeline, transform_type: str
) -> Image:
    """Extract, bias-correct and segment the brain as adx does, then register it with ANTs."""
    scan, _ = read_scan(path)
    mask = pipeline.brain(scan)
    gain = pipeline.bias(scan, mask).resample_axis_aligned(scan.grid).data if pipeline.bias else 1
    brain = scan.like(scan.data * mask / gain)
    gray_matter = scan.like(pipeline.tissue(brain, mask)["grey"])
    template = load_packaged_template("t1")
    fixed_image = convert_to_ants(template)
    with tempfile.TemporaryDirectory() as directory:
        result = ants.registration(
            fixed_image, convert_to_ants(brain), transform_type, outprefix=f"{directory}/"
        )
        registered_image = ants.apply_transforms(
            fixed_image, convert_to_ants(gray_matter), result["fwdtransforms"]
        )
    return template.like(registered_image.numpy())


def _compute_dice(first_map: Array, second_map: Array) -> float:
    first_map, second_map = first_map > 0.5, second_map > 0.5
    return 2 * (first_map & second_map).sum() / (first_map.sum() + second_map.sum())


def run_benchmark(name: str, options: argparse.Namespace) -> None:
    """Print the Dice coefficients for the scans in `options.heads`.

    Args:
        name: The job's name, unused.
        options: The parsed command line.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        cache_directory = options.keep or Path(temporary_directory)
        cache_directory.mkdir(parents=True, exist_ok=True)
        print_template_dice(options.heads, cache_directory)
