"""Reading of valid and corrupt image files and DICOM series."""

import errno
import struct
import zipfile
from contextlib import suppress

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adx.imaging import io
from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.io import describe_slice_gap, list_image_files, read_scan
from tests.support.images import write_nifti, write_storage_variants

DATA = np.random.default_rng(0).integers(0, 1000, (10, 12, 14)).astype(np.float32)
AFFINE = nib.affines.from_matvec(np.diag([1.25, 1, 2]), [5, -7, 11])


def get_exclusion_reason(path):
    with pytest.raises(ScanError) as error_info:
        read_scan(path)
    return error_info.value.reason


def test_all_storage_formats_read_as_same_ras_image(tmp_path):
    for name, row in write_storage_variants(tmp_path, DATA, AFFINE).items():
        scan, warnings = read_scan(row["path"], row["axes"])

        scale = 0.37 if name == "scaled.nii" else 1
        np.testing.assert_allclose(scan.data / scale, DATA, atol=0.02, err_msg=name)
        has_origin = name not in ("analyze.img", "oasis.hdr")
        selection = np.s_[:3, : 3 + has_origin]
        np.testing.assert_allclose(
            scan.affine[selection], AFFINE[selection], atol=1e-4, err_msg=name
        )
        assert bool(warnings) == (name == "analyze.img"), name


def test_sform_overrides_conflicting_qform_with_warning(tmp_path):
    image = nib.Nifti1Image(DATA, AFFINE)
    image.set_qform(np.diag([-1, 1, 1, 1]) @ AFFINE, code=1, update_affine=False)
    image.to_filename(tmp_path / "a.nii")

    scan, warnings = read_scan(tmp_path / "a.nii")

    np.testing.assert_array_equal(scan.data, DATA)
    assert "disagree" in warnings[0]


def test_non_finite_voxels_become_zero_with_warning(tmp_path):
    data = DATA.copy()
    data[0, 0, :2] = np.nan, np.inf

    scan, warnings = read_scan(write_nifti(tmp_path / "a.nii", data))

    np.testing.assert_array_equal(scan.data, np.nan_to_num(data, posinf=0))
    assert warnings[0].startswith("2 non-finite")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (0 * DATA, ExclusionReason.BLANK),
        (0 * DATA + 7, ExclusionReason.BLANK),
        (np.where(DATA > 100, np.nan, DATA), ExclusionReason.NON_FINITE),
        (DATA[0], ExclusionReason.NOT_3D),
        (DATA[:, :, :1], ExclusionReason.NOT_3D),
        (np.stack([DATA, DATA], axis=-1), ExclusionReason.NOT_3D),
    ],
)
def test_invalid_voxels_are_rejected_with_reason(tmp_path, data, reason):
    assert get_exclusion_reason(write_nifti(tmp_path / "a.nii", data)) == reason


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"dim": [3, 30000, 30000, 30000, 1, 1, 1, 1]}, ExclusionReason.TOO_LARGE),
        ({"srow_x": [1000, 0, 0, 0]}, ExclusionReason.TOO_LARGE),
        ({"srow_x": [0, 0, 0, 0]}, ExclusionReason.NO_ORIENTATION),
        ({"srow_x": [0.001, 0, 0, 0]}, ExclusionReason.NO_ORIENTATION),
        ({"srow_x": [np.nan, 0, 0, 0]}, ExclusionReason.NO_ORIENTATION),
        ({"sform_code": 0}, ExclusionReason.NO_ORIENTATION),
        (
            {"datatype": 32, "bitpix": 64, "dim": [3, 5, 12, 14, 1, 1, 1, 1]},
            ExclusionReason.UNREADABLE,
        ),
    ],
)
def test_invalid_header_is_rejected_with_reason(tmp_path, fields, reason):
    path = write_nifti(tmp_path / "a.nii", DATA)
    header = nib.load(path).header
    for name, value in fields.items():
        header[name] = value
    header["vox_offset"] = 352
    path.write_bytes(header.binaryblock + path.read_bytes()[348:])

    assert get_exclusion_reason(path) == reason


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.img", "a.mgz"])
@pytest.mark.parametrize("fraction", [0, 0.02, 0.8])
def test_truncated_file_is_rejected(tmp_path, name, fraction):
    path = write_nifti(tmp_path / name, DATA)
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])

    assert get_exclusion_reason(path) == ExclusionReason.UNREADABLE


def test_wrong_gzip_checksum_is_rejected(tmp_path):
    path = write_nifti(tmp_path / "a.nii.gz", DATA)
    content = bytearray(path.read_bytes())
    content[-8] ^= 1
    path.write_bytes(content)

    assert get_exclusion_reason(path) == ExclusionReason.UNREADABLE


