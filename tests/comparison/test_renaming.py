"""User-defined row names."""

import pytest

from adx import cli
from adx.comparison.grouping import group_runs_into_studies
from adx.comparison.loading import read_runs
from adx.comparison.renaming import rename_rows
from adx.errors import InputError
from adx.tabular.csv_io import read_table
from scripts.benchmark.mock_runs import make_run
from tests.support.comparison import read_output

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Three rows in this order: `volumetry`, and `svm` at two spacings."""
    directory = tmp_path_factory.mktemp("runs")
    make_run(directory / "a", "volumetry", separation=4)
    make_run(directory / "b", "svm", {"preprocess.spacing": 4}, separation=1)
    make_run(directory / "c", "svm", {"preprocess.spacing": 8}, separation=-1)
    return directory


@pytest.fixture(scope="module")
def studies(runs):
    return group_runs_into_studies(read_runs([runs])[0])


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ({"volumetry": "A", "2": "B", "1.3": "C"}, ["A", "B", "C"]),
        (
            {1: "A", "svm": "B", "svm, preprocess.spacing=8": "C"},
            ["A", "B, preprocess.spacing=4", "C"],
        ),
    ],
)
def test_selectors_match_rows(studies, names, expected):
    assert [row.label for row in rename_rows(studies, names)[0].configurations] == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [({"4": "A"}, "models volumetry, svm"), ({"svm": " "}, "blank"), ({"svm": "_a"}, "underscore")],
)
def test_invalid_name_is_rejected(studies, names, message):
    with pytest.raises(InputError, match=message):
        rename_rows(studies, names)


def test_name_reaches_tables_and_figures(runs, tmp_path):
    name, output = "=Volumes $1$", tmp_path / "out"
    assert cli.main(["compare", str(runs), "--out", str(output), "--rename", "1", name]) == 0
    assert read_table(output / "comparison.csv").configuration[0] == name
    assert name in set(read_table(output / "figures/1-curves.csv").series)
    assert f">{name}<" in (output / "figures/1-curves.svg").read_text(encoding="utf-8")
    assert r"=Volumes \$1\$" in read_output(tmp_path, "tex")
    assert "volumetry" not in read_output(tmp_path, "tex").replace("model=volumetry", "")
