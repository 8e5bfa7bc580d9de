"""`nearkin index`, and `nearkin neighbors` on a saved index or model."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nearkin as nk
from tests.cli.test_commands import parse_csv

PRODUCTS = "sku;price;sold;shop\n007;1,50 €;13/02/2024;7\n008;2,25 €;01/03/2024;7\n009;9,75 €;20/06/2024;12\n"


def test_neighbors_on_index_equals_neighbors_on_table(run_nearkin):
    assert "Indexed 344 rows" in run_nearkin("index penguins.csv --filter-column island -o index.nk").err
    for options in ("-k 2", "penguins.csv --where year>2008 --match-column island", "--radius 0.5 -j 1"):
        expected = run_nearkin(f"neighbors penguins.csv {options} --drop island --no-cells").out
        assert run_nearkin(f"neighbors index.nk {options} --no-cells").out == expected


def test_neighbors_on_index_parses_partial_queries_like_the_table(run_nearkin):
    Path("products.csv").write_text(PRODUCTS)
    Path("queries.csv").write_text("sold,shop\n02/03/2024,7\n02/03/2024,12\n02/03/2024,99\n")
    run_nearkin("index products.csv --id sku --filter-column shop -o index.nk")
    result = parse_csv(run_nearkin("neighbors index.nk queries.csv --match-column shop").out)
    assert result.select("query", "id").rows() == [("0", "008"), ("0", "007"), ("1", "009")]
    result = parse_csv(run_nearkin("neighbors index.nk --query-id 009 --where shop<10 -k 1").out)
    assert result.select("query_id", "id", "neighbor.price").rows() == [("009", "008", "2.25")]


def test_info_on_index_lists_metadata_and_stored_columns(run_nearkin):
    Path("products.csv").write_text(PRODUCTS)
    run_nearkin(
        "index products.csv --id sku --filter-column shop --drop sold --metadata owner=me -o index.nk"
    )
    info = json.loads(run_nearkin("info index.nk --json").out)
    assert (info["metadata"]["row_count"], info["metadata"]["owner"]) == (3, "me")
    assert {column["column"]: column["kind"] for column in info["columns"]} == {
        "sku": "id",
        "price": "ratio",
        "shop": "not measured",
    }
    assert "id: sku" in run_nearkin("info index.nk").out


@pytest.mark.parametrize("options", ["", "--metric manhattan"])
def test_neighbors_on_model_equals_kneighbors(run_nearkin, penguins, options):
    table = pl.concat([penguins, penguins[:9]]).drop_nulls("sex")
    table.write_csv("train.csv")
    (queries := penguins[:30]).write_csv("queries.csv")
    run_nearkin(f"fit train.csv -t sex {options} -o model.nk")
    model = nk.load("model.nk")
    for flags, keywords in [("", {}), ("--match-column island", {"match_columns": "island"})]:
        result = parse_csv(run_nearkin(f"neighbors model.nk queries.csv {flags}").out)
        distances, rows = model.kneighbors(queries, 5, **keywords)
        assert result["row"].cast(int).to_list() == rows.ravel().tolist()
        np.testing.assert_allclose(result["distance"].cast(float), distances.ravel())
        assert result["neighbor.sex"].to_list() == table["sex"][rows.ravel()].to_list()
    result = parse_csv(run_nearkin("neighbors model.nk -k 9 --where body_mass_g>6000").out)
    assert set(result["query"].value_counts()["count"]) == {1, 2} and (result["query"] != result["row"]).all()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("neighbors index.nk --metric gower", "is fitted already"),
        ("neighbors index.nk --id island", "got --id island"),
        ("neighbors penguins.csv --query-id 3", "--query-id needs"),
        ("index penguins.csv -o index.csv", "not a table"),
        ("index penguins.csv --filter-column isle -o index.nk", "no column 'isle'"),
    ],
)
def test_command_with_invalid_option_fails_with_message(run_nearkin, line, message):
    run_nearkin("index -o index.nk")
    assert message in run_nearkin(line, 2).err
