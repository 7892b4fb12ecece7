"""The preprocessed scans that a method is fitted on and predicts."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray

Volume = Literal[
    "image", "mask", "grey", "white", "csf", "jacobian", "ct", "ct_jacobian", "lesion", "guide"
]
"""The volumes that preprocessing can supply for a scan, all on one grid.

`image` is the T1 scaled to [0, 1] and `mask` the brain mask. `grey`, `white` and `csf` are tissue
fractions. `jacobian` is the volume ratio to the template, `ct` the visit's CT and `ct_jacobian` its
volume ratio. `lesion` is the ground-truth lesion, and `guide` the mask for relevance guidance.
"""

UNKNOWN_LABEL = -1
"""The label of a scan whose class is hidden from the method."""


@dataclass(frozen=True)
class Regions:
    """An atlas, resampled to a cohort's scans.

    Attributes:
        title: The name of the atlas.
        names: Region name by label; 0 is the background.
        labels: Maps a scan's row in the cohort to its voxels' labels, shape (X, Y, Z).
    """

    title: str
    names: Mapping[int, str]
    labels: Callable[[int], NDArray[np.integer]]


@dataclass(frozen=True)
class Series:
    """A cohort's resting-state runs, as one standardized signal per region.

    Attributes:
        values: Shape (cohort, samples, regions). A region with no signal is all zeros.
        names: The region names, in the order of the last axis.
        repetition_times: In seconds, shape (cohort,); NaN where not recorded.
    """

    values: NDArray[np.floating]
    names: tuple[str, ...]
    repetition_times: NDArray[np.float64]
    _cache: dict[Hashable, NDArray] = field(default_factory=dict, init=False, repr=False)

    def compute_cached(
        self, compute: Callable[[NDArray], NDArray], rows: NDArray[np.int64]
    ) -> NDArray:
        """Return the stacked results of `compute`, which are memoized across folds.

        Args:
            compute: Takes one run, shape (samples, regions). It is part of the cache key.
            rows: Indices into `values`.
        """
        for row in rows:
            if (compute, row) not in self._cache:
                self._cache[compute, row] = compute(self.values[row].astype(np.float64))
        return np.stack([self._cache[compute, row] for row in rows])


@dataclass(frozen=True)
class Scans:
    """A subset of a cohort's scans. Subsets share the cohort's arrays and copy no voxels.

    Attributes:
        volumes: The whole cohort's arrays, usually memory-mapped, each of shape (cohort, X, Y, Z).
            The axes are in RAS order. Read them through `read`.
        rows: The index of each scan in `volumes` and `series`.
        subjects: The subject id of each scan.
        labels: Indices into `classes`, or `UNKNOWN_LABEL`.
        ages: In years; NaN where not recorded.
        classes: Class names. With two, the second is the disease.
        affine: Maps voxel indices to millimeters, shape (4, 4).
        regions: None if the transform to template space is unknown.
        series: The whole cohort's runs, for a method that needs them.
    """

    volumes: Mapping[Volume, NDArray[np.floating]]
    rows: NDArray[np.int64]
    subjects: NDArray[np.str_]
    labels: NDArray[np.int64]
    ages: NDArray[np.float64]
    classes: tuple[str, ...]
    affine: NDArray[np.float64]
    regions: Regions | None = None
    series: Series | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: NDArray[np.integer] | NDArray[np.bool_] | slice) -> Self:
        return replace(
            self,
            rows=self.rows[selection],
            subjects=self.subjects[selection],
            labels=self.labels[selection],
            ages=self.ages[selection],
        )

    @property
    def shape(self) -> tuple[int, ...]:
        """The voxel count along each axis."""
        return next(iter(self.volumes.values())).shape[1:]

    @property
    def spacing(self) -> tuple[float, ...]:
        """The voxel size in mm along each axis."""
        return tuple(np.linalg.norm(self.affine[:3, :3], axis=0).tolist())

    @property
    def weights(self) -> NDArray[np.float64]:
        """One weight per scan, such that each subject's scans sum to 1."""
        return compute_subject_weights(self.subjects)

    def read(self, name: Volume, index: int) -> NDArray[np.float32]:
        """Return the volume `name` of the scan at `index`, shape (X, Y, Z).

        Args:
            name: A key of `volumes`.
            index: An index into this subset, not into the cohort.
        """
        return self.volumes[name][self.rows[index]].astype(np.float32)

    def mean(self, name: Volume) -> NDArray[np.float32]:
        """Return the mean of the volume `name`, shape (X, Y, Z), reading one scan at a time."""
        total = np.zeros(self.shape, np.float32)
        for index in range(len(self)):
            total += self.read(name, index)
        return total / np.float32(len(self))

    def hide_labels(self) -> Self:
        """Return the same scans with their labels hidden."""
        return replace(self, labels=np.full(len(self), UNKNOWN_LABEL))


def is_same_repetition_time(actual: float, expected: float) -> bool:
    """Return whether the repetition times `actual` and `expected` agree to 1%, or one is NaN.

    Args:
        actual: In seconds.
        expected: In seconds. The tolerance is relative to it.
    """
    return not abs(actual - expected) > 0.01 * expected


def compute_subject_weights(subjects: NDArray[np.str_]) -> NDArray[np.float64]:
    """Return weights of the shape of `subjects`, such that each subject's scans sum to 1."""
    _, subject_indices, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    return 1 / counts[subject_indices]


def compute_balanced_weights(scans: Scans) -> NDArray[np.float64]:
    """Return one weight per scan, of mean 1, that balances classes and subjects within a class."""
    weights = scans.weights / np.bincount(scans.labels, scans.weights)[scans.labels]
    return weights / weights.mean()
