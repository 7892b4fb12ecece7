"""Loading of missing, unfinished, corrupt and edited runs."""

import re

import pandas as pd
import pytest

from adx.errors import InputError
from adx.tabular.csv_io import read_table, write_table
from scripts.benchmark.mock_runs import make_run
from tests.support.comparison import read_output

pytestmark = pytest.mark.integration

HEADER = "subject,session,fold,label,predicted,p_CN,p_AD"


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("config.yaml", "format_version: 99", "Upgrade adx"),
        ("config.yaml", "[", "not written by adx"),
        ("config.yaml", "format_version: 1", "config.yaml"),
        ("fold-1/predictions.csv", f"{HEADER}\n000,1,0,CN,CN,1,0", "fold-1/predictions.csv"),
        ("fold-0/validation_predictions.csv", "", "checksum"),
        ("fold-2/reference_predictions.csv", "", "checksum"),
        ("fold-0/metrics.json", "{}", "metrics.json"),
        ("fold-0/checksums.json", "[", "checksum"),
    ],
)
def test_corrupt_run_is_an_error_only_if_passed_explicitly(
    tmp_path, compare, file, content, message
):
    valid_run, corrupt_run = make_run(tmp_path / "a"), make_run(tmp_path / "b", "age")
    (corrupt_run / file).write_text(content)
    with pytest.raises(InputError, match=message):
        compare(valid_run, corrupt_run)
    assert len(compare()) == 1
    assert re.search(f"Skipped b: .*{message}", read_output(tmp_path))


def test_missing_path_is_rejected(tmp_path, compare):
    with pytest.raises(InputError, match=r"There is no .*typo"):
        compare(tmp_path / "typo")


def test_unfinished_run_alone_is_rejected(tmp_path, compare):
    (make_run(tmp_path / "a") / "metrics.json").unlink()
    with pytest.raises(InputError, match="a: unfinished"):
        compare()
    assert not (tmp_path / "out").exists()


def make_column_sorter(column):
    return lambda table: table.assign(**{column: table[column].sort_values().to_numpy()})


@pytest.mark.parametrize(
    ("name", "edit"),
    [
        ("predictions.csv", make_column_sorter("p_AD")),
        ("predictions.csv", lambda table: table[:-1]),
        ("validation_predictions.csv", make_column_sorter("p_AD")),
        ("reference_predictions.csv", make_column_sorter("label")),
        ("splits.csv", make_column_sorter("subject")),
        ("splits.csv", lambda table: table[table.fold < 2]),
        ("cohort.csv", make_column_sorter("label")),
        ("cohort.csv", lambda table: table[["subject"]]),
    ],
)
def test_edited_top_level_table_changes_no_score(tmp_path, compare, name, edit):
    run, _ = make_run(tmp_path / "a"), make_run(tmp_path / "b", "volumetry")
    expected = compare()
    write_table(run / name, edit(read_table(run / name)))
    (run / "metrics.json").write_text('{"test/f1": 1}')
    pd.testing.assert_frame_equal(compare(), expected)
    assert ("cohort.csv is modified" in read_output(tmp_path)) == (name == "cohort.csv")
