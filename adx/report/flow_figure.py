"""The print version of the participant flow diagram."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from adx.report.figure_style import GRAY, SINGLE_COLUMN, use_figure_style

_LINE_HEIGHT = 0.125
"""In inches."""
_BOX_MARGIN = 1.6
"""The height that a box takes in addition to its text, in lines."""


@use_figure_style
def plot_participant_flow(stages: Sequence[Mapping[str, Any]]) -> tuple[Figure, pd.DataFrame]:
    """Return the diagram and its counts, given the `stages` that `flow.html` receives."""
    blocks, records = [], []  # A block is a stage or its exclusions, as lines of text.
    for stage in stages:
        class_counts = ", ".join(f"{count} {name}" for name, count in stage["class_counts"].items())
        text = _format_counts(stage["scan_count"], stage["subject_count"])
        text += f" ({class_counts})" * bool(class_counts)
        if count := stage["missing_image_count"]:
            text += f"; {count} more without an image"
        blocks.append([stage["title"], *textwrap.wrap(text, 52)])
        counts = {"scans": stage["scan_count"], "subjects": stage["subject_count"]}
        by_class = {f"subjects_{name}": count for name, count in stage["class_counts"].items()}
        records.append({"stage": stage["title"], "excluded": "", **counts, **by_class})
        blocks.append([])
        for row in stage["exclusions"]:
            counts = {"scans": row["scan_count"], "subjects": row["subject_count"]}
            text = f"Excluded {_format_counts(*counts.values())}: {row['reason']}"
            blocks[-1] += textwrap.wrap(text, 46, subsequent_indent="   ")
            records.append({"stage": stage["title"], "excluded": row["reason"], **counts})

    heights = [len(lines) + _BOX_MARGIN for lines in blocks[:-1]]
    figure = Figure(figsize=(SINGLE_COLUMN, (sum(heights) + 1) * _LINE_HEIGHT))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(0, 1), ylim=(sum(heights) + 1, 0))
    axes.set_axis_off()
    top = 0.0
    for index, (lines, height) in enumerate(zip(blocks, heights, strict=False)):
        is_stage = index % 2 == 0
        label = axes.text(0.04 if is_stage else 0.17, top + height / 2, "\n".join(lines))
        label.set(va="center", parse_math=False)
        if is_stage:
            label.set_bbox({"boxstyle": "square,pad=0.5", "fc": "0.95", "ec": GRAY, "lw": 0.6})
        else:
            arrow = {"arrowstyle": "-|>", "color": GRAY, "lw": 0.8, "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", (0.12, top + height + 0.4), (0.12, top - 0.4), arrowprops=arrow)
        top += height
    return figure, pd.DataFrame(records).convert_dtypes()


def _format_counts(scan_count: int, subject_count: int) -> str:
    scans, subjects = "s" * int(scan_count != 1), "s" * int(subject_count != 1)
    return f"{scan_count} scan{scans} of {subject_count} subject{subjects}"
