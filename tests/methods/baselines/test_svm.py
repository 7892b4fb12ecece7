"""`LinearSvm` against scikit-learn's linear SVC."""

import numpy as np
from scipy import ndimage
from scipy.special import expit
from sklearn.svm import SVC

from adx.methods.baselines.svm import LinearSvm
from adx.methods.protocol import Context
from scripts.benchmark.generated_scans import generate_scans


def test_margins_match_a_linear_svc_on_smoothed_scans():
    scans = generate_scans(30, (9, 12, 7))
    method = LinearSvm(name="svm", volume="grey", smoothing=4, cost=0.5)
    method.fit(scans[:20], scans[:0], Context(trainer=None, seed=0))

    volumes = scans.volumes["grey"].astype(float)
    smoothed = ndimage.gaussian_filter(volumes, (0, 2, 2, 2), mode="constant")
    features = smoothed[:, ::2, ::2, ::2].reshape(30, -1)
    features = (features - features[:20].mean(axis=0)) / np.sqrt(features[:20].var(axis=0).sum())
    reference = SVC(C=0.5, kernel="linear").fit(features[:20], scans.labels[:20])

    margins = reference.decision_function(features)
    expected = expit(2 * (margins[20:] - margins[:20].mean()))
    np.testing.assert_allclose(method.predict(scans[20:]).probabilities[:, 1], expected, atol=2e-3)


def test_strong_regularization_separates_imbalanced_classes():
    scans = generate_scans(33, (9, 12, 7))
    method = LinearSvm(name="svm", volume="grey", smoothing=4, cost=0.001)
    method.fit(scans[:21], scans[:0], Context(trainer=None, seed=0))
    assert np.array_equal(method.predict(scans[21:]).probabilities.argmax(1), scans[21:].labels)
