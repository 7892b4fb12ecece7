"""Storage of learned arrays in the safetensors format, whose loading executes no code."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from safetensors import safe_open
from safetensors.numpy import save

from adx.errors import check_format_version

WEIGHTS_FILE = "weights.safetensors"
WEIGHTS_FORMAT_VERSION = 1


def save_weights(
    directory: Path, arrays: Mapping[str, ArrayLike], file_name: str = WEIGHTS_FILE
) -> None:
    """Write named arrays, tagged with `WEIGHTS_FORMAT_VERSION`.

    Args:
        directory: An existing directory, usually that of a fold.
        arrays: Arrays of any shape, by name.
        file_name: The file name within `directory`.
    """
    contiguous = {name: np.asarray(array).copy(order="C") for name, array in arrays.items()}
    metadata = {"format_version": str(WEIGHTS_FORMAT_VERSION)}
    (directory / file_name).write_bytes(save(contiguous, metadata))


def load_weights(directory: Path, file_name: str = WEIGHTS_FILE) -> dict[str, NDArray[Any]]:
    """Read the arrays written by `save_weights`.

    Args:
        directory: The directory that contains the file.
        file_name: The file name within `directory`.

    Raises:
        InputError: If the file has a later format version.
    """
    with safe_open(directory / file_name, "np") as stored:
        version = int((stored.metadata() or {}).get("format_version", 1))
        check_format_version(directory / file_name, version, WEIGHTS_FORMAT_VERSION)
        return {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
