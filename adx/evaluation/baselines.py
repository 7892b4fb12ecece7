"""Reference predictors that use only the class frequencies, age, sex or acquisition variables."""

import numpy as np
import pandas as pd

from adx.evaluation.confounds import ACQUISITION_COLUMNS
from adx.methods.baselines.logistic import AgeBaseline
from adx.methods.protocol import Context, Prediction
from adx.scans import Scans, compute_balanced_weights

REFERENCE_TITLES = {
    "majority": "majority class",
    "age": "age alone",
    "sex": "sex alone",
    "site": "site alone",
    "scanner": "scanner alone",
    "field_strength": "field strength alone",
}


def predict_reference_baselines(
    cohort: pd.DataFrame, train: Scans, test: Scans, context: Context
) -> dict[str, Prediction]:
    """Fit every reference predictor whose column varies in the cohort, and predict `test`.

    Args:
        cohort: The included scans, in the order that `Scans.rows` indexes.
        train: The scans to fit on.
        test: The scans to predict.
        context: Passed to the fit of the age baseline.

    Returns:
        The predictions by the keys of `REFERENCE_TITLES`.
    """
    class_count = len(train.classes)
    majority_class = np.bincount(train.labels, train.weights, class_count).argmax()
    predictions = {"majority": Prediction(np.eye(class_count)[np.full(len(test), majority_class)])}
    if cohort.age.nunique() > 1:
        predictions["age"] = _predict_from_age(train, test, context)
    for column in ("sex", *ACQUISITION_COLUMNS):
        indices, levels = pd.factorize(cohort[column], use_na_sentinel=False)
        if len(levels) > 1:
            # Add-one smoothing gives uniform probabilities to a level that `train` lacks.
            counts = np.ones((len(levels), class_count))
            np.add.at(counts, (indices[train.rows], train.labels), compute_balanced_weights(train))
            probabilities = counts / counts.sum(axis=1, keepdims=True)
            predictions[column] = Prediction(probabilities[indices[test.rows]])
    return predictions


def _predict_from_age(train: Scans, test: Scans, context: Context) -> Prediction:
    """Predict as `model=age` does, with uniform probabilities for scans without an age."""
    probabilities = np.full((len(test), len(test.classes)), 1 / len(test.classes))
    train, has_age = train[np.isfinite(train.ages)], np.isfinite(test.ages)
    if len(np.unique(train.labels)) == len(train.classes):
        model = AgeBaseline()
        model.fit(train, train, context)
        probabilities[has_age] = model.predict(test[has_age]).probabilities
    return Prediction(probabilities)
