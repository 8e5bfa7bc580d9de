"""A cell is parsed only where it has one ordinary interpretation, in Python and on the command line."""

import json
from datetime import date, datetime, time, timedelta

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin.cli import run_command
from nearkin.columns import Schema, Target
from nearkin.data import Notation
from nearkin.data.parsing.cells import parse_cells
from nearkin.storage.migrations.version1.columns import MIGRATIONS

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

DAYS = [date(2024, 1, 1) + timedelta(days) for days in range(75)]
AGES = [str(age) for age in range(20, 60)]
READINGS = [*range(1, 30)]
MINUTE = timedelta(minutes=1)

# The column's name, its cells, their values (None if they stay text), and the topic that the profile lists.
CASES = [
    ("x", ["5 million", "500,000", "1.2 Billion"], [5e6, 5e5, 1.2e9], "magnitude"),
    ("x", ["629k", "3.5M"], [629e3, 3.5e6], "magnitude"),
    ("x", ["629K", "3.5M", "1B"], [629e3, 3.5e6, 1e9], "magnitude"),
    ("x", ["$5m", "$500,000"], [5e6, 5e5], "magnitude"),
    ("revenue", ["5m", "500,000"], [5e6, 5e5], "magnitude"),
    ("x", ["5m", "500,000"], None, "magnitude"),
    ("x", ["5k", "800m", "10k"], None, "magnitude"),
    ("x", ["12B", "4K", "3M"], None, "magnitude"),
    ("apartment", ["12B", "4K", "103M"], None, "magnitude"),
    ("age", [*AGES, "11M"], None, "magnitude"),
    ("concentration", ["0.1 M", "0.5 M", "2 M"], [0.1, 0.5, 2], "unit"),
    ("x", ["300 K", "285 K"], [300, 285], "unit"),
    ("x", ["1.8m", "1.65m"], [1.8, 1.65], "unit"),
    ("version", ["1.1", "1.10", "1.2"], None, "spellings"),
    ("x", ["2.1", "2.10", "2.9"], None, "spellings"),
    ("batch_code", ["12E3", "120E2"], None, "spellings"),
    ("x", ["12E3", "120E2"], None, "spellings"),
    ("price", ["1.5", "1.50", "2"], [1.5, 1.5, 2], "spellings"),
    ("latitude", ["33.00 S", "12.50 S"], [-33, -12.5], "sign"),
    ("x", ["33.9°S", "12.5°N", "0°"], [-33.9, 12.5, 0], "sign"),
    ("longitude", ["70.00 W", "E 12.5"], [-70, 12.5], "sign"),
    ("x", ["33°54'S", "10°30\u203236″N"], [-33.9, 10.51], "sign"),
    ("power", ["70.5 W", "60 W"], [70.5, 60], "unit"),
    ("x", ["10.50 CR", "23.50 DR"], [10.5, -23.5], "sign"),
    ("x", ["$10.50 CR", "$23.50"], [-10.5, 23.5], "sign"),
    ("x", ["Rp 1.100.000", "Rp 900.000"], [1_100_000, 900_000], "decimal separator"),
    ("x", ["Rp 15.000", "Rp 900.000"], [15_000, 900_000], "unit"),
    ("x", ["<3", "4.5", "7", "> 90"], [3, 4.5, 7, 90], "limit"),
    ("x", [*AGES, "90+"], [*range(20, 60), 90], "limit"),
    ("duration", ["11:01", "1:00:59"], [timedelta(seconds=661), timedelta(seconds=3659)], "duration"),
    ("x", ["42:00", "11:00", "1:05:00"], [42 * MINUTE, 11 * MINUTE, 65 * MINUTE], "duration"),
    ("x", ["1:23.5", "1:30.0"], [timedelta(seconds=83.5), timedelta(seconds=90)], "duration"),
    ("date_of_birth", ["13/01/35", "02/03/80"], [date(1935, 1, 13), date(1980, 3, 2)], "century"),
    ("due_date", ["13/01/54", "02/03/26"], [date(2054, 1, 13), date(2026, 3, 2)], "century"),
    ("x", [f"{day:%y-%m-%d}" for day in DAYS], DAYS, "date order"),
    ("x", [f"{day:%d-%m-%y}" for day in DAYS], DAYS, "date order"),
    ("x", ["99-03-25", "98-01-02"], [date(1999, 3, 25), date(1998, 1, 2)], "date order"),
    ("date_of_birth", [*(f"{day:%Y%m%d}" for day in DAYS), "19561399", "0"], [*DAYS, None, None], None),
    (
        "x",
        ["2024/03/01 1:15:02 PM GMT+1", "2024/03/01 5:30 UTC+5:30"],
        [datetime(2024, 3, 1, 12, 15, 2), datetime(2024, 3, 1)],
        None,
    ),
    ("x", ["9:30", "13:00:30"], [time(9, 30), time(13, 0, 30)], None),
    ("x", ["1", "#SPILL!", "3"], [1, None, 3], None),
    ("x", ["oak", "#SPILL!", "elm"], ["oak", None, "elm"], None),
    ("x", ["<=50K", ">50K"], None, None),
]


