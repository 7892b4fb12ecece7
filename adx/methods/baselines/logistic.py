"""`model=age` and `model=volumetry`: logistic regression on a few scalar measurements."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler

from adx.constraints import PositiveFloat
from adx.methods.one_vs_rest import expand_coefficients
from adx.methods.protocol import Context, Explanation, Need, Prediction
from adx.methods.weights import load_weights, save_weights
from adx.scans import Scans, compute_balanced_weights

VOLUMETRY_FEATURES = ("brain_percent", "grey_percent", "ventricles_percent")


class LogisticBaseline(ABC):
    """Logistic regression on standardized measurements, with the classes weighted equally.

    Attributes:
        coefficients_: The intercept and the slopes per unit of the unstandardized measurements,
            shape (classes, 1 + measurements).
    """

    @abstractmethod
    def extract_features(self, scans: Scans) -> dict[str, NDArray[np.float64]]:
        """Return the measurements by name, each of shape (scans,)."""

    def fit(self, train: Scans, validation: Scans, context: Context) -> Mapping[str, float]:
        features = self._build_feature_matrix(train)
        scaler = StandardScaler().fit(features)
        model = LogisticRegression()
        model.fit(scaler.transform(features), train.labels, compute_balanced_weights(train))
        slopes = model.coef_ / scaler.scale_
        coefficients = np.column_stack([model.intercept_ - slopes @ scaler.mean_, slopes])
        self.coefficients_ = expand_coefficients(coefficients, len(train.classes))
        return {}

    def predict(self, scans: Scans) -> Prediction:
        intercepts, slopes = self.coefficients_[:, 0], self.coefficients_[:, 1:]
        logits = intercepts + self._build_feature_matrix(scans) @ slopes.T
        return Prediction(softmax(logits, axis=1))

    def explain(self, scans: Scans) -> Explanation:
        features = self.extract_features(scans)
        slopes = self.coefficients_[1:, 1:] - self.coefficients_[0, 1:]
        log_odds = [
            {"class": name, "against": scans.classes[0], **dict(zip(features, row, strict=True))}
            for name, row in zip(scans.classes[1:], slopes, strict=True)
        ]
        measurements = [
            {"scan": index, **{name: values[index] for name, values in features.items()}}
            for index in range(len(scans))
        ]
        return Explanation(tables={"log_odds_per_unit": log_odds, "measurements": measurements})

    def save(self, directory: Path) -> None:
        save_weights(directory, {"line": self.coefficients_})

    def load(self, directory: Path) -> None:
        self.coefficients_ = load_weights(directory)["line"]

    def _build_feature_matrix(self, scans: Scans) -> NDArray[np.float64]:
        return np.column_stack(list(self.extract_features(scans).values()))


@dataclass(kw_only=True)
class AgeBaseline(LogisticBaseline):
    """Logistic regression on age in years."""

    name: str = "age"

    needs = frozenset[Need]({"age"})

    def extract_features(self, scans: Scans) -> dict[str, NDArray[np.float64]]:
        return {"age": scans.ages}


@dataclass(kw_only=True)
class Volumetry(LogisticBaseline):
    """Logistic regression on brain, gray matter and ventricle volume, in % of the brain mask.

    The mask includes the CSF around the brain, so it approximates the intracranial volume.

    Attributes:
        name: The name in run directories and result tables.
        ventricle_depth: CSF at least this far inside the mask, in mm, counts as ventricle.
    """

    name: str
    ventricle_depth: PositiveFloat

    needs = frozenset[Need]({"mask", "grey", "white", "csf"})

    def extract_features(self, scans: Scans) -> dict[str, NDArray[np.float64]]:
        rows = [self._compute_volume_fractions(scans, index) for index in range(len(scans))]
        return dict(zip(VOLUMETRY_FEATURES, 100 * np.array(rows, np.float64).T, strict=True))

    def _compute_volume_fractions(self, scans: Scans, index: int) -> NDArray[np.float32]:
        mask, gray = scans.read("mask", index), scans.read("grey", index).sum()
        depth = ndimage.distance_transform_edt(mask > 0.5, scans.spacing)
        ventricles = scans.read("csf", index)[depth >= self.ventricle_depth].sum()
        return np.array([gray + scans.read("white", index).sum(), gray, ventricles]) / mask.sum()
