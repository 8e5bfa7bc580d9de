"""pandas indexes and id columns: their alignment on input, and their return in results."""

import numpy as np
import pandas as pd
import pytest

import nearkin as nk

FIXED_SETTINGS = {"n_neighbors": 1, "metric": "euclidean", "weights": "uniform"}


@pytest.fixture
def table():
    x = np.random.default_rng(0).permutation(30) * 1.5
    return pd.DataFrame(
        {"x": x, "sku": [f"s{value}" for value in x], "y": 2 * x}, index=np.arange(30)[::-1] * 7
    )


@pytest.mark.parametrize(
    ("method", "parameter"),
    [
        *((method, name) for method in ("fit", "add") for name in ("y", "sample_weight", "groups")),
        ("score", "y"),
    ],
)
def test_argument_with_reordered_index_raises_input_error(table, method, parameter):
    model = nk.Regressor(**FIXED_SETTINGS).fit(table[["x"]], table["y"])
    arguments = {"y": table["y"], parameter: table["y"].sort_index()}
    with pytest.raises(nk.InputError, match=f"`X` and `{parameter}` have the same index labels in different"):
        getattr(model, method)(table[["x"]], **arguments)


@pytest.mark.parametrize("method", ["fit", "fit_transform"])
def test_step_with_reordered_target_index_raises_input_error(table, method):
    with pytest.raises(nk.InputError, match="same index labels in different orders"):
        getattr(nk.prepare.Select(), method)(table[["x"]], table["y"].sort_index())


def test_fit_with_unrelated_or_repeated_index_pairs_by_position(table):
    repeated = pd.concat([table, table])
    for X, y in ((table, table["y"].reset_index(drop=True)), (repeated, repeated["y"])):
        assert nk.Regressor(**FIXED_SETTINGS).fit(X[["x"]], y).score(X[["x"]], y) == 1


def test_predict_table_on_pandas_frame_joins_by_index_and_id(table):
    model = nk.Regressor(id="sku", **FIXED_SETTINGS).fit(table[["x", "sku"]], table["y"])
    result = model.predict_table(table).to_pandas()
    assert list(result) == ["prediction", "id", "index"]
    assert table.join(result.set_index("index")).eval("y == prediction").all()
    assert table.merge(result, left_on="sku", right_on="id").eval("y == prediction").sum() == len(table)
    assert model.predict_table({"x": [3]}).columns == ["prediction"]


def test_predict_table_with_multi_index_returns_each_level(table):
    table.index = pd.MultiIndex.from_arrays([table["sku"], table.index], names=["prediction", None])
    result = nk.Regressor(**FIXED_SETTINGS).fit(table[["x"]], table["y"]).predict_table(table[["x"]])
    assert result.select("index_prediction", "level_1").rows() == table.index.tolist()


@pytest.mark.parametrize("has_test_table", [False, True])
def test_evaluate_predictions_join_by_index_and_id(table, has_test_table):
    table.iloc[[3, 25], 2] = np.nan
    test = table[20:] if has_test_table else None
    result = nk.evaluate(table, "y", test=test, id="sku", **FIXED_SETTINGS).predictions.to_pandas()
    assert len(result) == (9 if has_test_table else 28)
    assert (
        table.loc[result["index"], ["sku", "y"]].to_numpy().tolist()
        == result[["id", "actual"]].to_numpy().tolist()
    )
