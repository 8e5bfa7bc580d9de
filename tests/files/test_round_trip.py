"""Each writer, followed by a read, returns every cell and every row of a table of awkward cells."""

import csv
import os
import random

import polars as pl
import pytest

import nearkin as nk
from nearkin import files
from nearkin.cli import run_command
from nearkin.files.formats.registry import collect_writers

TABLE_COUNT = int(os.environ.get("NEARKIN_ROUND_TRIP_TABLES", "25"))
SUFFIXES = [*sorted(collect_writers()), ".csv.gz"]
CELL_GROUPS = [
    ["12B", "4K", "3M", "5 million", "0.1 M", "$1,200", "12%", "10.50 CR", "<3", "33.9°S"],
    ["1.1", "1.10", "3.10", "2.50", "12E3", "120E2", "1.0", "1"],
    ["007", "00202", "9007199254740993", "-0", "+5", "0.12345678901234567890", "1e999", "inf"],
    ["1", "2", "3", "-4", "250"],
    ["0.5", "-2.25", "0.30000000000000004", "1e-7"],
    ["1899-12-31", "1900-02-28", "2024-03-04", "9999-12-31"],
    ["2024-03-04T05:06:07+02:00", "2024/03/01 1:15:02 PM GMT+1", "49:00:00", "11:01"],
    ["=1+1", "+1+1", "-2+3", "@A1", "==1+1", "+SUM (1,2)", "'=1+1", "''-A1", "'", "'a'", "-"],
    ['a, "b"', '"', "a;b", "a\tb", "a|b", "two\nlines", "two\r\nlines", "back\\", " padded ", "# 1"],
    ["True", "true", "a", "A", "None", "Total", "é", "e\u0301", "日本", "😀", "<r>a</r>", "_x0041_", "{=A1}"],
    ['{"a": 1}', "[1, 2]", "http://example.com", "#tag!", "1:10 2:10", ">x"],
]
COLUMN_NAMES = ["name", "version", "price", "note", "^a$", "=total", "a, b", "größe", "code"]


def make_table(rng, min_column_count=1):
    """Each column draws from one or two groups of cells. Some cells of the last are missing."""
    names = rng.sample(COLUMN_NAMES, rng.randint(min_column_count, 5))
    pools = [
        [cell for group in rng.sample(CELL_GROUPS, rng.choice([1, 1, 2])) for cell in group] for _ in names
    ]
    rows = [[rng.choice(pool) for pool in pools] for _ in range(rng.randint(1, 12))]
    for row in rows:
        if rng.random() < 0.3:
            row[-1] = None
    return pl.DataFrame(rows, dict.fromkeys(names, pl.String), orient="row")


def assert_same_cells(actual, expected):
    """A number equals the cell that is its shortest spelling, and a marker equals a missing cell."""
    assert (actual.columns, actual.height) == (expected.columns, expected.height), expected.rows()
    for actual_cells, expected_cells in zip(actual, expected, strict=True):
        texts = actual_cells.alias("").cast(pl.String)
        if actual_cells.dtype.is_float():
            is_integer = ~expected_cells.alias("").str.contains(".", literal=True).fill_null(True)
            texts = texts.str.strip_suffix(".0").zip_with(is_integer, texts)
        assert [None if text in ("", "#N/A") else text for text in texts] == expected_cells.to_list(), (
            expected.rows()
        )


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_write_table_then_read_returns_every_cell(tmp_path, suffix):
    rng, path = random.Random(suffix), tmp_path / f"out{suffix}"
    for _ in range(TABLE_COUNT):
        table = make_table(rng, 2 if suffix == ".txt" else 1)  # One column in .txt is a list of lines.
        files.write_table(table, path)
        assert_same_cells(files.read_table(path).cells, table)


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    """A directory with table.csv, which has a column for each group of cells, and a model of it."""
    directory, rng = tmp_path_factory.mktemp("round_trip"), random.Random(0)
    columns = {f"c{chr(97 + index)}": (group * 10)[:40] for index, group in enumerate(CELL_GROUPS)}
    columns["ch"] = [cell.lstrip("'") or "a" for cell in columns["ch"]]  # In a file, these are guards.
    columns |= {"key": [f"r{row:02}" for row in range(40)], "kind": rng.choices(["p", "q"], k=40)}
    with open(directory / "table.csv", "w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    arguments = ["fit", directory / "table.csv", "-t", "kind", "-k", "3", "--scale", "zscore"]
    arguments += ["--drop", "cg,ch,ci,cj,ck", "-o", directory / "model.nk"]
    assert run_command(list(map(str, arguments))) == 0
    return directory, pl.DataFrame(columns)


@pytest.mark.usefixtures("small_jobs_in_numpy")
@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".xlsx"])
@pytest.mark.parametrize(
    "command",
    ["convert", "sample -n 40", "predict model.nk", "impute -k 1", "outliers", "duplicates --remove"],
)
def test_command_output_holds_original_cells(input_directory, tmp_path, monkeypatch, command, suffix):
    directory, table = input_directory
    monkeypatch.chdir(directory)
    path = tmp_path / f"out{suffix}"
    assert run_command([*command.split(), "table.csv", "-o", str(path)]) == 0
    assert_same_cells(files.read_table(path).cells.select(table.columns).sort("key"), table)
    assert nk.read(path).height == table.height
