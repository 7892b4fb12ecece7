"""Builders of readers, tasks and cohorts from the YAML defaults, without Hydra."""

from pathlib import Path
from pkgutil import resolve_name

from omegaconf import OmegaConf

from adx.cohort.assemble import assemble_cohort

CONF_DIRECTORY = Path(__file__).parents[2] / "conf"


def _load_settings(group, name):
    settings = OmegaConf.to_container(OmegaConf.load(CONF_DIRECTORY / group / f"{name}.yaml"))
    parent = settings.pop("defaults", [None])[0]
    return (_load_settings(group, parent) if parent else {}) | settings


def build_choice(group, name, **overrides):
    """Instantiate a configuration choice.

    Args:
        group: Configuration group, such as `data`.
        name: Choice in that group.
        overrides: Constructor arguments that replace the YAML values.
    """
    settings = _load_settings(group, name)
    return resolve_name(settings.pop("_target_"))(**settings | overrides)


def load_cohort(data, task="ad_vs_cn", task_settings=None, **settings):
    """Assemble a cohort.

    Args:
        data: Choice in the `data` group.
        task: Choice in the `task` group.
        task_settings: Overrides of the task.
        settings: Overrides of the reader.
    """
    return assemble_cohort(
        build_choice("data", data, **settings), build_choice("task", task, **task_settings or {})
    )


def load_table_cohort(directory, text, task="ad_vs_cn", task_settings=None, **settings):
    """Assemble a `data=table` cohort.

    Args:
        directory: Output directory for `scans.csv` and the empty images a.nii to h.nii.
        text: Content of `scans.csv`.
        task: Choice in the `task` group.
        task_settings: Overrides of the task.
        settings: Overrides of the reader.
    """
    for letter in "abcdefgh":
        (directory / f"{letter}.nii").touch()
    (directory / "scans.csv").write_text(text, encoding="utf-8")
    return load_cohort("table", task, task_settings, path=directory / "scans.csv", **settings)


def list_outcomes(cohort):
    """Return each row's label or, if it is excluded, the reason."""
    return [row.excluded or row.label for row in cohort.table.itertuples()]


def summarize_cohort(cohort):
    """Return each row's subject, session and outcome, sorted."""
    return sorted(
        zip(cohort.table.subject, cohort.table.session, list_outcomes(cohort), strict=True)
    )
