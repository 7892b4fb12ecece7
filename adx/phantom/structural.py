"""Simulation of T1 and CT scans: atrophy, anatomical variation and scanner artifacts."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from adx.console import show_progress
from adx.phantom.anatomy import PhantomAnatomy, VoxelMap, load_anatomy
from adx.phantom.subjects import PhantomConfig, PhantomSubject
from adx.storage.checksums import get_or_build_directory

# T1 intensities relative to white matter.
CSF, GRAY, WHITE, BONE, SCALP, MUSCLE = 0.2, 0.62, 1.0, 0.08, 1.1, 0.5
SHORTCUT_INTENSITY = 1.5
WARP_MM = 2.0
BIAS_SD = 0.04
NOISE_SD = 0.025
CSF_HU, GRAY_HU, WHITE_HU, BONE_HU, SCALP_HU, AIR_HU = 6, 38, 28, 1000, 40, -1000
NOISE_SD_HU = 3
VENTRICLE_RATE, CORTEX_RATE = 0.8, 1.2
"""Diffuse atrophy per unit of severity, in multiples of the change from 35 years of aging."""

THREAD_COUNT = 4
type VisitJob = tuple[PhantomSubject, int, Mapping[str, Path]]


def simulate_t1(
    template: PhantomAnatomy, subject: PhantomSubject, visit: int, config: PhantomConfig
) -> dict[str, VoxelMap]:
    """Simulate a T1 scan.

    Args:
        template: The template, which defines the grid.
        subject: The subject to simulate.
        visit: Index of the yearly visit.
        config: Simulation settings.

    Returns:
        `image`, `lesion` and the brain `mask`, each of shape (X, Y, Z). `lesion` is the fraction
        of each voxel that the disease has converted from tissue to CSF.
    """
    subject_rng = np.random.default_rng([*subject.seed, 1])
    scan_rng = np.random.default_rng([*subject.seed, 2, visit])
    gray, white, loss, atrophy = _simulate_tissue(template, subject, visit, config, subject_rng)
    contrast = (gray * (GRAY - CSF) + white * (WHITE - CSF)) * (1 - loss)
    image = (CSF * template.brain + contrast).astype(np.float32)
    lesion = ((subject.diagnosis == "AD") * atrophy).clip(0, 1).astype(np.float32)
    warp = _sample_warp(template, config, subject_rng, scan_rng)
    if config.is_whole_head:
        image = image + _simulate_skull_and_neck(template)
    if {"label": subject.diagnosis == "AD", "random": subject.random_flag}.get(config.shortcut):
        image = np.where(make_shortcut_mask(template), SHORTCUT_INTENSITY, image)
    image = warp(image) * np.exp(BIAS_SD * _sample_smooth_field(image.shape, 3, scan_rng))
    real, imaginary = NOISE_SD * scan_rng.standard_normal((2, *image.shape), dtype=np.float32)
    noisy = np.hypot(image + real, imaginary) * scan_rng.uniform(400, 900)
    return {
        "image": noisy if config.is_whole_head else noisy * (image > CSF / 2),
        "lesion": warp(lesion),
        "mask": warp(template.brain),
    }


def simulate_ct(
    template: PhantomAnatomy, subject: PhantomSubject, visit: int, config: PhantomConfig
) -> VoxelMap:
    """Simulate a CT scan with the same anatomy as the T1. A raw head has a different pose.

    Args:
        template: The template, which defines the grid.
        subject: The subject to simulate.
        visit: Index of the yearly visit.
        config: Simulation settings.

    Returns:
        Hounsfield units, shape (X, Y, Z).
    """
    subject_rng = np.random.default_rng([*subject.seed, 1])
    scan_rng = np.random.default_rng([*subject.seed, 4, visit])
    gray, white, loss, _ = _simulate_tissue(template, subject, visit, config, subject_rng)
    contrast = (gray * (GRAY_HU - CSF_HU) + white * (WHITE_HU - CSF_HU)) * (1 - loss)
    # A layer of CSF inside the skull prevents interpolation from mixing bone into the brain.
    depth = template.distance_to_brain_mm - config.spacing
    shells = np.select([depth <= 0, depth <= 8, depth <= 14], [CSF_HU, BONE_HU, SCALP_HU], AIR_HU)
    above_air = (shells + contrast - AIR_HU).astype(np.float32)
    image = _sample_warp(template, config, subject_rng, scan_rng)(above_air) + AIR_HU
    return image + NOISE_SD_HU * scan_rng.standard_normal(image.shape, dtype=np.float32)


def _sample_warp(
    template: PhantomAnatomy, config: PhantomConfig, subject_rng: Generator, scan_rng: Generator
) -> Callable[[VoxelMap], VoxelMap]:
    """Return a function that applies the subject's deformation and head pose to a map."""
    shape = template.brain.shape
    displacement = np.stack([_sample_smooth_field(shape, 7, subject_rng) for _ in "xyz"])
    source = template.coordinates + WARP_MM * displacement
    if config.raw:
        scale = subject_rng.uniform(0.98, 1.1, 3)
        rotation = Rotation.from_euler("xyz", scan_rng.uniform(-8, 8, 3), degrees=True).as_matrix()
        source = (source.T @ rotation * scale + scan_rng.uniform(-6, 6, 3)).T
    voxels = ((source.T - template.affine[:3, 3]) / template.affine[0, 0]).T
    return lambda field: ndimage.map_coordinates(field, voxels, order=1)


