"""Prototype activations, and one scan's scoring sheet as a table, images and a summary."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from adx.imaging.slices import extract_slices, get_box_center
from adx.methods.pimpnet import region_names
from adx.methods.pimpnet.boxes import BoxGrid
from adx.methods.pimpnet.gallery import compute_window_margin
from adx.methods.pimpnet.metrics import get_detection_mask, select_top_indices
from adx.methods.pimpnet.network import InferenceResult
from adx.methods.protocol import Case, Exhibit, PatchView
from adx.methods.prototype_gallery import Gallery, Patch, convert_corners_to_box
from adx.scans import Scans

MAX_TRAINING_PATCH_COUNT = 5


@dataclass(frozen=True)
class PrototypeActivations:
    """An inference result with the scoring sheet that produced it.

    Image prototypes are indexed from 0, and age prototypes follow them.

    Attributes:
        scans: The explained scans.
        inference: The network output for `scans`.
        boxes: Boxes of the feature grid.
        gallery: The prototype summaries from the training scans.
        weights: Scoring sheet weights, shape (classes, prototypes).
        ages: Learned ages of the age prototypes, in years.
        factors: Age factors, shape (scans, classes, prototypes); None for an additive head.
        thresholds: Low-score thresholds, shape (classes,).
        disabled_prototypes: Indices of the prototypes that a user has disabled.
    """

    scans: Scans
    inference: InferenceResult
    boxes: BoxGrid
    gallery: Gallery
    weights: NDArray[np.floating]
    ages: NDArray[np.floating]
    factors: NDArray[np.floating] | None
    thresholds: NDArray[np.floating]
    disabled_prototypes: NDArray[np.int64]

    def get_prototype_age(self, prototype: int) -> float | None:
        """Return an age prototype's age in years, or None for an image prototype."""
        age_index = prototype - self.inference.cells.shape[1]
        return float(self.ages[age_index]) if age_index >= 0 else None

    def list_scoring_prototypes(self, scan_index: int) -> list[int]:
        """Return the prototypes with nonzero points in a scan, in descending order of points."""
        return select_top_indices(self.inference.points[scan_index].max(axis=0))


def build_scoring_sheet(activations: PrototypeActivations, scan_index: int) -> Case:
    """Return a table whose rounded points sum to its totals, and an image of every patch.

    Args:
        activations: Activations in the explained scans.
        scan_index: Index into `activations.scans`.
    """
    scans, inference, gallery = activations.scans, activations.inference, activations.gallery
    image, classes = scans.read("image", scan_index), np.array(scans.classes)
    namer = region_names.RegionNamer(scans, gallery.brain.astype(np.float32), gallery.mask)
    labels = namer.read_labels(scan_index)
    summaries = {summary.index: summary for summary in gallery.summaries}
    points, is_detected = inference.points[scan_index], get_detection_mask(inference)[scan_index]
    prototypes = [i for i in activations.list_scoring_prototypes(scan_index) if is_detected[i]]

    rows, exhibits = [], []
    for prototype in prototypes:
        has_points, presence = points[:, prototype] > 0, inference.presence[scan_index, prototype]
        if (age := activations.get_prototype_age(prototype)) is not None:
            location = "the subject's age"
            intensity = f"{scans.ages[scan_index]:.0f} years, near {age:.0f}"
        else:
            box = activations.boxes.get_box(inference.cells[scan_index, prototype])
            difference = region_names.compute_intensity_difference(image, gallery.brain, box)
            intensity = region_names.format_intensity_difference(difference)
            location = namer.format_location(box, labels[box], max_region_count=3)
            caption = f"Location: {location}; {intensity}."
            if summary := summaries.get(prototype):
                means = " and ".join(map("{:.2f} in {}".format, summary.presence, classes))
                caption += f" Its presence is {presence:.2f}; training scans averaged {means}."
                if summary.is_constant:
                    caption += " It is nearly constant across subjects, so it is uninformative."
            title = f"Prototype {prototype}: evidence for {' and for '.join(classes[has_points])}"
            matches = summary.patches[:MAX_TRAINING_PATCH_COUNT] if summary else []
            patches = _build_patch_views(activations, scan_index, prototype, image, matches)
            exhibits.append(Exhibit(title, caption, image, box=box, patches=patches))
        row = {"Prototype": str(prototype), "Location": location, "T1 intensity": intensity}
        row["Presence"] = f"{presence:.2f}"
        weights = activations.weights[has_points, prototype]
        row["Weight"] = _format_cell(weights, classes[has_points])
        if activations.factors is not None:
            factors = activations.factors[scan_index, has_points, prototype]
            row["Age factor"] = _format_cell(factors, classes[has_points])
        rows.append(row)

    row_points, remainder = points[:, prototypes], np.delete(points, prototypes, axis=1)
    if remainder.any():
        rows.append({"Prototype": "All others"})
        row_points = np.column_stack([row_points, remainder.sum(axis=1)])
    rows.append({"Prototype": "Total"})
    totals = []
    for name, values in zip(classes, row_points, strict=True):
        hundredths = round_preserving_sum(values)
        totals.append(hundredths.sum() / 100)
        cells = [f"{value / 100:.2f}" if value else "" for value in hundredths]
        for row, cell in zip(rows, [*cells, f"{totals[-1]:.2f}"], strict=True):
            row[f"Points for {name}"] = cell
    return Case(_format_summary(activations, scan_index, totals), rows, exhibits)


