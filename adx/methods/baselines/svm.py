"""`model=svm`: a linear support vector machine on smoothed gray-matter maps."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import softmax
from sklearn.svm import SVC

from adx.constraints import PositiveFloat
from adx.methods.protocol import Context, Exhibit, Explanation, Need, Prediction
from adx.methods.weights import load_weights, save_weights
from adx.scans import Scans, Volume, compute_balanced_weights
from adx.storage.paths import get_cache_root


@dataclass(kw_only=True)
class LinearSvm:
    """A one-vs-rest linear SVM per class, with the classes weighted equally.

    Its raw probabilities are a softmax of the margins.

    Attributes:
        name: The name in run directories and result tables.
        volume: The name of the input volume.
        smoothing: Standard deviation of the Gaussian, in mm.
        cost: The penalty C, for maps scaled to a total variance of 1, so that its effect is
            independent of the grid.
    """

    name: str
    volume: Volume
    smoothing: PositiveFloat
    cost: PositiveFloat

    @property
    def needs(self) -> frozenset[Need]:
        return frozenset({self.volume, "image"})

    def fit(self, train: Scans, validation: Scans, context: Context) -> Mapping[str, float]:
        # A smoothed map has no detail finer than the Gaussian, so it is subsampled at that step.
        sampled = tuple(slice(None, None, max(int(sigma), 1)) for sigma in self._get_sigmas(train))
        grid = np.zeros(train.shape, np.float32)
        self.mean_image_, self.background_ = train.mean(self.volume), train.mean("image")
        get_cache_root().mkdir(parents=True, exist_ok=True)
        # The features are memory-mapped, because thousands of maps exceed the available memory.
        with tempfile.TemporaryFile(dir=get_cache_root()) as file:
            for index in range(len(train)):
                deviation = train.read(self.volume, index) - self.mean_image_
                file.write(self._smooth_volume(deviation, train)[sampled].tobytes())
                context.on_progress(index / len(train))
            features = np.asarray(np.memmap(file, np.float32, "r")).reshape(len(train), -1)
        center = self._smooth_volume(self.mean_image_, train)[sampled].ravel()
        kernel = (features @ features.T).astype(np.float64)
        variance = kernel.trace() / len(train) or 1.0

        weights, maps, intercepts = compute_balanced_weights(train), [], []
        for label in range(len(train.classes)):
            is_positive = train.labels == label
            svm = SVC(C=self.cost, kernel="precomputed")
            svm.fit(kernel / variance, is_positive, weights)
            dual = np.zeros(len(train), np.float32)
            dual[svm.support_] = svm.dual_coef_[0] / variance
            direction, margins = dual @ features, kernel @ dual
            # With a weak signal every scan is a support vector, and the intercept of the SVC can
            # assign all of them to one class. The midpoint of the class means is always defined.
            masks = is_positive, ~is_positive
            class_means = [np.average(margins[mask], weights=weights[mask]) for mask in masks]
            intercepts.append(-np.mean(class_means) - direction @ center)
            # Smoothing is linear and symmetric: smoothed weights apply to unsmoothed maps.
            grid[sampled] = direction.reshape(grid[sampled].shape)
            maps.append(self._smooth_volume(grid, train))
        self.weight_maps_, self.intercepts_ = np.stack(maps), np.array(intercepts)
        return {}

    def predict(self, scans: Scans) -> Prediction:
        weights = self.weight_maps_.reshape(len(self.weight_maps_), -1)
        margins = [weights @ scans.read(self.volume, index).ravel() for index in range(len(scans))]
        return Prediction(softmax(np.array(margins, np.float64) + self.intercepts_, axis=1))

    def explain(self, scans: Scans) -> Explanation:
        weights = self.weight_maps_[1:].mean(axis=0) - self.weight_maps_[0]
        exhibit = Exhibit(
            "Weight map",
            f"A higher value of the {self.volume} map is evidence for {scans.classes[0]} where "
            "blue, and against it where red. The background is the mean of the training scans.",
            self.background_,
            overlay=weights,
        )
        return Explanation(
            exhibits=[exhibit],
            evidence=lambda index: weights * (scans.read(self.volume, index) - self.mean_image_),
        )

    def save(self, directory: Path) -> None:
        arrays = {"weights": self.weight_maps_, "intercepts": self.intercepts_}
        save_weights(directory, {**arrays, "typical": self.mean_image_, "brain": self.background_})

    def load(self, directory: Path) -> None:
        arrays = load_weights(directory)
        self.weight_maps_, self.intercepts_ = arrays["weights"], arrays["intercepts"]
        self.mean_image_, self.background_ = arrays["typical"], arrays["brain"]

    def _get_sigmas(self, scans: Scans) -> NDArray[np.float64]:
        """Return the standard deviation of the Gaussian per axis, in voxels."""
        return self.smoothing / np.array(scans.spacing)

    def _smooth_volume(self, volume: NDArray[np.float32], scans: Scans) -> NDArray[np.float32]:
        return ndimage.gaussian_filter(volume, self._get_sigmas(scans), mode="constant")


class _LogJacobianScans(Scans):
    """Scans whose Jacobian volumes are read as natural logarithms."""

    def read(self, name: Volume, index: int) -> NDArray[np.float32]:
        values = super().read(name, index)
        return np.log(values) if name.endswith("jacobian") else values


@dataclass(kw_only=True)
class LogJacobianSvm(LinearSvm):
    """A linear SVM on ln J, in which expansion and contraction by one factor are symmetric."""

    def fit(self, train: Scans, validation: Scans, context: Context) -> Mapping[str, float]:
        return super().fit(_LogJacobianScans(**vars(train)), validation, context)

    def predict(self, scans: Scans) -> Prediction:
        return super().predict(_LogJacobianScans(**vars(scans)))

    def explain(self, scans: Scans) -> Explanation:
        return super().explain(_LogJacobianScans(**vars(scans)))
