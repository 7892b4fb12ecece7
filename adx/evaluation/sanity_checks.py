"""Checks of attribution maps that need no ground truth: deletion, randomization and stability."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from adx.constraints import NonNegativeInt
from adx.methods.protocol import Context, Method
from adx.methods.weights import WEIGHTS_FILE, load_weights, save_weights
from adx.scans import Scans, Volume
from adx.storage.atomic import create_temporary_directory

AttributionMaps = NDArray[np.float32]
PROBES_FILE = "probes.safetensors"
DELETION_FRACTIONS = (0.01, 0.03, 0.1)
"""The fractions of the brain's voxels that the deletion test replaces."""
RANDOMIZATION_CORRELATION_THRESHOLD = 0.5
"""A map fails a randomization test if its correlation with the randomized model's reaches this."""
MAX_STORED_VOXEL_COUNT = 50_000
UNTRAINED_PREFIX = "untrained/"
"""Precedes the name of a metric for its value with the untrained network."""
_LEARNED_ARRAY_SUFFIXES = ("weight", "weights")
_NON_TISSUE_VOLUMES = ("mask", "guide", "lesion")


@runtime_checkable
class NetworkMethod(Method, Protocol):
    """A method with a network, whose `fit` honors `Context.skip_training`."""

    def shuffle_parameters(self, rng: np.random.Generator) -> None:
        """Permute the entries of each learned tensor in place."""


@dataclass(frozen=True, kw_only=True)
class SanityCheckConfig:
    """The `checks` group.

    Attributes:
        scans: The number of patient scans whose maps are checked per fold; 0 disables the checks
            and the untrained reference.
        labels: Whether to retrain every fold on permuted labels and compare the maps.
    """

    scans: NonNegativeInt
    labels: bool


def compute_deletion_faithfulness(
    method: Method, scans: Scans, maps: AttributionMaps, controls: Scans, rng: np.random.Generator
) -> dict[str, float]:
    """Measure the drop in disease probability when a map's top voxels get mean control values.

    Args:
        method: A fitted method.
        scans: The patient scans to modify.
        maps: The attribution maps of `scans`, shape (scans, D, H, W).
        controls: The control scans, whose voxel-wise mean supplies the replacement values.
        rng: Draws the shifts and breaks ties between voxels.

    Returns:
        `checks/deletion`, the mean drop over the scans and `DELETION_FRACTIONS`, and
        `checks/deletion_by_chance`, the same for randomly shifted maps.
    """
    means = {name: controls.mean(name) for name in scans.volumes if name not in _NON_TISSUE_VOLUMES}
    drops = []
    for index, values in enumerate(maps):
        shifted_map = np.roll(values, [rng.integers(size) for size in values.shape], (0, 1, 2))
        voxels = rng.permutation(_find_brain_voxels(scans, index))
        voxel_sets = [voxels[:0]]
        for attribution in (values, shifted_map):
            ranking = voxels[np.argsort(-attribution.flat[voxels], kind="stable")]
            counts = [round(fraction * len(ranking)) for fraction in DELETION_FRACTIONS]
            voxel_sets += [ranking[:count] for count in counts]
        variants = _replace_voxels(scans, index, voxel_sets, means)
        original, *modified = 1 - method.predict(variants).probabilities[:, 0]
        drops.append(original - np.reshape(modified, (2, -1)).mean(axis=1))
    drop, chance_drop = np.mean(drops, axis=0).tolist()
    return {"checks/deletion": drop, "checks/deletion_by_chance": chance_drop}


def load_with_shuffled_weights(
    directory: Path, unfitted: Method, rng: np.random.Generator
) -> Method | None:
    """Load a saved model with the entries of every learned array shuffled.

    In a network those are the parameters. Input statistics, batch norm statistics and metadata stay
    intact: shuffling them would destroy any map, including one that ignores the weights.

    Args:
        directory: Contains the files written by the method's `save`.
        unfitted: A method with the same settings. It is not modified.
        rng: Draws the permutations.

    Returns:
        None if the method is no `NetworkMethod`, and no saved array has a name that ends in
        `weight` or `weights`.
    """
    method = copy.deepcopy(unfitted)
    if isinstance(method, NetworkMethod):
        method.load(directory)
        method.shuffle_parameters(rng)
        return method
    arrays = load_weights(directory) if (directory / WEIGHTS_FILE).exists() else {}
    if not (keys := sorted(key for key in arrays if key.endswith(_LEARNED_ARRAY_SUFFIXES))):
        return None
    for key in keys:
        arrays[key] = rng.permutation(arrays[key].ravel()).reshape(arrays[key].shape)
    with create_temporary_directory() as temporary_directory:
        save_weights(temporary_directory, arrays)
        for path in directory.absolute().iterdir():
            if path.name != WEIGHTS_FILE:
                (temporary_directory / path.name).symlink_to(path)
        method.load(temporary_directory)
    return method


