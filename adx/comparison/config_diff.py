"""Flattening of run configurations, and selection of the settings that distinguish them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from adx.runs.metadata import SEARCH_KEY, extract_config

FlatConfig = Mapping[str, object]

_IGNORED_KEYS = {
    *("outputs", "fresh", "figures", "tracking", "checks", "trainer.device"),
    *("seed", "cv.seed", "cv.only"),
}
_VERSION_KEY = "adx"
_SWEEPER_KEY = "hydra/sweeper.name"
_CHOICE_KEYS_BY_GROUP = {
    **dict.fromkeys(("model", "trainer"), ("model.name", "trainer.name")),
    "hydra": (_SWEEPER_KEY,),
    **{group: (f"{group}.name",) for group in ("preprocess", "data", "task", "control")},
}
"""The choices that determine the default settings of each config group."""


def flatten_run_config(metadata: Mapping[str, Any]) -> dict[str, object]:
    """Return a run's settings by dotted key. Runs with equal settings are replicates."""
    version = metadata["versions"]["adx"]
    settings = dict(_flatten_node(extract_config(metadata), "")) | {_VERSION_KEY: version}
    if search := metadata.get(SEARCH_KEY):  # The selected values are results, not settings.
        settings |= search["space"] | dict(_flatten_node(search["sweeper"], "hydra.sweeper."))
        settings[_SWEEPER_KEY] = "optuna"
    return settings


def _flatten_node(node: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, object]]:
    for name, value in node.items():
        if (key := f"{prefix}{name}") in _IGNORED_KEYS:
            continue
        if isinstance(value, Mapping):
            yield from _flatten_node(value, f"{key}.")
        else:
            yield key, format_override_value(value) if isinstance(value, list) else value


def format_override_value(value: object) -> str:
    """Return `value` in the syntax of a command-line override."""
    if value is None or isinstance(value, bool):
        return {None: "null", True: "true", False: "false"}[value]
    if isinstance(value, list):
        return f"[{','.join(map(format_override_value, value))}]"
    return str(value)


def format_overrides(settings: FlatConfig) -> list[str]:
    """Return `settings` as `key=value` overrides."""
    pairs = settings.items()
    return [f"{key.removesuffix('.name')}={format_override_value(value)}" for key, value in pairs]


def list_setting_keys(configs: Sequence[FlatConfig]) -> list[str]:
    """Return the keys of all `configs`: group choices first, then by increasing depth."""
    keys = {key for config in configs for key in config}
    return sorted(keys, key=lambda key: (not key.endswith(".name"), key.count("."), key))


def find_distinguishing_settings(configs: Sequence[FlatConfig]) -> list[dict[str, object]]:
    """Return for every configuration the settings that distinguish it from the others.

    A setting that is implied by the choice of a model, trainer, preprocessing, data or task is
    included only if it varies among configurations with the same choices. `model.name` is omitted.
    """
    settings: list[dict[str, object]] = [{} for _ in configs]
    for key in list_setting_keys(configs):
        group, _, name = key.partition(".")
        choice_keys = () if name == "name" else _CHOICE_KEYS_BY_GROUP.get(group, ())
        indices_by_choice = defaultdict(list)
        for index, config in enumerate(configs):
            indices_by_choice[tuple(map(config.get, choice_keys))].append(index)
        for indices in indices_by_choice.values():
            if key != "model.name" and _is_varying(key, [configs[index] for index in indices]):
                for index in indices:
                    if key in configs[index]:
                        settings[index][key] = configs[index][key]
    return settings


def find_implied_settings(
    configs: Sequence[FlatConfig], label_settings: Sequence[FlatConfig]
) -> list[str]:
    """Return the keys whose values differ, but that some configuration's label does not show.

    Args:
        configs: The results of `flatten_run_config`.
        label_settings: The corresponding results of `find_distinguishing_settings`.
    """
    pairs = list(zip(configs, label_settings, strict=True))
    return [
        key
        for key in list_setting_keys(configs)
        if key != "model.name" and not key.endswith("._target_")
        if len({config[key] for config in configs if key in config}) > 1
        if any(key in config and key not in settings for config, settings in pairs)
    ]


def _is_varying(key: str, configs: Sequence[FlatConfig]) -> bool:
    """Return whether `key` varies. Its absence counts only within one version of adx."""
    configs_with_key = [config for config in configs if key in config]
    versions = {config.get(_VERSION_KEY) for config in configs_with_key}
    is_absent = any(config.get(_VERSION_KEY) in versions for config in configs if key not in config)
    return is_absent or len({config[key] for config in configs_with_key}) > 1
