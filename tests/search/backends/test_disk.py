import pickle
import tracemalloc

import numpy as np
import pytest

import nearkin as nk
from nearkin import storage
from nearkin.search import catalog
from nearkin.search.backends import disk
from nearkin.search.core import compilation
from tests import oracle
from tests.search.backends.assertions import assert_results_equal, make_integer_grid, run_all_searches


@pytest.fixture
def memory_map(tmp_path, monkeypatch):
    """Returns a function that memory-maps an array. Every such array counts as too large for memory."""
    monkeypatch.setattr(catalog, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr(
        compilation, "MAX_CUMULATIVE_TERMS", np.inf
    )  # the method within a block is not under test
    monkeypatch.setitem(disk.BLOCK_BYTES, "cpu", 1500)

    def write_and_map(rows):
        np.save(tmp_path / "rows.npy", rows)
        return np.load(tmp_path / "rows.npy", mmap_mode="r")

    return write_and_map


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "correlation", "dot", "jaccard", "gower"])
def test_disk_search_matches_in_memory_search(metric, memory_map):
    items, queries = make_integer_grid(90), make_integer_grid(7, seed=1)
    index = nk.Index(memory_map(items), metric)
    assert len(index._collection.items.blocks) > 3
    assert_results_equal(run_all_searches(index, queries), run_all_searches(nk.Index(items, metric), queries))


@pytest.mark.parametrize("dtype_or_layout", [np.float16, np.int8, np.int64, ">f4", np.asfortranarray])
def test_disk_search_accepts_any_dtype_and_layout(dtype_or_layout, memory_map):
    items, queries = make_integer_grid(90), make_integer_grid(7, seed=1)
    stored = dtype_or_layout(items) if dtype_or_layout is np.asfortranarray else items.astype(dtype_or_layout)
    actual = nk.Index(np.asarray(memory_map(stored))[:, 1:]).search(queries[:, 1:], 9)
    oracle.assert_nearest(actual, oracle.compute_distance_matrix(queries[:, 1:], items[:, 1:], "euclidean"))


def test_mahalanobis_on_disk_uses_covariance_of_all_rows(memory_map):
    items = 1e9 + np.random.default_rng(0).normal(size=(200, 3)).cumsum(axis=0)
    actual, expected = (
        nk.Index(rows, "mahalanobis").search(items[:9], 5) for rows in (memory_map(items), items)
    )
    np.testing.assert_allclose(actual[0], expected[0], rtol=1e-12)
    np.testing.assert_array_equal(actual[1], expected[1])


@pytest.mark.parametrize("metric", ["euclidean", "mahalanobis"])
def test_nan_on_disk_raises_with_global_row_index(metric, memory_map):
    items = make_integer_grid(90)
    items[77, 2] = np.nan
    with pytest.raises(nk.InputError, match="Row 77, column 2 of the items is NaN"):
        nk.Index(memory_map(items), metric).search(items[:1], 1)


def test_disk_index_survives_save_and_pickle(memory_map, tmp_path):
    items, queries = make_integer_grid(90), make_integer_grid(7, seed=1)
    index = nk.Index(memory_map(items), "correlation")
    index.add(queries)
    index.save(tmp_path / "index.nk")
    loaded = storage.load_object(tmp_path / "index.nk", mmap=True)
    assert isinstance(loaded._collection, disk.DiskCollection)
    assert_results_equal(loaded.search(queries, 8), index.search(queries, 8))
    index.remove([0, 50, 91])
    assert_results_equal(pickle.loads(pickle.dumps(index)).search(k=4), index.search(k=4))


def test_pairwise_on_disk_matches_in_memory(memory_map):
    items = make_integer_grid(40)
    np.testing.assert_array_equal(nk.pairwise(memory_map(items)), nk.pairwise(items))


def test_disk_search_memory_is_bounded_by_block_size(memory_map, monkeypatch):
    monkeypatch.setitem(disk.BLOCK_BYTES, "cpu", 1 << 18)
    items = memory_map(make_integer_grid(100_000, 32).astype(np.float16))
    tracemalloc.start()
    _, rows = nk.Index(items, "correlation").search(items[-1:], 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.item() == len(items) - 1
    assert peak < items.nbytes / 4
