"""Parsing any input gives a result or raises `InputError`."""

import csv
import io
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearkin as nk


def test_parsers_on_mutated_input_raise_only_input_error():
    """The run has its own process, so that its limits on time and memory can end it."""
    pytest.importorskip("resource")
    result = subprocess.run(
        [sys.executable, "-m", "tests.files.fuzz"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"},  # Each reserves memory.
        capture_output=True,
        text=True,
        check=False,
    )
    assert result.returncode == 0, result.stdout + result.stderr


WORDS = st.text("ab é,;|\t\"'\n\\#", max_size=6).map(lambda middle: f"w{middle}w")


@given(
    rows=st.lists(st.tuples(st.integers(-999, 10**6), WORDS, st.integers(1, 10**4)), min_size=3, max_size=12),
    separator=st.sampled_from(",;\t|"),
    newline=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
)
def test_read_csv_module_output_round_trips(tmp_path_factory, rows, separator, newline, quoting):
    rows = [(count, word, quarters / 4) for count, word, quarters in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=newline, quoting=quoting).writerows(
        [("n", "w", "kg"), *rows]
    )
    path = tmp_path_factory.mktemp("fuzz") / "table.csv"
    path.write_bytes(text.getvalue().encode())
    assert nk.read(path).rows() == rows
