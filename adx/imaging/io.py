"""Read a NIfTI, Analyze or MGZ file, or a DICOM directory, as finite voxels in RAS order.

Only nibabel parses headers: ITK mirrors some images, and pads a truncated file with zeros.
"""

import errno
import gzip
import math
import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import dcm2niix
import nibabel as nib
import numpy as np
from nibabel import orientations
from nibabel.affines import from_matvec, voxel_sizes

from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Array, Image
from adx.storage.atomic import create_temporary_directory

MAX_VOXEL_COUNT = 640**3
MAX_EXTENT_MM = 2000
MIN_VOXEL_SIZE_MM = 0.05
TRANSIENT_ERRNOS = (errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.EMFILE, errno.ENOMEM)
"""System errors, which must not be cached as an exclusion of the scan."""
SIGKILL_RETURN_CODE = -9
MIN_GAP_RATIO = 1.5
"""One missing slice doubles a step; rounded positions change it by far less."""
MAX_NON_FINITE_FRACTION = 0.5
SINGLE_SLICE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".bmp", ".tif", ".tiff", ".dcm", ".ima")
MILLIMETERS_BY_UNIT_CODE = {1: 1000.0, 3: 0.001}
MAX_COMPRESSION_RATIO = 1100
"""Above the limit of Deflate, which is 1032."""

# nibabel logs each header error, without the file name, before raising it.
nib.imageglobals.logger.disabled = True


def list_image_files(path: Path) -> list[Path]:
    """Return all files of the image at `path`, and raise ScanError if one is not readable."""
    try:
        if path.is_dir():
            files = [file for file in path.iterdir() if not file.name.startswith(".")]
            files = sorted(filter(Path.is_file, files))
        else:
            files = _list_analyze_files(path) or [path]
        for file in files:
            if not (file.is_file() and os.access(file, os.R_OK)):
                raise FileNotFoundError(errno.ENOENT, "", file)
    except OSError as error:
        detail = f"{error.filename} is missing or unreadable. Restore it, or correct the path."
        raise ScanError(ExclusionReason.MISSING, detail) from None
    return files


def _list_analyze_files(path: Path) -> list[Path]:
    """Return the .hdr and .img files of a pair, then SPM's .mat file if it exists."""
    name = path.name.removesuffix(".gz")
    if not name.lower().endswith((".img", ".hdr")):
        return []
    convert_case = str.upper if name[-3:].isupper() else str.lower
    header, voxels, matrix = (
        path.with_name(name[:-3] + convert_case(extension) + path.name[len(name) :])
        for extension in ("hdr", "img", "mat")
    )
    return [header, voxels, matrix] if matrix.is_file() else [header, voxels]


def read_scan(path: Path, axes: str = "") -> tuple[Image, list[str]]:
    """Return the result of `read_image`, and raise ScanError if the image has no signal.

    Args:
        path: An image file or a DICOM directory.
        axes: As for `read_image`.
    """
    image, warnings = read_image(path, axes)
    if image.data.min() == image.data.max() or image.data.max() <= 0:
        raise ScanError(ExclusionReason.BLANK, "The image has no signal. Export the scan again.")
    return image, warnings


def read_associated_image(path: Path, axes: str, scan: Image) -> Image:
    """Read a mask or lesion map.

    Args:
        path: The image file.
        axes: As for `read_image`.
        scan: The scan that it belongs to.

    Raises:
        ScanError: The file is unusable, or is not on the grid of `scan`.
    """
    reason = ExclusionReason.ASSOCIATED_IMAGE
    try:
        image, _ = read_image(path, axes, nan_is_zero=True)
    except ScanError as error:
        raise ScanError(reason, f"{path.name}: {error.detail}") from error
    if not image.grid.is_close_to(scan.grid):
        mismatch = f"{path.name} has {image.grid} but the scan has {scan.grid}."
        raise ScanError(reason, f"{mismatch} Resample it to the scan's grid.")
    return scan.like(image.data)


def read_image(path: Path, axes: str = "", *, nan_is_zero: bool = False) -> tuple[Image, list[str]]:
    """Read one 3-D volume.

    Args:
        path: An image file or a DICOM directory.
        axes: Axis codes, such as ASL, that override the header's orientation; empty for none.
        nan_is_zero: Accept any fraction of non-finite voxels. They are always set to 0.

    Returns:
        The float32 image in RAS order, and warnings.

    Raises:
        ScanError: The file is unusable.
    """
    with ExitStack() as stack:
        if path.is_dir():
            path = convert_dicom(path, stack.enter_context(create_temporary_directory()))
        return reorient_to_ras(*read_raw_image(path), path, axes, nan_is_zero=nan_is_zero)


