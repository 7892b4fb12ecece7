"""Extraction of region means from a BOLD image. They are cached separately from the cleaning."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from adx.imaging import io
from adx.imaging.atlas import Atlas
from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array, Image, transform_points
from adx.imaging.template import Template
from adx.preprocess import cache, jobs
from adx.preprocess.fmri import motion, registration
from adx.preprocess.fmri.confounds import MOTION_COLUMNS
from adx.preprocess.fmri.regions import RegionSignals
from adx.preprocess.fmri.sidecars import read_sidecar_timing, resolve_repetition_time
from adx.preprocess.thumbnails import save_thumbnail
from adx.preprocess.transforms import SpatialTransforms
from adx.storage.atomic import create_temporary_directory
from adx.storage.checksums import get_or_build_directory
from adx.tabular.formatting import format_name_list

VERSION = 2
"""Increment this whenever the same run and configuration would give different means."""

_ARRAYS_FILE, _METADATA_FILE = "signals.npz", "signals.json"
_SECONDS_BY_UNIT = {"msec": 1e-3, "usec": 1e-6}


@dataclass(frozen=True)
class BoldSource:
    """A BOLD image, with the inputs that are needed to map the atlas onto it.

    Attributes:
        path: A 4-D image file or a DICOM series directory.
        axes: Axis codes that override the header's, or empty.
        mask: The path of a brain mask on the image's grid, or empty.
        aligned: The image is already realigned and in MNI space.
        t1: The cache directory of the subject's preprocessed T1 scan.
        template: The registration target.
        atlas: The atlas in template space.
        regions: The names of the regions to extract, by label.
    """

    path: str
    axes: str
    mask: str
    aligned: bool
    t1: Path | None
    template: Template
    atlas: Atlas
    regions: Mapping[int, str]

    @property
    def cache_directory(self) -> Path:
        """The cache directory of the region means and the thumbnail."""
        run_digests = jobs.compute_image_digests(self.path)
        mask_digests = jobs.compute_image_digests(self.mask, ExclusionReason.ASSOCIATED_IMAGE)
        atlas_digests = jobs.compute_image_digests(str(self.atlas.image or ""))
        alignment = self.aligned, self.t1 and self.t1.name, self.template.digests, atlas_digests
        timing = read_sidecar_timing(Path(self.path))
        key = (run_digests, mask_digests), self.axes, timing, alignment, [*self.regions.items()]
        return cache.get_cache_directory("bold", VERSION, *key)

    def extract_signals(self) -> RegionSignals:
        """Return the region means, from the cache if possible."""
        directory = get_or_build_directory(self.cache_directory, self._write_signals)
        with np.load(directory / _ARRAYS_FILE) as archive:
            arrays = dict(archive)
        metadata = json.loads((directory / _METADATA_FILE).read_bytes())
        names = [*self.regions.values()]
        return RegionSignals(arrays.pop("values"), names, confounds=arrays, **metadata)

    def _write_signals(self, directory: Path) -> None:
        run, repetition_time, warnings = self.read_run()
        if self.aligned:
            mean, transform = run.like(run.data.mean(axis=-1)), np.eye(4)
            mask, confounds = self.read_user_mask(mean) & (np.ptp(run.data, axis=-1) > 0), {}
            volumes = iter(run.data[mask].T)
        else:
            mean, poses = motion.realign_volumes(run)
            parameters = motion.compute_motion_parameters(poses, mean)
            confounds = dict(zip(MOTION_COLUMNS, parameters.T, strict=True))
            mean, estimated_mask = registration.extract_bold_brain(mean)
            mask = self.read_user_mask(mean) if self.mask else estimated_mask
            brain, t1 = mean.apply_mask(mask), _load_t1(self.t1) if self.t1 else None
            transform = registration.register_bold_to_template(brain, self.template, t1)
            volumes = motion.resample_volumes(run, poses, mean.grid.compute_coordinates()[:, mask])

        points = mean.grid.compute_coordinates()[:, mask]
        points = transform_points(np.linalg.inv(transform), points)
        labels, tissues = self.atlas.sample_labels(points), registration.build_nuisance_masks()
        masks = [labels == label for label in self.regions]
        masks += [(image.sample_points(points) > 0.5) & (labels == 0) for image in tissues.values()]
        membership = np.array(masks, np.float64)
        voxel_counts, region_count = membership.sum(axis=1), len(self.regions)
        means = np.array([membership @ volume for volume in volumes]) / voxel_counts.clip(1)
        values = means[:, :region_count]
        confounds |= dict(zip(tissues, means.T[region_count:], strict=True))
        np.savez(directory / _ARRAYS_FILE, allow_pickle=False, values=values, **confounds)
        voxel_mm3 = mean.grid.spacing.prod() / abs(np.linalg.det(transform))
        warnings += self._check_coverage(voxel_counts[:region_count] * voxel_mm3)
        scores = registration.compute_registration_scores(mean, mask, transform, self.template)
        metadata = {"repetition_time": repetition_time, "scores": scores, "warnings": warnings}
        (directory / _METADATA_FILE).write_text(json.dumps(metadata))
        self._write_thumbnail(mean, transform, directory / jobs.THUMBNAIL_FILE)

    def read_run(self) -> tuple[Image, float, list[str]]:
        """Return the slice-time-corrected run, its repetition time in seconds, and warnings."""
        with create_temporary_directory() as temporary_directory:
            path = Path(self.path)
            path = io.convert_dicom(path, temporary_directory) if path.is_dir() else path
            (raw, data), timing = io.read_raw_image(path, is_4d=True), read_sidecar_timing(path)
        times = {"sidecar": timing.get("RepetitionTime"), "header": _get_header_time(raw.header)}
        repetition_time, unit_warnings = resolve_repetition_time(times)
        run, warnings = io.reorient_to_ras(raw, data, path, self.axes, nan_is_zero=self.aligned)
        if run.data.min() == run.data.max():
            raise ScanError(ExclusionReason.BLANK, "All voxels are equal. Export the run again.")
        if "SliceTiming" in timing and not (self.aligned or timing.get("SliceTimingCorrected")):
            if slice_timing := _parse_slice_timing(timing, repetition_time, data.shape):
                data = np.nan_to_num(data, posinf=0, neginf=0)
                motion.correct_slice_timing(data, *slice_timing)
                run = io.reorient_to_ras(raw, data, path, self.axes)[0]
            else:
                warnings.append("The sidecar's SliceTiming does not fit the run, and was not used.")
        return run, repetition_time, warnings + unit_warnings

    def read_user_mask(self, volume: Image) -> Array:
        """Return the user's boolean mask on the grid of `volume`; all True if there is none."""
        if not self.mask:
            return np.ones(volume.data.shape, bool)
        mask = io.read_associated_image(Path(self.mask), self.axes, volume).data >= 0.5
        if not mask.any():
            detail = "The mask is empty. Correct or remove it."
            raise ScanError(ExclusionReason.ASSOCIATED_IMAGE, detail)
        return mask

    def _check_coverage(self, covered_mm3: Array) -> list[str]:
        """Return a warning about the regions of which the run covers less than half, if any."""
        labels = self.atlas.labels
        counts = np.bincount(labels.data.ravel(), minlength=max(self.regions) + 1)[[*self.regions]]
        is_partial = (covered_mm3 > 0) & (covered_mm3 < counts * labels.grid.spacing.prod() / 2)
        names = np.array([*self.regions.values()])[is_partial].tolist()
        return [f"The run covers less than half of {format_name_list(names)}."] if names else []

    def _write_thumbnail(self, mean: Image, transform: Array, path: Path) -> None:
        grid = self.template.compute_bounding_grid((8, 8, 8), 2)
        ventricles = registration.build_ventricle_mask().resample_to_grid(grid).data
        outline = self.template.load_brain_mask().resample_to_grid(grid).data - ventricles
        save_thumbnail(path, [mean.resample_to_grid(grid, transform)], outline)


