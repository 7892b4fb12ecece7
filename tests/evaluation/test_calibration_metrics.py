"""The Brier score and the calibration slope against scikit-learn and simulation."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

from adx.evaluation.calibration_metrics import compute_brier_score, compute_calibration_slope

CLASSES = ("A", "B", "C")


def simulate_predictions(seed, scan_count, class_count=2, true_slope=1.0):
    """Return one scan per subject. The predicted log odds times `true_slope` are true."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(size=(scan_count, class_count))
    labels = np.array(CLASSES)[(logits + rng.gumbel(size=logits.shape)).argmax(axis=1)]
    columns = [f"p_{name}" for name in CLASSES[:class_count]]
    table = pd.DataFrame(softmax(logits / true_slope, axis=1), columns=columns)
    return table.assign(subject=table.index, label=labels, predicted=labels)


def repeat_scans(table):
    return pd.concat([table, table[:15], table[:5]])


@pytest.mark.parametrize("class_count", [2, 3])
def test_brier_score_matches_scikit_learn_on_one_scan_per_subject(class_count):
    table = simulate_predictions(0, 60, class_count)
    actual = compute_brier_score(repeat_scans(table), CLASSES[:class_count])
    assert actual["brier"] == pytest.approx(brier_score_loss(table.label, table.filter(like="p_")))
    if class_count == 2:
        errors = (table.p_B - (table.label == "B")) ** 2
        assert actual["brier_std"] == pytest.approx(stats.sem(errors))


def test_slope_matches_scikit_learn_on_one_scan_per_subject():
    table = simulate_predictions(1, 60)
    # Large weights make the default penalty negligible.
    reference = LogisticRegression(tol=1e-8).fit(logit(table[["p_B"]]), table.label, [1e6] * 60)
    actual = compute_calibration_slope(repeat_scans(table), CLASSES[:2])
    assert actual["calibration_slope"] == pytest.approx(reference.coef_[0, 0], abs=1e-3)


def test_slope_standard_error_matches_simulation():
    tables = (simulate_predictions(seed, 400, true_slope=0.5) for seed in range(60))
    fits = pd.DataFrame(compute_calibration_slope(table, CLASSES[:2]) for table in tables)
    assert fits.calibration_slope.mean() == pytest.approx(0.5, abs=0.03)
    assert fits.calibration_slope_std.mean() == pytest.approx(
        fits.calibration_slope.std(), rel=0.25
    )


@pytest.mark.parametrize(
    ("labels", "probabilities"),
    [("AABB", [0, 0.2, 0.7, 1]), ("AAAA", [0.1, 0.2, 0.3, 0.4]), ("AABB", [0.5] * 4)],
    ids=["separated", "one class", "constant"],
)
def test_undefined_slope_is_omitted(labels, probabilities):
    table = pd.DataFrame({"subject": range(4), "label": [*labels], "p_B": probabilities})
    assert not compute_calibration_slope(
        table.assign(p_A=1 - table.p_B, predicted="A"), CLASSES[:2]
    )
