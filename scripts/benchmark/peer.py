"""Benchmark a five-fold cross-validation by `adx train` against the same in ClinicaDL 2."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import nibabel as nib
import pandas as pd

from scripts.benchmark.measure import ADX, measure_command, print_resource_usage


def write_bids_dataset(directory: Path, subject_count: int, spacing: float) -> tuple[int, ...]:
    """Write aligned phantom scans and their brain masks, and return the grid shape.

    Args:
        directory: Receives the dataset in `bids/`, which both implementations read.
        subject_count: The number of subjects, with one scan each.
        spacing: The voxel size in mm.
    """
    phantom_directory, root = directory / "phantom", directory / "bids"
    phantom_directory.mkdir()
    overrides = [f"data.size={subject_count}", f"data.spacing={spacing}", "data.skull=true"]
    measure_command([ADX, "prepare", *overrides, "hydra.run.dir=run"], phantom_directory)
    table = pd.read_csv(phantom_directory / "run/cohort.csv")
    table["subject"], table["session"] = [f"sub-{index:04}" for index in table.index], "ses-1"
    for column, suffix in (("path", "T1w"), ("mask", "mask")):
        relative_paths = [
            f"{subject}/ses-1/anat/{subject}_ses-1_{suffix}.nii.gz" for subject in table.subject
        ]
        for source, relative_path in zip(table[column], relative_paths, strict=True):
            (root / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, root / relative_path)
        table[column] = relative_paths
    columns = ["subject", "session", "path", "mask", "diagnosis", "age"]
    table[columns].to_csv(root / "scans.csv", index=False)
    description = {"Name": "phantom", "BIDSVersion": "1.10.0", "DatasetType": "raw"}
    (root / "dataset_description.json").write_text(json.dumps(description))
    return nib.Nifti1Image.from_filename(root / table.path[0]).shape


def run_benchmark(name: str, options: argparse.Namespace) -> None:
    """Print the resource usage of a whole cross-validation in adx and in ClinicaDL.

    Args:
        name: The job's name, unused.
        options: The parsed command line.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        shape = write_bids_dataset(directory, options.subjects, options.spacing)
        config = {
            "data": "table",
            "data.path": "bids/scans.csv",
            "preprocess": "none",
            "preprocess.spacing": options.spacing,
            "model": options.model,
            "trainer": "paper",
            "trainer.epochs": options.epochs,
            "trainer.device": options.device,
            "hydra.run.dir": "run",
        }
        overrides = [f"{key}={value}" for key, value in config.items()]
        usages = {"adx": measure_command([ADX, "train", *overrides], directory)}
        if not options.no_baseline:  # Runs second, since it reads adx's splits.
            script = Path(__file__).with_name("in_clinicadl.py")
            arguments = [options.model, str(options.epochs), options.device]
            usages = {
                "ClinicaDL": measure_command([options.clinicadl, script, *arguments], directory)
            } | usages
    workload = f"{options.subjects} scans of {'x'.join(map(str, shape))}, {options.epochs} epochs"
    print_resource_usage(f"five folds of {options.model}, {workload}, whole command", usages)
