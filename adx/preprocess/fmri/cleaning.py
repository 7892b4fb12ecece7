"""Detrending, confound regression, resampling and standardization of region means."""

from fractions import Fraction
from math import ceil, isnan

import numpy as np

from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array
from adx.preprocess.fmri.config import FmriConfig
from adx.scans import is_same_repetition_time


def check_run_length(
    volume_count: int, drop_count: int, repetition_time: float, fmri: FmriConfig
) -> None:
    """Raise ScanError if a run gives fewer than `fmri.samples` samples. Runs are never padded.

    Args:
        volume_count: The length of the run.
        drop_count: The number of leading volumes to discard.
        repetition_time: The run's, in seconds; NaN if unknown.
        fmri: The target length and repetition time.
    """
    ratio = _compute_resampling_ratio(repetition_time, fmri)
    if (sample_count := ceil(max(volume_count - drop_count, 0) * ratio)) < fmri.samples:
        clause = f", which leave {sample_count} after dropping and resampling"
        raise ScanError(
            ExclusionReason.SHORT,
            f"It has {volume_count} volumes{clause * (sample_count != volume_count)}, and "
            f"fmri.samples is {fmri.samples}. Lower that to a smaller multiple of 16, or lower "
            "fmri.drop.",
        )


def clean_series(
    values: Array, confounds: list[Array], drop_count: int, repetition_time: float, fmri: FmriConfig
) -> Array:
    """Remove a constant, a linear trend and the confounds in one regression, then resample.

    `nilearn.signal.clean` gives the same residuals, but takes over a second to import.

    Args:
        values: Region means, shape (volumes, regions).
        confounds: Arrays of shape (volumes,).
        drop_count: The number of leading volumes to discard.
        repetition_time: The run's, in seconds; NaN if unknown.
        fmri: The target length and repetition time.

    Returns:
        Z-scores, shape (`fmri.samples`, regions), with zeros for a region without signal.

    Raises:
        ScanError: If there are more regressors than half the number of volumes.
    """
    values = values[drop_count:]
    design = np.column_stack([range(len(values)), *(column[drop_count:] for column in confounds)])
    if design.shape[1] > len(values) / 2:
        detail = f"{len(confounds)} confounds are too many for {len(values)} volumes. Use fewer."
        raise ScanError(ExclusionReason.CONFOUNDS, detail)
    design = _standardize_columns(design, np.abs(design).max(axis=0))
    residuals = values - values.mean(axis=0)
    residuals -= design @ np.linalg.lstsq(design, residuals)[0]
    if (ratio := _compute_resampling_ratio(repetition_time, fmri)) != 1:
        from scipy.signal import resample_poly  # Imported lazily: it takes half a second.

        residuals = resample_poly(residuals, ratio.numerator, ratio.denominator, padtype="reflect")
    return _standardize_columns(residuals[: fmri.samples], np.abs(values).max(axis=0))


def lacks_low_frequencies(series: Array) -> bool:
    """Return whether means of 16 samples have under a fifth of the variance of white noise's.

    Args:
        series: Z-scores, shape (samples, regions).
    """
    block_means = series.reshape(-1, 16, series.shape[1]).mean(axis=1)
    return len(block_means) >= 4 and bool(block_means.var(axis=0).mean() < 1 / 16 / 5)


def _compute_resampling_ratio(repetition_time: float, fmri: FmriConfig) -> Fraction:
    """Return the number of output samples per volume."""
    if fmri.repetition_time and isnan(repetition_time):
        raise ScanError(
            ExclusionReason.REPETITION_TIME,
            "Resampling to fmri.repetition_time needs the run's repetition time. State it in "
            "seconds, in the table's tr column, or as RepetitionTime in a JSON sidecar.",
        )
    if not fmri.repetition_time or is_same_repetition_time(repetition_time, fmri.repetition_time):
        return Fraction(1)
    return Fraction(repetition_time / fmri.repetition_time).limit_denominator(1000)


def _standardize_columns(columns: Array, magnitudes: Array) -> Array:
    """Return z-scores, or zeros for a column that varies only by rounding error of `magnitudes`."""
    deviations = columns.std(axis=0)
    is_varying = deviations > 1e-9 * magnitudes
    centered = np.where(is_varying, columns - columns.mean(axis=0), 0)
    return centered / np.where(is_varying, deviations, 1)
