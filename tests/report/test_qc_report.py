"""The quality control page."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from adx.experiment.prepare import write_qc_files
from adx.report.qc_report import write_qc_report
from tests.support.images import make_tissue_sphere, preprocess_files, write_nifti

pytestmark = pytest.mark.integration


@pytest.fixture
def page(tmp_path):
    image_with_nan = make_tissue_sphere(2)[0]
    image_with_nan[0, 0, 0] = np.nan
    images = {
        "high_dice": make_tissue_sphere(0)[0],
        "low_dice": make_tissue_sphere(1)[0],
        "with_warning": image_with_nan,
    }
    rows = [
        {"subject": name, "path": write_nifti(tmp_path / f"{name}.nii", data)}
        for name, data in images.items()
    ]
    result = preprocess_files([*rows, {"subject": "<script>", "path": tmp_path / "<b>.nii"}])
    qc_results = {
        row: replace(result.qc_results[row], scores={"dice": dice, "correlation": 0.6})
        for row, dice in enumerate([0.97, 0.94, 0.96])
    }

    write_qc_report(
        tmp_path / "qc.html",
        replace(result, qc_results=result.qc_results | qc_results),
        ["CN"],
        True,
    )

    return (tmp_path / "qc.html").read_text()


def test_scans_are_sorted_by_descending_severity(page):
    order = re.findall(r"<figcaption><strong>(.*?)</strong>", page)
    assert order == ["&lt;script&gt;", "with_warning", "low_dice", "high_dice"]


def test_names_are_escaped(page):
    assert "<script>" not in page
    assert "<b>" not in page


def test_missing_image_shows_reason_instead_of_thumbnail(page):
    assert page.count('src="data:image/jpeg') == 2 * 3
    assert "Excluded: image file missing" in page


def test_synthetic_data_is_labeled(page):
    assert "Synthetic data" in page


def test_cohort_table_has_scores_of_processed_scans(tmp_path):
    result = preprocess_files([{"path": "a.nii", "excluded": "no label"}, {"path": "b.nii"}])
    scored = replace(result.qc_results[1], scores={"dice": 0.9})

    write_qc_files(tmp_path, replace(result, qc_results={1: scored}), ["CN"], False)

    np.testing.assert_equal(pd.read_csv(tmp_path / "cohort.csv").qc_dice.tolist(), [np.nan, 0.9])


def test_page_is_written_if_all_scans_are_excluded(tmp_path):
    result = preprocess_files([{"path": "a.nii", "excluded": "no label"}])

    write_qc_report(tmp_path / "qc.html", result, ["CN", "AD"], False)

    assert "<td>no label</td>" in (tmp_path / "qc.html").read_text()
