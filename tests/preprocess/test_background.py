"""Removal of a bright noise background."""

import numpy as np
import pytest

from adx.imaging.image import Image
from adx.preprocess import runner
from adx.preprocess.background import remove_background_noise
from tests.support.config import run_in_process
from tests.support.images import preprocess_files, write_nifti
from tests.support.template_brain import GRID, MASK, make_whole_head


@pytest.fixture(autouse=True)
def in_process_workers(monkeypatch):
    monkeypatch.setattr(runner, "run_in_workers", run_in_process)


def add_background_noise(head):
    noise = np.random.default_rng(2).uniform(0, 700, head.shape)
    return np.where(head > 0, head, noise).astype(np.float32)


def test_background_removal_preserves_brain_voxels():
    head = np.pad(make_whole_head(), 6)
    noisy = add_background_noise(head)

    cleaned = remove_background_noise(Image(noisy, GRID.affine)).data

    np.testing.assert_array_equal(cleaned[np.pad(MASK, 6)], noisy[np.pad(MASK, 6)])
    assert (cleaned[head == 0] == 0).mean() > 0.95


def test_background_removal_ignores_dark_background():
    scan = Image(make_whole_head(), GRID.affine)

    assert remove_background_noise(scan) is scan


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.integration
def test_only_version_2_alters_accepted_noise_background(tmp_path, version):
    path = write_nifti(tmp_path / "a.nii", add_background_noise(make_whole_head()), GRID.affine)
    row = {"path": path, "mask": write_nifti(tmp_path / "mask.nii", MASK, GRID.affine)}

    images = preprocess_files([row], "none", f"version={version}").stack_volumes("image")

    assert images[0, :8, :8, :8].any() == (version == 1)
