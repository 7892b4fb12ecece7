"""The `search` entry in the metadata of a run whose folds have individually searched settings.

It holds `space`, the sweep expression by dotted key; `sweeper`, the search's settings; and
`folds`, each fold's values by dotted key. The run's configuration has the recommended values.
"""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from adx.errors import InputError
from adx.runs.metadata import SEARCH_KEY, extract_config


def get_fold_settings(metadata: Mapping[str, Any]) -> dict[int, Mapping[str, Any]]:
    """Return each fold's values by dotted key, by fold index; empty for a run without a search."""
    with _translate_malformed_entry():
        folds = metadata.get(SEARCH_KEY, {}).get("folds", {})
        return {int(index): dict(settings) for index, settings in folds.items()}


def apply_fold_settings(metadata: Mapping[str, Any], fold_index: int) -> dict[str, Any]:
    """Return a copy of the configuration in `metadata`, with the values of fold `fold_index`."""
    config = copy.deepcopy(extract_config(metadata))
    with _translate_malformed_entry():
        for key, value in get_fold_settings(metadata).get(fold_index, {}).items():
            node, (*parents, name) = config, key.split(".")
            for parent in parents:
                node = node[parent]
            node[name] = value
    return config


@contextmanager
def _translate_malformed_entry() -> Iterator[None]:
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError):
        raise InputError(
            "The search entry of config.yaml is malformed. Copy the run again."
        ) from None
