"""Export of a comparison: full-precision frames for CSV, and Markdown and LaTeX documents."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from adx.comparison.config_diff import format_override_value, list_setting_keys
from adx.comparison.grouping import ConfigurationResult, Study
from adx.comparison.paired_tests import PairedTest
from adx.comparison.rendered_figure import RenderedFigure
from adx.comparison.results import ALL_ROWS, ComparisonResult
from adx.comparison.tables import TextTable
from adx.evaluation.statistics import Estimate
from adx.runs.variants import ModelLabel

SYNTHETIC_NOTICE = "Synthetic data: no clinical evidence."
RESEARCH_NOTICE = "Made by adx, a research tool. It must not be used for diagnosis."
_MAX_FLOAT_ROW_COUNT = 35
_MAX_UNWRAPPED_LENGTH = 40
_MAX_INTERVALS_PER_LINE = 3
_LATEX_ESCAPES = {
    **{char: f"\\{char}" for char in "&%$#_{}"},
    **{char: f"{{{char}}}" for char in "[]*-`"},  # These are special after \\ or in pairs.
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
}


@dataclass(frozen=True)
class StudySection:
    """The content of one section, independent of the document format.

    Attributes:
        study: None for a section that spans several studies.
    """

    title: str
    synthetic: bool
    notes: Sequence[str]
    tables: Sequence[TextTable]
    figures: Sequence[RenderedFigure]
    study: Study | None = None


def build_configuration_frame(results: Sequence[ComparisonResult]) -> pd.DataFrame:
    """Return the table of `comparison.csv`, with one row per configuration of every study."""
    rows = [(result, row) for result in results for row in result.study.configurations]
    keys = list_setting_keys([row.settings for _, row in rows])
    settings = [
        {
            **_get_id_cells(result.study, row),
            "rank": None if row.unranked_reason else result.study.get_row_number(row),
            "configuration": row.label,
            "model": row.model,
            **ModelLabel.from_config(row.runs[0].config).to_tags(),
            **{key: _format_setting(row.settings.get(key, "")) for key in keys},
        }
        for result, row in rows
    ]
    frames = [
        pd.DataFrame(settings).astype({"rank": "Int64"}),
        pd.DataFrame([_get_score_cells(result, row) for result, row in rows]),
        pd.DataFrame([_get_test_cells(result.tests.by_configuration[row]) for result, row in rows]),
        pd.DataFrame([result.extra_metrics[row] for result, row in rows]),
    ]
    directories = [" | ".join(run.directory.name for run in row.runs) for _, row in rows]
    return pd.concat(frames, axis=1).assign(folders=directories)


def build_subgroup_frame(results: Sequence[ComparisonResult]) -> pd.DataFrame:
    """Return the table of `comparison-groups.csv`, with one row per configuration and subgroup."""
    return pd.DataFrame(
        {
            **_get_id_cells(result.study, row),
            "configuration": row.label,
            "by": group.variable.lower(),
            "group": group.name,
            **{f"people_{name}": count for name, count in group.subject_counts[row].items()},
            **_get_estimate_cells(group.scores[row]),
        }
        for result in results
        for row in result.study.configurations
        for group in result.subgroups
    )


def _get_id_cells(study: Study, row: ConfigurationResult) -> dict[str, object]:
    return {"study": f"{study.number}: {study.title}", "row": study.get_row_number(row)}


def _format_setting(value: object) -> object:
    return format_override_value(value) if value is None or isinstance(value, bool) else value


def _get_score_cells(result: ComparisonResult, row: ConfigurationResult) -> dict[str, object]:
    estimates = dict(result.scores[row])
    for name, nested in result.nested_estimates.items():
        if nested.candidates[0] is row:
            estimates["nested/auc" if name == ALL_ROWS else "nested_in_model/auc"] = nested.estimate
    return {
        "synthetic": result.study.synthetic,
        **({"data_version": version} if (version := result.study.data_version) else {}),
        "runs": len(row.runs),
        "splits": len(row.splits),
        "people": int(row.get_tested_subjects().sum()),
        "validation/auc": row.validation_auc,
        **_get_estimate_cells(estimates),
    }


def _get_estimate_cells(estimates: Mapping[str, Estimate | None]) -> dict[str, float]:
    """Return the value and the interval bounds of every estimate, by column name."""
    cells: dict[str, float] = {}
    for name, estimate in estimates.items():
        values = (estimate.value, *estimate.compute_interval()) if estimate else (np.nan,) * 3
        cells |= zip((name, f"{name}_low", f"{name}_high"), values, strict=True)
    return cells


def _get_test_cells(tests: Mapping[str, PairedTest]) -> dict[str, object]:
    cells: dict[str, object] = {}
    for comparator, test in tests.items():
        values: dict[str, object] = {"not_paired": test.unpaired_reason}
        if test.difference:
            values = {
                "difference": test.difference.value,
                "difference_low": test.interval[0],
                "difference_high": test.interval[1],
                "p": test.p_value,
                "p_holm": test.adjusted_p_value,
                "splits": test.split_count,
                "people": test.subject_count,
                "left_out": test.unpaired_subject_count,
            }
        cells |= {f"vs_{comparator.replace(' ', '_')}/{name}": values[name] for name in values}
    return cells


def collapse_whitespace(text: str) -> str:
    """Return `text` with every sequence of line breaks and control characters as one space."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def render_markdown(sections: Sequence[StudySection], notes: Sequence[str]) -> str:
    """Return the comparison in GitHub Flavored Markdown, linking figures in the same directory.

    Args:
        sections: One per study.
        notes: Warnings that apply to the whole comparison.
    """
    blocks = ["# Comparison", *(f"> {_escape_markdown(note)}" for note in notes)]
    for section in sections:
        blocks.append(f"## {_escape_markdown(section.title)}")
        for note in [*[SYNTHETIC_NOTICE] * section.synthetic, *section.notes]:
            blocks.append(f"> {_escape_markdown(note)}")
        for table in section.tables:
            rows = [table.header, *table.rows]
            lines = [f"| {' | '.join(map(_escape_markdown, cells))} |" for cells in rows]
            alignments = "---|" * table.text_column_count + "--:|" * table.numeric_column_count
            lines.insert(1, f"|{alignments}")
            blocks += [f"### {table.title}", "\n".join(lines), _escape_markdown(table.caption)]
        for figure in section.figures:
            link = f"![{figure.title}]({figure.file_name})"
            blocks += [f"### {figure.title}", link, _escape_markdown(figure.caption)]
    return "\n\n".join([*blocks, RESEARCH_NOTICE]) + "\n"


