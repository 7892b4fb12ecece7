"""Serialization of a fitted state: a tree of dataclasses and tuples with arrays as leaves.

A dataclass field is stored under its name, or under `field(metadata={"key": ...})` if given.
An explicit key lets a field be renamed while existing runs remain readable.
"""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

from adx.methods.weights import load_weights, save_weights

_ROOT_KEY = "state"


def get_stored_keys(record: Any) -> dict[str, str]:
    """Return the stored key of every field of a dataclass or its instance, by field name."""
    return {field.name: field.metadata.get("key", field.name) for field in fields(record)}


def save_state(directory: Path, state: object) -> None:
    """Write a fitted state as the weights of a fold.

    Args:
        directory: Output directory of the fold.
        state: Nested dataclasses and tuples of arrays, numbers, lists of strings and None.
    """
    save_weights(directory, _flatten_state(state, _ROOT_KEY))


def load_state[State](directory: Path, state_type: type[State]) -> State:
    """Read a state written by `save_state`.

    Args:
        directory: Directory of the fold.
        state_type: Dataclass to build. Only its annotations determine the types that are built.
    """
    return _unflatten_state(state_type, load_weights(directory), _ROOT_KEY)


def _flatten_state(state: object, key: str) -> dict[str, NDArray]:
    """Return the leaves of `state` by dotted key, prefixed by `key`. A list is encoded as JSON."""
    if is_dataclass(state):
        children = {stored: getattr(state, name) for name, stored in get_stored_keys(state).items()}
    elif isinstance(state, tuple):
        children = {str(index): child for index, child in enumerate(state)}
    elif isinstance(state, list):
        return {key: np.frombuffer(json.dumps(state).encode(), np.uint8)}
    else:
        return {} if state is None else {key: np.asarray(state)}
    arrays: dict[str, NDArray] = {}
    for child_key, child in children.items():
        arrays |= _flatten_state(child, f"{key}.{child_key}")
    return arrays


def _unflatten_state(annotation: Any, arrays: Mapping[str, NDArray], key: str) -> Any:
    """Build the value of type `annotation` that `_flatten_state` stored under `key`."""
    prefix = f"{key}."
    children = {name[len(prefix) :].split(".")[0] for name in arrays if name.startswith(prefix)}
    arguments = get_args(annotation)
    if type(None) in arguments:
        return _unflatten_state(arguments[0], arrays, key) if children or key in arrays else None
    if isinstance(annotation, type) and is_dataclass(annotation):
        hints = get_type_hints(annotation)
        values = {
            name: _unflatten_state(hints[name], arrays, prefix + child_key)
            for name, child_key in get_stored_keys(annotation).items()
        }
        return annotation(**values)
    if get_origin(annotation) is tuple:
        keys = (f"{prefix}{index}" for index in range(len(children)))
        return tuple(_unflatten_state(arguments[0], arrays, child_key) for child_key in keys)
    if get_origin(annotation) is list:
        return json.loads(arrays[key].tobytes())
    return annotation(arrays[key]) if annotation in (int, float) else arrays[key]
