"""Tests that the commands report invalid input in one message, before preprocessing starts."""

import gzip
import shutil
import tempfile

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from PIL import Image as PillowImage

from adx.cli import main
from adx.cohort import schema
from adx.imaging.image import Image
from adx.preprocess import runner
from adx.preprocess.ants_backend import register_linear
from adx.tabular import reader
from tests.support.config import run_in_process
from tests.support.images import AFFINE, make_tissue_sphere, write_nifti

SPECIAL_NAME = "Zoë's scans, v=2 [new] (~1)"
SHAPE = (20, 24, 18)
QUICK_OVERRIDES = ("model=age", "preprocess=none", "cv.folds=2", "data=table")


class StudyHarness:
    """Twelve valid scans with their table. Runs commands on them and records the worker jobs."""

    def __init__(self, directory, capfd):
        self.directory, self.capfd, self.processed_jobs = directory, capfd, []
        directory.mkdir()
        self.table = pd.DataFrame(
            {
                "subject": [f"p{index}" for index in range(12)],
                "path": [f"{index}.nii" for index in range(12)],
                "diagnosis": ["CN", "AD"] * 6,
                "age": [str(60 + index) for index in range(12)],
            }
        )
        for index in range(12):
            write_nifti(self.get_scan_path(index), make_tissue_sphere(index, SHAPE)[0])

    def get_scan_path(self, index):
        return self.directory / self.table.path[index]

    def run_jobs(self, function, jobs):
        """Replace `run_in_workers`, recording the jobs and the stderr output before them."""
        self.stderr_before_jobs = self.capfd.readouterr().err
        self.processed_jobs += jobs
        return run_in_process(function, jobs)

    def run_command(self, subcommand, *overrides):
        """Write the table, run `subcommand` with `overrides`, and return the exit status."""
        self.table.to_csv(self.directory / "scans.csv", index=False)
        path_overrides = (
            f"data.path={self.directory / 'scans.csv'}",
            f"outputs={self.directory / 'out'}",
        )
        return main([subcommand, *QUICK_OVERRIDES, *path_overrides, *overrides])

    def run_rejected_command(self, *overrides, subcommand="train"):
        """Return the message of a command that must stop before any scan is prepared."""
        assert self.run_command(subcommand, *overrides) == 2
        message = self.capfd.readouterr().err
        assert not self.processed_jobs
        assert message.startswith("adx: ")
        assert message.count("adx: ") == 1
        return message


@pytest.fixture
def study(tmp_path, capfd, monkeypatch):
    harness = StudyHarness(tmp_path / SPECIAL_NAME, capfd)
    monkeypatch.setattr(runner, "run_in_workers", harness.run_jobs)
    monkeypatch.setenv("ADX_CACHE", str(harness.directory / "cache"))
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # Disables MLflow.
    return harness


def truncate_file(path):
    path.write_bytes(path.read_bytes()[:2000])


def overwrite_header(path, **fields):
    header = nib.load(path).header
    for name, value in {**fields, "vox_offset": 352}.items():
        header[name] = value
    path.write_bytes(header.binaryblock + path.read_bytes()[348:])


CORRUPTIONS_BY_MESSAGE = {
    "Download or export the scan again": truncate_file,
    "no NIfTI header": lambda path: path.write_text("<html>Please log in</html>" * 30),
    "is empty": lambda path: path.write_bytes(b""),
    "20x24 voxels. Give one 3-D": lambda path: write_nifti(
        path, make_tissue_sphere(0, SHAPE)[0][..., 9]
    ),
    "declares 30000x30000x30000": lambda path: overwrite_header(
        path, dim=[3, *[30000] * 3, 1, 1, 1, 1]
    ),
    "too short for the 600x600x600": lambda path: overwrite_header(
        path, dim=[3, *[600] * 3, 1, 1, 1, 1]
    ),
    "Raise the spacing": lambda path: write_nifti(
        path, make_tissue_sphere(0, SHAPE)[0], np.diag([80, 80, 80, 1])
    ),
    "Use preprocess=affine": lambda path: write_nifti(
        path, make_tissue_sphere(20, SHAPE)[0], np.eye(4) * 2
    ),
    "scans.csv, row 10": lambda path: path.unlink(),
}


def test_prepare_reports_each_invalid_file_before_preprocessing(study):
    for index, corrupt in enumerate(CORRUPTIONS_BY_MESSAGE.values()):
        corrupt(study.get_scan_path(index))
    PillowImage.new("L", (8, 8)).save(study.directory / "slice.jpg")
    study.table.loc[9, "path"] = "slice.jpg"

    assert study.run_command("prepare", "preprocess.most_failed=1") == 0

    lines = study.stderr_before_jobs.splitlines()
    for index, cause in enumerate([*CORRUPTIONS_BY_MESSAGE, "a 2-D image"]):
        (line,) = (line for line in lines if f"{study.get_scan_path(index)}: " in line)
        assert cause in line
    assert all(line.startswith("  ") for line in lines[1:])  # Libraries print nothing.
    cohort = pd.read_csv(next(study.directory.glob("out/*/cohort.csv")))
    assert set(cohort.subject[cohort.excluded.isna()]) == {"p10", "p11"}


