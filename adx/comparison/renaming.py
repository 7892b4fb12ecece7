"""User-defined names for the rows of a comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from adx.comparison.grouping import ConfigurationResult, Study
from adx.errors import InputError
from adx.runs.variants import ModelLabel


def rename_rows(studies: Sequence[Study], names: Mapping[str, str]) -> list[Study]:
    """Return `studies` with renamed rows. Ranks, scores and tests do not change.

    Args:
        studies: The studies of one comparison.
        names: New names by selector. A selector is a row number (`2`, or `1.2` for row 2 of study
            1), a row's full label, or a model name, in this order of precedence. If several rows
            of a study have that model, they keep the settings that distinguish them.

    Raises:
        InputError: If a name is blank or unusable in a legend, or if a selector matches no row.
    """
    names = {str(selector): " ".join(str(name).split()) for selector, name in names.items()}
    selectors = {
        row: [f"{study.number}.{number}", *[str(number)] * (len(studies) == 1), row.label]
        for study in studies
        for number, row in enumerate(study.configurations, start=1)
    }
    models = dict.fromkeys(row.model for row in selectors)
    for selector, name in names.items():
        if not name:
            raise InputError(f"The new name of {selector!r} is blank. Give a name.")
        if name.startswith("_"):
            raise InputError(f"Legends omit the name {name!r}. Remove its leading underscore.")
        if selector not in models and not any(selector in keys for keys in selectors.values()):
            number = "a row number" if len(studies) == 1 else "STUDY.ROW numbers such as 1.2"
            raise InputError(
                f"Cannot rename {selector!r}: it matches no row. Give {number}, a row's full "
                f"label, or one of the models {', '.join(models)}."
            )

    def rename_row(row: ConfigurationResult, study: Study) -> ConfigurationResult:
        if matches := [names[key] for key in selectors[row] if key in names]:
            return replace(row, label=matches[0], custom_name=matches[0])
        if row.model not in names:
            return row
        suffix = "" if _has_unique_model(row, study) else row.label.removeprefix(row.model)
        return replace(row, label=names[row.model] + suffix, custom_name=names[row.model])

    return [
        replace(study, configurations=[rename_row(row, study) for row in study.configurations])
        for study in studies
    ]


def format_figure_label(row: ConfigurationResult, study: Study) -> str:
    """Return the label of `row` in figures, without settings if its model identifies it.

    A renamed row has no number, so that the figure can be published without the results table.
    """
    if row.custom_name:
        return row.label
    is_unique = _has_unique_model(row, study)
    label = ModelLabel.from_config(row.runs[0].config) if is_unique else row.label
    return f"#{study.get_row_number(row)} {label}"


def _has_unique_model(row: ConfigurationResult, study: Study) -> bool:
    return sum(other.model == row.model for other in study.configurations) == 1