def fit_with_permuted_labels(
    unfitted: Method, train: Scans, validation: Scans, context: Context
) -> Method:
    """Return a copy of a method, fitted on randomly permuted labels.

    Args:
        unfitted: The method to copy. It is not modified.
        train: The training scans, with their true labels.
        validation: The validation scans, with their true labels.
        context: Passed to `fit`. Its seed determines the permutations.
    """
    rng, method = np.random.default_rng(context.seed), copy.deepcopy(unfitted)
    train = replace(train, labels=rng.permutation(train.labels))
    method.fit(train, replace(validation, labels=rng.permutation(validation.labels)), context)
    return method


def compute_attribution_maps(method: Method, scans: Scans) -> AttributionMaps:
    """Return the attribution maps, shape (scans, D, H, W).

    Args:
        method: A fitted method whose explanation has `evidence`.
        scans: The scans to explain. Their labels are hidden from `method`.
    """
    evidence = method.explain(scans.hide_labels()).evidence
    assert evidence
    return np.stack([evidence(index) for index in range(len(scans))]).astype(np.float32)


def sample_brain_voxels(maps: AttributionMaps, scans: Scans) -> AttributionMaps:
    """Return absolute map values at evenly spaced brain voxels, shape (scans, voxels).

    Args:
        maps: Shape (scans, D, H, W).
        scans: The brain mask of the first scan selects the voxels.
    """
    voxels = _find_brain_voxels(scans, 0)
    step = 1 + len(voxels) // MAX_STORED_VOXEL_COUNT
    return np.abs(maps.reshape(len(maps), -1)[:, voxels[::step]])


def compute_mean_correlation(first: AttributionMaps, second: AttributionMaps) -> float:
    """Return the mean Pearson correlation of corresponding rows, with 0 for a constant row.

    Args:
        first: Shape (scans, voxels).
        second: Shape (scans, voxels).
    """
    first = first - first.mean(axis=1, keepdims=True, dtype=float)
    second = second - second.mean(axis=1, keepdims=True, dtype=float)
    norms = np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1)
    return float(np.mean((first * second).sum(axis=1) / np.where(norms > 0, norms, 1)))


def compute_fold_stability(directories: Sequence[Path]) -> dict[str, float]:
    """Return the mean correlation between two folds' maps of the same scans, and its deviation.

    The result is empty unless at least two of the fold `directories` contain `PROBES_FILE`.
    """
    directories = [directory for directory in directories if (directory / PROBES_FILE).exists()]
    maps = [load_weights(directory, PROBES_FILE)["maps"] for directory in directories]
    if not (pairs := [compute_mean_correlation(*pair) for pair in combinations(maps, 2)]):
        return {}
    return {"checks/stability": float(np.mean(pairs)), "checks/stability_std": float(np.std(pairs))}


def _find_brain_voxels(scans: Scans, index: int) -> NDArray[np.intp]:
    """Return the flat indices of the voxels in the brain mask of scan `index`."""
    return np.flatnonzero(scans.read("mask", index) > 0.5)


def _replace_voxels(
    scans: Scans,
    index: int,
    voxel_sets: Sequence[NDArray[np.intp]],
    replacements: Mapping[Volume, NDArray[np.float32]],
) -> Scans:
    """Return one copy of scan `index` per set of flat indices, with those voxels replaced."""
    volumes = {}
    for name in scans.volumes:
        volumes[name] = np.repeat(scans.read(name, index)[None], len(voxel_sets), axis=0)
        if name in replacements:
            for volume, voxels in zip(volumes[name], voxel_sets, strict=True):
                volume.flat[voxels] = replacements[name].flat[voxels]
    copies = scans[np.full(len(voxel_sets), index)].hide_labels()
    return replace(copies, volumes=volumes, rows=np.arange(len(voxel_sets)), regions=None)