@pytest.mark.parametrize("subcommand", ["train", "prepare"])
def test_too_many_invalid_files_abort_before_preprocessing(study, subcommand):
    for index in (3, 8, 11):
        truncate_file(study.get_scan_path(index))

    message = study.run_rejected_command(subcommand=subcommand)

    assert "3 of 12 scans" in message
    assert all(str(study.get_scan_path(index)) in message for index in (3, 8, 11))
    assert "truncated" in next(study.directory.glob("out/*/qc.html")).read_text("utf-8")


def test_duplicate_image_across_subjects_is_rejected(study):
    study.table.loc[11, "path"] = "copy.nii.gz"
    study.get_scan_path(11).write_bytes(gzip.compress(study.get_scan_path(0).read_bytes()))

    message = study.run_rejected_command()

    assert all(fragment in message for fragment in ("two subjects", "0.nii", "copy.nii.gz"))


def test_class_emptied_by_invalid_files_is_rejected(study):
    for index in (1, 3, 5, 7, 9):
        truncate_file(study.get_scan_path(index))

    message = study.run_rejected_command("preprocess.most_failed=1")

    assert "has no AD scan" in message
    assert str(study.get_scan_path(1)) in message


def test_missing_files_are_reported_with_resolved_paths(study):
    study.table["path"] = "scans/" + study.table.path

    assert f"{study.directory}/scans/0.nii: No such file" in study.run_rejected_command()


def test_invalid_fmri_runs_are_reported_before_registration(study):
    noise = np.random.default_rng(0).random((6, 6, 6, 140))
    for index in range(12):
        write_nifti(study.get_scan_path(index), noise[..., : 100 if index < 2 else 140] + index)
    truncate_file(study.get_scan_path(7))

    message = study.run_rejected_command("preprocess=affine", subcommand="prepare")

    assert f"{study.get_scan_path(1)}: It has 100 volumes" in message
    assert str(study.get_scan_path(7)) in message


@pytest.mark.parametrize(
    ("column", "values_by_row", "expected"),
    [
        ("age", {4: "90+", 7: ">89", 9: "0"}, ['row 6: age "90+"', "true age or 90", ": 9, 11"]),
        ("age", {4: "0"}, ['row 6: age "0"', "Give the age in years"]),
        ("diagnosis", {2: "sick", 5: "ill"}, ['row 4: the diagnosis "sick"', '"ill"', "Write CN"]),
        ("path", {1: "0.nii"}, ["under two subjects", "row 2", "row 3"]),
        ("diagnosis", dict.fromkeys(range(12), "CN"), ["Only the class CN", "Add subjects"]),
        ("diagnosis", dict.fromkeys(range(10), "CN"), ["AD has 1", "lower cv.folds"]),
    ],
)
def test_invalid_table_gives_actionable_error(study, column, values_by_row, expected):
    study.table.loc[list(values_by_row), column] = list(values_by_row.values())

    message = study.run_rejected_command()

    assert all(
        fragment in message for fragment in [str(study.directory / "scans.csv"), *expected]
    ), message


def test_conflicting_labels_error_names_both_rows(study):
    study.table = study.table.assign(session="bl").replace({"subject": {"p1": "p0"}})

    message = study.run_rejected_command()

    assert all(
        fragment in message for fragment in ("two labels", "scans.csv, row 2", "scans.csv, row 3")
    )


def test_prepare_includes_scan_with_unknown_age(study):
    study.table.loc[4, "age"] = "n/a"
    assert study.run_command("prepare") == 0
    assert "Included 12 of 12" in study.capfd.readouterr().out


def test_age_model_rejects_cohort_without_ages(study):
    study.table["age"] = "n/a"
    assert "12: no age, which model=age needs" in study.run_rejected_command()


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["cv.folds=1001"], "1000"),
        (["preprocess.spacing=0.01"], "0.5"),
        (
            [
                "preprocess=affine",
                "preprocess.spacing=0.5",
                "preprocess.registration.margin=[60,60,60]",
            ],
            "the limit is 64,000,000 voxels",
        ),
    ],
)
def test_overrides_above_limit_are_rejected(study, overrides, expected):
    for index in range(12):
        write_nifti(
            study.get_scan_path(index), make_tissue_sphere(index, SHAPE)[0], np.diag([8, 8, 8, 1])
        )

    assert expected in study.run_rejected_command(*overrides)


