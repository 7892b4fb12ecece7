"""Brain extraction by thresholding."""

import numpy as np

from adx.imaging.image import Image
from tests.support.images import AFFINE, build_pipeline, make_tissue_sphere


def test_foreground_extraction_recovers_outline_of_slab():
    slab = make_tissue_sphere()[0][:, :, 15:21].copy()
    expected = slab > 0
    slab[18:22, 20:28] = 0  # A ventricle that is open at both ends.
    slab[1, 1] = 30  # Background noise.

    np.testing.assert_array_equal(build_pipeline("none").brain(Image(slab, AFFINE)), expected)
