"""Tests of the discovery of a download's root directory and tables."""

from pathlib import Path

import pytest

from adx.errors import InputError
from tests.support import mock_downloads
from tests.support.cohort_choices import load_cohort, summarize_cohort
from tests.support.mock_downloads import write_files

DOWNLOADS = ["adni1", "adni", "oasis1", "oasis2", "oasis3", "bids", "caps"]


@pytest.mark.parametrize("data", DOWNLOADS)
def test_missing_download_error_names_the_default_directory(tmp_path, data):
    for root in (None, tmp_path, tmp_path / "missing"):
        with pytest.raises(InputError, match=rf"\$ADX_DATA/{data}"):
            load_cohort(data, root=root)


def test_missing_adni1_error_gives_download_instructions():
    with pytest.raises(InputError, match=r"Apply for access.*ADNI1:Screening 1\.5T"):
        load_cohort("adni1")


def test_packed_archive_is_named_in_the_error(tmp_path):
    with pytest.raises(InputError, match=r"disc1\.tar\.gz\. Unpack"):
        load_cohort("oasis1", root=write_files(tmp_path, ["disc1.tar.gz"]))


@pytest.mark.parametrize("data", ["adni", "oasis1", "oasis2", "oasis3"])
def test_scans_without_a_table_are_rejected(tmp_path, data):
    root = getattr(mock_downloads, f"make_{data}_edge_cases")(tmp_path / data)
    for table in root.rglob("*.csv"):
        table.unlink()
    with pytest.raises(InputError, match="no label table"):
        load_cohort(data, root=root)


def test_root_resolves_through_environment_and_symlinks(tmp_path, monkeypatch):
    root = mock_downloads.make_oasis2_edge_cases(tmp_path / "données, [x]=1" / "oasis2")
    expected = summarize_cohort(load_cohort("oasis2", root=root))
    (root / "OAS2_RAW_PART2").rename(tmp_path / "other disk")
    (root / "OAS2_RAW_PART2").symlink_to(tmp_path / "other disk")
    (root / "loop").symlink_to(root)
    monkeypatch.setenv("HOME", str(root.parent))
    monkeypatch.setenv("ADX_DATA", "~")
    assert summarize_cohort(load_cohort("oasis2")) == expected
    assert summarize_cohort(load_cohort("oasis2", root=Path("~/oasis2"))) == expected
