"""The `fmri` config group."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from adx.constraints import Bounds, NonNegativeInt, PositiveFloat, UnitInterval
from adx.tabular.parsers import MAX_REPETITION_TIME_SECONDS, MIN_REPETITION_TIME_SECONDS

_REPETITION_TIME_BOUNDS = Bounds(ge=MIN_REPETITION_TIME_SECONDS, le=MAX_REPETITION_TIME_SECONDS)


@dataclass(frozen=True, kw_only=True)
class FmriConfig:
    """Options for converting a run to standardized region series. Nothing is fitted across runs.

    Attributes:
        samples: The output length. A four-level Haar transform needs a multiple of 16.
        drop: The number of leading volumes to discard; by default 10 for an image, 0 for a table.
        repetition_time: The output's, in seconds; by default the cohort's most common.
        aligned: Whether images are already realigned and in MNI space; by default only with
            `preprocess=none`. Always true for an image whose name contains `_space-MNI`.
        rows: The axis that the rows of a table represent.
        cerebellum: Include the last 26 regions of the default atlas, AAL.
        confounds: The signals to regress out, by fMRIPrep's names.
        most_motion: The maximum mean framewise displacement of an included run, in mm.
        most_dead: The maximum fraction of empty or constant regions in an included run.
        training_repetition_time: In seconds. `adx predict` sets it to replace the most common one.
    """

    samples: Annotated[int, Bounds(ge=16, multiple_of=16)]
    drop: NonNegativeInt | None
    repetition_time: Annotated[float, _REPETITION_TIME_BOUNDS] | None
    aligned: bool | None
    rows: Literal["auto", "time", "regions"]
    cerebellum: bool
    confounds: tuple[str, ...]
    most_motion: PositiveFloat
    most_dead: UnitInterval
    # repr=False omits it from the cache key.
    training_repetition_time: float | None = field(default=None, repr=False)
