"""Convert Hydra's sweep overrides into Optuna distributions, and samples back into overrides."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Self

from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep, Sweep
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from adx.errors import InputError

SEARCHABLE_GROUPS = ("model", "trainer")
_SEARCHABLE_PATTERN = re.compile(r"(model|trainer)\.(?!(name|_target_|device)$).+")
_SIGNIFICANT_DIGIT_COUNT = 3

type Distribution = CategoricalDistribution | FloatDistribution | IntDistribution
type Sample = Mapping[str, str]
"""A value in override syntax for the key of each dimension."""


@dataclass(frozen=True)
class Dimension:
    """One searched setting.

    Attributes:
        key: The dotted key.
        prefix: `+` or `++` if the override adds the key, else empty.
        expression: The sweep expression, such as `interval(0,1)`.
        distribution: A categorical distribution has its choices in override syntax.
    """

    key: str
    prefix: str
    expression: str
    distribution: Distribution

    @classmethod
    def from_override(cls, override: Override) -> Self:
        """Convert a sweep override, and raise InputError if Optuna cannot sample it."""
        try:
            distribution = _build_distribution(override)
        except ValueError as error:
            raise InputError(f"Cannot search {override.input_line}: {error}") from None
        key, _, expression = str(override.input_line).partition("=")
        prefix = key[: len(key) - len(key.lstrip("+"))]
        return cls(override.key_or_group, prefix, re.sub(r",\s+", ",", expression), distribution)

    def format_value(self, value: str | float) -> str:
        """Return a sampled `value` in override syntax. A float is rounded within its bounds."""
        distribution = self.distribution
        if not isinstance(distribution, FloatDistribution):
            return str(value)
        low, high, number = distribution.low, distribution.high, float(value)
        if distribution.step or low == high:
            return repr(round(number, 12))
        scale = min(number, high - low) if distribution.log else high - low
        decimal_count = _SIGNIFICANT_DIGIT_COUNT - 1 - math.floor(math.log10(scale))
        return repr(min(max(round(number, decimal_count), low), high))

    def list_boundary_values(self) -> list[str]:
        """Return every choice, or the lower and the upper bound, in override syntax."""
        if isinstance(distribution := self.distribution, CategoricalDistribution):
            return list(map(str, distribution.choices))
        return [self.format_value(distribution.low), self.format_value(distribution.high)]

    def compute_distance(self, first: str, second: str) -> float:
        """Return the distance between two values, from 0 to 1, on the scale of the sampler."""
        distribution = self.distribution
        if first == second or isinstance(distribution, CategoricalDistribution):
            return float(first != second)
        transform = math.log if distribution.log else float
        width = transform(distribution.high) - transform(distribution.low)
        return abs(transform(float(first)) - transform(float(second))) / width


@dataclass(frozen=True)
class SearchSpace:
    """The searched settings."""

    dimensions: Sequence[Dimension]

    def format_overrides(self, sample: Sample) -> list[str]:
        """Return the overrides that select `sample`."""
        return [f"{item.prefix}{item.key}={sample[item.key]}" for item in self.dimensions]

    def list_boundary_samples(self) -> list[Sample]:
        """Return the fewest samples that include every boundary value of every dimension."""
        values = {item.key: item.list_boundary_values() for item in self.dimensions}
        return [
            {key: options[min(index, len(options) - 1)] for key, options in values.items()}
            for index in range(max(map(len, values.values())))
        ]

    def find_medoid(self, samples: Sequence[Sample]) -> Sample:
        """Return the first of `samples` whose summed distance to all of them is minimal."""

        def sum_distances(sample: Sample) -> float:
            pairs = product(samples, self.dimensions)
            total = sum(d.compute_distance(sample[d.key], other[d.key]) for other, d in pairs)
            return round(total, 9)

        return min(samples, key=sum_distances)


def split_overrides(overrides: Sequence[Override]) -> tuple[SearchSpace, list[list[str]]]:
    """Return the search space, and the fixed overrides of each search over it.

    A list of values for a key outside `SEARCHABLE_GROUPS`, such as `seed=0,1`, gives one search
    per value. Of several overrides of one key, the last applies.

    Raises:
        InputError: If nothing is searched, or an interval is given for a key that cannot be.
    """
    dimensions, grid = [], []
    for key, override in {override.key_or_group: override for override in overrides}.items():
        if not override.is_sweep_override():
            grid.append([str(override.input_line)])
        elif _SEARCHABLE_PATTERN.fullmatch(key):
            dimensions.append(Dimension.from_override(override))
        elif override.is_interval_sweep():
            raise InputError(
                f"Cannot search {key}: all trials must share their data and folds, so only "
                f"model.* and trainer.* settings can be searched. {key}=A,B runs one search per "
                "value."
            )
        else:
            values = list(override.sweep_string_iterator())
            values = [f"[{','.join(values)}]"] if key == "cv.only" else values
            grid.append([f"{override.get_key_element()}={value}" for value in values])
    if not dimensions:
        raise InputError(
            "There is nothing to search. Give a model.* or trainer.* setting a range, such as "
            "'trainer.learning_rate=tag(log,interval(1e-4,1e-2))'."
        )
    dimensions.sort(key=lambda dimension: dimension.key)
    return SearchSpace(dimensions), [list(combination) for combination in product(*grid)]


def _build_distribution(override: Override) -> Distribution:
    sweep = override.value()
    tags = sweep.tags if isinstance(sweep, Sweep) else set()
    if unknown_tags := tags - {"log"}:
        raise ValueError(f"the only tag is log, not {min(unknown_tags)}.")
    is_log = bool(tags)
    if isinstance(sweep, IntervalSweep):
        low, high, step = sweep.start, sweep.end, None
        assert low is not None and high is not None
        if not -math.inf < low <= high < math.inf:
            raise ValueError("the bounds must be finite, with the lower bound first.")
    elif isinstance(sweep, RangeSweep):
        if not (values := [round(value, 12) for value in sweep.range()]):
            raise ValueError("the range is empty.")
        values = [value for value in values if value != sweep.stop]  # Included by rounding error.
        low, high, step = min(values), max(values), abs(sweep.step)
    elif is_log:
        raise ValueError("tag(log, ...) needs an interval, not a list of choices.")
    else:
        return CategoricalDistribution(list(dict.fromkeys(override.sweep_string_iterator())))
    if is_log and low <= 0:
        raise ValueError("tag(log, ...) needs a lower bound above 0.")
    if is_log and step and not (isinstance(low, int) and step == 1):
        raise ValueError("tag(log, ...) needs an interval, or a range of integers with step 1.")
    if isinstance(low, int) and isinstance(high, int):
        return IntDistribution(low, high, log=is_log, step=int(step or 1))
    return FloatDistribution(low, high, log=is_log, step=step)
