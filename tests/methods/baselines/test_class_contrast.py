"""`ClassContrast` against a voxel-wise analysis of variance in NumPy."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from adx.methods.baselines.class_contrast import ClassContrast
from adx.methods.protocol import Context
from scripts.benchmark.generated_scans import generate_scans


def fit_method(scans):
    method = ClassContrast(name="class_contrast", focus=1.0, mirrored=False)
    scans = replace(scans, volumes={**scans.volumes, "mask": np.ones_like(scans.volumes["grey"])})
    method.fit(scans[:20], scans[:0], Context(trainer=None, seed=0))
    return method


def test_weights_are_the_signed_between_class_variance_fraction():
    scans = generate_scans(20, (9, 12, 7))
    volumes = scans.volumes["grey"].astype(float)
    blurred = ndimage.uniform_filter(volumes, (1, 3, 3, 3), mode="constant")
    difference = blurred[scans.labels == 1].mean(axis=0) - blurred[scans.labels == 0].mean(axis=0)
    variance = blurred.var(axis=0)
    expected = difference * np.abs(difference) / (variance + 0.1 * variance.mean())

    actual = fit_method(scans).weight_maps_[1]

    np.testing.assert_allclose(
        actual / np.abs(actual).max(), expected / np.abs(expected).max(), atol=1e-4
    )


def test_log_odds_increase_linearly_with_the_summed_evidence():
    scans = generate_scans(30, (9, 12, 7))
    method, test = fit_method(scans), scans[20:].hide_labels()
    sums = [method.explain(test).evidence(index).sum() for index in range(len(test))]
    log_odds = np.diff(np.log(method.predict(test).probabilities))[:, 0]
    assert np.corrcoef(sums, log_odds)[0, 1] > 0.99999