def render_latex(sections: Sequence[StudySection], notes: Sequence[str]) -> str:
    r"""Return the tables as LaTeX source for `\input`.

    Args:
        sections: One per study.
        notes: Warnings that apply to the whole comparison. They become comments.
    """
    lines = [r"% Needs \usepackage{booktabs,graphicx,longtable}.", f"% {RESEARCH_NOTICE}"]
    lines += [f"% {collapse_whitespace(note)}" for note in notes]
    for section in sections:
        for index, table in enumerate(section.tables):
            sentences = [f"{table.title}: {section.title}."]
            sentences += [SYNTHETIC_NOTICE] * section.synthetic
            sentences += [table.caption, *(() if index else section.notes)]
            lines += ["", *_render_latex_table(table, _escape_latex(" ".join(sentences)))]
    return "\n".join(lines) + "\n"


def _escape_markdown(text: str) -> str:
    pattern = r"[\\`*_\[\]<>|&~$@]|:(?=//)|(?<=www)\.|#$"
    return re.sub(pattern, r"\\\g<0>", collapse_whitespace(text))


def _escape_latex(text: str) -> str:
    text = collapse_whitespace(text)
    return re.sub(r"-(?=-)|[^-]", lambda match: _LATEX_ESCAPES.get(match[0], match[0]), text)


def _break_latex_cell(cell: str) -> str:
    """Return `cell` with a line break at its first space, between a value and its interval."""
    value, _, interval = cell.partition(" ")
    tabular = rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{value}\\{interval}\end{{tabular}}"
    return tabular if interval else cell


def _render_latex_table(table: TextTable, caption: str) -> Iterator[str]:
    """Yield the lines of a float scaled to the line width, or of a `longtable` for many rows."""
    text_count = table.text_column_count
    columns = ["l"] * text_count + ["r"] * table.numeric_column_count
    cells = [[_escape_latex(cell) for cell in row] for row in [table.header, *table.rows]]
    if max(len(row[text_count - 1]) for row in table.rows) > _MAX_UNWRAPPED_LENGTH:
        columns[text_count - 1] = "p{18em}"
        for row in cells:
            row[text_count - 1] = rf"\raggedright {row[text_count - 1]}"
    if sum(" (" in cell for cell in cells[1][text_count:]) > _MAX_INTERVALS_PER_LINE:
        for row in cells:
            row[text_count:] = map(_break_latex_cell, row[text_count:])
    header, *rows = (" & ".join(row) + r" \\" for row in cells)
    if len(rows) > _MAX_FLOAT_ROW_COUNT:
        yield r"\begingroup\tiny\setlength{\tabcolsep}{2pt}"
        yield r"\setlength{\LTleft}{0pt plus 1fill minus 1fill}\setlength{\LTright}{\LTleft}"
        yield rf"\begin{{longtable}}{{{''.join(columns)}}}"
        yield rf"\caption{{{caption}}} \\"
        for end in (r"\endfirsthead", r"\endhead"):
            yield from (r"\toprule", header, rf"\midrule{end}")
        yield from (*rows, r"\bottomrule", r"\end{longtable}\endgroup")
    else:
        yield from (r"\begin{table*}\centering", rf"\caption{{{caption}}}\smallskip")
        yield r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"
        yield rf"\begin{{tabular}}{{{''.join(columns)}}}"
        yield from (r"\toprule", header, r"\midrule", *rows, r"\bottomrule")
        yield from (r"\end{tabular}}", r"\end{table*}")