def read_raw_image(path: Path, *, is_4d: bool = False) -> tuple[Any, Array]:
    """Read a file without reorienting it.

    Args:
        path: The image file.
        is_4d: Expect shape (X, Y, Z, T) instead of (X, Y, Z).

    Returns:
        The nibabel image, and its float32 voxels.
    """
    with ExitStack() as stack:
        try:
            return _load_voxels(path, stack, is_4d)
        except (ScanError, MemoryError):
            raise
        except Exception as error:  # Corrupt files raise a dozen unrelated exception types.
            if isinstance(error, OSError) and error.errno in TRANSIENT_ERRNOS:
                raise RuntimeError(f"{path} could not be read now: {error.strerror}.") from error
            cause = " ".join(str(error).split()) or type(error).__name__
            detail = f"{cause.rstrip('.?')}. Download or export the scan again."
            raise ScanError(ExclusionReason.UNREADABLE, detail) from error


def reorient_to_ras(
    source: Any, data: Array, path: Path, axes: str = "", *, nan_is_zero: bool = False
) -> tuple[Image, list[str]]:
    """Validate the result of `read_raw_image`, and return it in RAS order, with warnings.

    Args:
        source: The nibabel image.
        data: Its voxels, shape (X, Y, Z) or (X, Y, Z, T).
        path: Its file.
        axes: As for `read_image`.
        nan_is_zero: As for `read_image`.
    """
    affine, warnings = _resolve_affine(source, axes, path)
    _check_geometry(affine, data.shape[:3])
    if (is_invalid := ~np.isfinite(data)).any():
        if is_invalid.mean() > MAX_NON_FINITE_FRACTION and not nan_is_zero:
            raise ScanError(
                ExclusionReason.NON_FINITE,
                f"{is_invalid.mean():.0%} of the voxels are NaN or infinite. Export the scan "
                "again, or set them to 0 if they are background.",
            )
        warnings.append(f"{is_invalid.sum()} non-finite voxels were set to 0.")
        data = np.where(is_invalid, np.float32(0), data)
    orientation = orientations.io_orientation(affine)
    affine = affine @ orientations.inv_ornt_aff(orientation, data.shape[:3])
    data = np.ascontiguousarray(orientations.apply_orientation(data, orientation))
    return Image(data, affine), warnings


def _load_voxels(path: Path, stack: ExitStack, is_4d: bool) -> tuple[Any, Array]:
    """Return the nibabel image and its voxels, which are read only if the header is valid."""
    stream: Any = None
    source: Any
    if path.name.lower().endswith((".nii", ".nii.gz")):
        stream = stack.enter_context(path.open("rb"))
        if stream.peek(2)[:2] == b"\x1f\x8b":  # The suffix often misstates the compression.
            stream = stack.enter_context(gzip.open(stream))  # noqa: SIM115
        header_bytes = stream.read(540)
        is_nifti2 = nib.Nifti2Header.may_contain_header(header_bytes)
        if not (is_nifti2 or nib.Nifti1Header.may_contain_header(header_bytes)):
            raise EOFError("The file has no NIfTI header" if header_bytes else "The file is empty")
        stream.seek(0)
        source = (nib.Nifti2Image if is_nifti2 else nib.Nifti1Image).from_stream(stream)
    elif path.name.lower().endswith(SINGLE_SLICE_SUFFIXES):
        raise ScanError(
            ExclusionReason.NOT_3D,
            "The file is a 2-D image or a single slice. Give a whole volume: a NIfTI, Analyze or "
            "MGZ file, or the directory of a DICOM series.",
        )
    else:
        source = nib.load(path)
    shape, ndim = tuple(map(int, source.shape)), 4 if is_4d else 3
    size = "x".join(map(str, shape)) + " voxels"
    if len(shape) < ndim or min(shape[:ndim]) < 2 or math.prod(shape[ndim:]) != 1:
        reason = ExclusionReason.NOT_4D if is_4d else ExclusionReason.NOT_3D
        expected = "a 4-D BOLD run" if is_4d else "one 3-D T1 volume"
        raise ScanError(reason, f"The image has {size}. Give {expected}.")
    if math.prod(shape) > (limit := MAX_VOXEL_COUNT * (4 if is_4d else 1)):
        cause = f"The header declares {size}; the limit is {limit:,}."
        raise ScanError(ExclusionReason.TOO_LARGE, f"{cause} Repair it, or downsample the scan.")
    if source.get_data_dtype().kind not in "iuf":
        detail = "The voxels are complex or RGB. Give the magnitude."
        raise ScanError(ExclusionReason.UNREADABLE, detail)
    # nibabel allocates the size that the header declares before it detects a truncated file.
    file_size = sum(file.stat().st_size for file in list_image_files(path))
    if math.prod(shape) * source.get_data_dtype().itemsize > MAX_COMPRESSION_RATIO * file_size:
        raise EOFError(f"The file is far too short for the {size} that its header declares")
    data = source.get_fdata(dtype=np.float32, caching="unchanged").reshape(shape[:ndim])
    if stream is not None:
        stream.read(1)  # gzip verifies its checksum only at the end of the stream.
    return source, data


