"""The preprocessing steps for one T1 scan and its CT, which run in a worker process.

The brain mask, bias field, affine transforms and warps are each cached under the settings of all
steps up to them, so a different crop, spacing or space costs only one interpolation.
"""

from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from hashlib import sha256
from pathlib import Path

import numpy as np

from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.fingerprints import compute_fingerprint
from adx.imaging.image import Array, Grid, Image, compute_bounding_box
from adx.imaging.io import read_associated_image, read_scan
from adx.preprocess import image_metrics, jobs, plausibility
from adx.preprocess.background import remove_background_noise
from adx.preprocess.cache import get_cache_directory, load_or_compute_arrays
from adx.preprocess.descriptors import extract_descriptor
from adx.preprocess.filters import apply_filters
from adx.preprocess.jobs import ScanJob, ScanQcResult
from adx.preprocess.pipeline import RegistrationConfig
from adx.preprocess.quality import compute_registration_metrics, is_misoriented
from adx.preprocess.registration import Warp
from adx.preprocess.screening import run_cached_screening
from adx.preprocess.thumbnails import save_segmentation_thumbnail, save_thumbnail
from adx.preprocess.transforms import SpatialTransforms, compute_jacobian_determinant
from adx.storage.checksums import get_or_build_directory
from adx.storage.hashing import compute_digest

MAX_FOLDED_FRACTION = 1e-3
MIN_JACOBIAN = 1e-3


def run_scan_job(job: ScanJob) -> None:
    """Write the cache entry of `job`: its QC result and, unless it is excluded, its volumes."""
    get_or_build_directory(job.cache_directory, _ScanProcessor(job, ScanQcResult()).write_entry)


def screen_scan_job(job: ScanJob) -> ScanQcResult:
    """Return the QC result of the fast steps that precede brain extraction."""
    # Aligned scans are usually small, and reading one is faster than caching its result.
    key = job.cache_directory.name if job.pipeline.registration else None
    result = run_cached_screening(lambda result: _ScanProcessor(job, result).screen_inputs(), key)
    if result.excluded:
        run_scan_job(job)  # Fails at the same step, and writes the thumbnail for qc.html.
    return result


