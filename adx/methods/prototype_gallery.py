"""The storage format of a prototype gallery, shared by prototype methods and the report.

The report shows a gallery if a method's `Explanation.arrays` contains `Gallery.to_arrays()`,
`weights` of shape (classes, prototypes), and the `switched_off` prototype indices.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from adx.methods.protocol import Box

BoxCorners = list[list[int]]
"""The JSON form of a box: its start and stop index along every axis."""

_JSON_KEYS = {
    "detection_rates": "detected",
    "index": "number",
    "intensity": "look",
    "location": "where",
    "slice_index": "row",
}
"""The stored keys that differ from the field names of `Patch` and `PrototypeSummary`."""
_FIELD_NAMES = {key: name for name, key in _JSON_KEYS.items()}


@dataclass(frozen=True)
class Patch:
    """A prototype's match in one training scan.

    Attributes:
        diagnosis: The scan's class name.
        age: The subject's age in years, or None if it is missing.
        presence: The prototype's presence in the scan, in [0, 1].
        location: Anatomical description of the match.
        box: The match, relative to its window in `Gallery.slices`.
        slice_index: Index of that window along the first axis of `Gallery.slices`.
    """

    diagnosis: str
    age: float | None
    presence: float
    location: str
    box: BoxCorners
    slice_index: int


@dataclass(frozen=True)
class PrototypeSummary:
    """Statistics and top matches of an image prototype in the training scans.

    Attributes:
        index: The prototype's index in the scoring sheet.
        box: The most frequent box among the top matches.
        window: `box` with a margin.
        location: Anatomical description of the top matches.
        intensity: Description of their intensity relative to the mean training scan.
        detection_rates: Per class, the fraction of scans in which the prototype is detected.
        presence: Per class, the mean presence.
        is_constant: Whether the presence is nearly equal in all scans, so that it acts as a bias.
        patches: The top matches, in descending order of presence.
    """

    index: int
    box: BoxCorners
    window: BoxCorners
    location: str
    intensity: str
    detection_rates: list[float]
    presence: list[float]
    is_constant: bool
    patches: list[Patch]


@dataclass(frozen=True)
class Gallery:
    """The prototype summaries of one model, with the images needed to display them.

    Attributes:
        summaries: One summary per active image prototype.
        initial_weights: The `source` and `sha256` of the backbone's initial weights.
        age_range: Minimum and maximum training age in years; empty if any age is missing.
        brain: Mean training T1, shape (X, Y, Z).
        mask: Voxels inside the brain in more than half of the training scans, shape (X, Y, Z).
        affine: Voxel-to-world matrix in mm, shape (4, 4).
        slices: Per plane, the window around every patch, shape (patches, height, width), oriented
            as by `extract_slices`. They are stored in voxel axis order.
    """

    summaries: list[PrototypeSummary]
    initial_weights: dict[str, str]
    age_range: list[float]
    brain: NDArray[np.float16]
    mask: NDArray[np.bool_]
    affine: NDArray[np.float64]
    slices: list[NDArray[np.uint8]]

    def get_patch_slices(self, patch: Patch) -> list[NDArray[np.floating]]:
        """Return the three slices of the window around `patch`, with values in [0, 1]."""
        return [stack[patch.slice_index] / 255 for stack in self.slices]

    def to_arrays(self) -> dict[str, NDArray]:
        """Return the gallery as arrays for a safetensors file, with the text as JSON bytes."""
        records = [
            asdict(summary, dict_factory=lambda items: {_JSON_KEYS.get(k, k): v for k, v in items})
            for summary in self.summaries
        ]
        text = json.dumps([records, self.initial_weights, self.age_range])
        arrays: dict[str, NDArray] = {"text": np.frombuffer(text.encode(), np.uint8)}
        arrays |= {"brain": self.brain, "mask": self.mask, "affine": self.affine}
        for axis, stack in enumerate(self.slices):
            arrays[f"slices{axis}"] = _rotate_stack(stack, -1)
        return {f"gallery/{name}": array for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray]) -> Self | None:
        """Read the output of `to_arrays` from `arrays`; return None if it has no gallery."""
        if "gallery/text" not in arrays:
            return None
        records, initial_weights, age_range = json.loads(arrays["gallery/text"].tobytes())
        summaries = []
        for record in records:
            record["patches"] = [Patch(**_get_fields(patch)) for patch in record["patches"]]
            summaries.append(PrototypeSummary(**_get_fields(record)))
        brain, mask, affine = (arrays[f"gallery/{name}"] for name in ("brain", "mask", "affine"))
        slices = [_rotate_stack(arrays[f"gallery/slices{axis}"], 1) for axis in range(3)]
        return cls(summaries, initial_weights, age_range, brain, mask, affine, slices)


def convert_corners_to_box(corners: BoxCorners) -> Box:
    """Return a stored box as a tuple of slices."""
    return tuple(slice(*side) for side in corners)


def convert_box_to_corners(box: Box) -> BoxCorners:
    """Return the JSON form of a box."""
    return [[side.start, side.stop] for side in box]


def _get_fields(record: Mapping[str, Any]) -> dict[str, Any]:
    return {_FIELD_NAMES.get(key, key): value for key, value in record.items()}


def _rotate_stack(stack: NDArray[np.uint8], turn_count: int) -> NDArray[np.uint8]:
    return np.rot90(stack, turn_count, axes=(1, 2)).copy() if len(stack) else stack
