"""The metric tables and result warnings that `report.html` and the terminal show."""

from collections.abc import Mapping, Sequence

from adx.evaluation.baselines import REFERENCE_TITLES
from adx.evaluation.sanity_checks import RANDOMIZATION_CORRELATION_THRESHOLD, UNTRAINED_PREFIX
from adx.evaluation.summary import RunSummary
from adx.report.descriptions import load_descriptions

METRIC_COLUMNS = {
    "auc": "AUC",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "f1": "F1",
}
METRIC_TABLE_HEADER = ["", "Pooled AUC (95% CI)", *METRIC_COLUMNS.values()]
CALIBRATION_METRICS = (("brier", "Brier score", 3), ("calibration_slope", "Calibration slope", 2))
"""The name, title and number of decimals of each."""
UNDEFINED = "n/a"


def build_metric_rows(summary: RunSummary, model: str) -> list[list[str]]:
    """Return the test metrics of the model and the references, as in `METRIC_TABLE_HEADER`.

    Args:
        summary: Results of the run.
        model: Title of the model's row.
    """
    titles = {f"reference/{name}": REFERENCE_TITLES[name] for name in summary.references}
    return [
        [title, _format_interval(summary.metrics, f"{prefix}/auc_pooled")]
        + [_format_mean_and_std(summary.metrics, f"{prefix}/{name}") for name in METRIC_COLUMNS]
        for prefix, title in {"test": model, **titles}.items()
    ]


def build_calibration_rows(metrics: Mapping[str, float]) -> list[list[str]]:
    """Return the title, test value and validation value of each of `CALIBRATION_METRICS`."""
    roles = ("test", "validation")
    return [
        [title, *(_format_mean_and_std(metrics, f"{role}/{name}", digits=digits) for role in roles)]
        for name, title, digits in CALIBRATION_METRICS
    ]


def build_described_rows(metrics: Mapping[str, float], table_name: str) -> list[list[str]]:
    """Return the title and value of those metrics that the run has.

    Args:
        metrics: Means and standard deviations over the folds.
        table_name: A key of `metric_tables` in `descriptions.yaml`.
    """
    return [
        [title, _format_mean_and_std(metrics, name)]
        for name, (title,) in load_descriptions()["metric_tables"][table_name].items()
        if name in metrics
    ]


def build_explanation_rows(metrics: Mapping[str, float]) -> list[list[str]]:
    """Return the title, value, untrained value (or "") and definition of each metric."""
    return [
        [
            title,
            _format_mean_and_std(metrics, name),
            _format_mean_and_std(metrics, UNTRAINED_PREFIX + name, default=""),
            definition,
        ]
        for name, (title, definition) in load_descriptions()["metric_tables"]["explanation"].items()
        if name in metrics
    ]


def format_edit_notice(disabled_ids: Sequence[str]) -> list[str]:
    """Return a list with the notice about the prototypes `disabled_ids`; empty for none."""
    notice = (
        f"Edited after training: the prototypes {', '.join(disabled_ids)} (fold:index) are "
        "switched off. If test scans informed their selection, these scores are optimistic."
    )
    return [notice] if disabled_ids else []


def list_result_warnings(summary: RunSummary, model: str) -> list[str]:
    """Return the warnings that qualify the metric table.

    Args:
        summary: Results of the run.
        model: Name of the model.
    """
    metrics, fold_count = summary.metrics, len(summary.folds)
    confounds = [name for name in summary.confounds if name != model]
    warnings = [_describe_confound(metrics, name, model) for name in confounds]
    if fold_count < summary.planned_fold_count:
        warnings.append(f"Only {fold_count} of {summary.planned_fold_count} folds have run.")
    if count := sum("test/balanced_accuracy" not in fold.read_metrics() for fold in summary.folds):
        warnings.append(
            f"{count} of {fold_count} test folds lack a class, and are omitted from the means "
            "that require it. The pooled AUC includes all subjects."
        )
    for name, text in load_descriptions()["fold_conditions"].items():
        if count := round((1 - metrics.get(name, 1)) * fold_count):
            warnings.append(f"In {count} of {fold_count} folds {text}")
    for target, test_name in (("weights", "model parameter"), ("labels", "data")):
        correlation = metrics.get(f"checks/like_random_{target}", 0)
        if correlation >= RANDOMIZATION_CORRELATION_THRESHOLD:
            warnings.append(
                f"The maps fail the {test_name} randomization test: with random {target} their "
                f"correlation is {correlation:.2f}. They reflect the input more than the model."
            )
    if (coverage := metrics["test/coverage"]) < 1:
        warnings.append(
            f"The model abstained on {1 - coverage:.1%} of the test scans. They count as errors, "
            "and by their probabilities in the AUC."
        )
    return warnings


def _format_mean_and_std(
    metrics: Mapping[str, float], name: str, default: str = UNDEFINED, digits: int = 2
) -> str:
    if name not in metrics:
        return default
    precision = digits if abs(metrics[name]) < 100 else 0
    mean, std = f"{metrics[name]:.{precision}f}", metrics[f"{name}_std"]
    return f"{mean} ± {std:.{precision}f}" if std else mean


def _format_interval(metrics: Mapping[str, float], name: str) -> str:
    if name not in metrics:
        return UNDEFINED
    return f"{metrics[name]:.3f} ({metrics[f'{name}_low']:.2f}-{metrics[f'{name}_high']:.2f})"


def _describe_confound(metrics: Mapping[str, float], reference: str, model: str) -> str:
    title = REFERENCE_TITLES[reference].capitalize()
    text = f"{title} predicts the label about as well as {model}, or better."
    if metrics["test/auc_pooled_low"] <= 0.5:
        return f"{text} The model is not significantly better than chance."
    return f"{text} The model may have learned {reference.replace('_', ' ')} and not disease."
