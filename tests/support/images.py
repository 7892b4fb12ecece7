"""Synthetic scans with known ground truth, and helpers that preprocess them."""

import nibabel as nib
import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage

from adx.cohort.schema import build_cohort_table
from adx.config.schema import build_config_field
from adx.preprocess.runner import preprocess_cohort
from tests.support.config import make_config

TISSUE_INTENSITIES = {"csf": 20.0, "grey": 62.0, "white": 100.0}
AFFINE = from_matvec(np.eye(3) * 2, [-40, -50, -30])


def build_pipeline(preset, *overrides):
    """Return a preprocessing pipeline.

    Args:
        preset: An option of the `preprocess` group.
        *overrides: Hydra overrides, without the prefix `preprocess.`.
    """
    settings = [f"preprocess.{override}" for override in overrides]
    config = make_config("data=table", f"preprocess={preset}", *settings)
    return build_config_field(config, "preprocess")


def preprocess_files(scans, preset="none", *overrides, volumes=("image",)):
    """Return the preprocessed cohort of `scans`, with one subject per scan by default.

    Args:
        scans: Paths, or dicts of cohort table cells.
        preset: An option of the `preprocess` group.
        *overrides: As for `build_pipeline`.
        volumes: The names of the requested volumes.
    """
    rows = [scan if isinstance(scan, dict) else {"path": scan} for scan in scans]
    table = build_cohort_table(
        {"subject": f"s{index}", "label": "CN"} | row for index, row in enumerate(rows)
    )
    return preprocess_cohort(table, build_pipeline(preset, *overrides), frozenset(volumes))


def make_tissue_sphere(seed=0, shape=(40, 48, 36), noise=2.0):
    """Return concentric shells of white matter, gray matter and CSF, and their masks by name.

    Args:
        seed: The seed of the noise.
        shape: The volume's shape in voxels.
        noise: The noise's standard deviation; white matter has intensity 100.
    """
    radius = np.linalg.norm((np.indices(shape).T + 0.5) / shape * 2 - 1, axis=-1).T
    layer = np.digitize(radius, [0.62, 0.8, 0.9])
    masks = {name: layer == index for index, name in enumerate(["white", "grey", "csf"])}
    noiseless = sum(TISSUE_INTENSITIES[name] * mask for name, mask in masks.items())
    noise_field = np.random.default_rng(seed).normal(0, noise, shape)
    return (noiseless + noise_field * (noiseless > 0)).astype(np.float32), masks


def write_nifti(path, data, affine=AFFINE):
    """Save a float32 NIfTI file, and return `path`.

    Args:
        path: The output file.
        data: Voxel values, shape (X, Y, Z) or (X, Y, Z, T).
        affine: Maps voxel indices to millimeters, shape (4, 4).
    """
    nib.save(nib.Nifti1Image(np.asarray(data, dtype=np.float32), affine), path)
    return path


def compute_centroid(data, affine):
    """Return the center of mass in millimeters, shape (3,).

    Args:
        data: Voxel weights, shape (X, Y, Z).
        affine: Maps voxel indices to millimeters, shape (4, 4).
    """
    return affine[:3] @ [*ndimage.center_of_mass(np.asarray(data, dtype=float)), 1]


def write_storage_variants(directory, data, affine):
    """Write one image in each supported format, and return cohort table rows by file name.

    Args:
        directory: The output directory.
        data: Integer values in RAS order, shape (X, Y, Z).
        affine: Shape (4, 4).
    """
    image = nib.Nifti1Image(data.astype(np.int16), affine)
    permuted = image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    mirrored = image.as_reoriented([[0, -1], [1, 1], [2, 1]])
    scaled = nib.Nifti1Image(data * 0.37, affine, dtype=np.int16)
    meters = nib.Nifti1Image(image.dataobj, np.diag([1e-3, 1e-3, 1e-3, 1]) @ affine)
    meters.header.set_xyzt_units("meter")
    oasis = nib.AnalyzeImage(image.dataobj.transpose(1, 2, 0)[:, :, ::-1, None], None)
    oasis.header.set_zooms((*np.roll(image.header.get_zooms(), -1), 1))
    variants = {
        "plain.nii.gz": image,
        "permuted.nii": permuted,
        "scaled.nii": scaled,
        "trailing.nii": nib.Nifti1Image(image.dataobj[..., None], affine),
        "nifti2.nii": nib.Nifti2Image(image.dataobj, affine),
        "meters.nii": meters,
        "freesurfer.mgz": nib.MGHImage(permuted.dataobj, permuted.affine),
        "spm.hdr": nib.Spm2AnalyzeImage(permuted.dataobj, permuted.affine),
        "analyze.img": nib.AnalyzeImage(mirrored.dataobj, mirrored.affine),
        "oasis.hdr": oasis,
    }
    for name, variant in variants.items():
        variant.to_filename(directory / name)
    (directory / "misnamed.nii.gz").write_bytes(image.to_bytes())
    rows = {name: {"path": directory / name, "axes": ""} for name in [*variants, "misnamed.nii.gz"]}
    rows["oasis.hdr"]["axes"] = "ASL"
    return rows
