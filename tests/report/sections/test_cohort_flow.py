"""The participant flow diagram."""

from types import SimpleNamespace

import pandas as pd
from bs4 import BeautifulSoup

from adx.cohort.assemble import REASON_DUPLICATE, Cohort
from adx.report.sections.base import ReportContext
from adx.report.sections.cohort_flow import render_flow_section
from adx.tabular.csv_io import write_table


def test_flow_lists_exclusions_at_their_stage(tmp_path):
    table = pd.DataFrame(
        [
            ("a", "1", "x", "CN", "", ""),
            ("a", "2", "x", "AD", REASON_DUPLICATE, ""),
            ("a", "2", "x", "AD", "<b>blank", "All voxels are 0."),
            ("b", "1", "x", "AD", "", ""),
            ("c", "1", "x", "", "no diagnosis", ""),
            ("d", "1", "x", "CN", "no age", ""),
            ("e", "", "", "CN", "no image", ""),
        ],
        columns=["subject", "session", "path", "label", "excluded", "detail"],
    )
    write_table(tmp_path / "splits.csv", table.loc[[0, 2, 3, 5]].assign(role="test"))
    summary = SimpleNamespace(tables={"predictions.csv": table[:1]})
    context = ReportContext(tmp_path, summary, Cohort(table, ("CN", "AD"), ""), None, False)

    page = BeautifulSoup(render_flow_section(context), "html.parser")

    assert [stage.text for stage in page.select(".stage")] == [
        "Listed: 6 scans and 1 without an image, of 5 subjects",
        "Labeled and assigned to folds: 4 scans of 3 subjects (2 CN, 1 AD)",
        "Included: 2 scans of 2 subjects (1 CN, 1 AD)",
        "Tested: 1 scan of 1 subject (1 CN, 0 AD)",
    ]
    before_split, before_inclusion, before_test = (
        element.text for element in page.select(".exclusions")
    )
    assert all(
        text in before_split
        for text in (REASON_DUPLICATE, "no diagnosis", "no image", "excludes 2 subjects")
    )
    assert all(text in before_inclusion for text in ("<b>blank", "no age", "excludes 1 subject"))
    assert "their fold has not run" in before_test
