"""Tests of reading a run from one DICOM file per slice and volume, as in ADNI's Philips data."""

import struct

import numpy as np

from adx.preprocess.fmri.extraction import BoldSource
from tests.support.bold_runs import build_fmri_configs


def encode_element(tag, value_representation, value):
    data = value if isinstance(value, bytes) else str(value).encode()
    data += (b"\0" if value_representation == "UI" else b" ") * (len(data) % 2)
    size = struct.pack("<xxI" if value_representation == "OW" else "<H", len(data))
    return struct.pack("<HH", *divmod(tag, 2**16)) + value_representation.encode() + size + data


def encode_slice(pixels, slice_index, volume_index, instance_number):
    sizes = {0x02: 1, 0x10: len(pixels), 0x11: len(pixels.T), 0x100: 16, 0x101: 16, 0x103: 0}
    fields = [
        (0x00020010, "UI", "1.2.840.10008.1.2.1"),
        (0x00080008, "CS", r"ORIGINAL\PRIMARY\M"),
        (0x00080016, "UI", "1.2.840.10008.5.1.4.1.1.4"),
        (0x00080018, "UI", f"1.2.3.{instance_number}"),
        (0x00080060, "CS", "MR"),
        (0x00080070, "LO", "Philips Medical Systems"),
        (0x00180050, "DS", 4),
        (0x00180080, "DS", 3000),
        (0x0020000E, "UI", "1.2.3"),
        (0x00200011, "IS", 5),
        (0x00200013, "IS", instance_number),
        (0x00200032, "DS", rf"0\0\{4 * slice_index}"),
        (0x00200037, "DS", r"1\0\0\0\1\0"),
        (0x00200100, "IS", volume_index + 1),
        (0x00280030, "DS", r"4\4"),
        *((0x00280000 + tag, "US", struct.pack("<H", size)) for tag, size in sizes.items()),
        (0x7FE00010, "OW", pixels.astype("<u2").tobytes()),
    ]
    return bytes(128) + b"DICM" + b"".join(encode_element(*field) for field in sorted(fields))


def test_dicom_slices_are_assembled_in_order(tmp_path):
    rng = np.random.default_rng(0)
    voxels = rng.integers(1, 900, (8, 5, 12, 10))  # Axes: superior, time, posterior, left.
    names = rng.permutation(8 * 5)
    for index, (slice_index, volume_index) in enumerate(np.ndindex(8, 5)):
        content = encode_slice(
            voxels[slice_index, volume_index], slice_index, volume_index, index + 1
        )
        (tmp_path / f"{names[index]}.dcm").write_bytes(content)
    pipeline, _, atlas = build_fmri_configs()
    source = BoldSource(
        str(tmp_path), "", "", False, None, pipeline.registration.template, atlas, {}
    )

    run, repetition_time, _ = source.read_run()

    assert repetition_time == 3
    assert source.cache_directory.name  # The cache key supports a directory.
    np.testing.assert_array_equal(run.data, voxels.transpose(3, 2, 0, 1)[::-1, ::-1])