def write_column(directory, name, cells):
    path = directory / "table.csv"
    pl.DataFrame({name: cells, "other": range(len(cells))}).write_csv(path)
    return str(path)


def get_decisions(path, capsys, *arguments):
    assert run_command(["profile", path, "--header", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)["decisions"]


@pytest.mark.parametrize(("name", "cells", "expected", "topic"), CASES)
def test_read_column_gives_values_that_query_and_profile_share(
    tmp_path, capsys, name, cells, expected, topic
):
    path = write_column(tmp_path, name, cells)
    assert nk.read(path, header=True)[name].to_list() == (expected or cells)
    column = Schema.describe_table({name: cells})[name]
    for row in (0, -1):
        assert column.parse_cells([cells[row]]).values.to_list() == [(expected or cells)[row]]
    assert topic is None or topic in [decision["topic"] for decision in get_decisions(path, capsys)]


@pytest.mark.parametrize(
    ("cells", "keywords", "expected"),
    [
        (["12B", "4K"], "magnitudes", [12e9, 4e3]),
        (["12K", "4K"], "unit:K", [12, 4]),
        (["1.1", "1.10"], "merge-spellings", [1.1, 1.1]),
        (["1", "1.0"], "exact-spellings", ["1", "1.0"]),
        (["1.5 CR", "2.5 DR"], "negative:CR", [-1.5, 2.5]),
        ([*AGES, "<3"], "no-limits", [*range(20, 60), None]),
        (["1.200", "2.500"], "decimal-comma", [1200, 2500]),
        (["24-01-02", "24-01-03"], "year-first years-from:1900", [date(1924, 1, 2), date(1924, 1, 3)]),
        (["1:30", "2:00"], "hours-minutes", [90 * MINUTE, 120 * MINUTE]),
        (["-200.0", "2.5"], "ratio missing:-200", [None, 2.5]),
    ],
)
def test_read_notation_keyword_overrides_decision(tmp_path, cells, keywords, expected):
    path = write_column(tmp_path, "x", cells)
    assert nk.read(path, header=True, columns={"x": keywords})["x"].to_list() == expected
    assert run_command(["profile", path, "--header", "--kind", f"x={keywords}"]) == 0


@pytest.mark.parametrize(
    ("cells", "option"),
    [(["13/01/54", "14/02/45"], "years-from:1900"), (["24-01-01", "24-01-02", "24-01-03"], "year-first")],
)
def test_read_ambiguous_year_raises_and_names_option(tmp_path, cells, option):
    with pytest.raises(nk.InputError, match=f"ambiguous.*--kind x={option}"):
        nk.read(write_column(tmp_path, "x", cells), header=True)


def test_read_large_file_keeps_versions_apart(tmp_path):
    cells = ["1.1", "1.2"] * 80_000 + ["1.10"]
    assert nk.read(write_column(tmp_path, "x", cells))["x"].n_unique() == 3


def test_profile_command_prints_decision_with_option(tmp_path, capsys):
    assert run_command(["profile", write_column(tmp_path, "x", ["629k", "3.5M"]), "--header"]) == 0
    assert "x=nominal" in "".join(capsys.readouterr())


def test_schema_negative_nines_are_missing_and_other_sentinels_are_named(tmp_path, capsys):
    table = {"a": [*READINGS, -9999, -9999], "b": [*READINGS, -200, -200]}
    schema = Schema.infer(table)
    np.testing.assert_array_equal(schema.encode_matrix({"a": ["-9999.0"], "b": [-200]}), [[np.nan, -200]])
    assert "a=no-sentinels" in schema.notes[0]
    assert "b=missing:-200" in schema.notes[1]
    assert Schema.infer(table, {"a": "no-sentinels"}).encode_matrix(table)[-1, 0] == -9999
    assert np.isnan(Target.infer(table["a"], "regression").encode_values([-9999])).all()
    assert [
        decision["topic"] for decision in get_decisions(write_column(tmp_path, "a", table["a"]), capsys)
    ] == ["sentinel"]


@pytest.mark.parametrize(
    "labels", [["a", "A", "b", "B"], ["null", "x"], ["1.1", "1.10"], ["Polish", "polish"]]
)
def test_classifier_distinct_labels_stay_classes(labels):
    X, y = np.repeat(np.arange(len(labels)), 6)[:, None] * 10.0, np.repeat(labels, 6)
    assert nk.Classifier(n_neighbors=1).fit(X, y).predict(X).tolist() == y.tolist()


@pytest.mark.parametrize(
    "labels", [["a", "A", "b", "B"], ["True", "False"], ["1.1", "1.10"], ["12E3", "120E2"]]
)
def test_predict_command_writes_labels_as_written(tmp_path, labels):
    y, model_path, output_path = np.repeat(labels, 6).tolist(), str(tmp_path / "m.nk"), tmp_path / "out.csv"
    path = tmp_path / "train.csv"
    pl.DataFrame({"size": np.repeat(np.arange(len(labels)), 6) * 10.5, "y": y}).write_csv(path)
    assert run_command(["fit", str(path), "--target", "y", "-k", "1", "-o", model_path]) == 0
    assert run_command(["predict", model_path, str(path), "-o", str(output_path)]) == 0
    predictions = pl.read_csv(output_path, infer_schema=False)
    assert predictions.select("^predict.*$").to_series().to_list() == y


def test_schema_new_level_of_known_scale_is_ranked():
    schema = Schema.infer({"size": ["S", "M", "L"], "risk": ["low", "high", "extreme"]})
    encoded = schema.encode_matrix({"size": ["XL", "XS", "blue"], "risk": ["none", "medium", "high"]})
    np.testing.assert_array_equal(encoded, [[2, 0], [0, 0.5], [np.nan, 1]])


@pytest.mark.parametrize("channel_count", [1, 3])
def test_schema_series_with_channels_first_is_transposed(channel_count):
    series = np.random.default_rng(0).normal(size=(80, channel_count, 60)).cumsum(axis=2)
    for layout in (series, series.swapaxes(1, 2)):
        column = Schema.infer(layout).columns[0]
        assert np.array_equal(column.normalize_cells(list(layout)).to_list(), series.swapaxes(1, 2))


def test_parse_cells_declared_text_keeps_numerals_and_measures_amounts():
    notation = Notation(is_declared_text=True)
    for cells in (["1.10", "1.2"], ["7", "12"], ["NA", "low"], ["true", "false"]):
        assert parse_cells(pl.Series(cells), notation).values.to_list() == cells
    assert parse_cells(pl.Series(["$1,200.50"]), notation).values.to_list() == [1200.5]


@pytest.mark.parametrize(
    ("unit", "dtype", "cell", "expected"),
    [
        (None, "float", "12B", 12e9),
        (None, "float", "0.1 M", 1e5),
        (None, "float", "<3", None),
        ("million", "float", "5 million", 5),
        ("$m", "float", "$5m", 5),
        ("s", "float", "33.5 S", 33.5),
        ("cr", "float", "10.5 CR", 10.5),
        (None, "date", "13/01/35", date(2035, 1, 13)),
        (None, "date", "24-01-01", date(2001, 1, 24)),
        (None, "time", "11:01", time(11, 1)),
    ],
)
def test_parse_cells_version_1_notation_parses_as_its_fit_did(unit, dtype, cell, expected):
    notation = Notation(**MIGRATIONS["columns.Notation"].apply_to({"unit": unit}).state)
    assert parse_cells(pl.Series("latitude_birth", [cell]), notation, dtype).values.to_list() == [expected]


def test_index_dtw_series_of_one_step_warns_with_swapaxes(caplog):
    nk.Index(np.zeros((3, 1, 60)), metric="dtw")
    assert "swapaxes(1, 2)" in caplog.text
