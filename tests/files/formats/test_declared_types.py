"""The types that ARFF, .ts, Parquet, JSON and Excel files declare are obeyed."""

import datetime as dt
import io
import json
import zipfile

import openpyxl
import polars as pl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

import nearkin as nk
from nearkin.cli import run_command


def convert_on_command_line(path):
    output_path = path.with_name("converted.jsonl")
    assert run_command(["convert", str(path), "-o", str(output_path)]) == 0
    return [json.loads(line) for line in output_path.read_text().splitlines()]


def make_arff(attributes, rows):
    return "\n".join(
        ["@relation r", *(f"@attribute {attribute}" for attribute in attributes), "@data", *rows, ""]
    )


def save_workbook(workbook):
    file = io.BytesIO()
    workbook.save(file)
    return file.getvalue()


def make_workbook(rows):
    workbook = openpyxl.Workbook()
    for row in rows:
        workbook.active.append(row)
    return workbook


def test_read_arff_declared_types_and_comments_are_obeyed(write_file):
    attributes = ["zip real % in metres", "code string", "day date 'dd/MM/yyyy'", "class {x,NA,'5 %',50%}"]
    rows = [
        "00202,007,03/04/2024,x % it's a remark",
        "00310,010,?,NA%remark",
        "5,1.10,01/02/2024,'5 %'",
        "?,1.1,?,50%",
    ]
    path = write_file(make_arff(attributes, rows), "a.arff")
    assert nk.read(path).to_dict(as_series=False) == {
        "zip": [202, 310, 5, None],
        "code": ["007", "010", "1.10", "1.1"],
        "day": [dt.date(2024, 4, 3), None, dt.date(2024, 2, 1), None],
        "class": ["x", "NA", "5 %", "50%"],
    }
    assert convert_on_command_line(path)[0] == {"zip": 202, "code": "007", "day": "2024-04-03", "class": "x"}


@pytest.mark.parametrize(
    ("date_format", "cell", "expected"),
    [
        ("MM/dd/yy", "03/04/24", dt.date(2024, 3, 4)),
        ("yyyyMMdd", "20240304", dt.date(2024, 3, 4)),
        ("MMM yyyy", "Mar 2024", dt.date(2024, 3, 1)),
        ("yyyy-MM-dd'T'HH:mm:ss.SSS", "2024-03-04T05:06:07.250", dt.datetime(2024, 3, 4, 5, 6, 7, 250_000)),
        ("d.M.yyyy h a", "4.3.2024 5 PM", dt.datetime(2024, 3, 4, 17)),
        ("HH:mm", "13:05", dt.time(13, 5)),
    ],
)
def test_read_arff_date_format_is_obeyed(read_columns, date_format, cell, expected):
    assert read_columns(make_arff([f'at date "{date_format}"'], [f"'{cell}'"]), "a.arff") == {
        "at": [expected]
    }


def test_read_arff_invalid_cell_reports_line_number(read_columns, caplog):
    with pytest.raises(nk.InputError, match=r"Line 5 .* declared format 'dd/MM/yyyy'"):
        read_columns(make_arff(["at date dd/MM/yyyy"], ["01/02/2024", "02/30/2024"]), "a.arff")
    assert read_columns(make_arff(["n real"], ["001", "oops", "2", "3"]), "a.arff") == {"n": [1, None, 2, 3]}
    assert "'oops' (line 5)" in caplog.text


def test_read_arff_relational_attribute_returns_series(write_file):
    attributes = ["bag relational", "f1 numeric", "f2 numeric\n@end bag", "class {a,b}"]
    path = write_file(make_arff(attributes, [r"'1,2\n3,4',a", "?,a", '"5,6.5",b']), "a.arff")
    expected = [[[1, 2], [3, 4]], None, [[5, 6.5]]]
    assert nk.read(path).to_dict(as_series=False) == {"bag": expected, "class": ["a", "a", "b"]}
    assert [row["bag"] for row in convert_on_command_line(path)] == expected


