"""`qc.html`: the cohort's demographics and exclusions, and a thumbnail of every scan."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from adx.cohort.schema import select_included_scans
from adx.preprocess.fmri.runner import PreprocessedFmriCohort
from adx.preprocess.jobs import SEGMENTATION_THUMBNAIL_FILE
from adx.preprocess.results import PreprocessedCohort
from adx.report.demographics import build_demographics_table, build_exclusions_table
from adx.report.html import encode_image_uri, make_data_uri, write_page

MAX_SEGMENTATION_COUNT = 500
"""Only this many scans, the worst, show their mask and tissue maps, which limits the page size."""
MAX_PLOTTED_DISPLACEMENT_MM = 2.0
"""All motion traces use this scale, so that they are comparable."""


def write_qc_report(
    path: Path, cohort: PreprocessedCohort, classes: Sequence[str], synthetic: bool
) -> None:
    """Write the page. Scans are sorted by exclusion, warning, descending motion, then Dice.

    Args:
        path: Output file.
        cohort: Structural or fMRI preprocessing results.
        classes: Class names.
        synthetic: Whether to label the data as synthetic.
    """
    rows, scans = cohort.table.to_dict("index"), []
    for index, result in cohort.qc_results.items():
        jpeg = cohort.read_thumbnail(index)
        scans.append(rows[index] | {"scores": result.scores, "row": index})
        scans[-1]["thumbnail"] = jpeg and make_data_uri(jpeg, "jpeg")
        if isinstance(cohort, PreprocessedFmriCohort):
            scans[-1] |= _build_fmri_plots(cohort.arrays.get(index))
    scans.sort(key=_get_sort_key)
    for scan in scans[:MAX_SEGMENTATION_COUNT]:
        if jpeg := cohort.read_thumbnail(scan["row"], SEGMENTATION_THUMBNAIL_FILE):
            scan["segmentation"] = make_data_uri(jpeg, "jpeg")
    write_page(
        path,
        "qc_runs.html" if isinstance(cohort, PreprocessedFmriCohort) else "qc.html",
        synthetic=synthetic,
        cohort=cohort,
        included_count=len(select_included_scans(cohort.table)),
        demographics=build_demographics_table(cohort.table, classes),
        exclusions=build_exclusions_table(cohort.table),
        scans=scans,
        max_segmentation_count=MAX_SEGMENTATION_COUNT,
        motion=[row for label in classes if (row := _summarize_motion(scans, label))],
    )


def _get_sort_key(scan: Mapping[str, Any]) -> tuple[float, ...]:
    motion, dice = scan["scores"].get("mean_motion", 0), scan["scores"].get("dice", 0)
    return not scan["excluded"], not scan["warning"], -motion, dice


def _build_fmri_plots(arrays: Mapping[str, NDArray] | None) -> dict[str, str | None]:
    """Return a run's carpet plot as a data URI, and its motion as SVG points in a unit square."""
    if arrays is None:
        return {"carpet": None, "trace": None}
    carpet = Image.fromarray((128 + 50 * arrays["series"].T).clip(0, 255).astype(np.uint8))
    y = 1 - (arrays["moves"] / MAX_PLOTTED_DISPLACEMENT_MM).clip(0, 1)
    trace = " ".join(map("{:.3f},{:.3f}".format, np.linspace(0, 1, len(y)), y))
    return {"carpet": encode_image_uri(carpet, "jpeg", quality=60), "trace": trace}


def _summarize_motion(scans: Sequence[Mapping[str, Any]], label: str) -> tuple | None:
    """Return the label, and the count, median and maximum of its runs' mean displacements."""
    records = [scan["scores"] for scan in scans if scan["label"] == label and not scan["excluded"]]
    values = [scores["mean_motion"] for scores in records if "mean_motion" in scores]
    return (label, len(values), np.median(values), max(values)) if values else None
