"""Repeated single queries reuse their buffers, and give what a batch does."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import nearkin as nk
from tests.hard_data import make_hard_rows
from tests.methods import force_method

ITEMS, QUERIES = make_hard_rows("gaussian", 600, 3, 40)


@pytest.fixture
def make_tree_index():
    with force_method("kdtree") as make_index:
        yield make_index


def search_singly(index, queries, k, map_function=map):
    results = list(map_function(lambda query: index.search(query[None], k), queries))
    return tuple(map(np.vstack, zip(*results, strict=True)))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("k", [1, 30])
def test_single_queries_after_each_update_match_a_batch(make_tree_index, metric, k):
    index = make_tree_index(ITEMS[:500], metric)
    for update in (lambda: None, lambda: index.remove(range(50)), lambda: index.add(ITEMS[500:])):
        update()
        expected = index.search(QUERIES, k)
        assert_array_equal(search_singly(index, QUERIES, k), expected)
        assert index._shortcut[-1](QUERIES[:1]) is not None


def test_single_queries_from_several_threads_match_a_batch(make_tree_index):
    index, queries = make_tree_index(ITEMS), np.tile(QUERIES, (20, 1))
    with ThreadPoolExecutor(4) as pool:
        assert_array_equal(search_singly(index, queries, 5, pool.map), index.search(queries, 5))


@pytest.mark.parametrize(
    ("query", "message"), [([[0, np.nan, 0]], "column 1 of the queries"), ([[0.0, 0.0]], "have 2 columns")]
)
def test_repeated_single_query_with_invalid_values_raises(make_tree_index, query, message):
    index = make_tree_index(ITEMS)
    expected = search_singly(index, QUERIES[:2], 3)
    with pytest.raises(nk.InputError, match=message):
        index.search(np.array(query), 3)
    assert_array_equal(search_singly(index, QUERIES[:2], 3), expected)
