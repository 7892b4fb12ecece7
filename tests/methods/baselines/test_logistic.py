"""The features of `Volumetry` on concentric spheres."""

from dataclasses import replace

import numpy as np
import pytest

from adx.methods.baselines.logistic import Volumetry
from scripts.benchmark.generated_scans import generate_scans


@pytest.mark.parametrize("radius", [50, 60])
def test_volume_fractions_are_independent_of_head_size(radius):
    distance = 2 * np.linalg.norm(np.indices((64,) * 3) - 31.5, axis=0) / radius
    ventricle, white, gray, mask = (distance < edge for edge in (0.3, 0.7, 0.9, 1))
    shells = {"mask": mask, "grey": gray ^ white, "white": white ^ ventricle}
    shells["csf"] = ventricle | (mask ^ gray)
    scans = replace(
        generate_scans(1, (1,) * 3), volumes={name: shells[name][None] for name in shells}
    )
    features = Volumetry(name="volumetry", ventricle_depth=22).extract_features(scans)
    expected = [0.9**3 - 0.3**3, 0.9**3 - 0.7**3, 0.3**3]
    assert np.ravel(list(features.values())) / 100 == pytest.approx(expected, rel=0.05)
