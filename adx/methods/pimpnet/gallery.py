"""Construction of the prototype gallery from the training scans."""

from collections import defaultdict
from statistics import mode

import numpy as np
from numpy.typing import NDArray

from adx.imaging.slices import extract_slices, get_box_center
from adx.methods.pimpnet import region_names
from adx.methods.pimpnet.boxes import BoxGrid
from adx.methods.pimpnet.metrics import get_active_mask, get_detection_mask, select_top_indices
from adx.methods.pimpnet.network import InferenceResult
from adx.methods.prototype_gallery import Gallery, Patch, PrototypeSummary, convert_box_to_corners
from adx.scans import Scans

MAX_PATCH_COUNT = 10
MARGIN_MM = 16.0
MIN_PRESENCE_STD = 0.05
"""A prototype whose presence has a lower standard deviation is reported as constant."""


def compute_window_margin(scans: Scans) -> list[int]:
    """Return the context shown around a patch, in voxels per axis."""
    return np.round(MARGIN_MM / np.array(scans.spacing)).astype(int).tolist()


def build_gallery(
    weights: NDArray[np.floating],
    inference: InferenceResult,
    boxes: BoxGrid,
    train: Scans,
    initial_weights: dict[str, str],
) -> Gallery:
    """Summarize every active image prototype by the training scans with its highest presence.

    Args:
        weights: Scoring sheet weights, shape (classes, prototypes).
        inference: Network output for `train`.
        boxes: Boxes of the feature grid.
        train: Training scans.
        initial_weights: The `source` and `sha256` of the backbone's initial weights.
    """
    brain, mask = train.mean("image"), train.mean("mask") > 0.5
    namer = region_names.RegionNamer(train, brain, mask)
    margin = compute_window_margin(train)
    presence, cells = inference.presence, inference.cells
    top_scans = {
        prototype: select_top_indices(presence[:, prototype], MAX_PATCH_COUNT)
        for prototype in np.flatnonzero(get_active_mask(weights)[: cells.shape[1]]).tolist()
    }
    patches, differences, labels = defaultdict(list), defaultdict(list), defaultdict(list)
    slices: list[list[NDArray[np.uint8]]] = []
    for scan_index in sorted(set().union(*top_scans.values())):
        image, age = train.read("image", scan_index), float(train.ages[scan_index])
        pixels = (255 * image.clip(0, 1)).round().astype(np.uint8)
        label_volume = namer.read_labels(scan_index)
        for prototype in (key for key, indices in top_scans.items() if scan_index in indices):
            box = boxes.get_box(cells[scan_index, prototype])
            window, inner_box = boxes.get_window(cells[scan_index, prototype], margin)
            difference = region_names.compute_intensity_difference(image, brain, box)
            differences[prototype].append(difference)
            labels[prototype].append(label_volume[box].copy())
            patch = Patch(
                diagnosis=train.classes[train.labels[scan_index]],
                age=None if np.isnan(age) else age,
                presence=float(presence[scan_index, prototype]),
                location=namer.format_location(box, label_volume[box], max_region_count=2),
                box=convert_box_to_corners(inner_box),
                slice_index=len(slices),
            )
            patches[prototype].append(patch)
            slices.append(extract_slices(pixels[window], get_box_center(inner_box)))

    def compute_class_means(values: NDArray) -> list[float]:
        masks = (train.labels == label for label in range(len(train.classes)))
        return [float(np.average(values[rows], weights=train.weights[rows])) for rows in masks]

    summaries, is_detected = [], get_detection_mask(inference)
    for prototype, scan_indices in top_scans.items():
        cell = mode(cells[scan_indices, prototype].tolist())
        box, difference = boxes.get_box(cell), float(np.mean(differences[prototype]))
        summary = PrototypeSummary(
            index=prototype,
            box=convert_box_to_corners(box),
            window=convert_box_to_corners(boxes.get_window(cell, margin)[0]),
            location=namer.format_location(box, np.array(labels[prototype]), max_region_count=4),
            intensity=region_names.format_intensity_difference(difference),
            detection_rates=compute_class_means(is_detected[:, prototype]),
            presence=compute_class_means(presence[:, prototype]),
            is_constant=bool(presence[:, prototype].std() < MIN_PRESENCE_STD),
            patches=sorted(patches[prototype], key=lambda patch: -patch.presence),
        )
        summaries.append(summary)
    ages = [] if np.isnan(train.ages).any() else [train.ages.min(), train.ages.max()]
    stacks = [np.array([planes[axis] for planes in slices], np.uint8) for axis in range(3)]
    stored_brain = brain.astype(np.float16)
    return Gallery(summaries, initial_weights, ages, stored_brain, mask, train.affine, stacks)
