"""Guide masks from atlas regions and from files, on the phantom."""

import nibabel as nib
import numpy as np
import pytest

from adx.config.schema import ExperimentConfig
from adx.errors import InputError
from adx.experiment.dataset import load_dataset
from tests.support.config import TINY_PHANTOM, make_config

pytestmark = pytest.mark.integration


def load_phantom_scans(*overrides):
    config = make_config(*TINY_PHANTOM, "model=graz", *overrides)
    return load_dataset(ExperimentConfig.from_config(config)).scans


@pytest.fixture(scope="module")
def scans():
    return load_phantom_scans("guide.regions=[Hippocampus]", "data.diffuse_atrophy=0")


def test_region_guide_is_binary(scans):
    assert np.unique(scans.read("guide", 0)).tolist() == [0, 1]


def test_hippocampus_guide_overlaps_lesion(scans):
    lesion = scans.mean("lesion")

    assert np.average(lesion, weights=scans.read("guide", 0)) > 20 * lesion.mean()


def test_file_guide_equals_its_mask(scans, tmp_path):
    lesion = scans.mean("lesion")
    mask = (lesion > 0.02) & (np.arange(len(lesion)) >= len(lesion) / 2)[:, None, None]
    nib.save(nib.Nifti1Image(mask.astype(np.uint8), scans.affine), tmp_path / "mask.nii")

    guide = load_phantom_scans(f"guide.file='{tmp_path}/mask.nii'").read("guide", 3)

    np.testing.assert_allclose(guide, mask, atol=0.01)


def test_guide_for_unregistered_scans_requires_trusted_headers():
    with pytest.raises(InputError, match=r"atlas\.trust_headers=true"):
        load_phantom_scans("guide.regions=[Hippocampus]", "atlas.trust_headers=false")
