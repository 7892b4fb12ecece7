"""Size, localization and purity metrics of a prototype model's explanations."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import special

from adx.imaging.lesions import find_overlapping_boxes
from adx.methods.pimpnet.boxes import BoxGrid
from adx.methods.pimpnet.network import InferenceResult
from adx.scans import Scans, compute_subject_weights

MIN_WEIGHT = 0.001
"""A prototype is active if one of its weights exceeds this."""
MIN_POINTS = 0.01
"""A prototype is detected in a scan if its points for some class exceed this."""
MIN_FREQUENT_DETECTION_COUNT = 5
MAX_OUTSIDE_FRACTION = 0.9
"""A background prototype has a larger fraction of its box volume outside the brain."""
_AVERAGED_KEYS = (
    "detections",
    "localization_consistency",
    "commonest_cell_share",
    "outside_brain",
    "entropy",
    "entropy_of_regions",
    "largest_region_share",
    "presence_drop",
    "presence_drop_by_chance",
)


def compute_localization_consistency(cells: ArrayLike, boxes: BoxGrid) -> float:
    """Return the mean distance of box centers from their centroid, in box diagonals.

    Args:
        cells: Flat cell indices of one prototype's detections, shape (detections,).
        boxes: Boxes of the feature grid.
    """
    centers = boxes.get_centers(cells)
    distances = np.linalg.norm(centers - centers.mean(axis=0), axis=1)
    return float(distances.mean() / np.linalg.norm(boxes.box_shape))


def compute_mean_localization_consistency(cells: NDArray[np.int64], boxes: BoxGrid) -> float:
    """Return the mean localization consistency over all channels.

    Args:
        cells: Flat index of the maximum of every channel, shape (scans, channels).
        boxes: Boxes of the feature grid.
    """
    return float(np.mean([compute_localization_consistency(column, boxes) for column in cells.T]))


def compute_label_entropy(labels: ArrayLike) -> float:
    """Return the entropy in bits of atlas `labels` of any shape, or NaN if there are none."""
    _, counts = np.unique(np.asarray(labels), return_counts=True)
    return float(special.entr(counts / counts.sum()).sum() / np.log(2)) if len(counts) else np.nan


def get_active_mask(weights: NDArray[np.floating]) -> NDArray[np.bool_]:
    """Return the mask of active prototypes for `weights` of shape (classes, prototypes)."""
    return weights.max(axis=0) > MIN_WEIGHT


def get_detection_mask(inference: InferenceResult) -> NDArray[np.bool_]:
    """Return the mask of detected prototypes, shape (scans, prototypes)."""
    return inference.points.max(axis=1) > MIN_POINTS


def select_top_indices(values: NDArray[np.floating], max_count: int | None = None) -> list[int]:
    """Return the indices of the nonzero values, in descending order of value.

    Args:
        values: Non-negative, shape (N,).
        max_count: Maximum number of indices; None for all.
    """
    return np.argsort(-values, kind="stable")[: np.count_nonzero(values)][:max_count].tolist()


def compute_size_metrics(
    weights: NDArray[np.floating], inference: InferenceResult, scan_weights: ArrayLike
) -> dict[str, float]:
    """Return the global size, local size and sparsity, including the age prototypes.

    Args:
        weights: Scoring sheet weights, shape (classes, prototypes).
        inference: Network output for the scans.
        scan_weights: Weights of the scans in the mean local size, shape (scans,).
    """
    local_sizes = (inference.points.max(axis=1) > MIN_WEIGHT).sum(axis=1)
    return {
        "global_size": float(get_active_mask(weights).sum()),
        "local_size": float(np.average(local_sizes, weights=np.asarray(scan_weights))),
        "sparsity": float((weights <= MIN_WEIGHT).mean()),
    }


def compute_grid_resolution_metrics(boxes: BoxGrid, spacing: Sequence[float]) -> dict[str, float]:
    """Return the chance level and resolution of localization, which cannot resolve within a cell.

    Args:
        boxes: Boxes of the feature grid.
        spacing: Voxel size in mm, per axis.
    """
    metrics = {"localization_by_chance": compute_localization_consistency(boxes.cells, boxes)}
    for axis, count, stride, size in zip("xyz", boxes.grid, boxes.strides, spacing, strict=True):
        metrics |= {f"grid_{axis}": count, f"step_{axis}_mm": stride * size}
    return metrics


def compute_prototype_metrics(
    inference: InferenceResult, boxes: BoxGrid, scans: Scans, brain_mask: NDArray[np.bool_]
) -> dict[int, dict[str, Any]]:
    """Return the metrics of every detected image prototype, by index. Undefined values are NaN.

    Args:
        inference: Network output for `scans`.
        boxes: Boxes of the feature grid.
        scans: The evaluated scans. The entropy metrics require their atlas.
        brain_mask: Shape (X, Y, Z).
    """
    is_detected = get_detection_mask(inference)[:, : inference.cells.shape[1]]
    purities = defaultdict(list)
    if scans.regions:
        for row, mask, cells in zip(scans.rows, is_detected, inference.cells, strict=True):
            atlas = scans.regions.labels(row)
            for prototype in np.flatnonzero(mask).tolist():
                purities[prototype].append(_measure_purity(atlas[boxes.get_box(cells[prototype])]))
    metrics, total_points = {}, inference.points.sum()
    for prototype in np.flatnonzero(is_detected.any(axis=0)).tolist():
        cells = inference.cells[is_detected[:, prototype], prototype]
        metrics[prototype] = {
            "detections": len(cells),
            "localization_consistency": compute_localization_consistency(cells, boxes),
            "commonest_cell_share": np.bincount(cells).max() / len(cells),
            "outside_brain": 1 - np.mean([brain_mask[boxes.get_box(cell)] for cell in cells]),
            "points_share": inference.points[:, :, prototype].sum() / total_points,
        }
        if scans.regions:
            entropies, region_entropies, fractions = zip(*purities[prototype], strict=True)
            label, fraction_sum = (sum(fractions, Counter()).most_common(1) or [(0, np.nan)])[0]
            metrics[prototype] |= {
                "entropy": np.mean(entropies),
                "entropy_of_regions": _compute_nanmean(region_entropies),
                "largest_region": scans.regions.names.get(label),
                "largest_region_share": fraction_sum / len(cells),
            }
    return metrics


def aggregate_prototype_metrics(rows: Collection[Mapping[str, Any]]) -> dict[str, float]:
    """Return unweighted means of `compute_prototype_metrics` rows, and background totals."""
    frequent = [row for row in rows if row["detections"] >= MIN_FREQUENT_DETECTION_COUNT]
    background = [row for row in rows if row["outside_brain"] > MAX_OUTSIDE_FRACTION]
    consistencies = [row["localization_consistency"] for row in frequent]
    means = {key: _compute_nanmean(row.get(key, np.nan) for row in rows) for key in _AVERAGED_KEYS}
    return means | {
        "localization_of_frequent": _compute_nanmean(consistencies),
        "background_prototypes": len(background),
        "background_points": sum(row["points_share"] for row in background),
    }


def compute_top_prototype_overlap(
    inference: InferenceResult, boxes: BoxGrid, scans: Scans, brain_cells: NDArray[np.int64]
) -> dict[str, float]:
    """Measure how often the box of the top disease prototype overlaps a scan's known lesion.

    That is the image prototype with the most points for a class other than the first. A scan in
    which none has such points counts as a miss.

    Args:
        inference: Network output for `scans`.
        boxes: Boxes of the feature grid.
        scans: The evaluated scans, with a `lesion` volume.
        brain_cells: Flat indices of the cells whose boxes give the chance level.

    Returns:
        The `truth/*` metrics, as means over the subjects with a lesion; empty if there are none.
    """
    centers, rows = boxes.get_centers(boxes.cells), {}
    for index, cells in enumerate(inference.cells):
        if (lesion := scans.read("lesion", index)).any():
            overlaps = find_overlapping_boxes(lesion, centers, boxes.box_shape.tolist())
            points = inference.points[index, 1:, : len(cells)].max(axis=0)
            is_hit = points.max() > 0 and overlaps[cells[points.argmax()]]
            rows[index] = (is_hit, overlaps[brain_cells].mean())
    if not rows:
        return {}
    weights = compute_subject_weights(scans.subjects[list(rows)])
    overlap, chance = np.average(list(rows.values()), axis=0, weights=weights).tolist()
    return {"truth/top_prototype_overlap": overlap, "truth/top_prototype_overlap_by_chance": chance}


def _measure_purity(labels: NDArray[np.integer]) -> tuple[float, float, Counter]:
    """Return a box's entropy with background (as published), without, and its region fractions."""
    foreground = labels[labels > 0]
    regions, counts = np.unique(foreground, return_counts=True)
    fractions = Counter(dict(zip(regions.tolist(), counts / labels.size, strict=True)))
    return compute_label_entropy(labels), compute_label_entropy(foreground), fractions


def _compute_nanmean(values: Iterable[float]) -> float:
    """Return `np.nanmean(values)`, without its warning if no value is defined."""
    defined = [value for value in values if not np.isnan(value)]
    return float(np.mean(defined)) if defined else np.nan
