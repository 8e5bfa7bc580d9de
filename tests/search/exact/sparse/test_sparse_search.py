from collections import Counter

import numpy as np
import pytest
from scipy import sparse

import nearkin as nk
from nearkin.search.exact.sparse import inverted_index, postings
from tests import oracle
from tests.search.exact import reference_distances
from tests.search.exact.assertions import assert_distance_apis_agree, assert_exact_neighbors
from tests.search.exact.datasets import WEIGHT_SAMPLERS, make_sparse_rows

METRICS = ["cosine", "dot", "euclidean", "manhattan", "jaccard"]


def assert_matches_dense_oracle(queries, items, metric):
    expected = oracle.compute_distance_matrix(queries, items, metric)
    atol = 1e-14 * (1 if metric == "cosine" else np.abs(expected).max() if metric == "dot" else 0)
    assert_distance_apis_agree(sparse.csr_array(queries), sparse.csr_array(items), metric, expected, atol)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("distribution", WEIGHT_SAMPLERS)
def test_sparse_kernels_match_dense_oracle(force_kernels, metric, distribution):
    dense = make_sparse_rows(700, distribution)
    dense[1], dense[2] = 0, np.eye(120)[-1]
    dense[40:, -1] = 0  # a column that only a query has
    assert_matches_dense_oracle(dense[:40], dense[40:], metric)


@pytest.mark.parametrize("metric", METRICS)
def test_sparse_numpy_path_matches_dense_oracle(force_numpy, metric):
    dense = make_sparse_rows(70, "signed")
    assert_matches_dense_oracle(dense[:8], dense[8:], metric)


@pytest.mark.parametrize("metric", METRICS)
def test_sketch_with_several_blocks_and_threads_is_exact(force_kernels, monkeypatch, metric):
    monkeypatch.setattr(postings, "MIN_ENTRIES_PER_THREAD", 100)
    monkeypatch.setattr(inverted_index, "MAX_SET_SIZE", 0)
    dense = sparse.csr_array(make_sparse_rows(17_000, "counts", column_count=60))
    assert_exact_neighbors(
        nk.Index(dense, metric, n_jobs=3).search(dense[-20:], 30),
        nk.pairwise(dense[-20:], dense, metric, n_jobs=1),
    )


@pytest.mark.parametrize("metric", ["cosine", "euclidean", "manhattan"])
@pytest.mark.parametrize("scale", [1e-250, 1e250])
def test_sparse_search_with_extreme_magnitudes_matches_oracle(force_kernels, metric, scale):
    dense = scale * make_sparse_rows(100, "signed")
    assert_matches_dense_oracle(dense[:10], dense[10:], metric)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [1e-60, 1e25, 1e60])
def test_sparse_search_with_rescaled_queries_matches_oracle(force_kernels, metric, scale):
    dense = make_sparse_rows(200, "positive")
    assert_matches_dense_oracle(scale * dense[:10], dense[10:], metric)


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_pairwise_accepts_every_sparse_format(sparse_format, dtype):
    dense = np.array([[1, 0, 100], [0, 0, 0], [100, 100, 0]]).astype(dtype)
    matrix = sparse.csr_matrix(dense).asformat(sparse_format)
    np.testing.assert_allclose(nk.pairwise(matrix), oracle.compute_distance_matrix(dense, dense, "euclidean"))


def test_pairwise_sums_duplicate_entries_and_ignores_explicit_zeros():
    matrix = sparse.csr_array(([1.0, 0, 2, -2, 3, 1], [3, 0, 1, 1, 3, 3], [0, 5, 6]), shape=(2, 4))
    original_indices = matrix.indices.copy()
    assert nk.pairwise(matrix, metric="jaccard")[0, 1] == 0
    assert nk.pairwise(matrix, metric="manhattan")[0, 1] == 3
    np.testing.assert_array_equal(matrix.indices, original_indices)


