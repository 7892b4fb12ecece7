"""The methods section, rendered from a run's config and the templates in `descriptions.yaml`."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from jinja2 import Environment
from markupsafe import Markup

from adx.cohort.schema import select_included_scans
from adx.methods.bundle import BUNDLE_FILE
from adx.methods.prototype_gallery import Gallery
from adx.preprocess.fmri.job import SERIES_TABLE_FILE
from adx.report.demographics import build_demographics_table
from adx.report.descriptions import get_description, is_baseline, load_descriptions
from adx.report.html import render_template
from adx.report.sections.base import ReportContext
from adx.runs.metadata import read_run_metadata
from adx.runs.variants import ModelLabel, get_component_name, has_input_layer
from adx.tabular.matrix import is_table

_ENVIRONMENT = Environment(finalize=lambda value: f"{value:g}" if type(value) is float else value)


def render_methods_section(context: ReportContext) -> Markup:
    """Return methods paragraphs for use in a paper, and their references."""
    cohort, fold_count = context.cohort, len(context.summary.folds)
    scans = select_included_scans(cohort.table)
    galleries = filter(None, map(Gallery.from_arrays, context.explanation_arrays.values()))
    run_variables = {
        "listed_count": int((cohort.table.path != "").sum()),
        "scan_count": len(scans),
        "subject_count": scans.subject.nunique(),
        "demographics": build_demographics_table(cohort.table, cohort.classes),
        "labeling_rule": cohort.labeling_rule,
        "mask_count": int((scans["mask"] != "").sum()),
        "ct_count": int((scans.ct != "").sum()),
        "is_fmri": bool(scans.prepared.str.endswith(SERIES_TABLE_FILE).any()),
        "table_count": int(scans.path.map(is_table).sum()),
        "finished_fold_count": fold_count,
        "fold_count": context.summary.planned_fold_count,
        "weight_sources": sorted({gallery.initial_weights["source"] for gallery in galleries}),
        "is_calibrated": len(context.find_fold_files(BUNDLE_FILE)) == fold_count,
        "has_atlas": context.atlas is not None,
    }
    paragraphs, references = build_methods_text(read_run_metadata(context.directory), run_variables)
    return render_template("methods.html", paragraphs=paragraphs, references=references)


def build_methods_text(
    config: Mapping[str, Any], run_variables: Mapping[str, Any]
) -> tuple[list[str], list[str]]:
    """Return the paragraphs and the references, as plain text.

    Args:
        config: Contents of the run's `config.yaml`.
        run_variables: Template variables that `config` does not determine, such as scan counts.
    """
    cited_keys: set[str] = set()

    def cite_works(*keys: str) -> str:
        cited_keys.update(keys)
        return f"({'; '.join(keys)})"

    def render_text(template: str, node: Mapping[str, Any]) -> str:
        return " ".join(_ENVIRONMENT.from_string(template).render(variables, node=node).split())

    def describe_node(node: Mapping[str, Any] | None) -> str:
        return render_text(get_description(node)["text"], node) if node else ""

    variables = dict(config, **run_variables, cite_works=cite_works, describe_node=describe_node)
    variables["label"], variables["is_baseline"] = ModelLabel.from_config(config), is_baseline
    variables["component"] = get_component_name(config["model"])
    variables["has_input_layer"] = has_input_layer(config["model"])
    steps = [
        step
        for step in load_descriptions()["label_steps"].values()
        if _ENVIRONMENT.compile_expression(step["when"])(variables)
    ]
    step_template = " ".join(step["text"] for step in steps)
    conditions = " ".join(step["when"] for step in steps)
    variables["input_reads_labels"] = any(step.get("changes_input") for step in steps)
    variables["describe_label_steps"] = lambda: render_text(step_template, {})
    variables["list_undescribed_keys"] = lambda node: list(
        _generate_undescribed_keys(node, step_template + conditions)
    )
    paragraphs = [render_text(template, {}) for template in load_descriptions()["paragraphs"]]
    return paragraphs, [load_descriptions()["references"][key] for key in sorted(cited_keys)]


def _generate_undescribed_keys(node: Mapping[str, Any], template: str = "") -> Iterator[str]:
    """Yield `key=value` for the keys that neither `template` nor the node's template reads."""
    template += load_descriptions()["classes"].get(node.get("_target_"), {}).get("text", "")
    for key, value in node.items():
        if isinstance(value, Mapping):
            yield from (f"{key}.{entry}" for entry in _generate_undescribed_keys(value, template))
        elif key not in ("_target_", "name") and not _reads_key(template, key):
            yield f"{key}={json.dumps(value, ensure_ascii=False)}"


def _reads_key(template: str, key: str) -> bool:
    return bool(re.search(rf'\.(get\(")?{re.escape(key)}\b', template))