def _simulate_tissue(
    template: PhantomAnatomy,
    subject: PhantomSubject,
    visit: int,
    config: PhantomConfig,
    rng: Generator,
) -> tuple[VoxelMap, VoxelMap, VoxelMap, VoxelMap]:
    """Simulate aging and disease.

    Returns:
        The gray and white matter maps after aging and diffuse atrophy, the fraction of them that
        is lost at the subject's focal site, and the fraction of each voxel that focal and diffuse
        atrophy together convert to CSF.
    """
    aging = (subject.brain_age + visit - 55) / 35
    ventricles, cortex = (aging + rng.normal(0, 0.25, 2)).clip(0)
    # Controls lose medial temporal tissue too, so the mildest patients overlap with them.
    normal_loss = max(0.08 * aging + rng.normal(0.04, 0.07), 0)
    side_weights = 1 + rng.uniform(-0.25, 0.25) * np.array([1, -1], dtype=np.float32)
    medial_temporal = np.tensordot(side_weights, template.medial_temporal, axes=1)

    def compute_tissue(ventricles: float, cortex: float) -> tuple[VoxelMap, VoxelMap]:
        widening = ((template.near_ventricle - 0.45 * np.exp(-1.2 * ventricles)) / 0.25).clip(0, 1)
        intact_fraction = (1 - widening) * (1 - normal_loss * medial_temporal)
        gray = template.gray * intact_fraction * (1 - 0.6 * cortex * template.near_csf).clip(0)
        return gray, template.white * intact_fraction

    severity = config.effect * subject.severity * (1 + 0.05 * visit)
    gray, white = compute_tissue(ventricles, cortex)
    tissue_after_aging = gray + white
    if diffuse := config.diffuse_atrophy * severity * subject.has_diffuse_atrophy:
        gray, white = compute_tissue(
            ventricles + VENTRICLE_RATE * diffuse, cortex + CORTEX_RATE * diffuse
        )
    region = np.tensordot(side_weights, getattr(template, subject.region), axes=1)
    focal_loss = (severity * region).clip(0, 1)
    tissue = gray + white
    return gray, white, focal_loss, focal_loss * tissue + (tissue_after_aging - tissue)


def make_shortcut_mask(template: PhantomAnatomy) -> NDArray[np.bool_]:
    """Return a forehead mask over 11 mm from the brain, shape (X, Y, Z)."""
    x, y, z = template.coordinates
    distance_mm = template.distance_to_brain_mm
    return (distance_mm > 11) & (distance_mm < 25) & (y > 30) & (np.hypot(x, z - 25) < 28)


def _simulate_skull_and_neck(template: PhantomAnatomy) -> VoxelMap:
    """Return the T1 intensities of the tissue outside the brain."""
    x, y, z = template.coordinates
    distance_mm = template.distance_to_brain_mm
    intensities = [CSF, CSF, BONE, BONE, SCALP, SCALP, 0]
    shells = np.interp(distance_mm, [0, 2, 4, 8, 10, 14, 16], intensities)
    neck = (np.hypot(x / 58, (y + 25) / 72) < 1) & (z < -35) & (distance_mm > 9)
    return (np.where(neck, MUSCLE, shells) * (1 - template.brain)).astype(np.float32)


def _sample_smooth_field(shape: tuple[int, ...], knot_count: int, rng: Generator) -> VoxelMap:
    """Return a smooth unit-variance random field with `knot_count` control points per axis."""

    def make_basis(length: int) -> NDArray[np.float32]:
        distance = np.linspace(0, knot_count - 1, length)[:, None] - np.arange(knot_count)
        kernels = np.exp(-np.square(distance))
        return (kernels / np.linalg.norm(kernels, axis=1, keepdims=True)).astype(np.float32)

    values = rng.standard_normal((knot_count,) * 3, dtype=np.float32)
    return np.einsum("abc,xa,yb,zc->xyz", values, *map(make_basis, shape), optimize=True)


def write_scans(visits: Sequence[VisitJob], config: PhantomConfig) -> None:
    """Simulate scans in parallel, and write each visit's directory with its checksums.

    Args:
        visits: Subject, visit index, and output path by volume name (`image`, `lesion`, `mask` or
            `ct`). All paths of a visit are in one directory.
        config: Simulation settings.
    """
    template = load_anatomy(config.spacing, whole_head=config.is_whole_head)

    def write_visit(job: VisitJob) -> None:
        subject, visit, paths = job

        def write_volumes(directory: Path) -> None:
            volumes = simulate_t1(template, subject, visit, config)
            if "ct" in paths:
                volumes["ct"] = simulate_ct(template, subject, visit, config)
            for name, path in paths.items():
                voxels = volumes[name]
                voxels = voxels.round(3) if name == "lesion" else voxels.round().astype(np.int16)
                nib.save(nib.Nifti1Image(voxels, template.affine), directory / path.name)

        get_or_build_directory(paths["image"].parent, write_volumes)

    with (
        show_progress("Simulating scans") as set_progress,
        ThreadPoolExecutor(THREAD_COUNT) as pool,
    ):
        for completed_count, _ in enumerate(pool.map(write_visit, visits), start=1):
            set_progress(completed_count / len(visits))
