"""Metrics of the agreement between an input gradient and the Jacobian."""

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata

AGREEMENT_METRICS = ("energy", "enrichment", "spearman", "dice")


def compute_agreement(
    gradient: NDArray[np.floating], log_jacobian: NDArray[np.floating], threshold: float
) -> dict[str, float]:
    """Compare the magnitudes of a gradient and a log Jacobian.

    Args:
        gradient: Shape (voxels,).
        log_jacobian: At the same voxels, shape (voxels,).
        threshold: A voxel counts as changed if |ln J| exceeds this.

    Returns:
        `changed`, the fraction of changed voxels; `energy`, their fraction of the squared gradient;
        `enrichment`, `energy / changed`; `spearman`, the rank correlation of the magnitudes; and
        `dice`, between the changed voxels and equally many with the largest gradient. All but
        `changed` are NaN if the gradient is zero, or if `changed` is 0 or 1.
    """
    magnitude, deformation = np.abs(gradient).astype(np.float64), np.abs(log_jacobian)
    is_changed = deformation > threshold
    changed_fraction = float(is_changed.mean()) if is_changed.size else np.nan
    if not (magnitude.any() and 0 < changed_fraction < 1):
        return {"changed": changed_fraction, **dict.fromkeys(AGREEMENT_METRICS, np.nan)}
    energy = float(np.square(magnitude[is_changed]).sum() / np.square(magnitude).sum())
    ranks = rankdata([magnitude, deformation], axis=1)
    top_indices = np.argpartition(magnitude, -is_changed.sum())[-is_changed.sum() :]
    return {
        "changed": changed_fraction,
        "energy": energy,
        "enrichment": energy / changed_fraction,
        "spearman": float(np.corrcoef(ranks)[0, 1]) if np.ptp(magnitude) else np.nan,
        "dice": float(is_changed[top_indices].mean()),
    }
