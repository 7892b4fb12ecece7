"""NIfTI header inspection for the readers: field of view and missing orientation."""

import zlib
from collections import defaultdict
from contextlib import suppress

import nibabel as nib
import numpy as np
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from adx.tabular.reader import TableRecord

REASON_NO_ORIENTATION = "no orientation in the header"
_BRAIN_EXTENT_MM = 150
_OASIS_AXES_BY_SHAPE = {(256, 256, 128): "ASL", (256, 256, 160): "ASL", (176, 208, 176): "LAS"}


def measure_coverage(path: str) -> float:
    """Return the field of view in mm³, each side capped at a brain's extent; 0 if unreadable."""
    if (header := _read_header(path)) is None:
        return 0.0
    extents = np.abs(header["dim"][1:4] * header["pixdim"][1:4])
    return float(np.nan_to_num(extents).clip(max=_BRAIN_EXTENT_MM).prod())


def assign_oasis_axes(scans: list[TableRecord], default_axes: str | None = None) -> None:
    """Set `axes` in place for each OASIS NIfTI file whose header has no usable orientation.

    OASIS-1 and OASIS-2 have one layout for each shape. Otherwise `default_axes` applies, or else
    the axes common to all oriented scans of the same shape. Without either the scan is excluded,
    since registration cannot distinguish left from right.

    Args:
        scans: Scan records. Those of other studies are not modified.
        default_axes: Axis codes such as RAS: the value of `data.axes`.
    """
    axes_by_shape = defaultdict(set)
    unoriented = []
    for scan in scans:
        is_oasis = scan["subject"].startswith(("OAS1_", "OAS2_", "OAS3"))
        if not is_oasis or (header := _read_header(scan["path"])) is None:
            continue
        shape, axes = tuple(header["dim"][1:4].tolist()), _get_axes(header)
        has_analyze_layout = shape in _OASIS_AXES_BY_SHAPE and scan["subject"][:4] != "OAS3"
        if has_analyze_layout and axes in ("", "LAS"):  # Converters copy Analyze's default, LAS.
            scan["axes"] = _OASIS_AXES_BY_SHAPE[shape]
        elif axes:
            axes_by_shape[shape].add(axes)
        else:
            unoriented.append((scan, shape))
    for scan, shape in unoriented:
        if default_axes or len(axes_by_shape[shape]) == 1:
            scan["axes"] = default_axes or min(axes_by_shape[shape])
        else:
            scan["excluded"] = REASON_NO_ORIENTATION
            scan["detail"] = (
                "qform_code and sform_code are 0, and no oriented scans of the same shape agree on "
                "the axes. Set data.axes to the directions in which the indices increase, such as "
                "RAS or LAS. Registration verifies all but left and right."
            )


def _read_header(path: str) -> nib.Nifti1Header | None:
    """Return a NIfTI-1 file's header, or None. Preprocessing reports unreadable files."""
    with suppress(OSError, EOFError, zlib.error, WrapStructError), ImageOpener(path) as file:
        header = nib.Nifti1Header(file.read(nib.Nifti1Header.sizeof_hdr), check=False)
        return header if header["magic"] == b"n+1" else None
    return None


def _get_axes(header: nib.Nifti1Header) -> str:
    """Return a header's axis codes, or an empty string if it has no valid qform or sform."""
    if header["qform_code"] or header["sform_code"]:
        with suppress(ValueError, TypeError, HeaderDataError):
            return "".join(nib.aff2axcodes(header.get_best_affine()))
    return ""
