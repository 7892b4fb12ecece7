"""Property tests of the cell parsers."""

import math
import re

from hypothesis import example, given
from hypothesis import strategies as st

from adx.tabular import parsers

PARSERS = [
    parsers.parse_age,
    parsers.parse_cdr,
    parsers.parse_sex,
    parsers.parse_integer,
    parsers.parse_field_strength,
    parsers.parse_repetition_time,
]


@given(st.text("019.,e+-\N{MINUS SIGN} y²٣T", min_size=1, max_size=7) | st.text(min_size=1))
@example("1e308")
def test_parser_returns_a_value_or_an_actionable_error(text):
    for parse in PARSERS:
        try:
            value = parse(text)
        except ValueError as error:
            assert re.fullmatch(r"is .*\. [A-Z].*\.", str(error))
        else:
            assert value in ("F", "M", "") or math.isfinite(value)
