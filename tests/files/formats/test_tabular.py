"""Excel, Parquet, JSON Lines, ARFF and NumPy files."""

import datetime as dt
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import nearkin as nk
from nearkin.columns import Schema


def make_workbook(**sheets):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file.getvalue()


def save_to_bytes(save, *arrays, **named_arrays):
    file = io.BytesIO()
    save(file, *arrays, **named_arrays)
    return file.getvalue()


def test_read_excel_with_title_and_margins_keeps_values(read_columns, caplog):
    day, clock = dt.date(2024, 3, 4), dt.time(9, 30)
    rows = [
        ["Sales"],
        [],
        [None, "zip", "share", "day", "at", "paid", "text", "kg"],
        [None, "01234", 1 / 3, day, clock, True, "2,5", 1.234],
        [None, 1234, 1e-12, day, clock, False, "3,5", 2.345],
        [None, 1234, "#DIV/0!", None, None, None, "oops", 3.456],
        [None, 1234, 12345678.123456, day, clock, True, "4", 4.567],
    ]
    assert read_columns(make_workbook(data=rows), "a.xlsx") == {
        "zip": ["01234", "1234", "1234", "1234"],
        "share": [1 / 3, 1e-12, None, 12345678.123456],
        "day": [day, day, None, day],
        "at": [clock, clock, None, clock],
        "paid": [True, False, None, True],
        "text": [2.5, 3.5, None, 4],
        "kg": [1.234, 2.345, 3.456, 4.567],
    }
    assert "'oops' (line 6)" in caplog.text


def test_read_excel_several_sheets_selects_requested_or_first_table(read_columns, caplog):
    workbook = make_workbook(cover=[["Read me"]], first=[["a", "b"], [1, 2]], second=[["c", "d"], [3, 4]])
    assert read_columns(workbook, "a.xlsx") == {"a": [1], "b": [2]}
    assert "Read sheet 'first'" in caplog.text
    assert (
        read_columns(workbook, "a.xlsx", sheet="second")
        == read_columns(workbook, "a.xlsx", sheet=3)
        == {"c": [3], "d": [4]}
    )
    with pytest.raises(nk.InputError, match="no sheet 'x'"):
        read_columns(workbook, "a.xlsx", sheet="x")


def test_read_excel_distant_cell_raises_unless_only_styled(read_columns):
    workbook = openpyxl.load_workbook(io.BytesIO(make_workbook(data=[["a", "b"], [1, 2]])))
    workbook.active["XFD1000000"].number_format = "0.00"
    assert read_columns(save_to_bytes(workbook.save), "a.xlsx") == {"a": [1], "b": [2]}
    workbook.active["XFD1000000"] = "stray"
    with pytest.raises(nk.InputError, match="stray cells"):
        read_columns(save_to_bytes(workbook.save), "a.xlsx")


def test_read_misleading_extension_detects_format_from_content(read_columns):
    expected = {"a": [1], "b": [2]}
    assert read_columns(make_workbook(data=[["a", "b"], [1, 2]]), "a.csv") == expected
    assert read_columns(save_to_bytes(pl.DataFrame(expected).write_parquet), "a.txt") == expected
    assert read_columns("a\tb\n1\t2\n", "a.xls") == expected
    assert read_columns(gzip.compress(b'{"a": 1, "b": 2}\n'), "a") == expected


def test_read_parquet_from_pandas_parses_values_and_ignores_index(write_file):
    sizes = pd.Categorical(["L", "S", "L"], ["S", "L"], ordered=True)
    table = pd.DataFrame({"size": sizes, "kg": [1.5, np.nan, 2], "fee": ["$1", "$2", "?"]}, index=[5, 3, 9])
    frame = nk.read(write_file(save_to_bytes(table.to_parquet), "a[1].parquet"))
    assert frame.select("size", "kg", "fee").rows() == [("L", 1.5, 1), ("S", None, 2), ("L", 2, None)]
    assert Schema.infer(frame)["__index_level_0__"].kind == "ignore"


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"a": 1}\n\n{"b": "x", "a": 1.5}', {"a": [1, 1.5], "b": [None, "x"]}),
        ('{"a": NaN}\n{"a": "?"}\n{"a": 2}\n', {"a": [None, None, 2]}),
        (
            '{"id": 123456789012345678901234567890123456789012}\n',
            {"id": ["123456789012345678901234567890123456789012"]},
        ),
        ('{"id": 9007199254740993}\n', {"id": [9007199254740993]}),
        ('{"tags": ["a", "b"]}\n{"tags": []}\n', {"tags": [["a", "b"], []]}),
        ('[\n {"a": 1},\n {"a": 2}\n]', {"a": [1, 2]}),
    ],
)
def test_read_json_lines_returns_expected_columns(read_columns, content, expected):
    assert read_columns(content, "a.jsonl") == expected


