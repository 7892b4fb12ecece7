"""Construction and migration of the preprocessing configuration."""

import pytest

from adx.errors import InputError
from adx.runs.migrations.config import upgrade_components
from tests.support.config import list_choices, make_config
from tests.support.images import build_pipeline, make_tissue_sphere, preprocess_files, write_nifti


@pytest.mark.parametrize("preset", list_choices("preprocess"))
def test_pipeline_name_equals_preset_name(preset):
    assert build_pipeline(preset).name == preset


def test_later_preprocessing_version_is_rejected():
    with pytest.raises(InputError, match=r"version=99.*Upgrade"):
        build_pipeline("none", "version=99")


def test_format_1_pipeline_migrates_to_version_1():
    assert upgrade_components({"_target_": "adx.preprocess.pipeline.Pipeline"})["version"] == 1


def test_format_1_thresholds_migrate_to_current_keys():
    stored = {"least_dice": 0.9, "least_correlation": 0.3, "most_turn": 60, "most_stretch": 1.4}
    stored |= {"most_cut": 40, "_target_": "adx.preprocess.quality.Limits"}
    config = make_config("data=table", "preprocess=affine")
    expected = config["preprocess"]["registration"]["limits"]

    assert upgrade_components(stored) == {**expected, "max_slice_thickness_mm": None}


def test_missing_template_raises_input_error(tmp_path):
    scan = write_nifti(tmp_path / "a.nii", make_tissue_sphere()[0])

    with pytest.raises(InputError, match=r"absent\.nii"):
        preprocess_files([scan], "affine", "registration.template.image=absent.nii")
