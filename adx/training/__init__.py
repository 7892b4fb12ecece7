"""The torch training loop that all networks share.

The exported names are imported on first use, so that `adx.training.config` does not import torch.
"""

from importlib import import_module
from typing import Any

_MODULE_NAMES = {
    "Batch": "loader",
    "BatchLoader": "loader",
    "ParameterGroup": "optimizer",
    "Stage": "loop",
    "make_lr_schedule": "loop",
    "run_stages": "stages",
    "select_hardware": "device",
}
__all__ = list(_MODULE_NAMES)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_NAMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_NAMES[name]}"), name)
