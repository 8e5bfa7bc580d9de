"""A row that could be data is kept. Every other row is recorded, with an option that keeps it."""

import csv
import io
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearkin as nk
from nearkin import files
from nearkin.cli import run_command
from nearkin.data import ingest_table
from nearkin.files.layout.dialect import Dialect
from nearkin.files.layout.row_boundaries import find_complete_rows

BODY = "Bob,71.5,180\nCy,80.25,175\nDi,60,168\nEd,90.5,191\nFlo,55,160\n"
HEADER = "name,kg,cm\n"
REVIEWS = "text,category\n" + "".join(f"parcel {row} came late,{'ab'[row % 2]}\n" for row in range(30))
CITIES = "city,people\nOslo,709\nRome,2873\nLima,9752\n"

# Files with one header line, in which every other line is a row.
DATA_ONLY_FILES = {
    "unlabeled texts": REVIEWS + "this one is much longer than any of the texts above it,\nRe: my order,\n",
    "unlabeled texts without a separator": REVIEWS + "no label yet\nnor has this\n",
    "an unlabeled text like a note": REVIEWS + "Note: ring twice,\n",
    "an unlabeled hashtag": REVIEWS + "#blessed with a parcel\n",
    "a long name in a short row": CITIES + "Rio de Janeiro\n",
    "an id among numeric ids": "id,kg\n1,2.5\n2,3.5\n3,1.5\nA17,\n",
    "a sum by chance": "name,goals\nAnn,1\nBo,2\nCy,1\nDi,1\nEd,5\n",
    "two sums by chance": "name,goals,assists\nAnn,1,1\nBo,2,1\nCy,1,2\nDi,1,2\nEd,5,6\n",
    "a round sum by chance": "name,a,b\nAnn,100,1000\nBo,200,3000\nCy,100,1000\nDi,100,2000\nEd,500,7000\n",
    "a sum by chance without a name": "name,goals\nAnn,1\nBo,2\nCy,1\nDi,1\n,5\n",
    "a first sum by chance": "name,goals\nEd,5\nAnn,1\nBo,2\nCy,1\nDi,1\n",
    "a last company called Total": "company,rank,sales\nShell,1,381\nBP,2,241\nTotal,3,237\n",
    "a first company called Total": "company,sales\nTotal,237\nShell,381\nBP,241\n",
    "nonresponse": HEADER + "Ann,refused,withheld\n" + BODY,
    "one nonresponse twice": HEADER + "Ann,refused,refused\n" + BODY,
    "nonresponse without a name": HEADER + ",refused,withheld\n" + BODY,
    "nonresponse in two rows": HEADER + "Ann,refused,withheld\nAl,declined,away\n" + BODY,
    "an amount in words without a name": HEADER + ",5 million,\n" + BODY,
    "text above one row of numbers": "a,b\nfig,oak\nelm,ash\n1,2\n",
    "race codes": HEADER + "Ann,DNS,DNF\n" + BODY,
    "grades": HEADER + "Ann,W,A\n" + BODY,
    "dashes for one case": HEADER + "Ann,-,-\n" + BODY,
    "signs as levels": "a,b\n-,-\n+,-\n-,+\n+,+\n",
    "pairs of questions": "q1,q2\nWhy is it?,How is it?\nWho is he?,Who is she?\nIs it so?,Is it not?\n",
}


def convert_with_command(path, *arguments):
    """Return the cells that `nearkin convert` writes, as the `csv` module reads them."""
    output_path = path.with_name("output.csv")
    assert run_command(["convert", str(path), "-o", str(output_path), *arguments]) == 0
    with output_path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("content", DATA_ONLY_FILES.values(), ids=DATA_ONLY_FILES)
def test_read_row_that_could_be_data_is_kept(write_file, content):
    path, line_count = write_file(content), content.count("\n")
    table = files.read_table(path)
    assert (len(table), table.skipped_rows) == (line_count - 1, ())
    assert len(convert_with_command(path)) == line_count


