"""A warning from reading a scan reaches the terminal and the run's report."""

import nibabel as nib
import pytest

from adx import api
from adx.config.schema import build_config_field
from adx.preprocess import runner
from tests.support.config import make_config, run_in_process

pytestmark = pytest.mark.integration


def test_assumed_analyze_orientation_is_printed_and_reported(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)
    monkeypatch.setenv("SLURM_JOB_ID", "1")  # Defers tracking to `adx track`.
    config = make_config("data.size=10", "data.spacing=8", "data.modality=t1")
    table = build_config_field(config, "data").read_scans()[["subject", "path", "diagnosis"]]
    for index, path in table.path.items():
        image = nib.load(path)
        table.loc[index, "path"] = output_path = str(tmp_path / f"{index}.img")
        nib.AnalyzeImage(image.get_fdata(), image.affine).to_filename(output_path)
    table.to_csv(tmp_path / "scans.csv", index=False)

    run = api.train(
        *("data=table", f"data.path={tmp_path}/scans.csv", f"outputs={tmp_path}/outputs"),
        *("preprocess=none", "preprocess.spacing=8", "model=svm", "checks.scans=0"),
        *("cv.folds=2", "cv.only=[0]"),
    )

    assert "Analyze records no orientation" in "".join(capsys.readouterr())
    assert "Analyze records no orientation" in (run / "report.html").read_text()