def _resolve_affine(source: Any, axes: str, path: Path) -> tuple[Array, list[str]]:
    """Return the affine of a nibabel image in millimeters, and warnings about its orientation."""
    header, affine, warnings = source.header, source.affine, []
    is_nifti = isinstance(header, nib.Nifti1Header)
    if axes:
        affine = np.zeros((3, 3))
        for column, (row, sign) in enumerate(orientations.axcodes2ornt(tuple(axes.upper()))):
            affine[int(row), column] = sign * header.get_zooms()[column]
        affine = from_matvec(affine, -affine @ (np.array(source.shape[:3]) - 1) / 2)
    elif is_nifti and not (header["sform_code"] or header["qform_code"]):
        raise ScanError(
            ExclusionReason.NO_ORIENTATION,
            "Neither qform nor sform is set, so left and right are unknown. "
            "Convert the scan again from DICOM.",
        )
    elif is_nifti and header["sform_code"] and header["qform_code"] and _has_form_conflict(header):
        warnings.append("The qform and sform disagree; the sform was used.")
    elif not is_nifti and len(_list_analyze_files(path)) == 2:
        warnings.append("Analyze records no orientation; its convention, LAS, was assumed.")
    unit = MILLIMETERS_BY_UNIT_CODE.get(int(header["xyzt_units"]) % 8, 1) if is_nifti else 1
    return np.diag([unit, unit, unit, 1]) @ affine, warnings


def _has_form_conflict(header: Any) -> bool:
    try:
        return not np.allclose(header.get_qform(), header.get_sform(), atol=0.01)
    except (ValueError, nib.spatialimages.HeaderDataError):
        return True


def _check_geometry(affine: Array, shape: tuple[int, ...]) -> None:
    sizes = voxel_sizes(affine)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine)) <= 0.5 * sizes.prod():
        detail = "The header's affine is singular or strongly sheared. Convert the scan again."
        raise ScanError(ExclusionReason.NO_ORIENTATION, detail)
    if sizes.min() < MIN_VOXEL_SIZE_MM:
        detail = f"The header gives a voxel size of {sizes.min():.2g} mm. Correct it or its unit."
        raise ScanError(ExclusionReason.NO_ORIENTATION, detail)
    if (extent := (sizes * shape).max()) > MAX_EXTENT_MM:
        detail = f"The header gives a field of view of {extent:.0f} mm. Correct its voxel size."
        raise ScanError(ExclusionReason.TOO_LARGE, detail)


def convert_dicom(directory: Path, output: Path) -> Path:
    """Convert a DICOM series to NIfTI with a BIDS sidecar, and return the image's path.

    Args:
        directory: Contains exactly one series.
        output: An empty directory for the converted files.

    Raises:
        ScanError: The series is incomplete, or dcm2niix cannot convert it.
    """
    # Ignore the user's defaults file and subdirectories, do not compress, and log slice positions.
    options = ["-g", "i", "-d", "0", "-b", "y", "-z", "n", "-v", "1", "-f", "%s", "-o", output]
    command = [dcm2niix.bin, *map(str, options), str(directory.absolute())]
    result = subprocess.run(command, capture_output=True, check=False)
    log = (result.stdout + result.stderr).decode(errors="replace")
    if result.returncode == SIGKILL_RETURN_CODE:
        raise RuntimeError("dcm2niix was killed.")
    # For a series with uneven steps or a gantry tilt, dcm2niix also writes a corrected copy.
    corrected = [*output.glob("*_Eq_*.nii")] or [*output.glob("*_Tilt_*.nii")]
    images = corrected or [*output.glob("*.nii")]
    # It logs the positions only if they are uneven, and would interpolate across a gap.
    positions = re.search(r"^dx=\[(.*)\]", log, re.MULTILINE)
    steps = np.diff(np.array(positions[1].split(), dtype=float)) if positions else np.empty(0)
    is_ct = any(b'"Modality": "CT"' in file.read_bytes() for file in output.glob("*.json"))
    cause = describe_slice_gap(steps, allows_sections=is_ct and "Missing images" not in log)
    if not cause and (result.returncode or len(images) != 1):
        fallback = "The slice steps are uneven" if positions else f"It found {len(images)} volumes"
        cause = "dcm2niix: " + [fallback, *re.findall(r"Error: (.*)", log)][-1].rstrip(".")
    if cause:
        detail = f"{cause}. Give a directory with one complete series."
        raise ScanError(ExclusionReason.DICOM, detail)
    return images[0]


def describe_slice_gap(steps: Array, *, allows_sections: bool) -> str:
    """Return a description of the largest gap in a series, or "" if no slice is missing.

    Args:
        steps: The distance in mm from each slice to the next, shape (slices - 1,).
        allows_sections: The series may consist of sections with different steps, as a CT does.
            A step is then compared with its neighbors, and otherwise with the lower quartile.
    """
    steps = steps[steps > MIN_VOXEL_SIZE_MM]
    if len(steps) < 2:
        return ""
    expected = np.full(len(steps), np.percentile(steps, 25))
    if allows_sections:
        expected = np.maximum(np.r_[0, steps[:-1]], np.r_[steps[1:], 0])
    index = int((steps / expected).argmax())
    if steps[index] < MIN_GAP_RATIO * expected[index]:
        return ""
    return (
        f"Slices are missing: slices {index + 1} and {index + 2} lie {steps[index]:.3g} mm apart, "
        f"and the regular step is {expected[index]:.3g} mm"
    )
