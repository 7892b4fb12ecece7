"""Region time series: the choice of atlas regions, and reading of the series from a table."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from adx.errors import InputError
from adx.imaging.atlas import Atlas
from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array
from adx.preprocess.fmri.config import FmriConfig
from adx.tabular.formatting import format_name_list
from adx.tabular.matrix import NumericTable, read_numeric_table
from adx.tabular.parsers import normalize_token

AAL_CEREBRUM_REGION_COUNT = 90
MIN_REGION_COUNT = 3


@dataclass
class RegionSignals:
    """A run's region means, with its confounds and quality metrics.

    Attributes:
        values: Shape (volumes, regions). A region without signal is constant.
        names: The region of each column.
        repetition_time: In seconds; NaN if unknown.
        confounds: Arrays of shape (volumes,), by fMRIPrep's name if they have one.
        scores: The metrics of an image's registration to the template.
        warnings: Messages for the quality report.
    """

    values: Array
    names: Sequence[str]
    repetition_time: float = np.nan
    confounds: dict[str, Array] = field(default_factory=dict)
    scores: Mapping[str, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()


def select_atlas_regions(atlas: Atlas, fmri: FmriConfig) -> dict[int, str]:
    """Return the names of the regions to use, by label.

    Args:
        atlas: All regions of a user's atlas are used.
        fmri: Of AAL, only the cerebrum is used unless `fmri.cerebellum` is set.

    Raises:
        InputError: If there are too few regions, or their names are not unique.
    """
    regions = list(atlas.region_names.items())
    if not (atlas.image or fmri.cerebellum):
        regions = regions[:AAL_CEREBRUM_REGION_COUNT]
    if len(regions) < MIN_REGION_COUNT or _find_duplicates([name for _, name in regions]):
        raise InputError(
            f"The atlas {atlas.title} needs at least {MIN_REGION_COUNT} regions with unique names. "
            "Give atlas.names a hemi column, or choose another atlas.image."
        )
    return dict(regions)


def read_series(
    path: Path, atlas_names: Sequence[str], selected_names: Sequence[str], rows: str
) -> RegionSignals:
    """Read a table of region time series. A region without any value becomes zeros.

    Args:
        path: The table file.
        atlas_names: The names of all the atlas's regions.
        selected_names: The leading part of `atlas_names` to return, if the table uses that atlas.
        rows: The value of `fmri.rows`.

    Raises:
        ScanError: If the file is not a complete table of time series of a known orientation.
    """
    try:
        return _extract_series(read_numeric_table(path), atlas_names, selected_names, rows)
    except InputError as error:
        raise ScanError(ExclusionReason.NOT_SERIES, str(error)) from None


def _extract_series(
    table: NumericTable, atlas_names: Sequence[str], selected_names: Sequence[str], rows: str
) -> RegionSignals:
    table = _sort_columns(_transpose_table(_sort_columns(_transpose_table(table))))
    # A fixed memory layout keeps the rounding of later sums, and so the content digest, stable.
    table = replace(table, values=np.ascontiguousarray(table.values))
    atlas_sizes = {len(atlas_names), len(selected_names)}
    if atlas_names[0] == "Precentral_L":
        atlas_sizes.add(AAL_CEREBRUM_REGION_COUNT)
    if rows == "regions" or (rows == "auto" and _has_regions_in_rows(table, atlas_sizes)):
        table = _transpose_table(table)
    values, names = table.values, _resolve_region_names(table, atlas_names, atlas_sizes)
    if len(names) < MIN_REGION_COUNT or _find_duplicates(names):
        raise InputError(
            f"It needs at least {MIN_REGION_COUNT} regions with unique names, and has: "
            f"{format_name_list(_find_duplicates(names) or names)}. Correct the table or fmri.rows."
        )
    if set(names) <= set(atlas_names):
        subset = [name for name in selected_names if name in names] or names
        values, names = values[:, [names.index(name) for name in subset]], subset
    values = np.where(np.isnan(values).all(axis=0), 0, values)
    if not np.isfinite(values).all():
        time_index, region_index = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"{names[region_index]} has no finite value at time point {time_index + 1}. "
            "Interpolate censored volumes, or export the series again."
        )
    return RegionSignals(values, names)


def _transpose_table(table: NumericTable) -> NumericTable:
    return replace(table, values=table.values.T, rows=table.columns, columns=table.rows)


def _sort_columns(table: NumericTable) -> NumericTable:
    """Sort the columns by number if they are only numbered, since ROI_10 often precedes ROI_2."""
    matches = [re.fullmatch(r"\D*(\d+)\D*", label) for label in table.columns]
    if not matches or not all(matches) or _has_names(table.columns):
        return table
    order = np.argsort([int(match[1]) for match in matches if match], kind="stable")
    return replace(table, values=table.values[:, order], columns=[table.columns[i] for i in order])


def _has_regions_in_rows(table: NumericTable, atlas_sizes: set[int]) -> bool:
    """Infer the orientation from the labels or the shape. Raise InputError if it is ambiguous."""
    row_count, column_count = table.values.shape
    if row_count == column_count and np.allclose(table.values, table.values.T, equal_nan=True):
        raise InputError("It is a connectivity matrix. Give the series that it was computed from.")
    if _has_names(table.rows) != _has_names(table.columns):
        return _has_names(table.rows)
    rows_match, columns_match = row_count in atlas_sizes, column_count in atlas_sizes
    # A header without a row index may also number the regions of another atlas.
    if rows_match != columns_match and (columns_match or table.is_indexed or not table.columns):
        return rows_match
    raise InputError(
        f"It has {row_count} rows and {column_count} columns, and the atlas has "
        f"{' or '.join(map(str, sorted(atlas_sizes)))} regions, so the time axis is ambiguous. "
        "Set fmri.rows=time or fmri.rows=regions, or name the table's atlas with atlas.image."
    )


def _has_names(labels: Sequence[str]) -> bool:
    """Return whether `labels` are names rather than a numbering such as V1, V2, V3."""
    return len({re.sub(r"[\d.,]", "", label) for label in labels}) > 1


def _resolve_region_names(
    table: NumericTable, atlas_names: Sequence[str], atlas_sizes: set[int]
) -> list[str]:
    """Return the atlas's names for the columns if they match the atlas, or else their labels."""
    count = table.values.shape[1]
    names = list(table.columns) or [str(number) for number in range(1, count + 1)]
    is_atlas = count in atlas_sizes
    if _has_names(names):
        canonical_names = {normalize_token(name): name for name in atlas_names}
        names = [canonical_names.get(normalize_token(name), name) for name in names]
        # AAL's releases spell a few names differently, but have the same order.
        pairs = zip(names, atlas_names, strict=False)
        matches = [name == expected for name, expected in pairs if name in atlas_names]
        is_atlas = is_atlas and all(matches) and 2 * len(matches) > count
    return list(atlas_names[:count]) if is_atlas else names


def _find_duplicates(names: Sequence[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]
