"""Detection of runs whose source data changed."""

import os

import pytest

from scripts.benchmark.mock_runs import make_cohort, make_run

pytestmark = pytest.mark.integration


@pytest.mark.parametrize(
    "change",
    [
        {"image_seeds": [999, *range(1, 75)]},
        {
            "scans": make_cohort().assign(
                label=lambda rows: rows.label.mask(rows.subject == "058", "AD")
            )
        },
        {"scans": make_cohort().query("subject != '059'")},
        {"scans": make_cohort()[:-1]},
    ],
    ids=["replaced scan", "changed label", "removed subject", "removed visit"],
)
def test_runs_on_superseded_data_form_a_separate_study(tmp_path, compare, change):
    old_run = make_run(tmp_path / "z", "svm", separation=9)
    os.utime(old_run / "config.yaml", (0, 0))
    for model in ("volumetry", "age"):
        make_run(tmp_path / model, model, separation=0.5, **change)
    table = compare()
    assert table.data_version.tolist() == ["newest", "newest", "superseded"]
    assert table["rank"].tolist() == [1, 2, 1]
    assert table["nested/auc"][0] < 0.9
    assert "(superseded data)" in table.study[2]


def test_rerun_with_another_data_digest_forms_a_separate_study(tmp_path, compare):
    """A replaced mask or CT changes no fingerprint."""
    make_run(tmp_path / "a")
    make_run(tmp_path / "b", settings={"seed": 1}, data_digest="changed")
    assert compare().data_version.tolist() == ["newest", "superseded"]


@pytest.mark.parametrize("options", [{"model": "volumetry"}, {"format_version": 1}])
def test_same_scans_pair_despite_another_data_digest(tmp_path, compare, options):
    make_run(tmp_path / "a")
    make_run(tmp_path / "b", data_digest="other", **options)
    table = compare()
    assert table["rank"].tolist() == [1, 2]
    assert table["vs_best/people"][1] == 60
