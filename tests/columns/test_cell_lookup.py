"""A short query is encoded by lookup, and must equal the same rows of a long one, bit for bit."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin as nk
from nearkin.data import ingest_input
from nearkin.data.dataset import MAX_SHORT_ROWS

ROW_COUNT = 400
QUERY_ROWS = range(20)


def make_table(seed):
    rng = np.random.default_rng(seed)
    table = pl.DataFrame(
        {
            "weight": rng.normal(size=ROW_COUNT),
            "single": rng.normal(size=ROW_COUNT).astype(np.float32),
            "visits": rng.poisson(4, ROW_COUNT),
            "color": rng.choice(["red", "green", "blue", "N/A"], ROW_COUNT),
            "size": rng.choice(["small", "medium", "large"], ROW_COUNT),
            "zip_code": rng.choice([10001, 20002, 30003], ROW_COUNT),
            "is_member": rng.random(ROW_COUNT) < 0.4,
            "rating": rng.integers(0, 1200, ROW_COUNT).astype(str),
            "shop_id": rng.integers(1, 5, ROW_COUNT).astype(str),
            "flag": rng.integers(0, 2, ROW_COUNT),
            "fee": [f"${fee:,}" for fee in rng.integers(5, 5000, ROW_COUNT)],
            "depth": np.where(rng.random(ROW_COUNT) < 0.1, -9999, rng.integers(0, 50, ROW_COUNT)),
            "day": [
                date(2024, 1 + day % 12, 1 + day % 28) for day in rng.integers(0, 300, ROW_COUNT).tolist()
            ],
        }
    )
    y = table["weight"] * table["visits"] + (table["color"] == "red").cast(int) * 2 + table["flag"]
    return table, y.to_numpy() + rng.normal(size=ROW_COUNT)


@pytest.fixture(scope="module")
def queries():
    """The first rows hold missing, infinite, respelled and unseen cells."""
    table = make_table(1)[0]
    table[1, "weight"], table[2, "weight"], table[3, "weight"] = None, float("nan"), float("inf")
    table[4, "color"], table[5, "color"], table[6, "color"] = " RED", "purple", None
    table[7, "size"], table[8, "zip_code"], table[9, "zip_code"] = "extra large", 40004, None
    table[10, "is_member"], table[11, "fee"], table[12, "day"], table[13, "flag"] = None, "?", None, 2
    return table


@pytest.fixture(scope="module", params=["regressor", "binary", "multiclass"])
def predict(request):
    table, y = make_table(0)
    if request.param == "regressor":
        return nk.Regressor().fit(table, y).predict
    return (
        nk.Classifier()
        .fit(table, np.digitize(y, [1] if request.param == "binary" else [-1, 1, 3]))
        .predict_proba
    )


CONTAINERS = {
    "dict": lambda rows: rows.row(0, named=True),
    "records": pl.DataFrame.to_dicts,
    "polars": lambda rows: rows,
    "pandas": pl.DataFrame.to_pandas,
    "pandas_record": lambda rows: dict(rows.to_pandas().iloc[0]),
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_predict_single_row_equals_row_of_batch(predict, queries, container):
    assert len(queries) > MAX_SHORT_ROWS
    actual = np.concatenate([predict(CONTAINERS[container](queries[row])) for row in QUERY_ROWS])
    np.testing.assert_array_equal(actual, predict(queries)[QUERY_ROWS])


@pytest.mark.parametrize("container", ["records", "polars", "pandas"])
def test_predict_short_table_equals_rows_of_batch(predict, queries, container):
    actual = predict(CONTAINERS[container](queries[:MAX_SHORT_ROWS]))
    np.testing.assert_array_equal(actual, predict(queries)[:MAX_SHORT_ROWS])


def test_predict_single_matrix_row_equals_row_of_batch():
    X = np.random.default_rng(0).normal(size=(300, 4)).round(1)
    X[:, 3] = X[:, 3] > 0
    model = nk.Regressor().fit(X[:200], X[:200, 0] + X[:200, 3])
    actual = np.concatenate([model.predict(row[None]) for row in X[200:]])
    np.testing.assert_array_equal(actual, model.predict(X[200:]))


def test_look_up_cells_known_cells_need_no_parsing():
    table = make_table(0)[0]
    schema = nk.Regressor().fit(*make_table(0)).schema_
    record = table.filter(pl.col("rating").str.len_bytes() < 4, color="red").row(0, named=True)
    lookup = schema.look_up_cells(ingest_input(record, is_query=True))
    assert [column.name for column, _ in lookup.unresolved] == ["fee", "depth", "day"]


def test_predict_integer_categories_of_pandas_equal_batch():
    X = pd.DataFrame({"shop": pd.Categorical(np.arange(200) % 5), "kg": np.sin(np.arange(200))})
    model = nk.Regressor().fit(X, X["kg"] + np.arange(200) % 5)
    np.testing.assert_array_equal(model.predict(X[:7]), model.predict(X)[:7])


def test_predict_record_with_list_cell_is_one_row():
    table = pl.DataFrame({"kg": np.arange(40.0), "tags": [["ripe", f"tag{row % 4}"] for row in range(40)]})
    model = nk.Regressor().fit(table, np.arange(40) % 4 + table["kg"])
    np.testing.assert_array_equal(model.predict(table.row(5, named=True)), model.predict(table[5]))


def test_predict_record_without_used_column_raises_with_name(predict, queries):
    with pytest.raises(nk.InputError, match="lacks the column 'visits'"):
        predict(queries.drop("visits").row(0, named=True))


def test_predict_record_with_blank_complete_column_logs_name(predict, queries, caplog):
    predict(queries.row(0, named=True) | {"visits": None})
    assert "no values in 'visits'" in caplog.text
