"""The report that the valuation recipe writes agrees with the Python API."""

import polars as pl

import nearkin as nk
from tests.manual.examples import ROOT, run_page


def test_valuation_recipe_reports_allowed_comparables(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(ROOT / "docs" / "recipes" / "valuation.md")
    model, subjects = nk.load("houses.nk"), nk.read("subjects.csv")
    filters = {"where": pl.col("Sale_Condition") == "Normal", "match_columns": ["Neighborhood"]}

    comparables = model.explain(subjects, **filters).drop_nulls("row")
    assert (comparables["neighbor.Sale_Condition"] == "Normal").all()
    neighborhoods = subjects["Neighborhood"].gather(comparables["query"])
    assert (comparables["neighbor.Neighborhood"] == neighborhoods).all()
    html = (tmp_path / "valuation.html").read_text(encoding="utf-8")
    assert all(sale in html for sale in comparables["id"])
    values = model.predict_table(subjects, coverage=0.9, **filters)
    for prediction, lower, upper in values.select("prediction", "lower", "upper").rows():
        assert f"{prediction:,.0f}" in html and f"{lower:,.0f} to {upper:,.0f}" in html
