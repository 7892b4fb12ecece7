"""MONAI intensity transforms as preprocessing steps."""

import numpy as np
import pytest
from scipy import ndimage

from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.preprocess.runner import preprocess_cohort
from tests.support.config import make_config

pytestmark = pytest.mark.integration  # Importing MONAI takes seconds.


def preprocess_phantom(*overrides):
    config = make_config("data.size=1", "data.spacing=8", *overrides)
    table = build_config_field(config, "data").read_scans()
    return preprocess_cohort(
        table, build_config_field(config, "preprocess"), frozenset({"image"})
    ).stack_volumes("image")[0]


def test_gaussian_filter_matches_scipy():
    unfiltered = preprocess_phantom().astype(np.float32)
    filtered = preprocess_phantom("+preprocess.filters.GaussianSmooth.sigma=1.5")
    expected = ndimage.gaussian_filter(unfiltered, 1.5, mode="constant")
    assert np.corrcoef(filtered.ravel(), expected.ravel())[0, 1] > 0.999
    assert np.corrcoef(filtered.ravel(), unfiltered.ravel())[0, 1] < 0.98


@pytest.mark.parametrize(
    ("override", "message"),
    [("RandGaussianNoise.std=1", "Choose: .*MedianSmooth"), ("MedianSmooth.size=1", "cannot run")],
)
def test_invalid_filter_is_rejected(override, message):
    with pytest.raises(InputError, match=message):
        build_config_field(make_config(f"+preprocess.filters.{override}"), "preprocess")