def test_read_json_lines_invalid_row_reports_line_number(read_columns, caplog):
    read_columns('{"a": 1}\n\n{"a": 2}\n{"a": "oops"}\n{"a": 3}\n', "a.jsonl")
    assert "'oops' (line 4)" in caplog.text
    with pytest.raises(nk.InputError, match=r"Line 2 .* not valid JSON"):
        read_columns('{"a": 1}\n{"a": \n', "a.jsonl")
    with pytest.raises(nk.InputError, match=r"Line 2 .* not an object"):
        read_columns('{"a": 1}\n[1]\n', "a.jsonl")


ARFF = """% A comment
@RELATION fruit
@attribute 'net kg' REAL
@attribute grade {1, 2, 3}
@attribute note string

@data
1.5, 2, 'ripe, it\\'s'
?, 1, plain
{0 4, 2 'sparse'}
"""


def test_read_arff_keeps_declared_categories_and_sparse_rows(write_file):
    frame = nk.read(write_file(ARFF, "a.arff"))
    assert frame.rows() == [(1.5, "2", "ripe, it's"), (None, "1", "plain"), (4, "1", "sparse")]
    assert Schema.infer(frame)["grade"].kind == "nominal"
    with pytest.raises(nk.InputError, match=r"Line 11 .* 2 values for 3 attributes"):
        nk.read(write_file(ARFF + "1, 2\n", "a.arff"))


def test_read_numpy_accepts_arrays_and_rejects_objects(read_columns):
    matrix = np.array([[1.5, 2], [3, np.nan]], ">f4")
    assert read_columns(save_to_bytes(np.save, matrix), "a.npy") == {"x0": [1.5, 3], "x1": [2, None]}
    archive = save_to_bytes(np.savez_compressed, X=matrix, y=np.array(["a", "b"]))
    assert read_columns(archive, "a.npz") == {"X_0": [1.5, 3], "X_1": [2, None], "y": ["a", "b"]}
    records = np.array([(1, "fig")], [("n", "i4"), ("name", "U5")])
    assert read_columns(save_to_bytes(np.save, records), "a.npy") == {"n": [1], "name": ["fig"]}
    with pytest.raises(nk.InputError, match="not safe to load"):
        read_columns(save_to_bytes(np.save, np.array([{}], object)), "a.npy")
    with pytest.raises(nk.InputError, match="not one table"):
        read_columns(save_to_bytes(np.savez, a=np.zeros(2), b=np.zeros(3)), "a.npz")


TABLE_SHAPES = {
    "tables/adult.data.gz": (32561, 15),
    "tables/adult.test.gz": (16281, 15),
    "tables/titanic3.csv": (1309, 14),
    "tables/penguins.csv": (344, 8),
    "tables/penguins_raw.csv": (344, 17),
    "tables/credit-g.arff": (1000, 21),
    "tables/AmesHousing.tsv": (2930, 82),
    "tables/california_housing.csv.gz": (20640, 10),
    "numeric/optdigits.tra": (3823, 65),
    "numeric/optdigits.tes": (1797, 65),
    "numeric/vowel.csv": (990, 13),
    "text/sms.tsv": (5574, 2),
    "dna/splice.data": (3190, 3),
}
SERIES_ROW_COUNTS = {"GunPoint": (50, 150), "Coffee": (28, 28), "ECG200": (100, 100)}


@pytest.mark.parametrize("name", TABLE_SHAPES)
def test_read_public_table_has_documented_shape(data, name):
    assert nk.read(data / name).shape == TABLE_SHAPES[name]


@pytest.mark.parametrize("name", SERIES_ROW_COUNTS)
def test_read_aligned_numbers_equal_numpy_loadtxt(data, name):
    for split, row_count in zip(("TRAIN", "TEST"), SERIES_ROW_COUNTS[name], strict=True):
        path = data / "timeseries" / f"{name}_{split}.txt"
        actual = nk.read(path, format="aligned").to_numpy()
        assert len(actual) == row_count
        np.testing.assert_array_equal(actual, np.loadtxt(path))
