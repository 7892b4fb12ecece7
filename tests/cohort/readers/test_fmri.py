"""Tests of the readers on resting-state fMRI."""

from dataclasses import replace
from datetime import date
from pathlib import Path

import pytest

from adx.cohort.assemble import REASON_DUPLICATE, assemble_cohort
from adx.cohort.readers.adni import REASON_NOT_BOLD
from adx.cohort.schema import select_included_scans
from adx.config.schema import ExperimentConfig
from adx.errors import InputError
from adx.experiment.modalities import configure_reader
from tests.support.cohort_choices import load_table_cohort, summarize_cohort
from tests.support.config import make_config
from tests.support.mock_downloads import AdniScan, make_adni_download, write_files


def load_fmri_cohort(*overrides):
    config = ExperimentConfig.from_config(make_config("model=znn", *overrides))
    return assemble_cohort(configure_reader(config), config.task)


def test_adni_pairs_the_primary_run_with_the_same_day_t1(tmp_path):
    run = AdniScan("999_S_9001", "AD", description="Axial rsfMRI (Eyes Open)", dicom=True)
    other_descriptions = ("Axial HB rsfMRI (Eyes Open)", "MoCoSeries", "Field Mapping", "MPRAGE")
    scans = [
        run,
        *(replace(run, description=name) for name in other_descriptions),
        replace(run, day=date(2006, 6, 1), description="Resting State fMRI"),
        replace(run, subject="999_S_9002", downloaded=False),
        AdniScan("999_S_9003", "CN", downloaded=False),
    ]
    cohort = load_fmri_cohort("data=adni_fmri", f"data.root={make_adni_download(tmp_path, scans)}")
    assert summarize_cohort(cohort) == [
        ("999_S_9001", "2006-03-07", "AD"),
        ("999_S_9001", "2006-03-07", REASON_DUPLICATE),
        *[("999_S_9001", "2006-03-07", REASON_NOT_BOLD)] * 3,
        ("999_S_9001", "2006-06-01", "AD"),
        ("999_S_9002", "2006-03-07", "no image"),
    ]
    names = select_included_scans(cohort.table)[["path", "t1"]].map(lambda path: Path(path).name)
    assert names.to_numpy().tolist() == [["I9900001", "I9900005"], ["I9900006", ""]]


def test_bids_selects_the_preferred_run_of_the_task(tmp_path):
    derived = "derivatives/fmriprep/sub-1/func/sub-1_task-rest_space-"
    files = [
        "sub-1/anat/sub-1_T1w.nii.gz",
        "sub-1/func/sub-1_task-memory_bold.nii.gz",
        "sub-1/func/sub-1_task-rest_run-2_bold.nii.gz",
        "sub-1/func/sub-1_task-rest_run-1_bold.nii.gz",
        f"{derived}T1w_desc-preproc_bold.nii.gz",
        f"{derived}MNI152NLin6Asym_desc-smoothAROMAnonaggr_bold.nii.gz",
        f"{derived}MNI152NLin2009cAsym_res-2_desc-preproc_bold.nii.gz",
    ]
    root = write_files(tmp_path, files)
    write_files(root, {"participants.tsv": "participant_id\tdiagnosis\nsub-1\tAD"})

    def get_selected_index(*overrides):
        (row,) = select_included_scans(
            load_fmri_cohort("data=bids", f"data.root={root}", *overrides).table
        ).itertuples()
        assert (row.label, row.t1) == ("AD", str(root / files[0]))
        return files.index(str(Path(row.path).relative_to(root)))

    assert get_selected_index() == 3
    assert get_selected_index("data.bold_task=memory") == 1
    assert get_selected_index(f"data.derivatives={root}/derivatives") == 6


def test_repetition_time_in_milliseconds_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"row 2.*in seconds"):
        load_table_cohort(tmp_path, "subject,path,diagnosis,TR\n1,a.nii,AD,3000")


def test_reader_without_fmri_is_rejected():
    with pytest.raises(InputError, match="data=oasis1 gives T1"):
        load_fmri_cohort("data=oasis1")
