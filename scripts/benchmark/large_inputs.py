"""Generate large benchmark inputs quickly: an ADNI download and the run directories of a sweep."""

import math
from itertools import product
from pathlib import Path

import nibabel as nib
import pandas as pd

from adx.config.overrides import compose_config
from adx.config.schema import build_config_field
from scripts.benchmark.mock_runs import make_cohort, make_run

SPACING_MM = 8
VISIT_COUNT = 2
SPLIT_COUNT = 5


def generate_phantom_cohort(*overrides: str) -> pd.DataFrame:
    """Return the scan table of the phantom cohort that the Hydra `overrides` configure."""
    return build_config_field(compose_config(overrides), "data").read_scans()


def write_adni_download(root: Path, scan_count: int) -> None:
    """Write an ADNI download of coarse, aligned phantoms.

    Each subject has a distinct anatomy, since adx rejects one anatomy under two subject ids.

    Args:
        root: Receives the images and the collection's CSV file.
        scan_count: The number of scans, `VISIT_COUNT` per subject.
    """
    phantoms = generate_phantom_cohort(
        f"data.size={math.ceil(scan_count / VISIT_COUNT)}",
        f"data.scans_per_person={VISIT_COUNT}",
        f"data.spacing={SPACING_MM}",
    ).sort_values(["subject", "session"])
    rows = []
    for scan_index, phantom in enumerate(phantoms[:scan_count].to_dict("records")):
        subject_index, visit_index = divmod(scan_index, VISIT_COUNT)
        subject, year = f"{subject_index % 50:03}_S_{subject_index:04}", 2006 + visit_index
        image_id = f"I{9900001 + scan_index}"
        directory = root / "ADNI" / subject / "MPRAGE" / f"{year}-03-07_09_14_02.0" / image_id
        directory.mkdir(parents=True)
        stem = f"ADNI_{subject}_MR_MPRAGE_Br_20150102101500123_S{scan_index}_{image_id}"
        nib.save(nib.load(phantom["path"]), directory / f"{stem}.nii")
        rows.append(
            {
                "Image Data ID": image_id,
                "Subject": subject,
                "Group": phantom["diagnosis"],
                "Sex": "F",
                "Age": int(phantom["age"]),
                "Visit": "sc",
                "Modality": "MRI",
                "Description": "MPRAGE",
                "Acq Date": f"3/07/{year}",
            }
        )
    pd.DataFrame(rows).to_csv(root / "collection.csv", index=False)


def write_sweep(directory: Path, run_count: int, subject_count: int) -> None:
    """Write runs with simulated predictions, `SPLIT_COUNT` per configuration.

    Args:
        directory: Receives one subdirectory per run.
        run_count: The total number of runs.
        subject_count: The cohort size of each run.
    """
    scans = make_cohort(subject_count)
    for cost, seed in product(range(1, run_count // SPLIT_COUNT + 1), range(SPLIT_COUNT)):
        overrides = {"model.cost": cost, "cv.seed": seed}
        make_run(
            directory / f"{cost}-{seed}",
            "svm",
            overrides,
            scans=scans,
            separation=1 + cost / run_count,
        )
