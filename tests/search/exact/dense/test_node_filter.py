"""A k-d tree in enough columns to filter its lowest nodes by byte codes returns the bits of a direct scan."""

import numpy as np
import pytest

import nearkin as nk
from tests.hard_data import ROW_TRANSFORMS, make_hard_rows
from tests.methods import force_method


def assert_tree_matches_scan(items, queries, metric):
    results = []
    for method in ("direct", "kdtree"):
        with force_method(method) as make_index:
            index = make_index(items, metric)
            results.append([index.search(queries, k) for k in (1, 12)])
    for actual, expected in zip(results[1], results[0], strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("distribution", ROW_TRANSFORMS)
@pytest.mark.parametrize("metric", ["euclidean", "cosine", "manhattan", "chebyshev"])
def test_node_filter_on_hard_data_is_exact(metric, distribution):
    assert_tree_matches_scan(*make_hard_rows(distribution, 6000, 7, query_count=200), metric)


@pytest.mark.parametrize("p", [1, 2])
def test_node_filter_with_weights_and_nominal_columns_is_exact(p):
    items, queries = make_hard_rows("gaussian", 6000, 7, query_count=200)
    for rows in (items, queries):
        rows[:, 5:] = np.rint(rows[:, 5:] * [1, 200])
    assert_tree_matches_scan(items, queries, nk.Minkowski(p, [1, 0, 1e-3, 5, 2, 1, 0.3], nominal=[5, 6]))


def test_node_filter_with_distant_queries_is_exact():
    items, queries = make_hard_rows("gaussian", 6000, 7, query_count=200)
    assert_tree_matches_scan(items, queries * np.geomspace(1, 1e100, len(queries))[:, None], "euclidean")


def test_node_filter_within_a_radius_includes_rows_on_the_boundary():
    items, queries = make_hard_rows("gaussian", 6000, 7, query_count=200)
    with force_method("direct") as make_index:
        distances, expected_rows = make_index(items).search(queries, 4)
    with force_method("kdtree") as make_index:
        _, rows = make_index(items).within(queries, distances[:, -1])
    np.testing.assert_array_equal(list(rows), expected_rows)
