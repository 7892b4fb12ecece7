"""The commands as Python functions. Invalid input raises `adx.errors.InputError`."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from adx.errors import InputError, translate_disk_errors
from adx.storage.paths import expand_user

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import ArrayLike

StrPath = str | PathLike[str]


def prepare(*settings: str) -> Path:
    """Preprocess a cohort, and return the directory with `cohort.csv` and `qc.html`."""
    return _run_command("prepare", settings)


def train(*settings: str) -> Path:
    """Cross-validate one configuration, such as `train("model=svm")`, and return its directory."""
    return _run_command("train", settings)


def sweep(*settings: str) -> Path:
    """Run every combination, such as `sweep("model=svm,age")`, and return the sweep's directory.

    Raises:
        adx.launch.SweepError: If a job failed, after all other jobs have finished.
    """
    return _run_command("train", ["--multirun", *settings])


@translate_disk_errors()
def compare(
    *runs: StrPath, out: StrPath, rename: Mapping[str, str] | None = None
) -> "pd.DataFrame":
    """Compare runs, and return the table of `comparison.csv`.

    Args:
        runs: Run directories, sweep directories, or directories that contain runs.
        out: The output directory.
        rename: New row names for all tables and figures, by model name, row number or full label.
    """
    from adx.comparison.command import compare_runs

    return compare_runs([expand_user(run) for run in runs], expand_user(out), rename)


@translate_disk_errors()
def predict(
    run: StrPath,
    *scans: StrPath,
    out: StrPath,
    ages: "ArrayLike" = (),
    cts: Sequence[StrPath] = (),
    trust: bool = False,
) -> "pd.DataFrame":
    """Apply a run to new scans, and return the table of `predictions.csv`.

    Args:
        run: The run directory.
        scans: Image files or DICOM directories.
        out: The output directory, for the pages and maps.
        ages: In years: one for all scans, or one per scan.
        cts: One per scan, for a model that reads CT.
        trust: Allows the run to import classes from outside adx.
    """
    from adx.experiment.trained_run import load_trained_run
    from adx.prediction.command import predict_scans
    from adx.prediction.inputs import build_inputs_from_files

    inputs = build_inputs_from_files([*map(expand_user, scans)], ages, [*map(expand_user, cts)])
    return predict_scans(load_trained_run(expand_user(run), trust=trust), inputs, expand_user(out))


@translate_disk_errors()
def validate(
    run: StrPath,
    *settings: str,
    out: StrPath,
    leave_out_seen: bool = False,
    other_people: bool = False,
    outputs: StrPath | None = None,
    trust: bool = False,
) -> "pd.DataFrame":
    """Apply a run to an external cohort, score its labeled scans, and return the predictions.

    Args:
        run: The run directory.
        settings: Overrides of `data` and `task`, such as `"data=oasis1"`.
        out: The output directory.
        leave_out_seen: Excludes the run's training subjects instead of raising InputError.
        other_people: Treats an id that both cohorts contain as two different subjects.
        outputs: The directory of the tracking store. By default it is the parent of `run` if that
            has a store, and otherwise `outputs`.
        trust: Allows the run to import classes from outside adx.
    """
    from adx.experiment.trained_run import load_trained_run
    from adx.prediction.command import predict_scans
    from adx.prediction.inputs import build_inputs_from_cohort
    from adx.prediction.overlap import OverlapPolicy

    trained_run = load_trained_run(expand_user(run), trust=trust)
    overlap = OverlapPolicy(exclude_seen=leave_out_seen, ignore_ids=other_people)
    inputs = build_inputs_from_cohort(trained_run, settings)
    store = expand_user(outputs) if outputs else None
    return predict_scans(trained_run, inputs, expand_user(out), overlap, store)


@translate_disk_errors()
def edit(
    run: StrPath,
    off: Mapping[int, Sequence[int]],
    *,
    out: StrPath,
    outputs: StrPath = "outputs",
    trust: bool = False,
) -> Path:
    """Copy a run with some prototypes disabled, evaluate the copy, and return its directory.

    Args:
        run: The run directory.
        off: The indices of the prototypes to disable, by fold.
        out: The directory of the copy.
        outputs: The directory of the tracking store.
        trust: Allows the run to import classes from outside adx.
    """
    from adx.experiment.edit import edit_run
    from adx.experiment.trained_run import load_trained_run

    trained_run = load_trained_run(expand_user(run), trust=trust, outputs=expand_user(outputs))
    return edit_run(trained_run, off, expand_user(out))


def _run_command(command: str, overrides: Sequence[str]) -> Path:
    from adx.launch.main import launch_command

    if (directory := launch_command(command, overrides)) is None:
        raise InputError(f"{' '.join(overrides)} runs nothing. Give settings as key=value.")
    return directory