def _build_patch_views(
    activations: PrototypeActivations,
    scan_index: int,
    prototype: int,
    image: NDArray[np.float32],
    matches: list[Patch],
) -> list[PatchView]:
    """Return the prototype's match in `image`, its training `matches`, and the mean scan there."""
    inference, gallery = activations.inference, activations.gallery
    margin = compute_window_margin(activations.scans)
    window, box = activations.boxes.get_window(inference.cells[scan_index, prototype], margin)
    own_slices, mean_slices = (
        extract_slices(volume[window].astype(np.float32), get_box_center(box))
        for volume in (image, gallery.brain)
    )
    presence = inference.presence[scan_index, prototype]
    views = [PatchView("This scan", f"Presence {presence:.2f}", own_slices, box)]
    for patch in matches:
        age = "" if patch.age is None else f", aged {patch.age:.0f}"
        caption = f"Presence {patch.presence:.2f}{age}; {patch.location}"
        slices, patch_box = gallery.get_patch_slices(patch), convert_corners_to_box(patch.box)
        views.append(PatchView(f"Training scan, {patch.diagnosis}", caption, slices, patch_box))
    return [*views, PatchView("Mean training scan", "At this scan's location", mean_slices, box)]


def round_preserving_sum(values: NDArray[np.floating]) -> NDArray[np.int64]:
    """Return `values` of shape (N,) as integer hundredths that sum to the rounded total."""
    hundredths = np.floor(100 * values).astype(int)
    deficit = round(100 * values.sum()) - hundredths.sum()
    hundredths[np.argsort(hundredths - 100 * values, kind="stable")[:deficit]] += 1
    return hundredths


def _format_cell(values: NDArray[np.floating], classes: NDArray[np.str_]) -> str:
    template = "{:.2f}" if len(values) == 1 else "{:.2f} for {}"
    return ", ".join(map(template.format, values, classes))


def _format_summary(activations: PrototypeActivations, scan_index: int, totals: list[float]) -> str:
    inference, classes = activations.inference, activations.scans.classes
    first, second = np.argsort(-inference.scores[scan_index], kind="stable")[:2]
    image_scores = inference.image_scores[scan_index]
    if not image_scores.any():
        text = "No predicted class: no image prototype is detected in this scan."
    elif inference.abstained[scan_index]:
        text = f"No predicted class: {classes[first]} and {classes[second]} have equal points."
    else:
        text = (
            f"The sheet gives {classes[first]} {totals[first]:.2f} points against "
            f"{totals[second]:.2f} for {classes[second]}: a margin of "
            f"{totals[first] - totals[second]:.2f}."
        )
    if image_scores.max() < (threshold := activations.thresholds[image_scores.argmax()]):
        text += (
            f" Warning: the evidence is unusually weak. The image scores {image_scores.max():.2f}"
            f" points, and 95% of in-distribution scans score {threshold:.2f} or more."
        )
    formula = "presence times weight"
    if activations.factors is not None:
        formula += f" times a factor for the age of {activations.scans.ages[scan_index]:.0f} years"
        ungated = activations.weights @ inference.presence[scan_index]
        if not inference.abstained[scan_index] and ungated.argmax() != first:
            text += (
                " Warning: age determines the top class. With all age factors at 1, it would be "
                f"{classes[ungated.argmax()]}, with {ungated.max():.2f} points against "
                f"{ungated[first]:.2f}."
            )
    if indices := ", ".join(map(str, activations.disabled_prototypes)):
        text += f" This model was edited after training. Prototypes switched off: {indices}."
    return (
        f"{text}\n\nEach row is a prototype: a pattern learned from the training subjects' scans. "
        f"Its presence ranges from 0 (absent) to 1 (a full match), and its points are {formula}. "
        "The model's raw output depends on nothing else. The images mark each match with a box, "
        "and show it beside the prototype's best matches in the training scans. "
        "A region's percentage is its fraction of the box. Intensity is relative to the same "
        "location in the mean training scan; on T1, darker usually means less tissue and more CSF. "
        "A prototype also responds to shape and to its other input channels, so intensity need "
        "not correlate with the points."
    )
