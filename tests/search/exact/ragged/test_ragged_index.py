"""What all ragged families share: adding, removing, saving, threads and axioms."""

import pickle
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse

import nearkin as nk
from nearkin import storage
from nearkin.distances.ragged import RaggedArray
from nearkin.search.core import batching, kernel_searcher
from nearkin.search.exact.ragged import collection
from tests.search.exact.assertions import assert_exact_neighbors
from tests.search.exact.datasets import (
    WIDE_ALPHABET,
    make_documents,
    make_graphs,
    make_random_walks,
    make_similar_strings,
    make_sparse_rows,
)

STRINGS = [
    *make_similar_strings(60, range(9), "abcd", seed=0),
    *make_similar_strings(60, range(9), WIDE_ALPHABET[:6], seed=1),
]
ITEMS_BY_METRIC = {
    "levenshtein": STRINGS,
    "hamming": STRINGS,
    "spectrum:p=2,normalize=false": STRINGS,
    "dtw:window=2": make_random_walks(120, range(3, 9), (2,)),
    "tfidf": make_documents(120, seed=0),
    "jaccard": [set(string) for string in STRINGS],
    "euclidean": sparse.csr_array(make_sparse_rows(120, "signed")),
    "khop:distance=manhattan": make_graphs(119),
}


@pytest.mark.parametrize("metric", ITEMS_BY_METRIC)
def test_search_after_add_remove_save_and_pickle_is_exact(force_kernels, tmp_path, metric):
    items = ITEMS_BY_METRIC[metric]
    index = nk.Index(items[:40], metric)
    expected = nk.pairwise(items, metric=index.metric)
    for start, stop in [(40, 41), (41, 43), (43, 100), (100, 119), (119, 120)]:
        assert_exact_neighbors(index.search(items[:9], 4), expected[:9, :start])
        assert index.add(items[start:stop]).tolist() == list(range(start, stop))
    index.remove([0, 41, 119])
    expected[:, [0, 41, 119]] = np.inf
    expected_without_self = np.where(np.eye(120, dtype=bool), np.inf, expected)[index.rows]
    index.save(tmp_path / "items.nk")
    loaded_indexes = [storage.load_object(tmp_path / "items.nk", mmap=mmap) for mmap in (False, True)]
    for copy in (index, pickle.loads(pickle.dumps(index)), *loaded_indexes):
        assert_exact_neighbors(copy.search(items[:9], 4), expected[:9])
        assert_exact_neighbors(copy.search(k=4), expected_without_self)
        assert copy.search(items[:0], 2)[1].shape == (0, 2)
        assert copy.add(items[:1]).tolist() == [120]


@pytest.mark.parametrize("metric", ITEMS_BY_METRIC)
def test_search_with_threads_and_small_segments_is_exact(force_kernels, monkeypatch, metric):
    items = ITEMS_BY_METRIC[metric]
    expected = nk.pairwise(items, metric=metric, n_jobs=1)
    monkeypatch.setattr(batching, "MIN_BATCH_NANOSECONDS", 1)
    monkeypatch.setattr(collection, "MAX_SEGMENT_NANOSECONDS", 1)
    monkeypatch.setattr(collection, "MIN_SEGMENT_ROWS", 7)
    monkeypatch.setattr(kernel_searcher, "SPARE_CAPACITY", 0)
    index = nk.Index(items, metric, n_jobs=3)
    np.testing.assert_array_equal(nk.pairwise(items, metric=metric, n_jobs=3), expected)
    mask = np.arange(120) % 9 == 0
    assert_exact_neighbors(index.search(items, 7, where=mask), np.where(mask, expected, np.inf))
    for k in (7, 50):
        assert_exact_neighbors(index.search(items, k), expected)
    assert_exact_neighbors(tuple(map(np.array, index.within(items, np.inf))), expected)


@pytest.mark.parametrize("metric", ITEMS_BY_METRIC)
def test_declared_axioms_match_distance_matrix(force_kernels, metric):
    items = ITEMS_BY_METRIC[metric]
    matrix, axioms = nk.pairwise(items, metric=metric), nk.Index(items, metric).metric.axioms
    assert "symmetry" in axioms
    np.testing.assert_array_equal(matrix, matrix.T)
    assert ("non-negativity" in axioms) == (matrix >= 0).all()
    assert ("triangle" in axioms) == (matrix[:, None] <= matrix[:, :, None] + matrix + 1e-12).all()
    assert "identity" not in axioms or not matrix.diagonal().any()


def test_from_state_with_invalid_offsets_raises():
    state = nk.Index(["fig", "pear"], "levenshtein").get_state()
    state["live_items"] = replace(state["live_items"], offsets=np.array([0, 30, 7]))
    with pytest.raises(nk.InputError, match="damaged"):
        nk.Index.from_state(state)


def test_ragged_array_indexing_matches_list():
    lists = [[1, 2], [], [3], [4, 5, 6]]
    array = RaggedArray.from_lengths(np.array([2, 0, 1, 3]), np.arange(1, 7))
    for selection in (slice(1, 3), slice(3, 1), slice(-1, None), slice(None, None, -2), slice(4, 9)):
        assert [item.tolist() for item in array[selection]] == lists[selection]
    assert [item.tolist() for item in array[np.array([3, 1, 3])]] == [lists[3], [], lists[3]]


def test_small_jobs_import_neither_numba_nor_scikit_learn():
    code = """
import sys, nearkin as nk
assert nk.distance("kitten", "sitting", "levenshtein") == 3
assert nk.Index(["red oak", "pine"], "cosine").search(["oak"], 1)[1] == 0
assert nk.pairwise([[0, 1], [0, 1, 1]], metric="dtw").max() == 0
assert not {"numba", "sklearn"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True)
