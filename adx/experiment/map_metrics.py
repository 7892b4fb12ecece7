"""The metrics of a model's attribution maps over a fold's test scans."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from adx.evaluation.attribution import RelevanceDensity, compute_lesion_overlap
from adx.evaluation.mean_maps import MeanMaps
from adx.experiment.dataset import Dataset
from adx.scans import Scans


def measure_maps(
    maps: Iterable[tuple[int, NDArray[np.floating]]],
    scans: Scans,
    dataset: Dataset,
    *,
    is_relevance: bool,
) -> tuple[dict[str, float], MeanMaps]:
    """Return the `truth/*` and density metrics, and the class means of relevance maps.

    Args:
        maps: Indices into `scans`, each with its map. Unless `is_relevance`, the scans without a
            lesion may be omitted.
        scans: The test scans.
        dataset: Supplies their labels and their transforms to the template.
        is_relevance: As in `Explanation`. If false, the means are empty.
    """
    means = MeanMaps.create_empty(len(scans.classes), scans.shape, scans.affine)
    overlaps, weights = {}, scans.weights
    for index, evidence in maps:
        if "lesion" in scans.volumes:
            lesion, brain = scans.read("lesion", index), scans.read("mask", index)
            overlaps[index] = compute_lesion_overlap(evidence, lesion, brain)
        if is_relevance:
            row = scans.rows[index]
            relevance = dataset.resample_to_template(row, evidence)
            image = dataset.resample_to_template(row, scans.read("image", index))
            means.add_scan(dataset.scans.labels[row], relevance, image, weights[index])

    by_scan = pd.DataFrame.from_dict(overlaps, orient="index")
    metrics = by_scan.groupby(pd.Series(scans.subjects)).mean().mean().to_dict()
    if is_relevance:
        metrics["relevance/empty_maps"] = round(1 - means.subject_counts.sum() / weights.sum(), 9)
    if means.subject_counts.any():
        metrics |= RelevanceDensity(means.compute_overall_mean()).compute_metrics()
    return metrics, means
