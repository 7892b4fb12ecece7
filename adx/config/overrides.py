"""Quote and compose command-line overrides, and convert Hydra's errors to InputError."""

import os
import re
from collections.abc import Sequence
from typing import Any, cast

from hydra import compose, initialize_config_dir
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf

from adx.config.instantiate import CONFIG_DIRECTORY, validate_keys
from adx.errors import InputError
from adx.storage.paths import expand_user

_PATH_PATTERN = re.compile(
    r"\+*(outputs|data\.labels|.*\.(columns\.\w+|path|root|file|dir|derivatives|image|mask|names))"
)
_NON_SWEEPABLE_PATTERN = re.compile(r"\+*(outputs|hydra\..*\.dir)")
_QUOTED_PATTERN = re.compile(r"(['\"]).*\1")
_CONTAINER_PATTERN = re.compile(r"\[.*\]|\{.*\}")


def quote_paths(arguments: Sequence[str]) -> list[str]:
    """Quote paths and other text, whose accents, commas and brackets Hydra would parse as syntax.

    In a sweep a comma separates the paths of inputs, unless the whole value exists.
    """
    is_sweep = any(argument in ("-m", "--multirun") for argument in arguments)

    def quote_argument(argument: str) -> str:
        key, _, value = argument.partition("=")
        if key.startswith("-") or not _needs_quoting(key, value):
            return argument
        exists = os.path.exists(expand_user(value))  # noqa: PTH110
        is_single = exists or not is_sweep or _NON_SWEEPABLE_PATTERN.fullmatch(key)
        value = value.replace("${", r"\${") if exists else value  # Escapes interpolation.
        texts = [
            str(expand_user(text)) if text.startswith("~") else text
            for text in ([value] if is_single else value.split(","))
        ]
        return f"{key}={','.join(QuotedString(text, Quote.single).with_quotes() for text in texts)}"

    return [quote_argument(argument) for argument in arguments]


def compose_config(overrides: Sequence[str]) -> dict[str, Any]:
    """Return the resolved configuration for `overrides`."""
    try:
        with initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
            config = compose("config", quote_paths(overrides))
    except HydraException as error:
        raise convert_hydra_error(error) from None
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))


def parse_override_values(overrides: Sequence[str]) -> dict[str, object]:
    """Return the value of each of `overrides`, by its dotted key."""
    try:
        parsed = OverridesParser.create().parse_overrides(quote_paths(overrides))
    except HydraException as error:
        raise convert_hydra_error(error) from None
    return {override.key_or_group: override.value() for override in parsed}


def convert_hydra_error(error: HydraException) -> InputError:
    """Return an InputError for a composition `error`, listing the valid choices."""
    if isinstance(error, OverrideParseException):
        return InputError(
            f"Cannot read {error.override}. Write settings as key=value, such as model=svm or "
            "trainer.epochs=10."
        )
    if isinstance(error, MissingConfigException) and error.options:
        group, _, choice = str(error.missing_cfg_file).rpartition("/")
        return InputError(f"There is no {group}={choice}. Choose from: {', '.join(error.options)}.")
    if isinstance(node := getattr(error.__cause__, "parent_node", None), DictConfig):
        parent, _, name = str(getattr(error.__cause__, "full_key", "")).rpartition(".")
        validate_keys([name], (str(key) for key in node if key != "hydra"), parent)
    if str(error).startswith("Ambiguous value"):
        return InputError(f"{str(error).splitlines()[0]}. To run each value in turn, add -m.")
    if str(error).endswith("INTERVAL_SWEEP"):
        return InputError("interval(...) needs a search. Add hydra/sweeper=optuna, or list values.")
    return InputError(str(error))


def _needs_quoting(key: str, value: str) -> bool:
    """Return whether `value` must be quoted: it is a path, or Hydra's grammar rejects it."""
    if value in ("", "null") or _QUOTED_PATTERN.fullmatch(value):
        return False
    if _PATH_PATTERN.fullmatch(key) or ("/" in value and not _CONTAINER_PATTERN.fullmatch(value)):
        return True
    if re.fullmatch(r"[\w.-]+", value, re.ASCII):
        return False
    try:
        OverridesParser.create().parse_overrides([f"{key}={value}"])
    except HydraException:
        return True
    return os.path.isfile(value)  # noqa: PTH113
