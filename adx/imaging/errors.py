"""Errors that exclude a single scan from a cohort."""

from enum import StrEnum


class ExclusionReason(StrEnum):
    """The values of the cohort's `excluded` column. Stored data digests depend on them."""

    MISSING = "image file missing"
    UNREADABLE = "unreadable or truncated image"
    DICOM = "DICOM series does not convert"
    TOO_LARGE = "image too large"
    NOT_3D = "not one 3-D volume"
    NO_ORIENTATION = "no usable orientation in the header"
    NON_FINITE = "non-finite voxels"
    BLANK = "blank image"
    ASSOCIATED_IMAGE = "mask or lesion map unusable"
    CT = "CT unusable"
    OTHER_GRID = "not on the cohort's grid"
    NOISE = "image is noise"
    NOT_T1_HEAD = "not a T1 head"
    CONTRAST = "contrast is not T1-weighted"
    THICK_SLICES = "slices too thick"
    WRONG_ORIENTATION = "wrong orientation"
    TRUNCATED = "brain cut off"
    REGISTRATION = "registration failed"
    NOT_4D = "not a 4-D run"
    NOT_SERIES = "not a table of region series"
    SHORT = "run too short"
    CONFOUNDS = "confounds unusable"
    MOTION = "too much head motion"
    EMPTY_REGIONS = "too many regions without signal"
    OTHER_REGIONS = "not the cohort's regions"
    REPETITION_TIME = "repetition time unknown"
    CRASH = "preprocessing crashed"


class ScanError(Exception):
    """An error that excludes one scan and does not stop the run.

    Attributes:
        reason: The category of the error.
        detail: A message that states the cause and the fix.
    """

    def __init__(self, reason: ExclusionReason, detail: str) -> None:
        super().__init__(reason, detail)
        self.reason = reason
        self.detail = detail
