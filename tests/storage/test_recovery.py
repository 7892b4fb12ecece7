"""Tests of the storage helpers after a full disk, a corrupt cache or a killed process."""

import errno

import pytest

from adx.storage import checksums
from adx.storage.atomic import create_temporary_directory, write_atomically
from adx.storage.hashing import SMALL_FILE_BYTES, compute_file_digest
from tests.support.fault_injection import CORRUPTIONS, corrupt_file, limit_file_size


def test_temporary_directory_detects_silently_full_disk():
    with (
        limit_file_size(100),
        pytest.raises(OSError) as exception_info,
        create_temporary_directory(),
    ):
        pass
    assert exception_info.value.errno == errno.EFBIG


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_corrupt_digest_cache_causes_no_collision(tmp_path, monkeypatch, corruption):
    monkeypatch.setenv("ADX_CACHE", str(tmp_path / "cache"))
    scans = [tmp_path / name for name in "ab"]
    for scan in scans:
        scan.write_text(scan.name * 2 * SMALL_FILE_BYTES)
    expected = list(map(compute_file_digest, scans))
    cache_entries = list(tmp_path.glob("cache/digests/*/*"))
    for cache_entry in cache_entries:
        corrupt_file(cache_entry, corruption)
    assert len(cache_entries) == 2 and list(map(compute_file_digest, scans)) == expected


def test_directory_build_removes_partial_output_of_killed_process(tmp_path):
    unfinished_write = write_atomically(tmp_path / "entry")
    unfinished_write.__enter__().mkdir()
    checksums.get_or_build_directory(
        tmp_path / "entry", lambda directory: (directory / "result").touch()
    )
    assert not list(tmp_path.glob(".partial-*"))
