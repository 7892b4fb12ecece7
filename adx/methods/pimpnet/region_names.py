"""Anatomical descriptions of a box: its regions, position and relative intensity."""

import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from adx.imaging.slices import get_box_center
from adx.methods.protocol import Box
from adx.scans import Scans

MIDLINE_HALF_WIDTH_MM = 8.0
MIN_INTENSITY_DIFFERENCE = 0.03
MIN_REGION_FRACTION, MIN_TISSUE_FRACTION = 0.03, 0.3
"""The fraction of a box that an atlas region, or a tissue class, must fill to be listed."""
MAX_CSF_INTENSITY, MIN_WHITE_MATTER_INTENSITY = 0.5, 0.8
"""Relative to the T1 intensity of white matter."""
_TISSUE_NAMES = ("unnamed tissue", "white matter", "ventricle or sulcus", "outside the brain")
"""Indexed by the negated label."""
_SIDES = {"L": "left", "R": "right"}
_ADJECTIVES = {
    "Sup": "superior",
    "Mid": "middle",
    "Inf": "inferior",
    "Ant": "anterior",
    "Post": "posterior",
    "Med": "medial",
    "Medial": "medial",
    "Orb": "orbital",
    "Oper": "opercular",
    "Tri": "triangular",
}
_GYRUS_NAMES = (
    "Angular Frontal Fusiform Lingual Occipital ParaHippocampal Postcentral Precentral "
    "SupraMarginal Temporal"
)
_NOUNS = {
    **{name: f"{name.lower()} gyrus" for name in _GYRUS_NAMES.split()},
    "Calcarine": "calcarine cortex",
    "Cingulum": "cingulate gyrus",
    "Heschl": "Heschl's gyrus",
    "Olfactory": "olfactory cortex",
    "Parietal": "parietal lobule",
    "Rectus": "gyrus rectus",
    "Rolandic_Oper": "Rolandic operculum",
    "Supp_Motor_Area": "supplementary motor area",
}


def format_region_name(region: str) -> str:
    """Expand an atlas name, such as `Temporal_Inf_L` to `left inferior temporal gyrus`."""
    side = []
    if match := re.fullmatch("(.+)[_ ]([LR])", region):
        region, side = match[1], [_SIDES[match[2]]]
    tokens = [region] if region in _NOUNS else region.split("_")
    adjectives = [_ADJECTIVES[token] for token in tokens[::-1] if token in _ADJECTIVES]
    noun = " ".join(token for token in tokens if token not in _ADJECTIVES)
    words = noun.replace("Cerebelum", "Cerebellum").split()
    noun = _NOUNS.get(noun) or " ".join(word.lower() if word.istitle() else word for word in words)
    return " ".join([*side, *adjectives, noun]).strip()


def format_largest_regions(
    labels: NDArray[np.integer], names: Mapping[int, str], max_region_count: int
) -> str:
    """List the largest atlas regions and tissue classes, with their percentages.

    Args:
        labels: Voxels of `RegionNamer.read_labels`, of any shape.
        names: Atlas region names by label.
        max_region_count: Maximum number of atlas regions; tissue classes do not count.
    """
    descriptions = []
    for label, voxel_count in Counter(labels.ravel().tolist()).most_common():
        fraction = voxel_count / labels.size
        if label <= 0 and fraction >= MIN_TISSUE_FRACTION:
            descriptions.append(f"{_TISSUE_NAMES[-label]} ({fraction:.0%})")
        elif label > 0 and fraction >= MIN_REGION_FRACTION and max_region_count:
            descriptions.append(f"{format_region_name(names[label])} ({fraction:.0%})")
            max_region_count -= 1
    return ", ".join(descriptions) or "many small regions"


class RegionNamer:
    """Describes box locations by atlas regions, or by side and coordinates without an atlas.

    Args:
        scans: The scans that contain the boxes.
        mean_image: Mean training T1, shape (X, Y, Z).
        brain_mask: Majority brain mask of the training scans, shape (X, Y, Z).
    """

    def __init__(
        self, scans: Scans, mean_image: NDArray[np.floating], brain_mask: NDArray[np.bool_]
    ) -> None:
        self._scans, self._brain_mask = scans, brain_mask
        white_intensity = np.percentile(mean_image[brain_mask], 95) if brain_mask.any() else 1
        is_csf = mean_image < MAX_CSF_INTENSITY * white_intensity
        is_white = mean_image > MIN_WHITE_MATTER_INTENSITY * white_intensity
        self._tissues = np.select([~brain_mask, is_csf, is_white], [-3, -2, -1]).astype(np.int32)

    def read_labels(self, scan_index: int) -> NDArray[np.integer]:
        """Return a scan's atlas labels, shape (X, Y, Z), with tissue labels <= 0 in the gaps.

        A gray matter atlas omits the ventricles, which would otherwise be named after adjacent
        regions. The tissue labels come from the intensity of the mean T1.
        """
        if not (regions := self._scans.regions):
            return self._tissues
        atlas = regions.labels(self._scans.rows[scan_index])
        return np.where(atlas > 0, atlas.astype(np.int32), self._tissues)

    def format_location(self, box: Box, labels: NDArray[np.integer], max_region_count: int) -> str:
        """Describe a location.

        Args:
            box: Described by side and coordinates if the scans have no atlas.
            labels: Voxels of `read_labels` in one or more boxes; described if there is an atlas.
            max_region_count: Maximum number of atlas regions to list.
        """
        if regions := self._scans.regions:
            return format_largest_regions(labels, regions.names, max_region_count)
        center, affine, mask = get_box_center(box), self._scans.affine, self._brain_mask
        midline = np.average(np.arange(len(mask)), weights=mask.sum(axis=(1, 2)) + 1e-9)
        offset_mm = (center[0] - midline) * np.linalg.norm(affine[:3, 0])
        side = "right" if offset_mm > 0 else "left"
        x, y, z = (round(value) for value in (affine @ [*center, 1])[:3])
        is_midline = abs(offset_mm) < MIDLINE_HALF_WIDTH_MM
        return f"{'midline' if is_midline else side}, at ({x}, {y}, {z}) mm"


def compute_intensity_difference(
    image: NDArray[np.floating], mean_image: NDArray[np.floating], box: Box
) -> float:
    """Return the relative difference between the mean intensities of two volumes in a box.

    Args:
        image: The scan, shape (X, Y, Z).
        mean_image: Mean training T1, which is the reference, shape (X, Y, Z).
        box: Voxels to average.
    """
    reference = float(mean_image[box].mean(dtype=float))
    return (float(image[box].mean()) - reference) / max(reference, 0.05)


def format_intensity_difference(difference: float) -> str:
    """Describe a result of `compute_intensity_difference`."""
    if abs(difference) < MIN_INTENSITY_DIFFERENCE:
        return "about as bright as average"
    return f"{abs(difference):.0%} {'brighter' if difference > 0 else 'darker'} than average"
