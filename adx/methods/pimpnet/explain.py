"""Assembly of a prototype model's explanation: metrics, tables and evidence maps."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from numpy.typing import ArrayLike, NDArray

from adx.methods.pimpnet import metrics
from adx.methods.pimpnet.occlusion import OcclusionTest
from adx.methods.pimpnet.scoring_sheet import PrototypeActivations, build_scoring_sheet
from adx.methods.protocol import Explanation

MIN_OCCLUSION_SCAN_COUNT = 5
"""On fewer scans the tests are uninformative, and add dozens of forward passes to a prediction."""


def build_explanation(
    activations: PrototypeActivations,
    occlusion: OcclusionTest,
    age_curves: Mapping[str, NDArray],
    fit_metrics: Mapping[str, float],
) -> Explanation:
    """Explain a model and its predictions.

    Args:
        activations: Activations in the scans to explain.
        occlusion: Occlusion test on the same scans.
        age_curves: Output of `compute_age_curves`.
        fit_metrics: Prototype metrics that were computed during training.
    """
    scans, inference, boxes = activations.scans, activations.inference, activations.boxes
    gallery = activations.gallery
    by_prototype = metrics.compute_prototype_metrics(inference, boxes, scans, gallery.mask)
    values = dict(fit_metrics)
    if len(scans) >= MIN_OCCLUSION_SCAN_COUNT:
        values |= occlusion.occlude_top_patches()
        for prototype, drops in occlusion.occlude_prototypes().items():
            by_prototype[prototype] |= drops
    values |= metrics.compute_size_metrics(activations.weights, inference, scans.weights)
    values |= metrics.compute_grid_resolution_metrics(boxes, scans.spacing)
    values |= metrics.aggregate_prototype_metrics(by_prototype.values())
    values |= {f"age_{rank}": age for rank, age in enumerate(np.sort(activations.ages), start=1)}
    values["switched_off"] = len(activations.disabled_prototypes)
    results = {f"prototypes/{name}": float(v) for name, v in values.items() if np.isfinite(v)}
    if "lesion" in scans.volumes:
        brain_cells = occlusion.brain_cells
        results |= metrics.compute_top_prototype_overlap(inference, boxes, scans, brain_cells)
    return Explanation(
        metrics=results,
        tables={
            "prototypes": list(_generate_prototype_rows(activations, by_prototype)),
            "scoring_sheets": list(_generate_scoring_rows(activations)),
            "starting_weights": [gallery.initial_weights],
        },
        evidence=partial(_compute_evidence_map, activations),
        case=partial(build_scoring_sheet, activations),
        arrays={
            **gallery.to_arrays(),
            **age_curves,
            "weights": activations.weights,
            "ages": activations.ages,
            "switched_off": activations.disabled_prototypes,
        },
    )


def _make_columns(prefix: str, classes: tuple[str, ...], values: ArrayLike) -> dict[str, object]:
    return dict(zip((f"{prefix}_{name}" for name in classes), np.asarray(values), strict=True))


def _generate_prototype_rows(
    activations: PrototypeActivations, by_prototype: Mapping[int, Mapping[str, Any]]
) -> Iterator[dict[str, object]]:
    summaries = {summary.index: summary for summary in activations.gallery.summaries}
    detection_counts = metrics.get_detection_mask(activations.inference).sum(axis=0)
    classes = activations.scans.classes
    for prototype in np.flatnonzero(metrics.get_active_mask(activations.weights)).tolist():
        row = {"prototype": prototype, "prototype_age": activations.get_prototype_age(prototype)}
        row |= _make_columns("weight", classes, activations.weights[:, prototype])
        row |= {"detections": detection_counts[prototype], **by_prototype.get(prototype, {})}
        if summary := summaries.get(prototype):
            row |= _make_columns("detected_in", classes, summary.detection_rates)
            row |= {"where": summary.location, "look": summary.intensity}
        yield row


def _generate_scoring_rows(activations: PrototypeActivations) -> Iterator[dict[str, object]]:
    """Yield a row per scan and prototype with nonzero points; a scan's rows sum to its scores."""
    inference, scans, factors = activations.inference, activations.scans, activations.factors
    centers_mm = apply_affine(scans.affine, activations.boxes.get_centers(inference.cells))
    for scan_index, points in enumerate(inference.points):
        for prototype in activations.list_scoring_prototypes(scan_index):
            age = activations.get_prototype_age(prototype)
            row: dict[str, object] = {"scan": scan_index, "prototype": prototype}
            row |= {"prototype_age": age, "presence": inference.presence[scan_index, prototype]}
            row |= _make_columns("weight", scans.classes, activations.weights[:, prototype])
            if factors is not None:
                row |= _make_columns("factor", scans.classes, factors[scan_index, :, prototype])
            row |= _make_columns("points", scans.classes, points[:, prototype])
            center = centers_mm[scan_index, prototype].round(1) if age is None else [None] * 3
            yield row | dict(zip(("x_mm", "y_mm", "z_mm"), center, strict=True))


def _compute_evidence_map(activations: PrototypeActivations, scan_index: int) -> NDArray:
    """Distribute every image prototype's net points for disease uniformly over its box."""
    points, boxes = activations.inference.points[scan_index], activations.boxes
    net_points = points[1:].mean(axis=0) - points[0]
    evidence = np.zeros(activations.scans.shape, np.float32)
    for prototype, cell in enumerate(activations.inference.cells[scan_index]):
        if net_points[prototype]:
            evidence[boxes.get_box(cell)] += net_points[prototype] / boxes.box_shape.prod()
    return evidence