def test_read_arff_instance_weights_return_weight_column(read_columns):
    rows = ["1,x,{5}", "2,y", "{0 3, 1 y}, {0.5}", "{0 4} {2}", "{}"]
    assert read_columns(make_arff(["n real", "class {x,y}"], rows), "a.arff") == {
        "n": [1, 2, 3, 4, 0],
        "class": ["x", "y", "y", "x", "x"],
        "__sample_weight__": [5, 1, 0.5, 2, 1],
    }


def test_read_ts_declared_class_na_is_a_class(write_file):
    path = write_file("@problemName p\n@classLabel true NA yes\n@data\n1,2:NA\n3,4:yes\n5,6:?\n", "a.ts")
    assert nk.read(path)["label"].to_list() == ["NA", "yes", None]
    assert [row["label"] for row in convert_on_command_line(path)] == ["NA", "yes", None]


@pytest.mark.parametrize("writer", ["write_parquet", "write_ipc", "write_ndjson", "write_json"])
def test_read_declared_strings_stay_distinct(tmp_path, writer):
    frame, path = pl.DataFrame({"v": ["1.10", "1.1", "2.0"], "n": [1, 2, 3]}), tmp_path / "table"
    getattr(frame, writer)(path)
    assert nk.read(path).rows() == frame.rows()
    assert convert_on_command_line(path) == frame.rows(named=True)


@pytest.mark.parametrize("is_1904", [False, True])
@pytest.mark.parametrize("hours", [[5, 30, 49], [1, 2.5, 3]])
def test_read_excel_durations_times_and_dates_keep_their_types(write_file, hours, is_1904):
    expected = {
        "worked": [dt.timedelta(hours=hour) for hour in hours],
        "start": [dt.time(9, 30), dt.time(0), dt.time(23, 59, 59)],
        "day": [dt.date(2024, 3, 4), dt.date(1950, 1, 1), dt.date(1904, 3, 1)],
    }
    workbook = make_workbook(
        [["Hours"], [], [None, *expected], *([None, *row] for row in zip(*expected.values(), strict=True))]
    )
    if is_1904:
        workbook.epoch = CALENDAR_MAC_1904
    path = write_file(save_workbook(workbook), "a.xlsx")
    assert nk.read(path).to_dict(as_series=False) == expected
    assert convert_on_command_line(path)[0]["start"] == "09:30:00"


def test_read_excel_merged_cells_repeat_value_on_each_row(write_file):
    rows = [
        ["Sales"],
        [],
        ["region", "rate", "n"],
        ["north", 0.5, 1],
        [None, None, 2],
        [None, 1.5, 4],
        ["south", None, 8],
    ]
    workbook = make_workbook([None, *row] for row in rows)
    for cell_range in ("B1:D1", "B4:B6", "C4:C5"):
        workbook.active.merge_cells(cell_range)
    path = write_file(save_workbook(workbook), "a.xlsx")
    assert nk.read(path).rows() == [
        ("north", 0.5, 1),
        ("north", 0.5, 2),
        ("north", 1.5, 4),
        ("south", None, 8),
    ]
    assert [row["region"] for row in convert_on_command_line(path)] == ["north"] * 3 + ["south"]


@pytest.mark.parametrize("error", ["#SPILL!", "#CALC!"])
def test_read_excel_recent_error_value_is_missing(read_columns, error):
    content, rows = io.BytesIO(), [["a", "b"], [1, 2], ["#REF!", 4], [5, 7], [8, 9]]
    with (
        zipfile.ZipFile(io.BytesIO(save_workbook(make_workbook(rows)))) as original,
        zipfile.ZipFile(content, "w") as copy,
    ):
        for name in original.namelist():
            copy.writestr(name, original.read(name).replace(b"#REF!", error.encode()))
    assert read_columns(content.getvalue(), "a.xlsx") == {"a": [1, None, 5, 8], "b": [2, 4, 7, 9]}