# The text before `BODY`, and the expected names.
HEADINGS = {
    "units": (HEADER + ",kg,cm\n", "name,kg,cm"),
    "units with symbols": (HEADER + ",%,1/s\n", "name,kg,cm"),
    "one unit": (HEADER + ",,°C\n", "name,kg,cm"),
    "unknown units": (HEADER + ",firkins,furlongs\n", "name,kg,cm"),
    "units and a dash": (HEADER + "-,mg/dL,m^2\n", "name,kg,cm"),
    "types": (HEADER + "string,float,int\n", "name,kg,cm"),
    "dashes": (HEADER + "-,-,-\n", "name,kg,cm"),
    "long dashes": (HEADER + ",—,—\n", "name,kg,cm"),
    "survey": ("id,Weight?,Height?\n,Response,Response\n", "id,Weight?,Height?"),
    "merged cells": ("name,Body,\n,mass,height\n", "name,Body mass,Body height"),
    "repeated cells": ("name,Body,Body\n,mass,height\n,kg,cm\n", "name,Body mass,Body height"),
    "groups above": (",2023,2024\nname,mean,mean\n", "name,2023 mean,2024 mean"),
    "years below": ("name,Mass,\n,2023,2024\n", "name,Mass 2023,Mass 2024"),
    "four rows": ("name,A,A\n,left,left\n,low,high\n,(kg),(cm)\n", "name,A left low,A left high"),
    "a name in the third row": (",A,B\n,x,x\nname,sales,sales\n", "name,A x sales,B x sales"),
    "wrapped": ("Name,Body,Standing\nof case,mass,height\nin full,wet,barefoot\n", "Name,Body,Standing"),
    "first total": (HEADER + "Total,357.25,874\n", "name,kg,cm"),
    "first sums": (HEADER + "World,357.25,874\n", "name,kg,cm"),
}


@pytest.mark.parametrize(("top", "names"), HEADINGS.values(), ids=HEADINGS)
def test_read_headings_give_names_and_no_rows(write_file, top, names):
    path = write_file(top + BODY)
    frame = nk.read(path)
    assert frame.columns == names.split(",")
    assert frame.to_series(2).to_list() == [180, 175, 168, 191, 160]
    assert convert_with_command(path) == list(csv.reader(io.StringIO(f"{names}\n{BODY}")))


def test_read_survey_of_text_skips_second_heading(read_columns):
    content = "id,Likes it?,Which?,\n,Response,Fig,Pear\n1,Yes,Fig,\n2,No,,Pear\n3,Yes,Fig,Pear\n"
    columns = read_columns(content)
    assert list(columns) == ["id", "Likes it?", "Which? Fig", "Which? Pear"]
    assert columns["id"] == [1, 2, 3]


def test_read_pandas_column_levels_are_joined(read_columns):
    assert list(read_columns(",A,A\n,x,y\nkey,,\n1,2.5,3\n2,4.5,5\n3,1.5,2\n"))[1:] == ["A x", "A y"]


@pytest.mark.parametrize("total", ["Total,357,874", 'Total,"357.25",', "Grand total,1,2", ",357.25,874"])
def test_read_last_total_is_skipped(read_columns, total):
    assert read_columns(f"{HEADER}{BODY}{total}\n")["cm"] == [180, 175, 168, 191, 160]


def test_read_total_of_formatted_numbers_is_skipped(read_columns):
    assert read_columns("a;b\nx;1.200,50 €\ny;300,25 €\nSumme;1.500,75 €\n")["b"] == [1200.5, 300.25]


def test_batches_total_of_earlier_blocks_is_skipped(write_file, small_blocks):
    path = write_file(HEADER + BODY * 1000 + "Total,357250,874000\n")
    assert sum(map(len, files.batches(path))) == 5000


@pytest.mark.parametrize(
    "names",
    [range(1800, 1700, -4), [1800, 1796, 1792], [400, 410, 420], [950, 1800, 1210], [9.5, 10.5, 11.5]],
)
@pytest.mark.parametrize("is_sorted", [False, True])
def test_read_numeric_header_above_small_values_is_detected(write_file, names, is_sorted):
    values = np.random.default_rng(0).uniform(0, 0.9, (8, len(names))).round(3)
    rows = [["grain", *names], *(["rye", *row] for row in (np.sort(values) if is_sorted else values))]
    path = write_file("".join(",".join(map(str, row)) + "\n" for row in rows))
    assert nk.read(path).columns == convert_with_command(path)[0] == list(map(str, rows[0]))


def test_read_first_row_in_order_by_chance_is_data(read_columns):
    values = np.random.default_rng(0).uniform(0, 9, (30, 6)).round(2)
    values[0].sort()
    assert len(read_columns(pl.DataFrame(values).write_csv(include_header=False))["x0"]) == 30


MESSY_CSV = (
    f"Clinic\n{HEADER},kg,cm\nAl,50,150\n,,\n# checked\n{HEADER}{BODY}Total,407.25,1024\nSource: scale\n"
)
MESSY_LINES = {
    "preamble": [1],
    "heading": [3],
    "empty": [5],
    "comment": [6],
    "repeated_header": [7],
    "total": [13],
    "footnote": [14],
}


def test_read_skipped_rows_are_recorded_and_logged(write_file, caplog):
    records = ingest_table(nk.read(write_file(MESSY_CSV))).skipped_rows
    assert {
        entry["reason"]: entry["line_numbers"] for entry in map(type(records[0]).to_dict, records)
    } == MESSY_LINES
    assert caplog.messages == list(map(str, records))
    assert "'Total', on line 13" in caplog.text


