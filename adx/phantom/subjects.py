"""Sampling of phantom subjects. Age, sex and site are independent of the diagnosis."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

SITES = ("A", "B", "C", "D", "E", "F")


@dataclass(frozen=True)
class PhantomSubject:
    """A synthetic subject at the first visit.

    Attributes:
        id: Subject id.
        seed: Random seed of the anatomy, which is constant across visits.
        age: Age in years.
        brain_age: Age in years that determines ventricle size and cortical thinning.
        region: The site that `severity` applies to.
        severity: Fraction of tissue lost in addition to aging, at the site's center and at
            `effect=1`. In a control subject this loss does not count as a lesion.
        has_diffuse_atrophy: Whether `severity` also widens the ventricles and thins the cortex.
        random_flag: A fair random bit, for features that must be independent of the diagnosis.
    """

    id: str
    seed: tuple[int, int]
    diagnosis: str
    age: float
    sex: str
    site: str
    brain_age: float
    region: Literal["medial_temporal", "parietal"]
    severity: float
    has_diffuse_atrophy: bool
    random_flag: bool

    @property
    def cdr(self) -> float:
        """The Clinical Dementia Rating, derived from `severity`."""
        if self.diagnosis != "AD":
            return 0.0
        return 0.5 if self.severity < 0.3 else 1.0 if self.severity < 0.45 else 2.0


@dataclass(frozen=True)
class PhantomConfig:
    """Simulation settings of the structural scans. `PhantomReader` documents the fields."""

    spacing: float
    effect: float = 1.0
    skull: bool = False
    raw: bool = False
    shortcut: Literal["none", "label", "random"] = "none"
    diffuse_atrophy: float = 1.0

    @property
    def is_whole_head(self) -> bool:
        """Whether the scans include the skull and neck."""
        return self.skull or self.raw or self.shortcut != "none"


def sample_subject(seed: int, index: int) -> PhantomSubject:
    """Sample a subject, independently of the cohort size.

    Args:
        seed: Random seed of the cohort.
        index: Index of the subject. Odd indices have AD.
    """
    rng = np.random.default_rng([seed, index])
    has_ad = index % 2 == 1
    age = round(rng.uniform(60, 90), 1)
    return PhantomSubject(
        id=f"phantom-{seed}-{index:04d}",
        seed=(seed, index),
        diagnosis="AD" if has_ad else "CN",
        age=age,
        sex=str(rng.choice(["F", "M"])),
        site=str(rng.choice(SITES)),
        brain_age=age,
        region="medial_temporal",
        severity=has_ad * rng.uniform(0.05, 0.55),
        has_diffuse_atrophy=has_ad,
        random_flag=bool(rng.random() < 0.5),
    )


def sample_age_dependent_subject(seed: int, index: int) -> PhantomSubject:
    """Sample a subject whose diagnosis depends on the interaction of atrophy site and age.

    Medial temporal loss is AD at about 60 and normal at about 85; parietal loss is the reverse.
    The scan is independent of the age. With a single site, a threshold on atrophy minus age would
    separate the classes. No subject has diffuse atrophy, which would reveal the diagnosis.

    Args:
        seed: Random seed of the cohort.
        index: Index of the subject. Consecutive indices cycle through the four groups.
    """
    subject = sample_subject(seed, index)
    rng = np.random.default_rng([seed, index, 3])
    is_young = index % 4 < 2
    return replace(
        subject,
        id=f"phantom-aged-{seed}-{index:04d}",
        age=round((60 if is_young else 85) + rng.uniform(-3, 3), 1),
        region="medial_temporal" if is_young == (subject.diagnosis == "AD") else "parietal",
        severity=rng.uniform(0.5, 0.8),
        has_diffuse_atrophy=False,
    )
