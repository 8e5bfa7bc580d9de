"""A column whose cells are vectors is searched as the matrix of those vectors."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import nearkin as nk

ROWS = np.random.default_rng(0).normal(size=(30, 4)).astype(np.float32)
LIST_CONVERTERS = {
    "pandas lists": pd.Series,
    "pandas arrays": lambda rows: pd.Series([row and np.array(row, np.float32) for row in rows]),
    "pandas arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float32()))),
    "polars list": lambda rows: pl.Series(rows, dtype=pl.List(pl.Float32)),
    "arrow": lambda rows: pa.chunked_array([rows[:1], rows[1:]], pa.large_list(pa.float32())),
    "numpy objects": lambda rows: np.fromiter(rows, object),
}
CONVERTERS = LIST_CONVERTERS | {
    "pandas fixed arrow": lambda rows: pd.Series(rows, dtype=pd.ArrowDtype(pa.list_(pa.float32(), 4))),
    "polars array": lambda rows: pl.Series(rows, dtype=pl.Array(pl.Float32, 4)),
}


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "hamming", "seuclidean", "gower"])
@pytest.mark.parametrize("form", CONVERTERS)
def test_index_and_pairwise_on_a_vector_column_match_the_matrix(form, metric):
    items, queries = (CONVERTERS[form](rows.tolist()) for rows in (ROWS[:20], ROWS[20:]))
    actual, expected = nk.Index(items, metric), nk.Index(ROWS[:20], metric)
    actual.add(queries), expected.add(ROWS[20:])
    np.testing.assert_array_equal(actual.search(queries, 3), expected.search(ROWS[20:], 3))
    np.testing.assert_array_equal(
        nk.pairwise(queries, items, metric), nk.pairwise(ROWS[20:], ROWS[:20], metric)
    )


@pytest.mark.parametrize("row", [0, 2])
@pytest.mark.parametrize("form", CONVERTERS)
def test_index_with_a_missing_vector_names_its_row(form, row):
    rows = ROWS.tolist()
    rows[row] = None
    with pytest.raises(nk.InputError, match=f"Row {row} of the items is (None|<NA>), not a vector"):
        nk.Index(CONVERTERS[form](rows), "nan_euclidean")


@pytest.mark.parametrize("form", LIST_CONVERTERS)
def test_search_with_a_short_vector_names_its_row_and_both_lengths(form):
    with pytest.raises(nk.InputError, match="Row 1 of the queries has 3 values, but the first has 4"):
        nk.Index(ROWS).search(LIST_CONVERTERS[form]([[1.0, 2, 3, 4], [1.0, 2, 3]]))


def test_index_on_a_series_of_arrays_keeps_their_dtype_and_shares_no_memory():
    stored = nk.Index(pd.Series(list(ROWS))).get_encoded_items()
    assert stored.dtype == np.float32 and not np.shares_memory(stored, ROWS)


def test_index_on_a_series_with_an_integer_beyond_float64_raises():
    with pytest.raises(nk.InputError, match=r"Row 1, column 0 .* cannot represent"):
        nk.Index(pd.Series([[0.5, 1], [2**53 + 1, 1]]))
