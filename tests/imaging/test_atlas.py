"""Region names and region masks of atlases."""

import nibabel as nib
import numpy as np
import pytest

from adx.errors import InputError
from adx.imaging.atlas import Atlas

HIPPOCAMPI = np.array([[-27.0, 27], [-20, -20], [-14, -14]])
AAL = Atlas(image=None, names=None, trust_headers=False)


def get_region_names(atlas, points):
    return [atlas.region_names[label] for label in atlas.sample_labels(points)]


def make_atlas(directory, name_rows):
    """Return an atlas with the labels 1 and 2, and the CSV lines `name_rows` in its table."""
    image, names = directory / "labels.nii", directory / "names.csv"
    nib.save(nib.Nifti1Image(np.indices((3, 3, 3), np.int16)[0], np.eye(4)), image)
    names.write_text(f"label,name\n0,Unknown\n{name_rows}")
    return Atlas(image=image, names=names, trust_headers=False)


def test_packaged_atlas_names_include_hemisphere():
    assert get_region_names(AAL, HIPPOCAMPI) == ["Hippocampus_L", "Hippocampus_R"]


@pytest.mark.parametrize(("name", "expected"), [("hippocampus", [1, 1]), ("Hippocampus_R", [0, 1])])
def test_select_regions_matches_optional_hemisphere(name, expected):
    assert AAL.select_regions([name]).sample_points(HIPPOCAMPI).tolist() == expected


def test_unknown_region_error_lists_valid_names():
    with pytest.raises(InputError, match=r'no region "Hipocampus".*Hippocampus_L'):
        AAL.select_regions(["Hipocampus"])


def test_cerebra_atlas_loads_from_files(real_data):
    image, names = (real_data / f"templates/cerebra.{suffix}" for suffix in ("nii.gz", "tsv"))
    atlas = Atlas(image=image, names=names, trust_headers=False)

    assert get_region_names(atlas, HIPPOCAMPI) == ["Hippocampus L", "Hippocampus R"]


def test_region_name_is_not_parsed_as_missing_value(tmp_path):
    assert make_atlas(tmp_path, "1,NA").region_names == {1: "NA", 2: "2"}


def test_names_table_of_another_image_is_rejected(tmp_path):
    with pytest.raises(InputError, match="names none of the labels"):
        make_atlas(tmp_path, "2001,Precentral").select_regions(["Precentral"])
