import csv
import io
from itertools import accumulate

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nearkin.files.layout.dialect import Dialect
from nearkin.files.layout.row_boundaries import find_complete_rows

ROWS = st.lists(st.lists(st.text('ab,"\n', max_size=40), min_size=2, max_size=4), min_size=1, max_size=8)


@given(rows=ROWS, open_row=st.sampled_from(["", 'a,"b\n']))
def test_find_complete_rows_valid_quoting_matches_csv_module(rows, open_row):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(rows)
    actual = find_complete_rows((text.getvalue() + open_row).encode(), Dialect(","))
    assert actual.text.decode() == text.getvalue()
    assert actual.line_counts.tolist() == list(accumulate(1 + "".join(row).count("\n") for row in rows))


@pytest.mark.parametrize("cell", ['"a" and "b"', '"a"b', 'a"b"'])
def test_find_complete_rows_quote_within_cell_returns_none_at_any_offset(cell):
    for offset in range(130):
        assert find_complete_rows(f"{'x' * offset},{cell}\n".encode(), Dialect(",")) is None