def test_incomplete_analyze_pair_error_names_missing_file(tmp_path):
    write_nifti(tmp_path / "a.img", DATA).unlink()

    with pytest.raises(ScanError, match=r"a\.img") as error_info:
        list_image_files(tmp_path / "a.hdr")
    assert error_info.value.reason == ExclusionReason.MISSING


def test_invalid_dicom_directory_is_rejected_without_modification(tmp_path):
    (tmp_path / "1.dcm").write_text("not DICOM" * 100)

    assert get_exclusion_reason(tmp_path) == ExclusionReason.DICOM
    assert [file.name for file in tmp_path.iterdir()] == ["1.dcm"]


@pytest.mark.integration
def test_real_dicom_series_converts_only_if_complete(real_data, tmp_path):
    zipfile.ZipFile(real_data / "other-scans/t1-dicom.zip").extractall(tmp_path)
    series = (tmp_path / "t1-dicom").rename(tmp_path / "-Zoë's, v=2 [50%] ~")

    scan, _ = read_scan(series)
    assert sorted(scan.data.shape) == [274, 384, 384]

    for file in sorted(series.iterdir())[150:190]:
        file.unlink()
    assert get_exclusion_reason(series) == ExclusionReason.DICOM


@given(st.dictionaries(st.integers(0, 351), st.integers(0, 255), min_size=1, max_size=12))
def test_corrupt_header_gives_finite_scan_or_scan_error(tmp_path_factory, changes):
    content = bytearray(nib.Nifti1Image(DATA, AFFINE).to_bytes())
    for offset, value in changes.items():
        content[offset] = value
    (path := tmp_path_factory.getbasetemp() / "corrupt.nii").write_bytes(content)

    with suppress(ScanError):
        scan, _ = read_scan(path)
        assert np.isfinite(scan.data).all()
        assert np.isfinite(scan.affine).all()


def test_transient_io_error_is_not_scan_error(tmp_path, monkeypatch):
    nib.save(nib.Nifti1Image(DATA, np.eye(4)), tmp_path / "a.nii")

    def raise_io_error(*_):
        raise OSError(errno.EIO, "Input/output error")

    monkeypatch.setattr(io, "_load_voxels", raise_io_error)
    with pytest.raises(RuntimeError, match="could not be read now"):
        read_scan(tmp_path / "a.nii")


def write_dicom_series(directory, positions, instance_numbers, bit_count):
    """Write an MR series in implicit little endian, with a slice at each position in mm."""

    def encode_element(tag, value):
        if isinstance(value, str):
            value = value.encode() + b"\0" * (len(value) % 2)
        elif isinstance(value, int):
            value = struct.pack("<H", value)
        return struct.pack("<HHI", *divmod(tag, 0x10000), len(value)) + value

    syntax = b"\2\0\x10\0UI\x12\0" + b"1.2.840.10008.1.2\0"
    header = bytes(128) + b"DICM\2\0\0\0UL\4\0" + struct.pack("<I", len(syntax)) + syntax
    for position, instance_number in zip(positions, instance_numbers, strict=True):
        elements = {
            0x00080060: "MR",
            0x0020000E: "1.2.3",
            0x00200011: "1",
            0x00200013: str(instance_number),
            0x00200032: f"0\\0\\{position}",
            0x00200037: "1\\0\\0\\0\\1\\0",
            0x00280010: 32,
            0x00280011: 32,
            0x00280030: "1\\1",
            0x00280100: 16,
            0x00280101: bit_count,
            0x00280103: 0,
            0x7FE00010: np.arange(1024, dtype="<u2").tobytes(),
        }
        content = header + b"".join(encode_element(*element) for element in elements.items())
        (directory / f"{instance_number}.dcm").write_bytes(content)


@pytest.mark.parametrize("bit_count", [12, 16])
@pytest.mark.parametrize("is_renumbered", [False, True])
@pytest.mark.parametrize("missing", [[1], [18], [5, 6, 7], [4, 6, 8]], ids=str)
def test_dicom_gap_is_detected_by_position(tmp_path, missing, is_renumbered, bit_count):
    indices = np.delete(np.arange(20), missing)
    numbers = np.arange(len(indices)) if is_renumbered else indices
    write_dicom_series(tmp_path, indices * 1.2, numbers + 1, bit_count)

    with pytest.raises(ScanError, match="Slices are missing"):
        read_scan(tmp_path)


def test_dicom_series_with_skipped_instance_numbers_converts(tmp_path):
    write_dicom_series(tmp_path, np.arange(20) * 1.2, [*range(1, 11), *range(15, 25)], 12)

    assert read_scan(tmp_path)[0].data.shape == (32, 32, 20)


def test_ct_sections_are_not_gaps():
    sections = [4.2] * 5 + [1.1] + [7.4] * 5

    assert describe_slice_gap(np.array(sections), allows_sections=True) == ""
    assert "14.8 mm" in describe_slice_gap(np.array([*sections, 14.8, 7.4]), allows_sections=True)
