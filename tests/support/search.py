"""Builders and a fast mock model for the tests of searches."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from hydra.core.override_parser.overrides_parser import OverridesParser

from adx.errors import InputError
from adx.methods.baselines.logistic import AgeBaseline
from adx.search.space import split_overrides
from tests.support.fault_injection import kill_process

EPOCH_COUNT = 4
FIT_LOG_VARIABLE, KILL_VARIABLE = "ADX_TEST_FIT_LOG", "ADX_TEST_KILL_AT_FIT"


def parse_overrides(*overrides):
    """Return the search space and the grid of command-line `overrides`."""
    return split_overrides(OverridesParser.create().parse_overrides(list(overrides)))


@dataclass(kw_only=True)
class PeriodicAgeModel(AgeBaseline):
    """Logistic regression on a sine of the age, so that its scores depend on `frequency`.

    It appends a line per fit to the file in `FIT_LOG_VARIABLE`, and is killed during the fit
    whose 1-based number is in `KILL_VARIABLE`.

    Attributes:
        frequency: In radians per year. The reported loss grows with it, and above 9 the fit fails.
    """

    frequency: float

    def extract_features(self, scans):
        return {"age": np.sin(self.frequency * scans.ages)}

    def fit(self, train, validation, context):
        if log_path := os.environ.get(FIT_LOG_VARIABLE):
            with Path(log_path).open("a") as stream:
                print(self.frequency, file=stream)
            if str(len(Path(log_path).read_text().split())) == os.environ.get(KILL_VARIABLE):
                kill_process()
        if self.frequency > 9:
            raise InputError("The loss diverged.")
        for epoch in range(1, EPOCH_COUNT + 1):
            context.on_progress(epoch / EPOCH_COUNT)
            context.on_epoch(epoch, {"train/validation_loss": math.log1p(self.frequency) / epoch})
        return super().fit(train, validation, context)
