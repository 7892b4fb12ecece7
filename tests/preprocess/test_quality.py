"""Quality control of registration, on the template's anatomy."""

from dataclasses import replace

import numpy as np
import pytest

from adx.imaging.errors import ExclusionReason, ScanError
from adx.imaging.image import Image
from adx.preprocess.quality import RegistrationMetrics, compute_registration_metrics
from adx.preprocess.registration import compute_template_correlation
from tests.support.images import build_pipeline
from tests.support.template_brain import GRID, MASK, TEMPLATE, make_brain

LIMITS = build_pipeline("affine").registration.limits
VALID_METRICS = RegistrationMetrics(
    dice=0.96,
    correlation=0.5,
    contrast=1.3,
    rotation_degrees=25,
    scale_ratio=1.15,
    truncated_area_cm2=4,
)


def check_registered_brain(data, mask=MASK):
    metrics = compute_registration_metrics(Image(data, GRID.affine), mask, np.eye(4), TEMPLATE)
    return LIMITS.check_registration(metrics, lambda: False)


@pytest.mark.parametrize("ventricle_scale", [0, 1, 1.15])
def test_registration_check_accepts_any_ventricle_size(ventricle_scale):
    assert check_registered_brain(make_brain("t1", ventricle_scale)) == []


def test_registration_check_accepts_mask_without_csf():
    brain = make_brain("t1", 1.15)
    mask = brain > 200

    assert check_registered_brain(brain * mask, mask) == []


@pytest.mark.parametrize("axis", [1, 2])
def test_correlation_is_low_for_flipped_brain(axis):
    flipped = Image(np.flip(make_brain("t1", 1), axis), GRID.affine)

    assert compute_template_correlation(flipped, np.eye(4), TEMPLATE) < LIMITS.min_correlation


@pytest.mark.parametrize("ventricle_scale", [0, 0.8])
@pytest.mark.parametrize("contrast", ["flair", "t2", "pd"])
def test_registration_check_rejects_other_contrast(contrast, ventricle_scale):
    with pytest.raises(ScanError) as error_info:
        check_registered_brain(make_brain(contrast, ventricle_scale))

    assert error_info.value.reason == ExclusionReason.CONTRAST


def test_registration_check_accepts_typical_metrics():
    assert LIMITS.check_registration(VALID_METRICS, lambda: False) == []


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"dice": 0.85}, ExclusionReason.REGISTRATION),
        ({"scale_ratio": 1.6}, ExclusionReason.REGISTRATION),
        ({"correlation": 0.25}, ExclusionReason.REGISTRATION),
        ({"correlation": 0.1}, ExclusionReason.NOT_T1_HEAD),
        ({"contrast": 1.0}, ExclusionReason.CONTRAST),
        ({"rotation_degrees": 90}, ExclusionReason.WRONG_ORIENTATION),
        ({"truncated_area_cm2": 41}, ExclusionReason.TRUNCATED),
    ],
)
def test_registration_check_rejects_one_violated_threshold(change, reason):
    with pytest.raises(ScanError) as error_info:
        LIMITS.check_registration(replace(VALID_METRICS, **change), lambda: False)

    assert error_info.value.reason == reason


@pytest.mark.parametrize(
    ("change", "expected"), [({"dice": 0.92}, "overlap"), ({"truncated_area_cm2": 21}, "truncated")]
)
def test_registration_check_warns_near_threshold(change, expected):
    (warning,) = LIMITS.check_registration(replace(VALID_METRICS, **change), lambda: False)

    assert expected in warning
