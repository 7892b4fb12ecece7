"""Tests of MRI and CT fusion on a mock OASIS-3 download."""

import json

import pandas as pd
import pytest

from adx.cli import main
from adx.cohort.schema import select_included_scans
from adx.config.schema import build_config_field
from tests.support import mock_downloads
from tests.support.cohort_choices import load_cohort
from tests.support.config import make_config


def test_mri_is_paired_with_nearest_ct_within_window(tmp_path):
    extra_paths = [
        "scans/OAS39001_CT_d0700/CT1/NIFTI/head.nii.gz",
        "scans/OAS39001_CT_d1100/CT1/sub-OAS39001_sess-d1100_CT.nii.gz",
        "scans/OAS39002_CT_d0466/CT1/sub-OAS39002_sess-d0466_CT.nii.gz",
        "scans/OAS39002_PIB_d0100/pet1/sub-OAS39002_sess-d0100_acq-PIB_pet.nii.gz",
    ]
    root = mock_downloads.write_files(mock_downloads.make_oasis3_edge_cases(tmp_path), extra_paths)

    all_visits = select_included_scans(load_cohort("oasis3", root=root).table)
    first_visits = select_included_scans(
        load_cohort("oasis3", root=root, visits="first", ct_window=366).table
    )

    assert all_visits.ct_gap.tolist()[:2] == [12, -100]
    assert all_visits.ct.tolist()[1:] == [str(root / extra_paths[0]), ""]
    assert first_visits[["session", "ct_gap"]].values.tolist() == [["d0140", 12], ["d0100", 366]]


@pytest.mark.integration
def test_train_succeeds_with_each_fusion_mode(tmp_path):
    subjects = build_config_field(
        make_config("data.size=8", "data.spacing=10", "data.ct=1"), "data"
    ).read_scans()
    subjects.loc[0, "ct"] = ""
    root = mock_downloads.make_oasis3_download(tmp_path / "download", subjects.itertuples())
    data_overrides = [
        "data=oasis3",
        f"data.root={root}",
        "preprocess=none",
        "preprocess.spacing=10",
    ]
    trainer_overrides = [
        "trainer=quick",
        "cv.folds=2",
        "cv.only=1",
        "checks.scans=0",
        f"outputs={tmp_path}",
    ]

    for fusion in ("early", "late"):
        run_directory = tmp_path / fusion
        model_overrides = ["model=jal", f"model.fusion={fusion}", f"hydra.run.dir={run_directory}"]
        assert main(["train", *model_overrides, *data_overrides, *trainer_overrides]) == 0

        cohort = pd.read_csv(run_directory / "cohort.csv")
        assert cohort.excluded.isna().all() and cohort.ct.notna().sum() == 7
        assert pd.read_csv(run_directory / "predictions.csv").p_AD.nunique() == 4
        metrics = json.loads((run_directory / "metrics.json").read_bytes())
        assert 0 < metrics["agreement/energy"] < 1 and 0 < metrics["ct_agreement/energy"] < 1
        assert "Mean CT gradient and Jacobian" in (run_directory / "report.html").read_text("utf-8")
