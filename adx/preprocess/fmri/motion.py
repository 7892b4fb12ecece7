"""Slice timing correction and head motion correction within a run.

Realignment uses Gauss-Newton least squares (Friston et al. 1995), with the gradients computed
once, on the reference volume. A general-purpose registration of each volume is far slower.
"""

from collections.abc import Iterator

import numpy as np
from nibabel.affines import from_matvec
from scipy import ndimage
from scipy.spatial.transform import Rotation

from adx.imaging.image import Array, Image, transform_points
from adx.preprocess.fmri.confounds import HEAD_RADIUS_MM

SMOOTHING_SIGMA_MM = 2.5
MAX_POINT_COUNT = 20_000
MAX_ITERATION_COUNT = 20
TOLERANCE_MM = 0.005


def correct_slice_timing(data: Array, delays: Array, axis: int) -> None:
    """Interpolate each slice, in place, to the middle of its volume's acquisition.

    Args:
        data: Shape (X, Y, Z, volumes).
        delays: The acquisition time of each slice, as a fraction of the repetition time.
        axis: The slice axis of `data`.
    """
    from scipy.interpolate import make_interp_spline

    times = np.arange(data.shape[-1])
    spline = make_interp_spline(times, np.eye(len(times)), k=min(3, times[-1]))
    middle = (min(delays) + max(delays)) / 2
    for plane, delay in zip(np.moveaxis(data, axis, 0), delays, strict=True):
        weights = spline((times + middle - delay).clip(0, times[-1]))
        plane[...] = plane @ weights.T.astype(data.dtype)


def realign_volumes(run: Image) -> tuple[Image, Array]:
    """Estimate the head motion in a run of shape (X, Y, Z, volumes).

    Returns:
        The motion-corrected mean volume, and the poses, shape (volumes, 4, 4). A pose maps world
        coordinates in the mean volume to those in its volume.
    """
    volumes = [run.like(data) for data in np.moveaxis(run.data, -1, 0)]
    smoothed = [_smooth_volume(volume) for volume in volumes]
    poses = _estimate_poses(smoothed, smoothed[len(volumes) // 2])
    points, stride = volumes[0].grid.compute_coordinates(), max(len(volumes) // 20, 1)
    subset = zip(volumes[::stride], poses[::stride], strict=True)
    mean = run.like(np.mean([_sample_volume(volume, pose, points) for volume, pose in subset], 0))
    return mean, _estimate_poses(smoothed, _smooth_volume(mean))


def resample_volumes(run: Image, poses: Array, points: Array) -> Iterator[Array]:
    """Yield each volume's motion-corrected values, shape (N,), by cubic spline interpolation.

    Args:
        run: Shape (X, Y, Z, volumes).
        poses: From `realign_volumes`, shape (volumes, 4, 4).
        points: World coordinates in the mean volume, in mm, shape (3, N).
    """
    for data, pose in zip(np.moveaxis(run.data, -1, 0), poses, strict=True):
        yield _sample_volume(run.like(data), pose, points, order=3)


def compute_motion_parameters(poses: Array, mean: Image) -> Array:
    """Return three translations in mm and three rotations in radians, shape (volumes, 6).

    Args:
        poses: From `realign_volumes`, shape (volumes, 4, 4).
        mean: The mean volume. The translations are those of its center of mass.
    """
    center = mean.center_of_mass
    translations = poses[:, :3] @ [*center, 1] - center
    return np.hstack([translations, Rotation.from_matrix(poses[:, :3, :3]).as_rotvec()])


def _smooth_volume(volume: Image) -> Image:
    sigma = SMOOTHING_SIGMA_MM / volume.grid.spacing
    return volume.like(ndimage.gaussian_filter(volume.data, sigma, mode="nearest", truncate=3))


def _sample_volume(volume: Image, pose: Array, points: Array, order: int = 1) -> Array:
    indices = transform_points(np.linalg.inv(volume.affine), transform_points(pose, points))
    return ndimage.map_coordinates(volume.data, indices, order=order, mode="nearest")


def _estimate_poses(volumes: list[Image], reference: Image) -> Array:
    """Register the volumes outward from the middle one, each initialized by its neighbor's pose."""
    data, center = reference.data, reference.center_of_mass
    interior_mask = np.pad(np.ones(np.subtract(data.shape, 4).clip(0), bool), 2)
    head_mask = ndimage.binary_dilation(data > data.mean(), iterations=2)
    indices = np.flatnonzero(head_mask & interior_mask)
    indices = indices[:: -(-len(indices) // MAX_POINT_COUNT)]
    points = reference.grid.compute_coordinates().reshape(3, -1)[:, indices]
    gradients = np.tensordot(np.linalg.inv(reference.affine[:3, :3]).T, np.gradient(data), 1)
    gradients = gradients.reshape(3, -1)[:, indices].T
    # The last column models a global intensity gain.
    jacobian = np.c_[gradients, np.cross(points.T - center, gradients), data.ravel()[indices]]
    pseudoinverse = np.linalg.pinv(jacobian)

    poses, middle = np.tile(np.eye(4), (len(volumes), 1, 1)), len(volumes) // 2
    for index in [*range(middle, len(volumes)), *range(middle - 1, -1, -1)]:
        pose = poses[index - 1 if index > middle else min(index + 1, middle)]
        for _ in range(MAX_ITERATION_COUNT):
            *step, gain = pseudoinverse @ _sample_volume(volumes[index], pose, points)
            if gain < 0.1:  # The pose of a blank volume is undefined.
                break
            translation, rotation = -np.reshape(step, (2, 3)) / gain
            matrix = Rotation.from_rotvec(rotation).as_matrix()
            pose = pose @ from_matvec(matrix, center + translation - matrix @ center)
            if np.abs([translation, HEAD_RADIUS_MM * rotation]).max() < TOLERANCE_MM:
                break
        poses[index] = pose
    return poses