def test_search_with_trillion_columns_stays_sparse(force_each_implementation):
    matrix = sparse.csr_array(([3.0, 4, 1], [0, 10**12 - 1, 0], [0, 2, 3]), shape=(2, 10**12))
    assert nk.Index(matrix, "cosine").search(k=1)[0].tolist() == [[0.4], [0.4]]


def test_sparse_cosine_matches_textbook_example():
    a, b = (
        sparse.csr_array([[3, 2, 0, 5, 0, 0, 0, 2, 0, 0]]),
        sparse.csr_array([[1, 0, 0, 0, 0, 0, 0, 1, 0, 2]]),
    )
    assert round(nk.similarity(a, b), 4) == round(nk.similarity(a[0], b[0]), 4) == 0.315


def test_cosine_of_zero_row_is_zero_only_to_zero_rows(force_each_implementation):
    index = nk.Index(sparse.csr_array([[0, 0], [3, 4], [-3, -4]]), "cosine")
    distances, rows = index.search([[6, 8], [0, 0]], 3)
    assert (distances.tolist(), rows.tolist()) == ([[0, 1, 2], [0, 1, 1]], [[1, 0, 2], [0, 1, 2]])


@pytest.mark.parametrize("metric", METRICS)
def test_sets_match_binary_rows(force_kernels, metric):
    dense = make_sparse_rows(400, "positive") > 0
    sets = [{f"item {column}" for column in np.flatnonzero(row)} for row in dense]
    assert_distance_apis_agree(
        sets[:30], sets[30:], metric, oracle.compute_distance_matrix(dense[:30], dense[30:], metric), 1e-15
    )


@pytest.mark.parametrize("metric", ["cosine", "jaccard"])
@pytest.mark.parametrize("max_size", [4, 255, 256])
def test_sets_near_small_set_limit_match_oracle(force_kernels, metric, max_size):
    rng = np.random.default_rng(0)
    sets = [set((rng.zipf(1.3, size) % 2000).tolist()) for size in rng.integers(max_size, size=1500)]
    sets[0], sets[-1] = set(range(300)), set(range(max_size))
    dense = reference_distances.make_count_matrix(list(map(Counter, sets)))
    assert_distance_apis_agree(
        sets[:12], sets[12:], metric, oracle.compute_distance_matrix(dense[:12], dense[12:], metric), 1e-15
    )


def test_jaccard_treats_string_lists_as_sets():
    item_lists = [[], ["milk", "milk", "bread"], ["milk"]]
    assert nk.pairwise(item_lists, metric="jaccard").tolist() == [[0, 1, 1], [1, 0, 0.5], [1, 0.5, 0]]
    assert nk.similarity({1, 2, 3}, {2, 3, "new"}, "jaccard") == 0.5
    assert nk.distance(set(), set(), "jaccard") == 0


@pytest.mark.parametrize(
    ("queries", "message"),
    [
        (sparse.csr_array([[0, 1, 0], [0, 0, np.nan]]), "Row 1, column 2 of the queries is NaN"),
        (sparse.csr_array([[np.inf, 0, 0]]), "Row 0, column 0 of the queries is inf"),
        (sparse.csr_array([[1, 2]]), "2 columns, but the items have 3"),
        (sparse.csr_array([[1j, 0, 0]]), "real numbers"),
    ],
)
def test_search_with_invalid_sparse_queries_raises(queries, message):
    with pytest.raises(nk.InputError, match=message):
        nk.Index(sparse.eye_array(3), "cosine").search(queries, 1)


@pytest.mark.parametrize("metric", ["canberra", "minkowski:p=3", nk.Euclidean(weights=[1, 2, 3])])
def test_index_with_dense_only_metric_raises(metric):
    with pytest.raises(nk.InputError, match="Choose from cosine"):
        nk.Index(sparse.eye_array(3), metric)


def test_distance_accepts_one_dense_and_one_sparse_row():
    rows = np.array([3.0, 0, 2]), sparse.csr_matrix([[0, 4.0, 2]])
    assert nk.distance(*rows) == nk.distance(*rows[::-1]) == 5
