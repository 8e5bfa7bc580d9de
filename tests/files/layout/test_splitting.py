"""Splitting a file in blocks, with or without conversion, gives the same table as splitting it whole."""

import gzip
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nearkin as nk
from nearkin import files
from nearkin.columns import Schema
from nearkin.files.layout import splitting

ROW_COUNT = 3000


def make_lines():
    rng = np.random.default_rng(0)
    rows = zip(
        rng.integers(1, 999, ROW_COUNT), rng.normal(size=ROW_COUNT), rng.normal(size=ROW_COUNT), strict=True
    )
    return ["n,kg,kind,cm", *(f"{n},{kg:.4f},k{n % 3},{cm:.2f}" for n, kg, cm in rows)]


IRREGULAR_ROWS = [
    "5,0.5,k1,2.5",
    "1.5,0.5,k1,2.5",
    "007,0.5,k1,2.5",
    " 07,0.5,k1,2.5",
    "9007199254740993,0.5,k1,2.5",
    "?,0.5,k1,-",
    "5,NA,NA,NA",
    "5,nan,k1,inf",
    "5,oops,k1,2.5",
    "5, 0.5 , k1 ,2.5",
    '5,"0.5","k, ""1""",',
    '5,0.5,"k\n1",2.5',
    '5,0.5,5" nail,2.5',
    '5,0.5,"open,2.5',
    "5,0.5",
    "5,0.5,k1, ",
    "5,0.5,k1,2.5,",
    "5,0.5,k1,2.5\r6,0.5,k1,2.5",
    "",
    ",,,",
    "# checked",
    "n,kg,kind,cm",
    "5,0.5,crème,2.5",
]


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("late_row", IRREGULAR_ROWS)
def test_read_irregular_late_row_is_independent_of_block_size(write_file, request, caplog, late_row, newline):
    rows = make_lines()
    path = write_file(newline.join(["Title", *rows[:2500], late_row, *rows[2500:], ""]).encode("cp1252"))
    expected, notes = nk.read(path), caplog.messages
    request.getfixturevalue("small_blocks")
    for variant_path in (path, write_file(gzip.compress(path.read_bytes()), "table.gz")):
        caplog.clear()
        assert_frame_equal(nk.read(variant_path), expected)
        assert [note.replace(".gz", ".csv") for note in caplog.messages] == notes


def test_read_large_file_converts_numbers_while_splitting(write_file, small_blocks, monkeypatch):
    monkeypatch.delattr(splitting, "iter_records")
    monkeypatch.setattr(splitting, "_BlockSplitter", splitter := Mock(wraps=splitting._BlockSplitter))
    assert nk.read(write_file("\n".join(make_lines()))).dtypes == [
        pl.Int64,
        pl.Float64,
        pl.String,
        pl.Float64,
    ]
    assert [list(call.args[-1].dtypes) for call in splitter.call_args_list] == [["x0", "x1", "x3"]]


@pytest.mark.parametrize(
    "late_row", ["5;0,5;k;2", "5;0,5;k.1;2", "5;1.234;k;2", "5;1.234,5;k;2", "05;0,5;k;NA", "1.234;0,5;k;2"]
)
def test_read_decimal_commas_are_independent_of_block_size(write_file, request, late_row):
    path = write_file("\n".join(make_lines()).replace(",", ";").replace(".", ",") + f"\n{late_row}\n")
    expected = nk.read(path)
    request.getfixturevalue("small_blocks")
    assert_frame_equal(actual := nk.read(path), expected)
    assert Schema.infer(actual)["cm"].notation.decimal == ","


def test_read_late_long_row_raises_with_line_number(write_file, small_blocks):
    with pytest.raises(nk.InputError, match="Line 3,002 "):
        nk.read(write_file("\n".join([*make_lines(), "1,2,3,4,5"])))


def test_read_late_fraction_among_integers_is_kept(read_columns):
    assert read_columns("n\n" + "7\n" * 50_000 + "1.5\n")["n"][-2:] == [7, 1.5]


def test_batches_concatenated_equal_whole_table(write_file, small_blocks):
    path = write_file("\n".join(make_lines()).replace("k1", '"k\n1"'))
    expected = nk.read(path)
    batches = list(files.batches(path, like=Schema.infer(expected)))
    assert len(batches) > 2
    assert_frame_equal(pl.concat(batch.frame for batch in batches), expected)


def test_read_unlabeled_total_after_several_blocks_is_skipped(write_file, small_blocks):
    rows = [f"k{index % 3},{index}" for index in range(ROW_COUNT)]
    path = write_file("\n".join(["kind,n", *rows, f",{sum(range(ROW_COUNT))}"]))
    assert nk.read(path).height == ROW_COUNT
