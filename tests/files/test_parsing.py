"""Parsing a file's cells: with `like=`, new rows are parsed as the training rows were."""

from datetime import date

import polars as pl
import pytest

import nearkin as nk
from nearkin import files
from nearkin.columns import Schema

TRAINING_CSV = """day;kg;zip;land;load;y
25/03/2024;1.200,5;01234;NA;5 kg;a
01/02/2024;2,5;99999;FR;7 kg;b
02/02/2024;3;10001;DE;9 kg;a
"""


@pytest.fixture
def schema(write_file):
    return Schema.infer(nk.read(write_file(TRAINING_CSV, "train.csv")).drop("y"))


def test_read_like_ambiguous_cells_use_training_notation(read_columns, schema):
    actual = read_columns("Load;extra;LAND;zip;kg;day\n6;007.50;NA;10001;1.234;03/04/2024\n", like=schema)
    assert actual == {
        "Load": [6],
        "extra": ["007.50"],
        "LAND": ["NA"],
        "zip": ["10001"],
        "kg": [1234],
        "day": [date(2024, 4, 3)],
    }


def test_read_like_unrelated_column_of_same_name_inherits_no_notation(read_columns, schema):
    other_schema = Schema.infer({"day": [date(2020, 1, 1), date(2020, 1, 2)]})
    with pytest.raises(nk.InputError, match="ambiguous"):
        read_columns("day\n03/04/2024\n", like=other_schema)


def test_read_like_file_from_other_locale_uses_own_decimal(write_file, read_columns):
    schema = Schema.infer(nk.read(write_file("a,b\n1.5,2.5\n2.5,1000.5\n")))
    assert read_columns("a;b\n1,5;1.200\n", like=schema) == {"a": [1.5], "b": [1200]}


def test_read_like_header_of_words_is_detected_by_names(write_file, read_columns):
    schema = Schema.infer(nk.read(write_file("red,blue\nred,blue\nblue,red\nred,red\n"), header=True))
    assert read_columns("red,blue\nblue,blue\n", like=schema) == {"red": ["blue"], "blue": ["blue"]}


def test_read_like_without_header_matches_by_position(write_file, read_columns):
    schema = Schema.infer(nk.read(write_file("a,1,5\nb,2,7\na,3,6\n")).drop("x0"))
    assert read_columns("4,8\n", like=schema) == {"x1": [4], "x2": [8]}
    assert read_columns("b,4,8\n", like=schema) == {"x0": ["b"], "x1": [4], "x2": [8]}
    with pytest.raises(nk.InputError, match="no header"):
        read_columns("4\n", like=schema)


def test_read_like_other_type_or_unit_raises(read_columns, schema):
    for content in ["kg\nfig\noak\n", "load\n5 lb\n6 lb\n"]:
        with pytest.raises(nk.InputError, match=r"held numbers.* at the fit"):
            read_columns(content, like=schema)


def test_read_like_percentage_without_sign_raises(write_file, read_columns):
    schema = Schema.infer(nk.read(write_file("rate\n12%\n5%\n")))
    assert (
        read_columns("rate\n0.12\n", like=schema)
        == read_columns("rate\n12%\n", like=schema)
        == {"rate": [0.12]}
    )
    with pytest.raises(nk.InputError, match="held percentages"):
        read_columns("rate\n12\n", like=schema)


def test_read_table_keeps_raw_cells_beside_parsed_frame(write_file, schema):
    table = files.read_table(write_file("kg;zip\n2,50;?\n"), like=schema)
    assert table.cells.rows() == [("2,50", "?")]
    assert table.frame.rows() == [(2.5, None)]


def test_read_like_unfitted_object_raises(read_columns):
    with pytest.raises(nk.InputError, match="Fit it first"):
        read_columns("a\n1\n", like=object())


@pytest.mark.parametrize(
    ("fitted", "new"), [("a;b\n1,5;1\n2,5;2\n", "a,b\n1.234,1\n"), ("a,b\n1.5,1\n2.5,2\n", "a;b\n1,234;1\n")]
)
def test_read_like_fitted_decimal_against_separator_convention_warns(
    write_file, read_columns, caplog, fitted, new
):
    schema = Schema.infer(nk.read(write_file(fitted)))
    assert read_columns(new, like=schema)["a"] == [1234] and "--decimal" in caplog.text


def test_read_two_digit_years_among_historical_dates_are_past(read_columns):
    dates = read_columns("born,n\n25/03/40,1\n13/01/68,2\n14/02/69,3\n14/02/39,4\n")["born"]
    assert [day.year for day in dates] == [1940, 1968, 1969, 1939]


def test_read_missing_option_does_not_affect_other_frames(write_file):
    nk.read(write_file("celsius\n-30\n-40\n5\n20\n"), missing=["-30"])
    schema = Schema.infer(pl.DataFrame({"celsius": [-30, 5, 20, -30]}))
    assert schema["celsius"].missing_count == 0


def test_read_table_ambiguous_dates_raise_only_when_parsed(write_file):
    table = files.read_table(write_file("day,n\n03/04/2024,1\n"))
    assert table.cells.rows() == [("03/04/2024", "1")]
    with pytest.raises(nk.InputError, match="ambiguous"):
        _ = table.frame