def _load_t1(directory: Path) -> tuple[Image, Array]:
    """Return a preprocessed T1 brain in its scan's coordinates, and the template-to-scan affine."""
    brain = io.read_scan(directory / jobs.IMAGE_FILE)[0]
    transforms = SpatialTransforms.load(directory / jobs.TRANSFORMS_FILE)
    return Image(brain.data, transforms.output_to_scan @ brain.affine), transforms.template_to_scan


def _get_header_time(header: Any) -> float:
    """Return the repetition time in a nibabel `header`, in seconds, or NaN if it is unset."""
    if not hasattr(header, "get_xyzt_units"):
        return np.nan
    step, unit = float(header.get_zooms()[3]), header.get_xyzt_units()[1]
    is_unset = step == 1 and unit == "unknown"
    return np.nan if is_unset else step * _SECONDS_BY_UNIT.get(unit, 1)


def _parse_slice_timing(
    timing: Mapping[str, Any], repetition_time: float, shape: tuple[int, ...]
) -> tuple[Array, int] | None:
    """Return `delays` and `axis` for `correct_slice_timing`, or None if `timing` is invalid."""
    direction = str(timing.get("SliceEncodingDirection", "k"))
    try:
        axis = "ijk".index(direction[0])
        delays = np.array(timing["SliceTiming"], float).reshape(shape[axis]) / repetition_time
    except (ValueError, TypeError, IndexError):
        return None
    is_valid = ((delays >= 0) & (delays <= 1)).all()
    return (delays[:: -1 if direction.endswith("-") else 1], axis) if is_valid else None