class _ScanProcessor:
    """Runs the steps of `job`, and records their warnings and metrics in `result`."""

    transforms: SpatialTransforms
    """The transforms of the T1 scan, which `write_entry` sets after registration."""

    def __init__(self, job: ScanJob, result: ScanQcResult) -> None:
        self.job, self.pipeline, self.result = job, job.pipeline, result
        self.cache_key = [job.source_digests]
        self.thumbnail: tuple[list[Image], Array | None] | None = None
        self.masked_head: tuple[Image, Array] | None = None
        self.tissues: dict[str, Image] = {}

    def screen_inputs(self) -> None:
        """Read and validate the scan, its mask and its CT."""
        scan, _ = self._read_scan()
        if self.job.mask:
            self._get_brain_mask(scan)
        try:
            if self.job.ct:
                self.pipeline.ct.read_hounsfield(Path(self.job.ct))
        except ScanError as error:
            self._record_ct_error(error)

    def write_entry(self, directory: Path) -> None:
        """Run all steps, and write their outputs to the cache entry `directory`."""
        try:
            scan, grid = self._read_scan()
            mask = self._get_brain_mask(scan)
            self.masked_head = (scan, mask) if mask.any() else None
            if registration := self.pipeline.registration:
                scan, matrix = self._register_scan(scan, mask, registration)
                output_to_scan = registration.compute_output_transform(matrix)
            else:
                scan = self._check_aligned_scan(scan, mask)
                matrix = output_to_scan = np.eye(4)
            self.transforms = SpatialTransforms(scan.grid, grid, matrix, output_to_scan)
            self._save_outputs(directory, *self._resample_volumes(scan, mask))
            descriptor = extract_descriptor(scan.crop_to_mask(mask), self.transforms, registration)
            np.save(directory / jobs.DESCRIPTOR_FILE, descriptor)
        except ScanError as error:
            self.result.record_error(error)
        if self.thumbnail:
            save_thumbnail(directory / jobs.THUMBNAIL_FILE, *self.thumbnail)
        if self.masked_head:
            path = directory / jobs.SEGMENTATION_THUMBNAIL_FILE
            save_segmentation_thumbnail(path, *self.masked_head, self.tissues)
        self.result.save(directory)

    def _run_stage(
        self, name: str, settings: object, compute: Callable[[], list[Array]]
    ) -> list[Array]:
        """Return the result of `compute`, cached under `settings` and those of earlier stages."""
        self.cache_key.append([repr(settings)])
        if not self.pipeline.registration:  # These stages are faster than caching their results.
            return compute()
        return load_or_compute_arrays(get_cache_directory(name, self.cache_key), compute)

    def _read_scan(self) -> tuple[Image, Grid]:
        """Return the validated scan, clipped at 0, and its output grid."""
        result, registration = self.result, self.pipeline.registration
        scan, result.warnings = read_scan(Path(self.job.path), self.job.axes)
        self.thumbnail = [scan], None
        voxel_digest = sha256(scan.data.data).hexdigest()
        result.content_digest = compute_digest(voxel_digest, (scan.affine.round(2) + 0).tolist())
        result.fingerprint = compute_fingerprint(scan.data)
        grid = self.pipeline.compute_output_grid(scan.grid)
        scan = self._remove_background(scan)
        is_aligned = not registration
        limit_mm = registration.limits.max_slice_thickness_mm if registration else None
        result.warnings += plausibility.check_signal(scan, is_aligned=is_aligned)
        result.warnings += plausibility.check_slice_thickness(scan, limit_mm, is_aligned=is_aligned)
        result.shape, result.affine = [*grid.shape], grid.affine.tolist()
        return scan.like(np.maximum(scan.data, 0)), grid

    def _remove_background(self, scan: Image) -> Image:
        """Remove background noise; under version 1, only if the scan would be excluded for it."""
        version, registration = self.pipeline.version, self.pipeline.registration
        is_enabled = version > 1 or (registration and image_metrics.is_noise(scan))
        if image_metrics.is_slab(scan) or not is_enabled:
            return scan
        if (cleaned := remove_background_noise(scan)) is not scan:
            self.cache_key.append(["background removed"])
        return cleaned

    def _get_brain_mask(self, scan: Image) -> Array:
        """Return the user's mask if there is one, and otherwise run brain extraction."""
        if not self.job.mask:
            extract_brain = self.pipeline.brain
            return self._run_stage("masks", extract_brain, lambda: [extract_brain(scan)])[0]
        values = read_associated_image(Path(self.job.mask), self.job.axes, scan).data
        mask = values >= min(0.5, values.max() / 2)
        if values.max() <= 0 or not scan.data[mask].any():
            detail = "The mask covers no signal. Correct or remove it."
            raise ScanError(ExclusionReason.ASSOCIATED_IMAGE, detail)
        self._extend_content_digest(sha256(mask.data).hexdigest())
        return mask

    def _extend_content_digest(self, value: object) -> None:
        self.result.content_digest = compute_digest(self.result.content_digest, value)

    def _correct_bias(self, scan: Image, mask: Array) -> Image:
        if not (bias := self.pipeline.bias):
            return scan
        gain = Image(*self._run_stage("bias", bias, lambda: [*vars(bias(scan, mask)).values()]))
        return scan.like(scan.data / gain.resample_axis_aligned(scan.grid).data)

    def _check_aligned_scan(self, scan: Image, mask: Array) -> Image:
        """Check a scan that needs no registration, and return it after bias correction."""
        if not scan.data[mask].any():
            raise ScanError(ExclusionReason.BLANK, "No voxel is brighter than the background.")
        corrected = self._correct_bias(scan, mask)
        brain = corrected.apply_mask(mask) if self.job.mask else corrected
        if metrics := image_metrics.measure_contrast(brain, mask):
            self.result.warnings += plausibility.check_aligned_contrast(
                scan, metrics, require_t1=self.pipeline.require_t1
            )
            self.result.scores["contrast"] = float(metrics.white_to_cortex)
            if self.pipeline.keep == "head":
                has_skull = metrics.has_skull or image_metrics.has_tissue_outside_mask(scan, mask)
                self.result.scores["has_skull"] = float(has_skull)
        return corrected

    def _register_scan(
        self, scan: Image, mask: Array, config: RegistrationConfig
    ) -> tuple[Image, Array]:
        """Return the bias-corrected scan, and the validated matrix from the template to it."""
        template, limits = config.template, config.limits
        test_orientation = partial(is_misoriented, scan, template, limits.min_correlation)
        brain_volume = np.count_nonzero(scan.data[mask]) * scan.grid.spacing.prod()
        if brain_volume <= plausibility.MIN_BRAIN_VOLUME_MM3:
            limits.check_registration(None, test_orientation)
        corrected = self._correct_bias(scan, mask)
        brain, settings = corrected.crop_to_mask(mask), (config.affine, template.digests)
        (matrix,) = self._run_stage("affine", settings, lambda: [config.affine(brain, template)])
        metrics = compute_registration_metrics(corrected, mask, matrix, template)
        scores = self.result.scores = asdict(metrics)
        self.result.warnings += limits.check_registration(metrics, test_orientation)
        if self.pipeline.keep == "head":
            scores["has_skull"] = float(image_metrics.has_tissue_outside_mask(scan, mask))
        return corrected, matrix

    def _resample_volumes(self, scan: Image, mask: Array) -> tuple[dict[str, Array], Array]:
        """Interpolate each volume once, from the native grid to the output grid.

        Returns:
            The volumes, and the reference mask on the output grid: the template's brain mask if
            the scan is registered, and otherwise the scan's.
        """
        pipeline, registration = self.pipeline, self.pipeline.registration
        brain, spacing = scan.crop_to_mask(mask), pipeline.spacing
        warp = self._compute_warp(brain) if self.job.needs_warp else None
        self.transforms = replace(self.transforms, warp=warp if pipeline.warped else None)
        images, grid = self._build_native_volumes(scan, mask).items(), self.transforms.output_grid
        if registration or pipeline.warped:
            points = self.transforms.compute_scan_coordinates()
            volumes = {name: image.sample_points(points, spacing) for name, image in images}
        else:
            volumes = {name: image.resample_axis_aligned(grid).data for name, image in images}
        reference_mask = volumes["mask"]
        if registration:
            points = self.transforms.compute_template_coordinates()
            reference_mask = registration.template.load_brain_mask().sample_points(points, spacing)
        if pipeline.keep == "template":
            volumes["image"] *= reference_mask
        if warp:
            volumes["jacobian"] = self._sample_jacobian(warp, reference_mask)
        if self.job.ct:
            try:
                volumes |= self._process_ct(brain, scan.like(mask), warp, reference_mask)
                self._extend_content_digest(self.job.ct_digests)
            except ScanError as error:
                self._record_ct_error(error)
        return volumes, reference_mask

    def _build_native_volumes(self, scan: Image, mask: Array) -> dict[str, Image]:
        """Return the image, mask, tissue maps and lesion map at the scan's resolution."""
        box = compute_bounding_box(mask, self.pipeline.spacing / scan.grid.spacing * 2 + 1)
        brain = scan[box].apply_mask(mask[box])
        maps = {"mask": mask[box], **self.pipeline.tissue(brain, mask[box])}
        self.result.warnings += plausibility.check_tissue_maps(brain, maps)
        images = {name: brain.like(values) for name, values in maps.items()}
        self.tissues = dict(images)
        images["image"] = brain if self.pipeline.keep == "brain" else scan
        if self.job.lesion:
            images["lesion"] = read_associated_image(Path(self.job.lesion), self.job.axes, scan)
        return images

    def _record_ct_error(self, error: ScanError) -> None:
        self.result.warnings.append(f"The CT was omitted. {error.detail}")

    def _process_ct(
        self, t1_brain: Image, t1_mask: Image, warp: Warp | None, reference_mask: Array
    ) -> dict[str, Array]:
        """Return the CT's volumes on the output grid. `warp` is that of the T1 scan."""
        config, spacing, is_warped = self.pipeline.ct, self.pipeline.spacing, self.pipeline.warped
        ct = config.read_volumes(Path(self.job.ct))
        self.cache_key.append([self.job.ct_digests, config.window, config.tissues])
        if config.rigid:
            key = config.rigid, config.least_dice
            (matrix,) = self._run_stage("ct", key, lambda: [config.register_to_t1(ct, t1_brain)])
            ct = ct.apply_transform(matrix)
        brain = ct.apply_brain_mask(t1_mask)
        if config.own_warp and (self.job.ct_jacobian or is_warped):
            warp = self._compute_warp(t1_brain, brain, ct.foreground)
        transforms = replace(self.transforms, warp=warp if is_warped else None)
        points = transforms.compute_scan_coordinates()
        volumes = {"ct": brain.sample_points(points, spacing)}
        if warp:
            coverage = reference_mask * ct.foreground.sample_points(points, spacing)
            volumes["ct_jacobian"] = self._sample_jacobian(warp, coverage)
        return volumes

    def _compute_warp(
        self, t1: Image, ct: Image | None = None, coverage: Image | None = None
    ) -> Warp:
        """Return the cached warp of the brain `t1`, or of the brain `ct` if it is given."""
        registration, aligned = self.pipeline.registration, self.pipeline.aligned
        contrast = self.pipeline.ct.contrast if ct else None

        def compute_fields() -> list[Array]:
            if registration:
                template, matrix = registration.template, self.transforms.template_to_scan
                warp = registration.warp(ct or t1, template, matrix, coverage, contrast)
            else:
                assert aligned
                warp = aligned(t1, ct, coverage, contrast)
            return [np.array([field.data for field in warp], dtype=np.float16), warp[0].affine]

        key = [repr(registration.warp)] if registration else self.pipeline.warp_key[1:]
        directory = get_cache_directory("warps", [*self.cache_key, key])
        fields, affine = load_or_compute_arrays(directory, compute_fields)
        return Image(fields[0], affine), Image(fields[1], affine)

    def _sample_jacobian(self, warp: Warp, mask: Array) -> Array:
        """Return the Jacobian determinant of `warp` on the output grid, with 1 outside `mask`."""
        jacobian = compute_jacobian_determinant(warp[0])
        if (jacobian.data <= 0).mean() > MAX_FOLDED_FRACTION:
            detail = "The warp has negative Jacobian determinants. Use fewer iterations."
            raise ScanError(ExclusionReason.REGISTRATION, detail)
        logarithm = jacobian.like(np.log(np.maximum(jacobian.data, MIN_JACOBIAN)))
        points = self.transforms.compute_template_coordinates()
        return np.exp(logarithm.sample_points(points, self.pipeline.spacing) * (mask >= 0.5))

    def _save_outputs(
        self, directory: Path, volumes: dict[str, Array], reference_mask: Array
    ) -> None:
        if not volumes["image"].any():
            raise ScanError(ExclusionReason.BLANK, "The image has no signal on the output grid.")
        filtered = apply_filters(self.pipeline.filters, volumes["image"])
        # An aligned scan without a mask is assumed to be skull-stripped.
        brain = volumes["mask"] > 0 if self.pipeline.registration or self.job.mask else True
        image = Image(self.pipeline.intensity(filtered, brain), self.transforms.output_grid.affine)
        volumes = volumes | {"image": image.data, "mask": volumes["mask"] >= 0.5}
        arrays = {name: values.astype(np.float16) for name, values in volumes.items()}
        image.like(arrays["image"]).save(directory / jobs.IMAGE_FILE)
        np.savez_compressed(directory / jobs.VOLUMES_FILE, allow_pickle=False, **arrays)
        self.transforms.save(directory / jobs.TRANSFORMS_FILE)
        self.thumbnail = [image], reference_mask
        if "ct" in volumes:
            self.thumbnail[0].append(image.like(volumes["ct"]))
            image.like(arrays["ct"]).save(directory / jobs.CT_FILE)
