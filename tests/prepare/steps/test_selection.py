import numpy as np
import polars as pl
import pytest

from nearkin.prepare import Select


def test_select_keeps_informative_columns_with_leave_one_out_scores():
    rng = np.random.default_rng(1)
    table = pl.DataFrame(rng.uniform(size=(300, 20))).with_columns(tree=rng.choice(["oak", "elm"], 300))
    y = (3 * table["column_4"] + 2 * table["column_11"] + (table["tree"] == "oak")).to_numpy()
    step = Select(n_neighbors=5).fit(table, y)
    assert set(step.scores_) == {"column_4", "column_11", "tree"}
    values = table["column_4"].to_numpy()
    y_pred = y[np.argsort(np.abs(values[:, None] - values), axis=1)[:, 1:6]].mean(axis=1)
    assert step.scores_["column_4"] == pytest.approx(1 - np.mean((y_pred - y) ** 2) / y.var(), abs=1e-4)
    assert Select(n_neighbors=5).fit(table[::-1, ::-1], y[::-1]).scores_ == pytest.approx(step.scores_)


def test_select_on_sampled_rows_is_independent_of_column_names():
    rng = np.random.default_rng(0)
    matrix = rng.uniform(size=(2000, 3))
    y = matrix @ [3, 2, 0] + rng.normal(size=2000)
    first, second = (Select(2).fit(pl.DataFrame(matrix, list(names)), y).scores_ for names in ("abc", "rqp"))
    assert list(first.values()) == pytest.approx(list(second.values()))


def test_select_columns_that_matter_only_together_keeps_both():
    matrix = np.random.default_rng(0).normal(size=(200, 10))
    y = np.where(matrix[:, 2] * matrix[:, 7] > 0, "same", "opposite")
    assert sorted(Select().fit(matrix, y).scores_) == ["x2", "x7"]
