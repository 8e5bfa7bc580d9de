"""`match_columns` in one tree gives the result of a separate search of each group."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import nearkin as nk
from nearkin.learn.table_index import matches
from nearkin.search.core.compilation import require_kernels


def make_rows(row_count, seed):
    """The groups have from one to hundreds of rows, and the values tie."""
    rng = np.random.default_rng(seed)
    numbers = {f"x{column}": rng.normal(size=row_count).round(column) for column in range(4)}
    return pl.DataFrame({"sku": np.arange(row_count), "shop": rng.zipf(1.4, row_count) % 300, **numbers})


def assert_tree_equals_separate_searches(monkeypatch, index, *arguments, **options):
    built_indexes, build_index = [], matches.build_grouped_index

    def record_build(*build_arguments):
        built_indexes.append(build_index(*build_arguments))
        return built_indexes[-1]

    monkeypatch.setattr(matches, "build_grouped_index", record_build)
    with require_kernels():
        monkeypatch.setattr(matches, "estimate_build_cost", lambda partition: np.inf)
        expected = index.search(*arguments, match_columns="shop", **options)
        monkeypatch.setattr(matches, "estimate_build_cost", lambda partition: 0)
        for _ in range(2):
            actual = index.search(*arguments, match_columns="shop", **options)
            assert_frame_equal(actual, expected, check_exact=True)
    assert len(expected) and len(built_indexes) == 1


@pytest.mark.parametrize("metric", ["auto", "euclidean"])
@pytest.mark.parametrize(
    "options",
    [
        {"k": 4},
        {"k": 40, "where": pl.col("x0") > 0},
        {"k": None, "radius": 1.0},
        {"k": 4, "radius": 1.0, "exclude_self": True},
    ],
    ids=["k", "where", "radius", "exclude_self"],
)
def test_grouped_tree_equals_separate_searches(monkeypatch, metric, options):
    rows = make_rows(1500, 0)
    index = nk.TableIndex(rows, id="sku", filter_columns="shop", metric=metric)
    index.remove(range(0, 1500, 50))
    queries = pl.concat([rows[:50], make_rows(100, 1)])  # Some have a shop that no stored row has.
    assert_tree_equals_separate_searches(monkeypatch, index, queries, **options)


def test_grouped_tree_stored_rows_with_category_equal_separate_searches(monkeypatch):
    rows = make_rows(600, 0).with_columns(color=pl.Series(["red", "teal", "plum"] * 200))
    assert_tree_equals_separate_searches(
        monkeypatch, nk.TableIndex(rows, id="sku", filter_columns="shop"), k=3
    )


def test_grouped_tree_distances_above_group_spacing_stay_within_group(monkeypatch):
    rows = make_rows(300, 0).with_columns(pl.col("x3") * 1e25)
    index = nk.TableIndex(rows, id="sku", filter_columns="shop", metric="euclidean")
    assert_tree_equals_separate_searches(monkeypatch, index, rows[:40], k=3)


def test_grouped_tree_single_query_equals_separate_search(monkeypatch):
    rows = make_rows(300, 0)
    index = nk.TableIndex(rows, id="sku", filter_columns="shop")
    assert_tree_equals_separate_searches(monkeypatch, index, rows.row(0, named=True), k=3)


def test_grouped_tree_many_columns_in_small_groups_equal_separate_searches(monkeypatch):
    rows = make_rows(300, 0).with_columns(pl.DataFrame(np.random.default_rng(1).normal(size=(300, 13))))
    index = nk.TableIndex(rows, id="sku", filter_columns="shop")
    assert_tree_equals_separate_searches(monkeypatch, index, rows[:40], k=3)


def test_where_allowing_a_third_of_rows_equals_filtered_ranking():
    rows, queries = make_rows(300, 0), make_rows(matches.MIN_INDEXED_QUERIES, 1)
    index = nk.TableIndex(rows, id="sku", filter_columns="shop")
    ranking = index.search(queries, len(rows)).filter(pl.col("id") % 3 == 0)
    expected = ranking.filter(pl.int_range(pl.len()).over("query") < 5)
    assert_frame_equal(index.search(queries, 5, where=pl.col("sku") % 3 == 0), expected, check_exact=True)