@pytest.mark.parametrize(
    ("module", "limit", "value"),
    [
        (schema, "MAX_SCAN_COUNT", 11),
        (reader, "MAX_ROW_COUNT", 11),
        (reader, "MAX_FILE_SIZE_MB", 0),
    ],
)
def test_table_above_limit_is_rejected(study, monkeypatch, module, limit, value):
    monkeypatch.setattr(module, limit, value)

    message = study.run_rejected_command()

    assert all(fragment in message for fragment in ("scans.csv", "limit", str(value)))


def test_ct_model_rejects_cohort_without_ct(study):
    assert "scans.csv has no CT" in study.run_rejected_command("model=jal", "model.fusion=late")


def test_oversized_phantom_is_rejected_before_generation(study):
    assert main(["prepare", "model=age", "data.size=20000", "data.scans_per_person=2"]) == 2
    assert "40,000 scans" in study.capfd.readouterr().err
    assert not (study.directory / "cache").exists()


def test_all_commands_accept_special_characters_in_paths(study, monkeypatch):
    home = study.directory
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("ADX_CACHE", f"~/cache {SPECIAL_NAME}")
    monkeypatch.chdir(home)
    for index, file_name in enumerate([f"{SPECIAL_NAME}.nii", "~a.nii", "data=1.nii", "[0].nii"]):
        study.get_scan_path(index).rename(home / file_name)
        study.table.loc[index, "path"] = file_name
    study.table.loc[4, "path"] = "~/4.nii"
    study.table.to_csv("~table, é=[1].csv", index=False)
    study.table[["subject"]].assign(fold=np.arange(12) // 6).to_csv(
        f"{SPECIAL_NAME}.csv", index=False
    )
    write_nifti(home / f"atlas {SPECIAL_NAME}.nii", 1 + (np.indices(SHAPE)[0] > 9), AFFINE)
    (home / f"names {SPECIAL_NAME}.csv").write_text("label,name\n1,Left\n2,Right")
    overrides = [
        *QUICK_OVERRIDES[1:],
        *(
            "data.path=~table, é=[1].csv",
            f"cv.file={SPECIAL_NAME}.csv",
            f"outputs=~/out {SPECIAL_NAME}",
        ),
        *(
            f"atlas.image=atlas {SPECIAL_NAME}.nii",
            f"atlas.names=names {SPECIAL_NAME}.csv",
            "atlas.trust_headers=true",
        ),
        "checks.scans=0",
    ]
    run_directory = f"~run {SPECIAL_NAME}"

    assert main(["train", "-m", *overrides, "model=age", "seed=0,1"]) == 0
    assert main(["train", *overrides, "model=svm", f"hydra.run.dir={run_directory}"]) == 0
    scan_paths = ["data=1.nii", "~a.nii", "~/4.nii"]
    assert main(["predict", run_directory, *scan_paths, "--out", f"~/p {SPECIAL_NAME}"]) == 0
    assert (
        main(["compare", run_directory, f"~/out {SPECIAL_NAME}", "--out", f"~c {SPECIAL_NAME}"])
        == 0
    )

    assert len(pd.read_csv(home / run_directory / "predictions.csv")) == 12
    assert (
        pd.read_csv(home / f"p {SPECIAL_NAME}" / "predictions.csv").p_AD.notna().tolist()
        == [True] * 3
    )
    assert "svm" in (home / f"~c {SPECIAL_NAME}" / "comparison.md").read_text("utf-8").lower()
    assert (home / f"cache {SPECIAL_NAME}" / "preprocess").is_dir()
    assert len(list((home / f"out {SPECIAL_NAME}").glob("age-table-*"))) == 2


def test_download_root_accepts_special_characters(study):
    root = study.directory / f"bids {SPECIAL_NAME}"
    for index in range(3):
        (directory := root / f"sub-{index}" / "anat").mkdir(parents=True)
        shutil.copy(study.get_scan_path(index), directory / f"sub-{index}_T1w.nii")
    (labels_path := root / f"{SPECIAL_NAME}.tsv").write_text(
        "participant_id\tdiagnosis\nsub-0\tAD\nsub-1\tCN"
    )
    path_overrides = (
        f"data.root={root}",
        f"data.labels={labels_path}",
        f"outputs={study.directory / 'out'}",
    )

    assert main(["prepare", *QUICK_OVERRIDES[:2], "data=bids", *path_overrides]) == 0
    assert "Included 2 of 3" in study.capfd.readouterr().out


def test_ants_accepts_special_characters_in_temporary_directory(study, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(study.directory))
    fixed = np.pad(make_tissue_sphere(noise=0)[0], 6)
    moving = Image(np.roll(fixed, 2, axis=0), AFFINE)

    matrix = register_linear(Image(fixed, AFFINE), moving, "Translation", (50, 20), 0.5)

    np.testing.assert_allclose(matrix[:3, 3], [4, 0, 0], atol=0.5)
