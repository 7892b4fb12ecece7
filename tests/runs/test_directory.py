"""Tests of creating and claiming a run directory, and of the file names in it."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adx.errors import InputError
from adx.runs import digests
from adx.runs.directory import claim_run_directory, create_results_directory, make_scan_file_names
from adx.runs.metadata import read_run_metadata

CONFIG = {"data": {}, "cv": {"file": None}, "fresh": False}


def test_metadata_omits_versions_of_missing_libraries(tmp_path, monkeypatch):
    monkeypatch.setattr(digests, "RECORDED_LIBRARIES", ("not-installed", "numpy"))
    monkeypatch.setattr(digests, "get_source_commit", lambda: None)
    claim_run_directory(tmp_path, CONFIG, "digest")
    assert list(read_run_metadata(tmp_path)["versions"]) == ["adx", "python", "numpy"]


def test_claim_resumes_run_with_other_fold_selection(tmp_path):
    claim_run_directory(tmp_path, CONFIG, "digest")
    config = CONFIG | {"cv": {"file": None, "only": [1]}}
    assert claim_run_directory(tmp_path, config, "digest") == tmp_path


def test_claim_rejects_run_with_other_data(tmp_path):
    claim_run_directory(tmp_path, CONFIG, "digest")
    with pytest.raises(InputError, match="holds a run with other settings or data"):
        claim_run_directory(tmp_path, CONFIG, "other digest")


def test_fresh_run_is_shared_only_within_a_sweep(tmp_path):
    names = [
        claim_run_directory(tmp_path / "run", CONFIG | {"fresh": True}, "digest", sweep).name
        for sweep in ("", "", "first", "first", "second")
    ]
    assert names == ["run", "run-2", "run-3", "run-3", "run-4"]


@pytest.mark.parametrize("name", ["config.yaml", "predictions.csv"])
def test_results_directory_rejects_user_file_with_reserved_name(tmp_path, name):
    (tmp_path / name).write_text("user_key: true")
    with pytest.raises(InputError, match=f"would replace .*{name}"):
        create_results_directory(tmp_path, CONFIG)


@given(st.lists(st.text(min_size=1, max_size=100) | st.just("𠀀" * 99), min_size=1, max_size=4))
def test_scan_file_names_are_portable_for_any_subject_ids(subjects):
    names = make_scan_file_names(pd.DataFrame({"subject": subjects, "session": "a"}))
    assert names.str.casefold().is_unique
    for name in names:
        assert len(f"{name}.nii.gz".encode()) <= 255
        assert name[0] not in "-." and not set(name) & set("/\\:*?<>|\"' \0\n")
