"""Loading and validation of registration templates."""

import nibabel as nib
import numpy as np
import pytest

from adx.errors import InputError
from adx.imaging.template import Template


@pytest.mark.integration
def test_published_template_margin_gives_pimpnet_grid(real_data):
    image, mask = (real_data / f"templates/icbm152_2009c_sym_{n}.nii.gz" for n in ("t1", "mask"))

    grid = Template(image=image, mask=mask).compute_bounding_grid((24, 24, 3), 2)

    assert grid.shape == (96, 114, 80)


@pytest.mark.integration
def test_whole_head_template_requires_mask(real_data):
    with pytest.raises(InputError, match="skull"):
        Template(image=real_data / "templates/icbm152_2009c_sym_t1.nii.gz", mask=None).load_brain()


def test_analyze_template_digest_depends_on_voxels(tmp_path):
    for value, name in enumerate("ab"):
        nib.save(nib.AnalyzeImage(np.full((3, 3, 3), value, "f4"), None), tmp_path / f"{name}.hdr")
    first, second = (Template(image=tmp_path / f"{name}.hdr", mask=None) for name in "ab")
    assert first.digests != second.digests
