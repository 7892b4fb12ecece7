"""Occlusion tests: replace a box by the mean training scan, and repeat the inference."""

import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from adx.methods.pimpnet.boxes import BoxGrid
from adx.methods.pimpnet.metrics import get_detection_mask, select_top_indices
from adx.methods.pimpnet.network import InferenceResult
from adx.scans import Scans, Volume

# A test costs two forward passes, so only the top prototypes and scans are tested.
MAX_PROTOTYPE_COUNT = 16
MAX_SCAN_COUNT = 3


@dataclass(frozen=True)
class OcclusionTest:
    """Compares occluding a prototype's box with occluding a random box within the brain.

    Attributes:
        run_inference: Runs the trained network on a set of scans.
        scans: The scans to occlude.
        inference: Output of `run_inference` for the unmodified `scans`.
        boxes: Boxes of the feature grid.
        means: Mean training scan of every input volume, shape (X, Y, Z).
        brain_mask: Shape (X, Y, Z).
    """

    run_inference: Callable[[Scans], InferenceResult]
    scans: Scans
    inference: InferenceResult
    boxes: BoxGrid
    means: Mapping[Volume, NDArray[np.floating]]
    brain_mask: NDArray[np.bool_]

    def occlude_top_patches(self) -> dict[str, float]:
        """Return the mean drop of the top class score, for the top patch and a random one."""
        inference, scores, drops = self.inference, self.inference.scores, []
        scan_indices = np.flatnonzero(~inference.abstained)
        for index in scan_indices.tolist():
            label = scores[index].argmax()
            prototype = int(inference.points[index, label, : inference.cells.shape[1]].argmax())
            occluded = self._run_occluded_inference(index, prototype)
            drops.append(scores[index, label] - occluded.scores[:, label])
        if not drops:
            return {}
        top_drop, random_drop = np.average(drops, axis=0, weights=self.scans.weights[scan_indices])
        return {"top_patch_drop": top_drop, "random_patch_drop": random_drop}

    def occlude_prototypes(self) -> dict[int, dict[str, float]]:
        """Return, by prototype, the mean drop of presence in the scans where it is highest."""
        is_detected = get_detection_mask(self.inference)[:, : self.inference.cells.shape[1]]
        points = self.inference.points.sum(axis=(0, 1))[: is_detected.shape[1]]
        metrics = {}
        for prototype in select_top_indices(points * is_detected.any(axis=0), MAX_PROTOTYPE_COUNT):
            presence = self.inference.presence[:, prototype] * is_detected[:, prototype]
            indices = select_top_indices(presence, MAX_SCAN_COUNT)
            occluded = [self._run_occluded_inference(index, prototype) for index in indices]
            drops = presence[indices, None] - [result.presence[:, prototype] for result in occluded]
            drop, random_drop = drops.mean(axis=0)
            metrics[prototype] = {"presence_drop": drop, "presence_drop_by_chance": random_drop}
        return metrics

    @cached_property
    def brain_cells(self) -> NDArray[np.int64]:
        """The flat indices of the cells whose boxes lie in the brain."""
        fractions = [self.brain_mask[self.boxes.get_box(cell)].mean() for cell in self.boxes.cells]
        return np.flatnonzero(np.array(fractions) >= max(fractions) / 2)

    def _run_occluded_inference(self, scan_index: int, prototype: int) -> InferenceResult:
        """Run two copies of a scan: one without the prototype's box, one without a random box."""
        volumes = {name: np.stack([self.scans.read(name, scan_index)] * 2) for name in self.means}
        # The voxels seed the generator, so the result is independent of the order of the scans.
        checksum = zlib.crc32(next(iter(volumes.values()))[0].tobytes())
        random_cell = np.random.default_rng([checksum, prototype]).choice(self.brain_cells)
        for row, cell in enumerate([self.inference.cells[scan_index, prototype], random_cell]):
            box = self.boxes.get_box(cell)
            for name, mean in self.means.items():
                volumes[name][row][box] = mean[box]
        copies = self.scans[np.array([scan_index, scan_index])]
        return self.run_inference(replace(copies, volumes=volumes, rows=np.arange(2)))
