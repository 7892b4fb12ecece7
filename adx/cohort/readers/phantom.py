"""Reader for `data=phantom`: a seeded synthetic cohort, written to the cache on first use."""

from dataclasses import asdict, dataclass
from typing import Annotated, ClassVar, Literal

import numpy as np
import pandas as pd

from adx.cohort.readers.base import CohortReader
from adx.cohort.schema import build_cohort_table
from adx.constraints import Bounds, NonNegativeFloat, Seed, UnitInterval
from adx.errors import InputError
from adx.phantom.subjects import PhantomConfig, sample_age_dependent_subject, sample_subject
from adx.storage.checksums import has_valid_checksums
from adx.storage.hashing import compute_digest
from adx.storage.paths import get_cache_root

SIMULATION_VERSION = 1
"""Part of the cache key. Increment it when the same settings produce different scans."""
MAX_SCAN_COUNT = 20_000


@dataclass(frozen=True, kw_only=True)
class PhantomReader(CohortReader):
    """Reader of synthetic subjects, half of whom have medial temporal and diffuse atrophy.

    Attributes:
        size: Number of subjects.
        scans_per_person: Number of yearly visits per subject.
        spacing: Voxel size in mm.
        effect: Scale factor of the atrophy. At 0 the classes are indistinguishable.
        diffuse_atrophy: Further scale factor of the patients' ventricular enlargement and cortical
            thinning. At 0 the disease is medial temporal only.
        skull: Whether to simulate aligned whole heads instead of skull-stripped brains.
        raw: Whether to simulate whole heads in random poses.
        shortcut: Adds a bright patch to the forehead of whole heads: of exactly the patients
            (`label`), or of a random half of the subjects (`random`).
        age_interaction: Whether all subjects have atrophy, and age determines the diagnosis.
        mci: Whether to label the milder half of the patients as MCI.
        ct: Fraction of the subjects that also have a CT.
        seed: Random seed of the subjects.
    """

    size: Annotated[int, Bounds(ge=1, le=MAX_SCAN_COUNT)]
    scans_per_person: Annotated[int, Bounds(ge=1, le=20)]
    spacing: Annotated[float, Bounds(ge=1, le=12)]
    effect: NonNegativeFloat
    diffuse_atrophy: NonNegativeFloat
    skull: bool
    raw: bool
    shortcut: Literal["none", "label", "random"]
    age_interaction: bool
    mci: bool
    ct: UnitInterval
    seed: Seed

    synthetic: ClassVar[bool] = True
    has_bold: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if (scan_count := self.size * self.scans_per_person) > MAX_SCAN_COUNT:
            raise InputError(
                f"The phantom would have {scan_count:,} scans; the limit is {MAX_SCAN_COUNT:,}. "
                "Lower data.size or data.scans_per_person."
            )

    def read_scans(self) -> pd.DataFrame:
        config = PhantomConfig(
            self.spacing, self.effect, self.skull, self.raw, self.shortcut, self.diffuse_atrophy
        )
        root = get_cache_root() / "phantom" / compute_digest(SIMULATION_VERSION, asdict(config))
        # An aligned head includes its true brain mask; a raw head must go through brain extraction.
        volumes = ["image", "lesion", *["mask"] * (config.is_whole_head and not config.raw)]
        sample = sample_age_dependent_subject if self.age_interaction else sample_subject
        rows, uncached_visits = [], []
        for subject in (sample(self.seed, index) for index in range(self.size)):
            has_ct = np.random.default_rng([*subject.seed, 5]).random() < self.ct
            for visit in range(self.scans_per_person):
                row = {
                    "subject": subject.id,
                    "session": f"year{visit}",
                    "diagnosis": "MCI" if self.mci and subject.cdr == 0.5 else subject.diagnosis,
                    "cdr": subject.cdr,
                    "age": subject.age + visit,
                    "day": 365 * visit,
                    "sex": subject.sex,
                    "site": subject.site,
                }
                if self.modality == "bold":
                    from adx.phantom.functional import get_series_columns

                    rows.append(row | get_series_columns(subject, visit, self.effect))
                    continue
                stem, names = f"{subject.id}_year{visit}", volumes + ["ct"] * has_ct
                directory = root / f"{stem}{'_with_ct' * has_ct}"
                paths = {name: directory / f"{stem}_{name}.nii.gz" for name in names}
                if not has_valid_checksums(directory):
                    uncached_visits.append((subject, visit, paths))
                rows.append(row | {key.replace("image", "path"): str(paths[key]) for key in paths})
        if uncached_visits:
            from adx.phantom.structural import write_scans  # Importing nilearn takes seconds.

            write_scans(uncached_visits, config)
        return build_cohort_table(rows)
