"""The NumPy search of small jobs in few columns selects what the full distance matrix does."""

import numpy as np
import pytest

import nearkin as nk
from nearkin.search.core.criteria import TopK
from nearkin.search.exact.dense.leaf_scan import LeafScan
from tests.hard_data import ROW_TRANSFORMS, make_hard_rows
from tests.methods import force_method


def assert_selects_from_matrix(items, queries, metric, k, where=None):
    with force_method("numpy") as make_index:
        matrix, index = nk.pairwise(queries, items, metric), make_index(items, metric)
        matrix[:, [] if where is None else ~where] = np.nan  # sorts last, and is within no radius
        order = np.argsort(matrix, axis=1, kind="stable")
        expected = np.take_along_axis(matrix, order, 1)
        np.testing.assert_array_equal(index.search(queries, k, where=where), (expected[:, :k], order[:, :k]))
        counts = (expected <= expected[:, k - 1 : k]).sum(axis=1)
        rows = index.within(queries, expected[:, k - 1], where=where)[1]
    assert [part.tolist() for part in rows] == [
        part[:count].tolist() for part, count in zip(order, counts, strict=True)
    ]


@pytest.mark.parametrize("distribution", ROW_TRANSFORMS)
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine"])
def test_search_on_hard_data_matches_the_matrix(metric, distribution):
    assert_selects_from_matrix(*make_hard_rows(distribution, 1025, 3, 110), metric, 7)


@pytest.mark.parametrize(
    "metric",
    [
        *("chebyshev", "minkowski:p=0.5", "minkowski:p=3", "sqeuclidean", "seuclidean", "haversine"),
        *("canberra", "hamming", "gower", nk.Euclidean([0.1, 3], nominal=[0]), nk.Manhattan([0, 1])),
    ],
    ids=str,
)
@pytest.mark.parametrize("k", [1, 40])
def test_search_with_a_filter_under_each_monotone_metric_matches_the_matrix(metric, k):
    items, queries = (np.rint(9 * rows) for rows in make_hard_rows("gaussian", 1300, 2, 110))
    assert_selects_from_matrix(items, queries, metric, k, where=np.arange(1300) % 9 > 0)


def test_search_with_missing_values_in_the_queries_matches_the_matrix():
    items, queries = make_hard_rows("gaussian", 1100, 3, 110)
    queries[::7, 0] = np.nan
    assert_selects_from_matrix(items, queries, "gower", 5)


def test_search_in_three_columns_measures_few_pairs_without_the_matrix():
    items, queries = make_hard_rows("gaussian", 2000, 3, 100)
    scan = LeafScan.create_if_useful(nk.Euclidean(), items, len(queries), 5)
    assert 500 <= len(scan.find_candidates(queries, TopK(5)).distances) < 1500
