"""Expand a sweep into its jobs without running them."""

from adx.cli import main
from adx.config.schema import ExperimentConfig


def list_sweep_jobs(monkeypatch, *overrides):
    """Return the `ExperimentConfig` of each job of `adx train -m` with `overrides`."""
    jobs = []
    monkeypatch.setattr(
        "adx.launch.main._run_job",
        lambda command, config, *_: jobs.append(ExperimentConfig.from_config(config)),
    )
    monkeypatch.setattr("adx.launch.main._finish_sweep", lambda *_: None)
    assert main(["train", "-m", *overrides]) == 0
    return jobs
