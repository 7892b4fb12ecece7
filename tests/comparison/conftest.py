"""Fixtures for the tests of `adx compare`."""

import pytest

from adx.comparison import command, compare_runs


@pytest.fixture
def compare(tmp_path, monkeypatch):
    """A function that compares the given paths, by default `tmp_path`, into `tmp_path / "out"`.

    It skips the figures, which dominate the run time.
    """
    monkeypatch.setattr(command, "render_study_figures", lambda study, metrics: [])
    return lambda *paths: compare_runs(paths or [tmp_path], tmp_path / "out")
