"""Builders for fMRI tests: region series, their files, and their preprocessing."""

from functools import cache

import numpy as np

from adx.cohort.schema import build_cohort_table
from adx.config.schema import build_config_field
from adx.preprocess.fmri.runner import screen_fmri_cohort
from tests.support.config import make_config


@cache
def build_fmri_configs(*overrides):
    """Return the `preprocess`, `fmri` and `atlas` objects for Hydra overrides."""
    config = make_config("data=table", *overrides)
    return [build_config_field(config, key) for key in ("preprocess", "fmri", "atlas")]


AAL_NAMES = [*build_fmri_configs()[2].region_names.values()]


def make_noise(seed=0, volume_count=140, region_count=116):
    """Return white noise with a BOLD-like mean, shape (volume_count, region_count).

    Args:
        seed: Random seed.
        volume_count: Number of time points.
        region_count: Number of atlas regions.
    """
    return np.random.default_rng(seed).normal(500, 20, (volume_count, region_count)).round(2)


def make_sinusoids(times):
    """Return 90 low-frequency sinusoids at `times` in seconds, shape (len(times), 90)."""
    return np.sin(np.outer(times, np.linspace(0.1, 0.5, 90)))


def write_csv(path, values, names=()):
    """Write a matrix as CSV, and return `path` as a string.

    Args:
        path: The output file.
        values: Shape (rows, columns).
        names: The column names; empty for no header.
    """
    np.savetxt(path, values, "%.8g", ",", header=",".join(names), comments="")
    return str(path)


def preprocess_runs(rows, *overrides):
    """Return the preprocessed fMRI cohort.

    Args:
        rows: Dicts of cohort table cells. By default, each row is a distinct CN subject.
        *overrides: Hydra overrides.
    """
    rows = [{"subject": f"s{index}", "label": "CN"} | row for index, row in enumerate(rows)]
    screening = screen_fmri_cohort(build_cohort_table(rows), *build_fmri_configs(*overrides))
    return screening.finish_preprocessing()
