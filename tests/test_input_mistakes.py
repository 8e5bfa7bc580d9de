"""Common mistakes in a search or an update get the right result, or an error that gives the correction."""

from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pytest

import nearkin as nk

PRODUCTS = pd.DataFrame(
    {"sku": ["a", "b", "c"], "kg": [1, 5, 6], "sold": ["13/01/2024", "25/12/2023", "02/02/2024"]}
)


@pytest.fixture
def index():
    return nk.TableIndex(PRODUCTS, id="sku", filter_columns="sold")


def test_search_dates_compared_with_text_raises_instead_of_sorting_as_text(index):
    with pytest.raises(nk.InputError, match="write a date as DATE"):
        index.search({"kg": 0}, where=pl.col("sold") > "2024-01-10")
    for where in (pl.col("sold") > date(2024, 1, 10), pl.sql_expr("sold > DATE '2024-01-10'")):
        assert index.search({"kg": 0}, where=where)["id"].to_list() == ["a", "c"]


def test_search_where_is_text_suggests_sql_expr(index):
    with pytest.raises(nk.InputError, match=r"pl.sql_expr\('kg > 1'\)"):
        index.search({"kg": 0}, where="kg > 1")


def test_search_query_is_pandas_row_suggests_to_dict(index):
    with pytest.raises(nk.InputError, match=r"to_dict\(\)"):
        index.search(PRODUCTS.iloc[1])
    assert index.search(PRODUCTS.iloc[1].to_dict(), k=1)["id"].to_list() == ["b"]


def test_search_query_is_bare_text_suggests_list():
    index = nk.TableIndex({"name": ["oak table", "desk lamp", "steel chair"]}, columns={"name": "string"})
    with pytest.raises(nk.InputError, match=r"'desk lamps'.*\[text\] or \{column: \[text\]\}"):
        index.search("desk lamps")
    for query in (["desk lamps"], {"name": ["desk lamps"]}):
        assert index.search(query, k=1)["row"].to_list() == [1]


def test_table_index_id_names_pandas_index_suggests_reset_index():
    with pytest.raises(nk.InputError, match="reset_index"):
        nk.TableIndex(PRODUCTS.set_index("sku"), id="sku")


def test_save_metadata_has_numpy_values_stores_python_numbers(index, tmp_path):
    index.save(tmp_path / "index.nk", metadata={"score": np.float32(0.5), "counts": np.arange(2)})
    metadata = nk.load(tmp_path / "index.nk").metadata_
    assert (metadata["score"], metadata["counts"]) == (0.5, [0, 1])
