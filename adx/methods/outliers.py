"""Out-of-distribution detection, shared by all methods that read images.

A classifier can be confident about any input, including noise, so the detector does not use it. It
measures the distance of a downsampled scan from the principal subspace of the training scans.
"""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from adx.methods.serialization import get_stored_keys
from adx.methods.weights import load_weights, save_weights
from adx.scans import Scans

Features = NDArray[np.float32]
Distances = NDArray[np.float64]

OUTLIER_DETECTOR_FILE = "novelty.safetensors"
BLOCK_SIZE_MM = 8.0
MAX_COMPONENT_COUNT = 20
MAX_FIT_SCAN_COUNT = 500
"""The maximum number of scans in the fit of the subspace, and in memory at the same time."""
INNER_FOLD_COUNT = 4
THRESHOLD_SD_COUNT = 4.0
"""The threshold lies this many robust standard deviations above the median log distance."""
MIN_LOG_DISTANCE_SD = 0.03
"""Prevents a too tight threshold when the distances of a few scans are similar by chance."""
_SD_PER_MAD = 1.4826


@dataclass(frozen=True)
class OutlierDetector:
    """A PCA model of the training scans, with a threshold on the reconstruction error.

    Attributes:
        mean: The mean feature vector, shape (features,).
        components: The principal components, shape (components, features).
        threshold: The maximum distance of an inlier from the subspace, shape ().
    """

    mean: Features
    components: Features
    threshold: NDArray[np.float64] = field(metadata={"key": "limit"})

    @classmethod
    def fit(cls, train: Scans, validation: Scans) -> Self:
        """Fit the subspace, and set the threshold from the distances of held-out subjects.

        Args:
            train: The scans to fit the subspace on. They also contribute cross-validated
                distances, because `validation` alone is too small.
            validation: Held-out scans.
        """
        train = train[:: -(-len(train) // MAX_FIT_SCAN_COUNT)]
        features = _extract_features(train)
        subspace = _fit_subspace(features)
        distances = [_compute_scan_distances(validation, *subspace)]
        folds = np.unique(train.subjects, return_inverse=True)[1] % INNER_FOLD_COUNT
        for is_held_out in (folds == fold for fold in np.unique(folds)):
            if not is_held_out.all():
                inner_subspace = _fit_subspace(features[~is_held_out])
                distances.append(_compute_residual_norms(features[is_held_out], *inner_subspace))
        logs = np.log(np.concatenate(distances).clip(1e-6))
        median = np.median(logs)
        deviation = max(_SD_PER_MAD * np.median(np.abs(logs - median)), MIN_LOG_DISTANCE_SD)
        return cls(*subspace, np.asarray(np.exp(median + THRESHOLD_SD_COUNT * deviation)))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the detector that `save` wrote into `directory`."""
        arrays = load_weights(directory, OUTLIER_DETECTOR_FILE)
        return cls(*(arrays[key] for key in get_stored_keys(cls).values()))

    def save(self, directory: Path) -> None:
        """Write the detector into the `directory` of a fold."""
        arrays = {key: getattr(self, name) for name, key in get_stored_keys(self).items()}
        save_weights(directory, arrays, OUTLIER_DETECTOR_FILE)

    def compute_distances(self, scans: Scans) -> Distances:
        """Return the distances from the subspace as multiples of the threshold, shape (scans,)."""
        return _compute_scan_distances(scans, self.mean, self.components) / self.threshold

    def flag_outliers(self, scans: Scans) -> NDArray[np.bool_]:
        """Return a mask of the scans whose distance exceeds the threshold or is not finite."""
        return ~(self.compute_distances(scans) <= 1)


def _extract_features(scans: Scans) -> Features:
    """Return block sums of intensity and gradient magnitude, normalized to unit length per scan."""
    rows = []
    for index in range(len(scans)):
        image = scans.read("image", index)
        blocks = np.stack([image, np.abs(image - np.roll(image, 1, axis=0))], axis=-1)
        for axis, (size, spacing) in enumerate(zip(scans.shape, scans.spacing, strict=True)):
            starts = np.arange(0, size, max(round(BLOCK_SIZE_MM / spacing), 1))
            blocks = np.add.reduceat(blocks, starts, axis)
        rows.append(blocks.ravel() / (np.linalg.norm(blocks) or 1))
    return np.stack(rows)


def _fit_subspace(features: Features) -> tuple[Features, Features]:
    """Return the mean and the principal components of `features`, of shape (scans, features)."""
    mean = features.mean(axis=0)
    component_count = min(len(features) // 4, MAX_COMPONENT_COUNT)
    return mean, np.linalg.svd(features - mean, full_matrices=False).Vh[:component_count].copy()


def _compute_scan_distances(scans: Scans, *subspace: Features) -> Distances:
    """Return the distance of every scan from `subspace`, in batches to limit memory."""
    starts = range(0, len(scans), MAX_FIT_SCAN_COUNT)
    batches = (_extract_features(scans[start : start + MAX_FIT_SCAN_COUNT]) for start in starts)
    return np.concatenate([_compute_residual_norms(batch, *subspace) for batch in batches])


def _compute_residual_norms(features: Features, mean: Features, components: Features) -> Distances:
    offsets = features - mean
    return np.linalg.norm(offsets - offsets @ components.T @ components, axis=1).astype(np.float64)
