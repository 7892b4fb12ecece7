"""Association of the label with acquisition variables and with exclusion, independent of folds."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adx.cohort.assemble import SELECTION_REASONS
from adx.cohort.schema import select_included_scans

ACQUISITION_COLUMNS = ("site", "scanner", "field_strength")
PERMUTATION_COUNT = 1999
UNKNOWN_LEVEL = "unknown"


@dataclass(frozen=True)
class Association:
    """The association of a categorical variable with the label.

    Attributes:
        scan_counts: The number of scans per level (rows) and class (columns).
        cramers_v: Bias-corrected Cramér's V: 0 for independence, 1 for a perfect association.
        p_value: From a chi-squared test with a permutation null over the subjects' labels.
    """

    scan_counts: pd.DataFrame
    cramers_v: float
    p_value: float


def measure_association(scans: pd.DataFrame, levels: pd.Series) -> Association | None:
    """Measure the association of `levels` with the label.

    The scans of one subject in one class have a total weight of 1 and are permuted together, so
    repeated visits add no false evidence.

    Args:
        scans: Rows of a cohort table, with `subject` and `label`.
        levels: The level of the variable for every row of `scans`.

    Returns:
        None if there are fewer than two levels or classes.
    """
    level_indices, level_names = pd.factorize(levels, sort=True)
    label_indices, class_names = pd.factorize(scans.label, sort=True)
    shape = level_count, class_count = len(level_names), len(class_names)
    if min(shape) < 2:
        return None
    units = scans.groupby(["subject", "label"]).ngroup().to_numpy()
    weights = 1 / np.bincount(units)[units]
    unit_count = units.max() + 1
    unit_labels = np.zeros(unit_count, int)
    unit_labels[units] = label_indices
    expected = np.outer(np.bincount(level_indices, weights), np.bincount(unit_labels)) / unit_count

    def compute_chi_squared(labels: NDArray[np.integer]) -> float:
        cells = level_indices * class_count + labels[units]
        observed = np.bincount(cells, weights, expected.size).reshape(shape)
        return float(((observed - expected) ** 2 / expected).sum())

    rng = np.random.default_rng(0)
    statistic = compute_chi_squared(unit_labels)
    permutations = (rng.permutation(unit_labels) for _ in range(PERMUTATION_COUNT))
    extreme_count = sum(compute_chi_squared(labels) >= statistic - 1e-9 for labels in permutations)
    p_value = (1 + extreme_count) / (1 + PERMUTATION_COUNT)
    # Bergsma's correction, without which many small sites would look associated by chance.
    bias = (level_count - 1) * (class_count - 1) / (unit_count - 1)
    max_phi_squared = min(size - (size - 1) ** 2 / (unit_count - 1) for size in shape) - 1
    squared_v = (statistic / unit_count - bias) / max_phi_squared if max_phi_squared > 0 else 0
    counts = pd.crosstab(levels.to_numpy(), scans.label.to_numpy())
    return Association(counts, float(np.clip(squared_v, 0, 1) ** 0.5), p_value)


def measure_confounds(table: pd.DataFrame) -> dict[str, Association]:
    """Return the association of each acquisition column that varies among the included scans.

    A missing value is a separate level, because it too can predict the label.
    """
    scans = select_included_scans(table)[lambda rows: rows.label != ""]
    levels = scans.assign(field_strength=scans.field_strength.map("{:g} T".format, "ignore"))
    levels = levels[list(ACQUISITION_COLUMNS)].astype(object).fillna("").replace("", UNKNOWN_LEVEL)
    by_column = {name: measure_association(scans, levels[name]) for name in ACQUISITION_COLUMNS}
    return {name: association for name, association in by_column.items() if association}


def measure_exclusion_bias(table: pd.DataFrame) -> Association | None:
    """Return the association of the label with the levels `excluded` and `included`.

    Only labeled scans that the settings select count, so duplicates and age limits do not.
    """
    scans = table[(table.label != "") & ~table.excluded.str.fullmatch(SELECTION_REASONS)]
    levels = (scans.excluded == "").map({True: "included", False: "excluded"})
    return measure_association(scans, levels)
