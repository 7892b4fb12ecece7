"""Metrics of an attribution map: its concentration, and its overlap with a known lesion."""

import numpy as np
from numpy.typing import NDArray

from adx.imaging.lesions import threshold_lesion


class RelevanceDensity:
    """The cumulative distribution of a map's relevance, from the most relevant voxel downward.

    Args:
        relevance: A non-negative map of any shape that is not all zero.
    """

    def __init__(self, relevance: NDArray[np.floating]) -> None:
        self._sorted_values = np.sort(relevance.astype(np.float64), axis=None)[::-1]
        self._cdf = np.append(0, self._sorted_values.cumsum() / self._sorted_values.sum())

    def compute_top_fraction(
        self, fraction: float | NDArray[np.floating], *, support: bool = False
    ) -> NDArray[np.float64]:
        """Return the fraction of the total relevance that lies in the most relevant voxels.

        Args:
            fraction: The fraction of the voxels to include, as a scalar or an array.
            support: Whether `fraction` refers to the nonzero voxels instead of the whole grid.
        """
        voxel_count = np.count_nonzero(self._sorted_values) if support else len(self._sorted_values)
        return np.interp(np.multiply(fraction, voxel_count), np.arange(len(self._cdf)), self._cdf)

    def count_top_voxels(self, fraction: float) -> int:
        """Return the minimum number of voxels that contain `fraction` of the relevance."""
        return int(np.searchsorted(self._cdf, fraction - 1e-9))

    def find_threshold(self, fraction: float) -> float:
        """Return the minimum relevance among the top voxels that contain `fraction` of it."""
        return float(self._sorted_values[self.count_top_voxels(fraction) - 1])

    def compute_metrics(self) -> dict[str, float]:
        """Return the `relevance/*` metrics of the map."""
        return {
            "relevance/top10_share": float(self.compute_top_fraction(0.1)),
            "relevance/top10_share_of_support": float(self.compute_top_fraction(0.1, support=True)),
            "relevance/voxels_for_50": self.count_top_voxels(0.5),
            "relevance/voxels_for_85": self.count_top_voxels(0.85),
        }


def compute_lesion_overlap(
    evidence: NDArray[np.floating], lesion: NDArray[np.floating], brain: NDArray[np.floating]
) -> dict[str, float]:
    """Measure how much of the evidence for disease lies in a known lesion.

    Args:
        evidence: A signed map that is positive for disease, shape (D, H, W).
        lesion: The tissue loss per voxel, shape (D, H, W).
        brain: The brain mask with values in [0, 1], shape (D, H, W).

    Returns:
        The `truth/*` metrics: the fraction inside the lesion of the positive evidence, of the
        voxels at its maximum (a box has many), and of the brain (the chance level); and the
        evidence-weighted mean tissue loss over the brain's mean, which is 1 by chance. All but the
        chance level are 0 for a map without positive evidence. Empty for a scan without a lesion.
    """
    if not lesion.any():
        return {}
    in_lesion, mass = threshold_lesion(lesion), evidence.clip(0)
    in_brain = in_lesion | (brain > 0.5)
    weighted_loss = np.average(lesion, weights=mass) if mass.any() else 0.0
    return {
        "truth/mass_in_lesion": float(mass[in_lesion].sum() / mass.sum()) if mass.any() else 0.0,
        "truth/peak_in_lesion": float(in_lesion[mass == mass.max()].mean()) if mass.any() else 0.0,
        "truth/mass_by_chance": float(in_lesion.sum() / in_brain.sum()),
        "truth/loss_enrichment": float(weighted_loss / lesion[in_brain].mean()),
    }
