"""The storage format of prototype galleries."""

import json

import numpy as np

from adx.methods.prototype_gallery import Gallery

BOX = [[0, 2], [0, 3], [0, 4]]
STORED_PATCH = {"diagnosis": "AD", "age": None, "presence": 1.0, "where": "a", "box": BOX, "row": 0}
STORED_SUMMARY = {
    "number": 7,
    "box": BOX,
    "window": BOX,
    "where": "b",
    "look": "c",
    "detected": [0.0, 1.0],
    "presence": [0.1, 0.9],
    "is_constant": False,
    "patches": [STORED_PATCH],
}


def test_gallery_round_trip_preserves_released_format():
    text = json.dumps([[STORED_SUMMARY], {"source": "random", "sha256": ""}, [60, 90]])
    volume = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    arrays = {f"gallery/slices{axis}": volume.take(1, axis)[None] for axis in range(3)}
    arrays |= {"gallery/brain": volume, "gallery/mask": volume > 0, "gallery/affine": np.eye(4)}
    arrays["gallery/text"] = np.frombuffer(text.encode(), np.uint8)

    gallery = Gallery.from_arrays(arrays)

    (summary,) = gallery.summaries
    assert (summary.index, summary.location, summary.intensity) == (7, "b", "c")
    np.testing.assert_equal(gallery.slices[2][0], np.rot90(volume[:, :, 1]))
    np.testing.assert_equal(gallery.to_arrays(), arrays)
