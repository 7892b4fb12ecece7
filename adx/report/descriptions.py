"""Access to `descriptions.yaml`, which describes the configurable classes and the metrics."""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml


@cache
def load_descriptions() -> Mapping[str, Any]:
    """Return the parsed file."""
    return yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())


def get_description(node: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return the entry for a config node's `_target_`, or the default entry for a user's class."""
    descriptions = load_descriptions()
    return descriptions["classes"].get(node.get("_target_"), descriptions["default_class"])


def is_baseline(model: Mapping[str, Any]) -> bool:
    """Return whether a comparison tests the other models against the config node `model`."""
    return get_description(model).get("baseline", False)


def is_synthetic(data: Mapping[str, Any]) -> bool:
    """Return whether the config node `data` yields synthetic scans."""
    return get_description(data).get("synthetic", False)
