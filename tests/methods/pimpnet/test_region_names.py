"""Anatomical descriptions of boxes."""

from types import SimpleNamespace

import numpy as np
import pytest

from adx.methods.pimpnet.region_names import RegionNamer, format_largest_regions, format_region_name
from adx.scans import Regions

NAMES = {1: "Temporal_Inf_L", 2: "Hippocampus R"}


@pytest.mark.parametrize(
    ("region", "expected"),
    [
        ("Temporal_Pole_Sup_R", "right superior temporal pole"),
        ("Rolandic_Oper_L", "left Rolandic operculum"),
        ("Cerebelum_Crus1_L", "left cerebellum crus1"),
        ("Inferior Lateral Ventricle R", "right inferior lateral ventricle"),
        ("CA1", "CA1"),
    ],
)
def test_format_region_name_expands_abbreviations(region, expected):
    assert format_region_name(region) == expected


def test_regions_are_listed_by_descending_size():
    actual = format_largest_regions(np.array([1, 2, 2, 0]), NAMES, max_region_count=2)
    assert actual == "right hippocampus (50%), left inferior temporal gyrus (25%)"


@pytest.mark.parametrize(
    ("side", "expected"),
    [
        (slice(0, 1), "outside the brain (100%)"),
        (slice(1, 4), "ventricle or sulcus (67%), right hippocampus (33%)"),
        (slice(4, 5), "white matter (100%)"),
    ],
)
def test_unlabeled_voxels_are_named_by_intensity(side, expected):
    mean_image, atlas = np.array([0, 0.2, 0.2, 0.6, 1]), np.array([0, 0, 0, 2, 0], np.uint8)
    scans = SimpleNamespace(regions=Regions("test", NAMES, lambda row: atlas), rows=[0])
    namer = RegionNamer(scans, mean_image, mean_image > 0)
    assert namer.format_location((side,), namer.read_labels(0)[side], 1) == expected


def test_location_without_atlas_gives_coordinates():
    scans, mask = SimpleNamespace(regions=None, affine=np.diag([2, 2, 2, 1])), np.ones((20, 5, 5))
    namer, box = RegionNamer(scans, mask, mask > 0), (slice(0, 3),) * 3
    assert namer.format_location(box, namer.read_labels(0)[box], 1) == "left, at (2, 2, 2) mm"
