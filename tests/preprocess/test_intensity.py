"""Intensity normalization of whole-head scans."""

import numpy as np
import pytest

from adx.config.schema import ExperimentConfig
from adx.experiment.dataset import load_dataset
from tests.support.config import make_config


@pytest.mark.integration
def test_bright_scalp_marker_does_not_change_brain_intensities():
    def read_patient_scan(override):
        config = make_config("data.size=8", "data.spacing=6", "cv.folds=2", "model=cnn", override)
        scans = load_dataset(ExperimentConfig.from_config(config)).scans
        return scans.read("image", 1), scans.read("mask", 1) > 0.5

    (original, brain), (modified, _) = (
        read_patient_scan("data.skull=true"),
        read_patient_scan("data.shortcut=label"),
    )
    assert np.array_equal(original[brain], modified[brain])
    assert np.abs(original - modified).max() > 0.5
