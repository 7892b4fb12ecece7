"""Detection of one subject under two ids, by anatomical descriptors."""

import shlex

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adx import api
from adx.cli import main
from adx.config.schema import build_config_field
from adx.errors import InputError
from adx.preprocess import duplicates
from adx.preprocess.descriptors import compute_descriptor
from adx.preprocess.duplicates import find_matches, format_twins_override
from adx.preprocess.training_scans import DESCRIPTORS_FILE, find_training_subjects
from tests.support.config import TINY_PHANTOM, make_config
from tests.support.images import preprocess_files


def make_descriptors(subject_indices, shared_weight=1.0, seed=0):
    """Return one vector per scan: a shared component, a subject-specific one, and noise."""
    generator = np.random.default_rng(seed)
    shared, *individual = generator.normal(size=(max(subject_indices) + 2, 1024))
    vectors = shared_weight * shared + np.array(individual)[subject_indices]
    return vectors + generator.normal(0, 0.4, vectors.shape)


def find_pairs(descriptors, subjects=None, **options):
    subjects = np.arange(len(descriptors)) if subjects is None else np.array(subjects)
    return sorted(match[:2] for match in find_matches(descriptors, subjects, **options))


def read_phantom(*overrides):
    return build_config_field(
        make_config(*TINY_PHANTOM, "data.scans_per_person=2", *overrides), "data"
    ).read_scans()


@given(st.integers(2, 60), st.floats(0, 10), st.integers(0, 1000))
def test_find_matches_returns_only_the_repeated_subject(subject_count, shared_weight, seed):
    descriptors = make_descriptors([*range(subject_count), 1], shared_weight, seed)
    assert find_pairs(descriptors) == [(1, subject_count)]
    assert find_pairs(descriptors[:-1]) == []


def test_find_matches_skips_scans_with_one_id():
    descriptors = make_descriptors([0, 0, 0, 1, 2, 3])
    assert find_pairs(descriptors, [*"aabcde"]) == [(0, 2), (1, 2)]


def test_find_matches_is_independent_of_the_block_size(monkeypatch):
    descriptors = make_descriptors([*range(15), 0, 7, 14, 7])
    monkeypatch.setattr(duplicates, "BLOCK_SIZE", 4)
    assert find_pairs(descriptors) == [(0, 15), (7, 16), (7, 18), (14, 17), (16, 18)]


def test_find_matches_compares_two_scans_only_if_registered():
    descriptors = make_descriptors([0, 0, 1], shared_weight=0.6)
    assert find_pairs(descriptors[:2], is_registered=True) == [(0, 1)]
    assert find_pairs(descriptors[1:], is_registered=True) == []
    assert find_pairs(descriptors[:2]) == []


def test_constant_images_match_nothing():
    constant = compute_descriptor(np.ones((9, 9, 9), np.float32), 3)
    assert find_pairs(np.array([constant] * 4)) == []


@pytest.mark.parametrize("subject", ["007", "7", "002_S_0295", "1_000", "1e5", "null", 'O\'B, "é"'])
def test_twins_override_parses_to_the_same_ids(subject):
    (override,) = shlex.split(format_twins_override([(subject, "sub-02")]))
    assert build_config_field(make_config(override), "data").twins == ((subject, "sub-02"),)


@pytest.mark.parametrize("overrides", [["data.spacing=12"], ["data.skull=true", "data.effect=3"]])
@pytest.mark.integration
def test_validation_detects_exactly_the_repeat_visits(overrides):
    table = read_phantom("data.size=8", *overrides)
    rows = table[["path", "mask"]].to_dict("records")
    result = preprocess_files(rows, "none", "spacing=8")
    assert find_pairs(result.load_descriptors()) == [
        (index, index + 1) for index in range(0, 16, 2)
    ]
    with pytest.raises(InputError, match=r"s2 \(.*0001_year0.* = s3 \(.*0001_year1"):
        result.validate_results()


@pytest.mark.integration
def test_train_accepts_the_override_that_its_error_prints(tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # Skips the tracking store's startup.
    table = read_phantom().iloc[[*range(0, 40, 2), 7]]
    table = table[["path", "diagnosis", "age"]].assign(subject=[f"S{index}" for index in range(21)])
    table.to_csv(tmp_path / "scans.csv", index=False)
    command = ["train", "model=age", "data=table", f"data.path={tmp_path}/scans.csv", "cv.folds=2"]
    command += ["preprocess=none", "preprocess.spacing=8", f"outputs={tmp_path}/outputs"]
    assert main(command) == 2
    assert "'data.twins=[[S20,S3]]'" in capsys.readouterr().err
    assert main([*command, "data.twins=[[s3,S20]]"]) == 0


@pytest.mark.integration
def test_external_validation_recognizes_another_visit(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    run = api.train(*TINY_PHANTOM, "model=volumetry", f"outputs={tmp_path}/outputs")
    table = read_phantom("data.size=24").iloc[[7, 40, 42, 44, 46]]
    table[["path", "diagnosis"]].assign(subject=[*"abcde"]).to_csv(
        tmp_path / "new.csv", index=False
    )

    def count_predictions(*overrides, **options):
        data = ["data=table", f"data.path={tmp_path}/new.csv", *overrides]
        return api.validate(run, *data, out=tmp_path / "out", **options).p_AD.notna().sum()

    with pytest.raises(InputError, match=r"has 1 .*anatomy, such as a\."):
        count_predictions()
    assert count_predictions(leave_out_seen=True) == 4
    assert count_predictions("data.twins=[[a,phantom-0-0003]]") == 5
    (run / "inputs" / DESCRIPTORS_FILE).unlink()  # As in a run of release 0.1.0.
    assert count_predictions() == 5


def test_corrupt_descriptors_file_raises_an_input_error(tmp_path):
    (tmp_path / DESCRIPTORS_FILE).write_bytes(b"truncated")
    with pytest.raises(InputError, match="Copy the run again"):
        find_training_subjects(tmp_path, make_descriptors([0]))


@pytest.mark.parametrize(
    ("name", "expected"), [("oasis1-axial", []), ("oasis1-coronal", [["OAS1_0079", "OAS1_0193"]])]
)
@pytest.mark.integration
def test_real_slabs_match_only_the_known_oasis_duplicate(real_data, name, expected):
    table = pd.read_csv(real_data / name / "participants.csv")
    volumes = (nib.load(real_data / name / path).get_fdata(dtype="f4") for path in table.path)
    descriptors = np.array([compute_descriptor(volume[::3, ::3, ::3], 3) for volume in volumes])
    assert [table.subject[[*pair]].tolist() for pair in find_pairs(descriptors)] == expected


@pytest.mark.integration
def test_validation_rejects_real_scans_with_same_anatomy(real_data, tmp_path):
    first, second, other = (
        real_data / f"oasis1-raw/images/OAS1_{name}_anon.nii.gz"
        for name in ("0179_MR1_mpr-1", "0179_MR1_mpr-2", "0352_MR1_mpr-1")
    )
    nib.save(nib.load(other).slicer[:, :, :-2], cropped := tmp_path / "cropped.nii")
    with pytest.raises(InputError, match=r"ids.*\n  s2 .* = s3 .*\n  s0 .* = s1 .*\nGive"):
        preprocess_files([first, second, other, cropped], "rigid").validate_results()
