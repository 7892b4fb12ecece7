"""The compactness and learned-age tables of De Santi et al. 2024."""

from adx.comparison.fold_scores import FoldMetrics, build_mean_rows
from adx.comparison.renaming import format_figure_label
from adx.comparison.results import ComparisonResult
from adx.comparison.tables import TextTable

_COMPACTNESS_COLUMNS = {
    "prototypes/global_size": ("Global size", 1),
    "prototypes/local_size": ("Local size", 1),
    "prototypes/sparsity": ("Sparsity", 3),
    "prototypes/localization_consistency": ("LC", 3),
    "untrained/prototypes/localization_consistency": ("LC, untrained", 3),
    "prototypes/entropy": ("Entropy", 3),
    "untrained/prototypes/entropy": ("Entropy, untrained", 3),
}
"""The title and the number of decimals, by metric name."""


def build_compactness_table(result: ComparisonResult, metrics: FoldMetrics) -> TextTable:
    """Return the size and quality of the prototypes, for the rows of `metrics` that have any."""
    metrics = {row: table for row, table in metrics.items() if "prototypes/global_size" in table}
    names = [name for name in _COMPACTNESS_COLUMNS if name not in result.omitted_metrics]
    recorded = {name for table in metrics.values() for name in table}
    names = [name for name in names if name in recorded or name.startswith("prototypes/")]
    decimals = {name: _COMPACTNESS_COLUMNS[name][1] for name in names}
    return TextTable(
        "Prototype compactness",
        "Mean ± standard deviation over folds. Global size counts the prototypes that a model "
        "uses, and local size those with points in one scan. Sparsity is the fraction of zero "
        "weights. LC, the localization consistency, is a prototype's mean displacement across "
        "scans in box diagonals. Entropy is that of the atlas labels in a box, in bits.",
        ["Configuration", "Folds", *(_COMPACTNESS_COLUMNS[name][0] for name in names)],
        build_mean_rows(result.study, metrics, decimals),
        text_column_count=1,
    )


def build_learned_age_table(result: ComparisonResult, metrics: FoldMetrics) -> TextTable:
    """Return the age prototypes of every fold, for the rows of `metrics` that have any."""
    rows = []
    for row, table in metrics.items():
        ages = table.filter(regex=r"^prototypes/age_\d+$")
        run_numbers = table.run.factorize()[0] + 1
        for run_number, fold, values in zip(run_numbers, table.fold, ages.to_numpy(), strict=True):
            if len(values):
                cells = [format_figure_label(row, result.study), str(run_number), str(fold)]
                rows.append(cells + [f"{age:.2f}" for age in sorted(values)])
    width = max(map(len, rows), default=0)
    return TextTable(
        "Learned age prototypes",
        "In years, ascending within each fold.",
        ["Configuration", "Run", "Fold", *(f"Age {rank}" for rank in range(1, width - 2))],
        [cells + [""] * (width - len(cells)) for cells in rows],
        text_column_count=1,
    )
