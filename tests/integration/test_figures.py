"""The `figures/` directory of a run."""

import pytest

from adx import api
from adx.errors import InputError
from adx.runs.directory import check_no_external_symlinks
from adx.runs.manifest import select_verified_files
from tests.support.config import TINY_PHANTOM


def test_run_exports_its_figures_through_the_manifest(tmp_path, monkeypatch):
    monkeypatch.delenv("ADX_FIGURES")
    settings = [*TINY_PHANTOM, "model=svm", "cv.only=[0]", "checks.scans=0", f"outputs={tmp_path}"]
    run = api.train(*settings)
    files = select_verified_files(run, (run / "figures").iterdir())
    assert {file.name for file in files} == {
        f"{name}.{suffix}"
        for name in ("roc", "flow", "fold-0_1-Weight_map")
        for suffix in ("svg", "pdf", "csv")
    }
    assert api.train(*settings, "figures=false") == run


def test_external_figures_symlink_is_rejected(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/figures").symlink_to(tmp_path)
    with pytest.raises(InputError, match="link to a path outside"):
        check_no_external_symlinks(tmp_path / "run")
