"""Query columns whose values or notation differ from those of the fit."""

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from nearkin import cli

ROW_COUNT = 60


def make_table(**columns):
    """Return a table in which each of `columns` repeats its cells."""
    table = {name: cells * (ROW_COUNT // len(cells)) for name, cells in columns.items()}
    return pl.DataFrame(table | {"x": np.random.default_rng(0).normal(size=ROW_COUNT).round(3)})


def fit_model(table):
    return nk.Regressor(3, metric="euclidean", weights="uniform").fit(table, np.arange(ROW_COUNT) % 2)


@pytest.mark.parametrize(
    ("fitted", "queried"),
    [
        (["male", "female"], ["M", "F"]),
        (["M", "F"], ["male", "female"]),
        (["male", "female"], [0, 1]),
        ([55, 20, 31], ["55%", "20%"]),
        (["55%", "20%", "31%"], [55, 20]),
        (["55%", "20%", "31%"], ["55", "20"]),
        (["70 kg", "81 kg", "64 kg"], ["154 lb", "170 lb"]),
    ],
    ids=str,
)
def test_predict_with_other_notation_raises_and_names_column(fitted, queried, tmp_path, capsys):
    table, queries = make_table(field=fitted), make_table(field=queried)
    model, query_path = fit_model(table), tmp_path / "queries.csv"
    queries.write_csv(query_path)
    for rows in (queries, queries.to_pandas(), nk.read(query_path)):
        with pytest.raises(nk.InputError, match="Column 'field'"):
            model.predict(rows)
    with pytest.raises(nk.InputError, match="Column 'field'"):
        nk.evaluate(table, "x", test=queries, n_neighbors=3, metric="euclidean", weights="uniform")
    model.save(tmp_path / "model.nk")
    assert cli.run_command(["predict", str(tmp_path / "model.nk"), str(query_path)]) == 2
    assert "Column 'field'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("fitted", "queried"),
    [
        (["north", "south"], ["nord", "sud"]),
        (["male", "female"], ["male", "F"]),
        (["low", "medium", "high"], ["bas", "haut"]),
        (["north", "south"], [None]),
        ([55, 20, 31], ["19.3 lb", "42 lb"]),
        ([55, 20, 31], [np.nan]),
        ([55, 20, 31], ["", "NA"]),
    ],
    ids=str,
)
def test_predict_with_unusable_column_warns_and_ignores_other_rows(fitted, queried, caplog):
    model, queries = fit_model(make_table(field=fitted)), make_table(field=queried)
    predictions = model.predict(queries)
    assert "'field'" in caplog.text
    assert model.predict(queries[:1]) == predictions[:1]


@pytest.mark.parametrize(
    ("fitted", "queried"),
    [
        (["male", "female"], ["MALE", " female", None]),
        (["yes", "no"], [True, False]),
        (["north", "south"], ["north"] * 29 + ["west"]),
        ([0.55, 0.2, 0.31], ["55%"]),
        (["55%", "320%", "31%"], [0.55, 3.2]),
        (["70 kg", "81 kg", "64 kg"], [70, 81]),
    ],
    ids=str,
)
def test_predict_with_equivalent_notation_logs_nothing(fitted, queried, caplog):
    model = fit_model(make_table(field=fitted))
    caplog.clear()
    model.predict(make_table(field=queried))
    assert not caplog.text


@pytest.mark.parametrize("missing_count", [0, 30])
def test_predict_with_new_levels_of_a_mostly_distinct_column_logs_nothing(missing_count, caplog):
    level_count = (ROW_COUNT - missing_count) * 4 // 5
    tickets = [f"T{row % level_count}" for row in range(ROW_COUNT - missing_count)] + [None] * missing_count
    model = nk.Regressor(3, columns={"ticket": "nominal"}).fit(make_table(ticket=tickets), range(ROW_COUNT))
    caplog.clear()
    model.predict({"ticket": ["U1", "U2"], "x": [0, 1]})
    assert not caplog.text


def test_outlier_detector_with_new_percent_sign_raises_and_names_column():
    detector = nk.OutlierDetector().fit(make_table(field=[55, 20, 31]))
    with pytest.raises(nk.InputError, match="Column 'field' held plain numbers"):
        detector.predict({"field": ["55%"], "x": [0]})


def test_predict_with_only_column_blank_warns_that_no_column_is_used(caplog):
    fit_model(make_table()).predict({"x": [None]})
    assert "The predictions use no column" in caplog.text


def test_predict_with_repeated_word_among_numbers_quotes_it_once():
    with pytest.raises(nk.InputError, match=r"now holds 'heavy'\. "):
        fit_model(make_table(field=[55, 20, 31])).predict(make_table(field=["heavy"]))
