"""Escaping of user-supplied text in every output format."""

import pandas as pd
import pytest
from bs4 import BeautifulSoup

from adx.comparison import compare_runs
from scripts.benchmark.mock_runs import make_cohort, make_run
from tests.support.comparison import read_output

pytestmark = pytest.mark.integration


def test_user_text_is_escaped_in_every_format(tmp_path):
    text = "=<b>a|b</b> 5% $\\x_$ & [c](d)\n*e"
    scans = make_cohort(classes=("CN", text)).replace({"site": {"12": text}})
    make_run(tmp_path / "a", settings={"model.name": text}, scans=scans)
    compare_runs([tmp_path], tmp_path / "out")
    assert pd.read_csv(tmp_path / "out" / "comparison.csv").model[0] == f"'{text}"
    page = BeautifulSoup(read_output(tmp_path, "html"), "html.parser")
    assert page.find("td", string=text)
    assert not page.find("b")
    assert r"| =\<b\>a\|b\</b\> 5% \$\\x\_\$ \& \[c\](d) \*e |" in read_output(tmp_path)
    assert "<b>" not in read_output(tmp_path)
    expected = r"5\% \$\textbackslash{}x\_\$ \& {[}c{]}(d) {*}e & "
    assert expected in read_output(tmp_path, "tex")
    assert "\\x" not in read_output(tmp_path, "tex")
