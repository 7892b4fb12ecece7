"""Generate noise volumes with a class-dependent lesion, for benchmarks and tests."""

import numpy as np

from adx.scans import Scans, Series, Volume


def generate_scans(
    scan_count: int,
    shape: tuple[int, ...],
    *,
    spacing: float = 2.0,
    class_count: int = 2,
    seed: int = 0,
) -> Scans:
    """Return scans with cyclic labels and a central cuboid whose intensity falls with the label.

    The Jacobian determinants in the cuboid fall too. Guide and mask are a larger cuboid around it.

    Args:
        scan_count: The number of scans, one per subject.
        shape: The voxel grid, (D, H, W).
        spacing: The voxel size in mm.
        class_count: The number of classes.
        seed: The seed of the noise and the ages.
    """
    rng = np.random.default_rng(seed)
    labels = np.arange(scan_count) % class_count
    lesion = tuple(slice(size // 3, size // 3 + max(size // 3, 1)) for size in shape)
    volumes = np.empty((scan_count, *shape), np.float16)
    for volume, label in zip(volumes, labels, strict=True):
        volume[:] = 0.4 + 0.5 * rng.random(shape, np.float32)
        volume[lesion] *= 1 - 0.8 * label / (class_count - 1)
    guide = np.zeros(shape, np.float16)
    guide[tuple(slice(size // 5, size - size // 5) for size in shape)] = 1
    images: dict[Volume, np.ndarray] = dict.fromkeys(
        ("image", "grey", "white", "csf", "ct"), volumes
    )
    images["jacobian"] = images["ct_jacobian"] = volumes + np.float16(0.35)  # Near 1 elsewhere.
    masks = np.broadcast_to(guide, volumes.shape)
    return Scans(
        volumes={**images, "guide": masks, "mask": masks},
        rows=np.arange(scan_count),
        subjects=np.arange(scan_count).astype(str),
        labels=labels,
        ages=rng.uniform(60, 90, scan_count),
        classes=tuple(f"class{label}" for label in range(class_count)),
        affine=np.diag([spacing, spacing, spacing, 1.0]),
        series=_generate_series(labels / (class_count - 1), rng),
    )


def _generate_series(severities: np.ndarray, rng: np.random.Generator) -> Series:
    """Return noise in 24 regions, plus a sine wave scaled by `severities` in the first six."""
    values = rng.normal(size=(len(severities), 128, 24))
    values[..., :6] += 3 * np.outer(severities, np.sin(np.arange(128) / 5))[..., None]
    values = (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)
    return Series(values, tuple(f"region{index}" for index in range(24)), np.full(len(values), 3.0))