def test_profile_lists_skipped_rows(write_file, capsys):
    path = write_file(MESSY_CSV)
    assert "'Total', on line 13" in repr(nk.profile(nk.read(path)))
    capsys.readouterr()
    assert run_command(["profile", str(path), "--json"]) == 0
    entries = json.loads(capsys.readouterr().out)["skipped_rows"]
    assert {entry["reason"]: entry["line_numbers"] for entry in entries} == MESSY_LINES


def test_read_named_option_keeps_skipped_rows(write_file, capsys):
    path = write_file(MESSY_CSV)
    for record in files.read_table(path).skipped_rows:
        assert record.reason.option in str(record)
        arguments = ["profile", str(path), "--json", *record.reason.option.split()]
        capsys.readouterr()
        run_command(arguments)
        assert str(record) not in capsys.readouterr().err
    assert nk.read(path, keep_rows=True).height == len(convert_with_command(path, "--keep-rows")) - 1 == 12


def test_read_header_rows_overrides_detection(write_file):
    path = write_file(HEADER + "of case,wet,barefoot\n" + BODY)
    assert [nk.read(path, header_rows=count).height for count in (None, 2)] == [6, 5]
    with pytest.raises(nk.InputError, match=r"`header_rows`.*got 0"):
        nk.read(path, header_rows=0)


def test_predict_unlabeled_last_rows_are_predicted(write_file, tmp_path):
    path, model_path = write_file(DATA_ONLY_FILES["unlabeled texts"]), str(tmp_path / "model.nk")
    assert run_command(["fit", str(path), "-t", "category", "-o", model_path, "-k", "1"]) == 0
    assert run_command(["predict", model_path, str(path), "-o", str(tmp_path / "out.csv")]) == 0
    assert pl.read_csv(tmp_path / "out.csv")["prediction"].count() == 32


def test_read_tabs_beside_missing_values_are_separators(read_columns):
    assert read_columns("a\tb\nfig\t\nelm\t\n\toak\nash\tfir\n", "table.txt")["b"] == [
        None,
        None,
        "oak",
        "fir",
    ]


def test_write_row_of_missing_values_is_read_back(tmp_path):
    frame = pl.DataFrame({"^a$": [None, 1, None, 2, None], "b": [None, "x", None, None, None]})
    files.write_table(frame, tmp_path / "table.csv")
    assert nk.read(tmp_path / "table.csv").rows() == frame.rows()


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("extra_row", ["3,'q'", '3,a 5" nail'])
def test_read_quoted_line_breaks_and_apostrophes_are_unchanged(write_file, newline, extra_row):
    path = write_file(newline.join(["a,b", '1,"x\r\ny"', '2,"x\ry\nz"', extra_row, ""]))
    expected = ["x\r\ny", "x\ry\nz", extra_row[2:]]
    assert nk.read(path)["b"].to_list() == expected
    assert [row[1] for row in convert_with_command(path)[1:]] == expected


@given(
    rows=st.lists(st.tuples(*[st.text('a,"\r\n', min_size=1, max_size=9)] * 2), min_size=1, max_size=9),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_find_complete_rows_any_line_terminator_preserves_cells(rows, newline):
    text = io.StringIO()
    csv.writer(text, lineterminator=newline, quoting=csv.QUOTE_ALL).writerows(rows)
    actual = find_complete_rows(text.getvalue().encode(), Dialect(","))
    assert pl.read_csv(actual.text, has_header=False, infer_schema=False).rows() == rows
    assert actual.line_counts[-1] == len(text.getvalue().splitlines())


@pytest.mark.parametrize(("text", "encoding"), [("город,длина\n", "cp1251"), ("城市,重量\n北京,1\n", "gbk")])
def test_read_other_encoding_names_option(write_file, caplog, text, encoding):
    path = write_file(text.encode(encoding))
    nk.read(path)
    assert "--encoding" in caplog.text
    assert convert_with_command(path, "--encoding", encoding) == list(csv.reader(io.StringIO(text)))


@pytest.mark.parametrize(
    ("make_content", "message"),
    [
        (lambda: ",".join(f"c{index}" for index in range(10_000)) + "\n" + "1,2\n" * 100_000, "decoded size"),
        (lambda: "a,b\n1," + "x" * 40_000_000 + "\n2,y\n", "row size"),
        (lambda: "a,b\n" + "1,x\n" * 2000 + '1,"' + ("x" * 99 + "\n") * 400_000 + '"\n', "row size"),
    ],
    ids=["short rows", "long line", "long quoted cell"],
)
def test_read_oversized_table_raises_with_limit_name(write_file, capsys, make_content, message):
    path = write_file(make_content())
    with pytest.raises(nk.InputError, match=message):
        nk.read(path)
    assert run_command(["profile", str(path)]) == 2
    assert "--limit-factor" in capsys.readouterr().err
