"""The entry point of `adx compare`: load, analyze, export and print."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from adx.comparison import export
from adx.comparison.figures import render_study_figures
from adx.comparison.fold_scores import build_fold_score_table, read_fold_metrics
from adx.comparison.grouping import Study, group_runs_into_studies
from adx.comparison.loading import read_runs
from adx.comparison.papers import pimpnet, znn
from adx.comparison.renaming import rename_rows
from adx.comparison.results import ComparisonResult, generate_study_warnings
from adx.comparison.tables import build_study_tables
from adx.comparison.terminal import print_study
from adx.report.html import write_page
from adx.runs.results import FIGURES_DIRECTORY
from adx.storage.output_directory import OutputDirectory
from adx.tabular.csv_io import write_table


def compare_runs(
    paths: Sequence[Path], output_directory: Path, names: Mapping[str, str] | None = None
) -> pd.DataFrame:
    """Compare runs, print a short table, and write `comparison.csv`, `.md`, `.tex` and `.html`.

    Args:
        paths: Run directories, sweep directories, or directories that contain either.
        output_directory: Receives the files. An earlier, unmodified comparison is replaced.
        names: New row names by selector; see `rename_rows`.

    Returns:
        The table of `comparison.csv`, with one row per configuration.
    """
    runs, notes = read_runs(paths)
    studies = rename_rows(group_runs_into_studies(runs), names or {})
    results = [ComparisonResult.from_study(study) for study in studies]
    if len(results) > 1:
        notes.append(
            f"The runs differ in their task, subjects, labels or scans, and so form "
            f"{len(results)} studies. No row is ranked or tested against one of another study."
        )
    sections = [_build_section(result) for result in results] + _build_znn_sections(studies)
    frame = export.build_configuration_frame(results)
    subgroup_frame = export.build_subgroup_frame(results)
    patterns = ("comparison*", f"{FIGURES_DIRECTORY}/*")
    output = OutputDirectory(output_directory, ".adx-comparison", patterns)
    with output.stage_files() as directory:
        write_table(directory / "comparison.csv", frame)
        if not subgroup_frame.empty:
            write_table(directory / "comparison-groups.csv", subgroup_frame)
        (directory / "comparison.md").write_bytes(export.render_markdown(sections, notes).encode())
        (directory / "comparison.tex").write_bytes(export.render_latex(sections, notes).encode())
        path = directory / "comparison.html"
        synthetic = all(result.study.synthetic for result in results)
        write_page(path, "comparison.html", sections=sections, notes=notes, synthetic=synthetic)
        for figure in (figure for section in sections for figure in section.figures):
            figure.write_files(directory)
    for result, section in zip(results, sections, strict=False):
        print_study(result, section.notes)
    for note in notes:
        print(f"Note: {export.collapse_whitespace(note)}")
    print(f"Comparison:  {output_directory / 'comparison.html'}, also as .csv, .md and .tex")
    print(f"Figures:     {output_directory / FIGURES_DIRECTORY}, as .svg, .pdf and .csv")
    return frame


def _build_section(result: ComparisonResult) -> export.StudySection:
    study, metrics = result.study, read_fold_metrics(result.study)
    results_table, *other_tables = build_study_tables(result)
    paper_tables = [
        build_fold_score_table(study, metrics),
        pimpnet.build_compactness_table(result, metrics),
        pimpnet.build_learned_age_table(result, metrics),
    ]
    tables = [results_table, *(table for table in paper_tables if table.rows), *other_tables]
    notes, figures = [*generate_study_warnings(result)], [*render_study_figures(study, metrics)]
    return export.StudySection(study.title, study.synthetic, notes, tables, figures, study)


def _build_znn_sections(studies: Sequence[Study]) -> list[export.StudySection]:
    """Return one section on all studies with a ZNN row; none if there is no such study."""
    if not (pairs := znn.select_layered_rows(studies)):
        return []
    tables = [znn.build_layer_table([study for study, _ in pairs])]
    synthetic, figures = (
        any(study.synthetic for study, _ in pairs),
        [*znn.render_znn_figures(pairs)],
    )
    return [export.StudySection("ZNN layers and regions", synthetic, [], tables, figures)]
