"""Held-out relevance maps, averaged by class in template space."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from adx.methods.serialization import get_stored_keys

MEAN_MAPS_FILE = "mean_maps.safetensors"


@dataclass
class MeanMaps:
    """Weighted sums over scans, which can be added across folds. Subjects have equal weight.

    Attributes:
        relevance: Per class, the sum of maps normalized to a total of 1, shape (classes, D, H, W).
        brain: The sum of the images of the same scans, shape (D, H, W).
        subject_counts: Per class, the sum of the scan weights, shape (classes,).
        affine: Maps voxel indices to template coordinates in mm, shape (4, 4).
    """

    relevance: NDArray[np.float64]
    brain: NDArray[np.float64]
    subject_counts: NDArray[np.float64] = field(metadata={"key": "people"})
    affine: NDArray[np.float64]

    @classmethod
    def create_empty(
        cls, class_count: int, shape: tuple[int, ...], affine: NDArray[np.float64]
    ) -> Self:
        """Return sums of zero.

        Args:
            class_count: The number of classes.
            shape: The grid size in voxels.
            affine: Maps voxel indices to template coordinates in mm, shape (4, 4).
        """
        return cls(np.zeros((class_count, *shape)), np.zeros(shape), np.zeros(class_count), affine)

    def add_scan(
        self,
        label: int,
        relevance: NDArray[np.floating],
        image: NDArray[np.floating],
        weight: float,
    ) -> None:
        """Add one scan to the sums. An all-zero map cannot be normalized and is skipped.

        Args:
            label: The class index of the scan.
            relevance: A non-negative map, shape (D, H, W).
            image: The scan's intensities, shape (D, H, W).
            weight: The reciprocal of the subject's scan count.
        """
        if relevance.any():
            self.relevance[label] += weight * relevance / relevance.sum(dtype=np.float64)
            self.brain += weight * image
            self.subject_counts[label] += weight

    def __add__(self, other: Self) -> Self:
        return type(self)(
            self.relevance + other.relevance,
            self.brain + other.brain,
            self.subject_counts + other.subject_counts,
            self.affine,
        )

    def compute_class_mean(self, label: int) -> NDArray[np.float64]:
        """Return the mean map of the class with index `label`. It sums to 1."""
        return self.relevance[label] / self.subject_counts[label]

    def compute_overall_mean(self) -> NDArray[np.float64]:
        """Return the mean map over the scans of all classes."""
        return self.relevance.sum(axis=0) / self.subject_counts.sum()

    def save(self, directory: Path) -> None:
        """Write the sums into the `directory` of a fold."""
        keys = get_stored_keys(self)
        arrays = {keys[name]: np.ascontiguousarray(array) for name, array in vars(self).items()}
        (directory / MEAN_MAPS_FILE).write_bytes(save(arrays))

    @classmethod
    def load(cls, directory: Path) -> Self:
        """Read the sums that `save` wrote into `directory`."""
        arrays = load_file(directory / MEAN_MAPS_FILE)
        return cls(*(arrays[key] for key in get_stored_keys(cls).values()))


def summarize_by_region(
    maps: dict[str, NDArray[np.floating]], labels: NDArray[np.integer], names: dict[int, str]
) -> pd.DataFrame:
    """Sum relevance maps over the regions of an atlas.

    Args:
        maps: Relevance maps by name, each of shape (D, H, W).
        labels: The atlas label of every voxel, shape (D, H, W).
        names: Region names by atlas label.

    Returns:
        One row per region with the columns `region`, `voxels` and `relevance_<name>`, in
        descending order of the first map.
    """
    columns = {f"relevance_{name}": values.ravel() for name, values in maps.items()}
    table = pd.DataFrame({"voxels": np.ones(labels.size), **columns}).groupby(labels.ravel()).sum()
    table.insert(0, "region", [names.get(label, "no region") for label in table.index])
    return table.sort_values(table.columns[2], ascending=False, ignore_index=True)
