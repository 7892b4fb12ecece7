"""Detection of copies of an image by fingerprint."""

import numpy as np

from adx.imaging.fingerprints import compute_fingerprint, find_duplicate_images, match_fingerprints

SCAN = np.random.default_rng(0).random((20, 22, 18))


def find_duplicates(volumes, groups="abc"):
    fingerprints = {row: compute_fingerprint(volume) for row, volume in enumerate(volumes)}
    return list(find_duplicate_images(fingerprints, dict(enumerate(groups)), volumes.__getitem__))


def test_copy_rounded_to_eight_bits_is_duplicate():
    volumes = [SCAN, SCAN[::-1], (SCAN * 255).round() - 128]
    assert find_duplicates(volumes) == [(0, 2)]


def test_copies_in_same_group_are_not_reported():
    assert find_duplicates([SCAN, SCAN[::-1], (SCAN * 255).round() - 128], "aba") == []


def test_equal_fingerprints_are_verified_voxel_by_voxel():
    modified = SCAN.copy()
    modified[0, 0, 0] /= 2
    assert compute_fingerprint(modified) == compute_fingerprint(SCAN)
    assert find_duplicates([SCAN, modified]) == []


def test_match_fingerprints_matches_only_rescaled_copy():
    references = [compute_fingerprint(volume) for volume in (SCAN[1:], SCAN[::-1], SCAN)]
    queries = [compute_fingerprint(volume) for volume in (3 * SCAN + 1, SCAN[:, ::-1], SCAN[2:])]
    assert match_fingerprints(queries, references) == [True, False, False]
