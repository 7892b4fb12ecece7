"""The recipe and the variants that every output shows beside a model's name.

A variant departs from a paper's mechanism by more than sizes, schedules and input normalization.
It is derived from the upgraded configuration, so the runs of earlier releases are labeled too.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from adx.runs.search_metadata import apply_fold_settings, get_fold_settings

_COMPONENT_PREFIX = "adx.components."
_NETWORKS = ("PimpNet", "Graz", "Jal", "BlackBox")


@dataclass(frozen=True)
class Variant:
    """One row of `VARIANTS`.

    Attributes:
        name: The text in every output.
        components: The model classes that it applies to, as keys of `adx.components.IMPORT_PATHS`.
        key: The dotted config key that selects it. The value of a missing key is None.
        is_selected: Maps the value of `key` to whether the run has the variant.
        exceptions: Pairs of dotted key and glob pattern. A matching value cancels the variant.
    """

    name: str
    components: tuple[str, ...]
    key: str
    is_selected: Callable[[Any], bool] = bool
    exceptions: tuple[tuple[str, str], ...] = ()


def _is_zero(value: object) -> bool:
    return value == 0


_WITHOUT_DEVIATION = (("model.input", "image"), ("model.deviation", "False"))
_PIPNET, _CNN = (("model.name", "pipnet*"),), (("model.name", "cnn*"),)
VARIANTS = (
    Variant("class contrast", _NETWORKS, "model.focus", exceptions=_WITHOUT_DEVIATION),
    Variant("age gate", ("PimpNet",), "model.head", lambda head: head == "gated"),
    Variant("age pretraining", ("PimpNet",), "model.schedule.pretrain_ages"),
    Variant("prototype cap", ("PimpNet",), "model.schedule.per_class"),
    Variant("no alignment loss", ("PimpNet",), "model.schedule.alignment_loss_weight", _is_zero),
    Variant("no tanh loss", ("PimpNet",), "model.schedule.tanh_loss_weight", _is_zero),
    Variant("no age prototypes", ("PimpNet",), "model.age_prototypes", _is_zero, _PIPNET),
    Variant("background swap", ("Graz",), "model.swap_outside"),
    Variant("gray matter input", ("Graz",), "model.gray_matter", exceptions=_WITHOUT_DEVIATION),
    Variant("binarized input", ("Graz",), "model.binarise", lambda value: value is not None),
    Variant("no guidance", ("Graz",), "model.guidance", _is_zero, _CNN),
    Variant("custom guide", ("Graz",), "guide.regions"),
    Variant("custom guide", ("Graz",), "guide.file"),
    Variant("no penalty", ("Jal",), "model.penalty", _is_zero),
)


@dataclass(frozen=True)
class ModelLabel:
    """A model's name with its recipe and variants.

    Attributes:
        name: The value of `model.name`.
        recipe: The value of `trainer.name`; empty for a model that ignores the trainer.
        variants: Names from `VARIANTS`, in its order.
        is_searched: Whether a search selected each fold's settings.
    """

    name: str
    recipe: str = ""
    variants: tuple[str, ...] = ()
    is_searched: bool = False

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> "ModelLabel":
        """Derive the label from a composed configuration, or from `read_run_metadata`."""
        get_value = partial(_get_value, config)
        fold_configs = [apply_fold_settings(config, index) for index in get_fold_settings(config)]
        component = get_component_name(config["model"])
        names = [
            variant.name
            for variant in VARIANTS
            for item in fold_configs or [dict(config)]
            if component in variant.components
            and variant.is_selected(_get_value(item, variant.key))
            if not any(
                fnmatchcase(str(_get_value(item, key)), pattern)
                for key, pattern in variant.exceptions
            )
        ]
        # ZNN's recipes differ in the stacking of its layers, and NEWFM has no layers.
        has_recipe = component in _NETWORKS or (component == "Znn" and get_value("model.layers"))
        recipe = str(get_value("trainer.name")) if has_recipe else ""
        return cls(
            str(get_value("model.name")), recipe, tuple(dict.fromkeys(names)), bool(fold_configs)
        )

    def __str__(self) -> str:
        """Return text such as `svm` or `pimpnet (tuned recipe, age gate)`."""
        details = [f"{self.recipe} recipe"] * bool(self.recipe) + [*self.variants]
        details += ["searched per fold"] * self.is_searched
        return f"{self.name} ({', '.join(details)})" if details else self.name

    def to_tags(self) -> dict[str, str]:
        """Return `recipe` and `variant` for MLflow tags and CSV columns; `none` if absent."""
        return {"recipe": self.recipe or "none", "variant": ", ".join(self.variants) or "none"}


def get_component_name(node: Mapping[str, Any]) -> str:
    """Return a config node's key in `adx.components.IMPORT_PATHS`, or a user's import path."""
    return str(node.get("_target_")).removeprefix(_COMPONENT_PREFIX)


def has_input_layer(model: Mapping[str, Any]) -> bool:
    """Return whether the `model` group standardizes its input by statistics of the training set."""
    return {
        "BlackBox": True,
        "ClassContrast": True,
        "Graz": model.get("input") == "deviation",
        "Jal": bool(model.get("deviation")),
        "PimpNet": model.get("backbone") == "small",
    }.get(get_component_name(model), False)


def _get_value(node: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        node = node.get(key) if isinstance(node, Mapping) else None
    return node
