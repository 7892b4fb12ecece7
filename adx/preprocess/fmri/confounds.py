"""Reading and selection of nuisance regressors: head motion, white matter and CSF."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from adx.errors import InputError
from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array
from adx.tabular.formatting import format_name_list
from adx.tabular.matrix import read_numeric_table
from adx.tabular.parsers import normalize_token

MOTION_COLUMNS = ("trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z")
DISPLACEMENT_COLUMN = "framewise_displacement"
HEAD_RADIUS_MM = 50
_FMRIPREP_COLUMNS = (*MOTION_COLUMNS, "white_matter", "csf", "global_signal", DISPLACEMENT_COLUMN)


def read_confounds(path: Path, volume_count: int, requested: Sequence[str]) -> dict[str, Array]:
    """Return a table's columns by name or, if no name is recognized, by number from 1.

    Args:
        path: The confounds table.
        volume_count: The expected number of rows.
        requested: Names to recognize in addition to fMRIPrep's.

    Raises:
        ScanError: If the table is invalid or has another number of rows.
    """
    try:
        table = read_numeric_table(path)
    except InputError as error:
        raise ScanError(ExclusionReason.CONFOUNDS, str(error)) from None
    if len(table.values) != volume_count:
        raise ScanError(
            ExclusionReason.CONFOUNDS,
            f"{path} has {len(table.values)} rows, and the run has {volume_count} volumes. "
            "Give one row for each volume, the dropped ones included.",
        )
    known_names = {normalize_token(name): name for name in (*_FMRIPREP_COLUMNS, *requested)}
    names = [known_names.get(normalize_token(name), name) for name in table.columns]
    if set(names).isdisjoint(known_names.values()):
        names = [str(number) for number in range(1, table.values.shape[1] + 1)]
    return dict(zip(names, table.values.T, strict=True))


def select_regressors(confounds: Mapping[str, Array], requested: Sequence[str]) -> list[Array]:
    """Return the requested confounds, and all numbered ones, which replace any that are missing.

    Args:
        confounds: Arrays of shape (volumes,), by name or number.
        requested: The names to select. If it is empty, so is the result.

    Raises:
        ScanError: If a confound is missing, or has a non-finite value after its first volume.
    """
    numbered = [name for name in confounds if name.isdigit() and requested]
    names = [name for name in requested if name in confounds or not numbered] + numbered
    if missing := [name for name in names if name not in confounds]:
        raise ScanError(
            ExclusionReason.CONFOUNDS,
            f"The confounds lack {format_name_list(missing)}, and have "
            f"{format_name_list(list(confounds), 12)}. Add the columns, or choose others with "
            "fmri.confounds=[NAME,NAME].",
        )
    for name in names:
        if (gaps := np.flatnonzero(~np.isfinite(confounds[name][1:]))).size:
            detail = f"The confound {name} has no value at volume {gaps[0] + 2}. Fill it in."
            raise ScanError(ExclusionReason.CONFOUNDS, detail)
    # A derivative has no first value. Fill it with the second, as Nilearn does.
    columns = [confounds[name] for name in names]
    return [np.where(np.isfinite(column), column, column[1]) for column in columns]


def compute_framewise_displacement(confounds: Mapping[str, Array]) -> Array:
    """Return the framewise displacement (Power et al. 2012) in mm, shape (volumes,).

    Args:
        confounds: Arrays of shape (volumes,), with translations in mm and rotations in radians.
            The result is empty if they include neither the displacement nor `MOTION_COLUMNS`.
    """
    if DISPLACEMENT_COLUMN in confounds:
        return np.nan_to_num(confounds[DISPLACEMENT_COLUMN])
    if not set(MOTION_COLUMNS) <= set(confounds):
        return np.empty(0)
    motion = np.column_stack([confounds[name] for name in MOTION_COLUMNS])
    differences = np.abs(np.diff(motion, axis=0, prepend=motion[:1]))
    return np.nan_to_num(differences @ np.repeat([1, HEAD_RADIUS_MM], 3))
