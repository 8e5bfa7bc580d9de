"""Explanations."""

import numpy as np
import polars as pl
import pytest

import nearkin as nk

FIXED_SETTINGS = {"n_neighbors": 7, "metric": "manhattan", "scale": "zscore", "weights": "distance"}


@pytest.mark.parametrize("settings", [{}, FIXED_SETTINGS])
@pytest.mark.parametrize("top", [None, 3])
def test_explain_in_regression_sums_to_prediction(houses, settings, top):
    (X, y), (queries, _) = houses(200), houses(12, 1)
    X, y, queries = pl.concat([X, X[:50]]), pl.concat([y, y[:50] * 1.1]), pl.concat([queries, X[:2]])
    model = nk.Regressor(**settings).fit(X, y, sample_weight=np.linspace(0.5, 2, 250))
    explanation = model.explain(queries, top)
    totals = explanation.group_by("query", maintain_order=True).agg(
        pl.col("weight").sum(), pl.col("value").dot("weight")
    )
    assert totals["weight"].to_numpy() == pytest.approx(1)
    assert totals["value"].to_numpy() == pytest.approx(model.predict(queries))
    neighbor_rows = explanation.drop_nulls("row")
    assert neighbor_rows["neighbor.town"].equals(X["town"][neighbor_rows["row"]])
    assert (neighbor_rows["value"] - neighbor_rows["adjustment"]).to_numpy() == pytest.approx(
        y[neighbor_rows["row"]].to_numpy()
    )
    if top:
        shown = neighbor_rows.group_by("query", maintain_order=True).agg(
            pl.col("weight").sum(), pl.first("shown"), pl.len()
        )
        assert shown["weight"].to_numpy() == pytest.approx(shown["shown"].to_numpy())
        assert shown["len"].max() == top


def test_explain_in_classification_sums_to_probabilities(penguins):
    X = penguins.drop("sex")
    model = nk.Classifier().fit(X, penguins["sex"])
    explanation = model.explain(X[:20], top=None)
    assert explanation["row"].has_nulls()  # the prior
    probabilities = np.zeros((20, 2))
    queries, values, weights = (explanation[name].to_numpy() for name in ("query", "value", "weight"))
    np.add.at(probabilities, (queries, np.searchsorted(model.classes_, values)), weights)
    assert probabilities == pytest.approx(model.predict_proba(X[:20]))
    # Rows with no sex were left out, and the rest keep their numbers.
    neighbor_rows = explanation.drop_nulls("row")
    assert neighbor_rows["value"].equals(penguins["sex"][neighbor_rows["row"]])
    first = model.explain(X[:3], top=1).drop_nulls("row")
    assert (first["row"].to_list(), first["distance"].to_list()) == ([0, 1, 2], [0, 0, 0])


def test_explain_differs_lists_largest_differences_first():
    model = nk.Regressor(1, metric="manhattan").fit({"a": [0, 50], "b": [0, 50], "c": ["x", "y"]}, [1, 2])
    assert model.explain({"a": [0.5], "b": [3], "c": ["x"]})["differs"].to_list() == ["b, a"]


def test_explain_with_index_or_id_column_reports_ids(penguins):
    frame = penguins.to_pandas().set_axis([f"bird {n}" for n in range(344)])
    explanation = nk.Classifier().fit(frame.drop(columns="species"), frame.species).explain(frame[5:6], top=1)
    assert explanation.select("query_id", "id").row(0) == ("bird 5", "bird 5")
    table = penguins.with_columns(ring=pl.int_range(344) % 7 + 100)
    model = nk.Classifier(id="ring").fit(table.drop("species"), table["species"])
    assert model.explain(penguins[5], top=1)["id"][0] == 105
    assert model.feature_importances_[-1] == 0


def test_kneighbors_of_typical_queries_excludes_all_missing_rows(penguins):
    missing_rows = penguins["bill_length_mm"].is_null().arg_true()
    model = nk.Classifier().fit(penguins.drop("species"), penguins["species"])
    typical_rows = penguins.drop_nulls().with_columns(bill_length_mm=44.0, bill_depth_mm=17.4)
    assert not np.isin(model.kneighbors(typical_rows, 1)[1], missing_rows).any()
