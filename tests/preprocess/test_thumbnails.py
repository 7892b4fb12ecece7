"""The thumbnail of a scan's brain mask and tissue maps."""

import numpy as np
import PIL.Image
import pytest

from adx.imaging.image import Image
from adx.preprocess.thumbnails import MASK_COLOR, TISSUE_COLORS, save_segmentation_thumbnail


def test_mask_and_tissues_are_drawn_at_their_coordinates(tmp_path):
    head, box = Image(np.zeros((50, 50, 50)), np.eye(4)), np.s_[5:25, 25:45, 25:45]
    mask = np.zeros(head.data.shape, bool)
    mask[box] = True
    labels = np.broadcast_to(np.digitize(np.arange(20), [7, 14])[:, None, None], (20, 20, 20))
    tissues = {name: head[box].like(labels == index) for index, name in enumerate(TISSUE_COLORS)}

    save_segmentation_thumbnail(tmp_path / "a.jpg", head, mask, tissues)

    coronal = np.asarray(PIL.Image.open(tmp_path / "a.jpg"), float)[:, 150:300]
    rows, columns = np.nonzero(np.abs(coronal[:150] - MASK_COLOR).max(axis=2) < 90)
    assert [rows.min(), rows.max(), columns.min(), columns.max()] == [15, 74, 15, 74]
    assert coronal[225, [20, 75, 130]] == pytest.approx(np.array([*TISSUE_COLORS.values()]), abs=8)
