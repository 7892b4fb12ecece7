"""Instantiate `_target_` nodes, validating each argument against its type annotation."""

import difflib
import inspect
from collections.abc import Iterable, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, get_type_hints

from adx.errors import InputError
from adx.storage.paths import expand_user

CONFIG_DIRECTORY = Path(str(resolve_name("adx.conf").__file__)).parent


def instantiate_node(node: Mapping[str, Any], key: str) -> Any:
    """Call the class that `_target_` names, after instantiating and validating its arguments.

    Args:
        node: `_target_` and the keyword arguments.
        key: The dotted key of `node`, for error messages.
    """
    values = dict(node)
    name = values.pop("_target_", None)
    try:
        target = resolve_name(str(name))
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"{key}._target_={name} cannot be imported ({error}). Name a class by its full path, "
            "and install its package or put its directory on PYTHONPATH."
        ) from None
    signature = inspect.signature(target).parameters.values()
    parameters = {p.name: p for p in signature if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in signature):
        validate_keys(values, parameters, key)
    for name, parameter in parameters.items():
        if name not in values and parameter.default is inspect.Parameter.empty:
            raise InputError(f"{key}.{name} has no value. Add +{key}.{name}=VALUE.")
    hints = get_type_hints(target.__init__, include_extras=True)
    arguments = {k: validate_value(v, hints.get(k, Any), f"{key}.{k}") for k, v in values.items()}
    return target(**arguments)


def validate_value(value: object, annotation: Any, key: str) -> Any:
    """Return a configuration value converted to its type.

    Args:
        value: Any `_target_` nodes within it are instantiated first.
        annotation: The expected type.
        key: The dotted key of `value`, for error messages.

    Raises:
        InputError: If `value` does not conform to `annotation`.
    """
    # Deferred, so that an unknown key is reported without the import time.
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    instance = _instantiate_tree(value, key)
    config = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
    try:
        # The tuple lets one adapter configuration serve classes and plain types alike.
        (result,) = TypeAdapter(tuple[annotation], config=config).validate_python((instance,))
    except ValidationError as error:
        members = vars(annotation) if getattr(annotation, "_is_protocol", False) else ()
        if missing := [name for name in members if name[0] != "_" and not hasattr(instance, name)]:
            raise InputError(f"The class of {key} lacks: {', '.join(missing)}.") from None
        reasons = dict.fromkeys(detail["msg"].replace("Input", "It") for detail in error.errors())
        raise InputError(f"{key}={value} is not valid. {'. '.join(reasons)}.") from None
    return expand_user(result) if isinstance(result, Path) else result


def validate_keys(keys: Iterable[str], valid_keys: Iterable[str], parent: str = "") -> None:
    """Raise InputError for an unknown key, listing the valid ones.

    Args:
        keys: The keys to check.
        valid_keys: The keys that exist.
        parent: The dotted key of their mapping; empty at the top level.
    """
    choices = sorted(name for name in valid_keys if name != "_target_")
    prefix = f"{parent}." if parent else ""
    for name in keys:
        if name not in choices:
            matches = difflib.get_close_matches(name, choices, n=1)
            hint = f" Did you mean {prefix}{matches[0]}?" if matches else ""
            raise InputError(
                f"There is no setting {prefix}{name}.{hint}\n"
                f"The settings{f' of {parent}' if parent else ''} are: {', '.join(choices)}."
            )


def _instantiate_tree(value: object, key: str) -> object:
    if isinstance(value, Mapping):
        if "_target_" in value:
            return instantiate_node(value, key)
        return {name: _instantiate_tree(item, f"{key}.{name}") for name, item in value.items()}
    if isinstance(value, list):
        return [_instantiate_tree(item, f"{key}.{index}") for index, item in enumerate(value)]
    return value
