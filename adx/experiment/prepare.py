"""`adx prepare`: preprocess a cohort and write its quality-control files, without training."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from adx.cohort.assemble import assemble_cohort
from adx.cohort.readers.base import CohortReader
from adx.cohort.summary import format_cohort_summary
from adx.config.schema import ExperimentConfig
from adx.errors import InputError
from adx.experiment import modalities
from adx.experiment.stage_configs import DatasetConfig
from adx.preprocess.results import PreprocessedCohort
from adx.report.sections.cohort_checks import CohortChecks
from adx.runs.directory import create_results_directory, sanitize_file_name, stage_run_files
from adx.runs.manifest import get_verified_path
from adx.runs.metadata import CONFIG_FILE
from adx.runs.results import COHORT_FILE, QC_FILE
from adx.storage.hashing import compute_digest
from adx.tabular.csv_io import write_table


def prepare_and_report(raw_config: Mapping[str, Any], directory: Path | None) -> Path:
    """Preprocess the cohort, write `cohort.csv` and `qc.html`, and return their directory.

    Args:
        raw_config: The composed configuration.
        directory: The destination, or None for a directory in `outputs` named by a digest.
    """
    # Preprocessing needs no GPU, even with trainer.device=cuda.
    cpu_config = {**raw_config, "trainer": {**raw_config["trainer"], "device": "cpu"}}
    config = DatasetConfig.from_experiment(ExperimentConfig.from_config(cpu_config))
    reader = modalities.configure_reader(config)
    if directory:
        if (directory / CONFIG_FILE).exists():
            raise InputError(f"{directory} holds a training run. Choose another hydra.run.dir.")
        create_results_directory(directory, raw_config)
    cohort = assemble_cohort(reader, config.task)
    preprocessed = modalities.preprocess_scans(
        config,
        cohort.table,
        modalities.get_required_volumes(config).union(["image", "ct"]),
        modalities.is_fmri_cohort(reader, cohort.table),
        lambda state: check_cohort_quality(
            state, cohort.classes, reader, config.outputs, directory
        ),
    )
    directory = directory or config.outputs / _make_directory_name(preprocessed, reader)
    write_qc_files(directory, preprocessed, cohort.classes, reader.synthetic)
    print(format_cohort_summary(preprocessed.table, cohort.classes))
    CohortChecks.from_table(preprocessed.table, cohort.classes).print_summary()
    print(f"Cohort:           {get_verified_path(directory, COHORT_FILE)}")
    print(f"Quality control:  {get_verified_path(directory, QC_FILE)}")
    return directory


def check_cohort_quality(
    preprocessed: PreprocessedCohort,
    classes: Sequence[str],
    reader: CohortReader,
    outputs: Path,
    directory: Path | None = None,
) -> None:
    """Raise InputError, after writing the QC files, if the cohort fails its cohort-level checks.

    Args:
        preprocessed: The screened or preprocessed cohort.
        classes: The class names.
        reader: The `data` group.
        outputs: The parent of the default `directory`.
        directory: The destination of the QC files.
    """
    try:
        preprocessed.validate_results(reader.twins)
    except InputError as error:
        directory = directory or outputs / _make_directory_name(preprocessed, reader)
        write_qc_files(directory, preprocessed, classes, reader.synthetic)
        qc_path = get_verified_path(directory, QC_FILE)
        raise InputError(f"{error}\nQuality control: {qc_path}") from None


def write_qc_files(
    directory: Path, preprocessed: PreprocessedCohort, classes: Sequence[str], synthetic: bool
) -> None:
    """Write `cohort.csv` and `qc.html`, preserving versions that the user has modified.

    Args:
        directory: The destination. It is created and locked here.
        preprocessed: The screened or preprocessed cohort.
        classes: The class names.
        synthetic: Whether to label the page as synthetic data.
    """
    from adx.report.qc_report import write_qc_report

    directory.mkdir(parents=True, exist_ok=True)
    with stage_run_files(directory) as staging:
        write_table(
            staging / COHORT_FILE, preprocessed.table.join(preprocessed.build_score_table())
        )
        write_qc_report(staging / QC_FILE, preprocessed, classes, synthetic)


def _make_directory_name(preprocessed: PreprocessedCohort, reader: CohortReader) -> str:
    digest = compute_digest(asdict(preprocessed.pipeline), preprocessed.table.to_csv())
    return sanitize_file_name(f"prepare-{reader.name}-{digest[:8]}")
