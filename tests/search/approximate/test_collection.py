"""An approximate index supports every operation of an exact one."""

import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nearkin as nk
from nearkin.search.approximate.ivf.builder import InvertedFileBuilder
from nearkin.search.core.collection import is_memory_mapped
from nearkin.storage import load_object
from tests.search.approximate.helpers import (
    APPROXIMATE_METHODS,
    assert_batch_independent,
    assert_results_equal,
    build_with_graph,
    compute_reference_distances,
    make_approximate_index,
    make_low_rank_rows,
    measure_recall,
    prepare_segment,
)

ITEMS, QUERIES = make_low_rank_rows()
DISTANCES = compute_reference_distances(QUERIES, ITEMS)
UNIFORM = np.random.default_rng(0).random(len(ITEMS))
MASKS = {"most": UNIFORM < 0.99, "half": UNIFORM < 0.5, "half-space": ITEMS[:, 0] > 0, "few": UNIFORM < 0.01}


@pytest.fixture(params=APPROXIMATE_METHODS)
def method(request):
    return request.param


@pytest.mark.parametrize("k", [1, 10, 40])
def test_search_with_other_batches_and_threads_gives_identical_results(method, k):
    index = make_approximate_index(ITEMS, method=method, n_jobs=3)
    assert_batch_independent(index, QUERIES, k)
    serial_index = make_approximate_index(ITEMS, method=method, n_jobs=1)
    assert_results_equal(index.search(QUERIES, k), serial_index.search(QUERIES, k))


def test_single_queries_from_concurrent_threads_equal_one_batch(method):
    index, queries = make_approximate_index(ITEMS, method=method), QUERIES.copy()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda query: index.search(query[None]), queries))
    assert_results_equal(map(np.vstack, zip(*results, strict=True)), index.search(QUERIES))
    np.testing.assert_array_equal(queries, QUERIES)


@pytest.mark.parametrize("k", [1, 10])
@pytest.mark.parametrize("copy_count", [1, 8])
def test_search_without_queries_excludes_each_row_and_reaches_the_recall(method, copy_count, k):
    items = np.tile(ITEMS[: 2400 // copy_count], (copy_count, 1))
    distances = compute_reference_distances(items, items)
    np.fill_diagonal(distances, np.inf)
    assert measure_recall(make_approximate_index(items, method=method).search(k=k), distances) >= 0.89


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
def test_search_with_where_reaches_the_recall(method, mask):
    result = make_approximate_index(ITEMS, method=method).search(QUERIES, where=mask)
    assert measure_recall(result, np.where(mask, DISTANCES, np.inf)) >= 0.89


@pytest.mark.parametrize("quantile", [0.001, 0.01, 0.2])
def test_within_returns_true_distances_and_reaches_the_recall(method, quantile):
    radius = np.quantile(DISTANCES, quantile)
    all_distances, all_rows = make_approximate_index(ITEMS, method=method).within(QUERIES, radius)
    for reference, distances, rows in zip(DISTANCES, all_distances, all_rows, strict=True):
        assert np.allclose(distances, reference[rows])
        assert (np.diff(distances) > 0).all() and (distances <= radius).all()
    assert sum(map(len, all_rows)) >= 0.89 * (radius >= DISTANCES).sum()


@pytest.mark.parametrize("change_count", [20, 1500], ids=["without a rebuild", "with a rebuild"])
def test_search_after_add_remove_and_save_reaches_the_recall(method, change_count, tmp_path):
    index = make_approximate_index(ITEMS[:-change_count], method=method)
    nearest_rows = index.search(QUERIES[:1])[1][0]
    assert index.add(ITEMS[-change_count:])[0] == len(ITEMS) - change_count
    assert index.search(ITEMS[-1:], 1)[1] == len(ITEMS) - 1
    removed_rows = np.union1d(nearest_rows, np.arange(change_count))
    index.remove(removed_rows)
    distances = DISTANCES.copy()
    distances[:, removed_rows] = np.inf
    assert not np.isin(index.search(QUERIES[:1])[1], removed_rows).any()
    assert measure_recall(index.search(QUERIES), distances) >= 0.89
    index.save(tmp_path / "index.nk")
    assert ITEMS[nearest_rows[0]].tobytes() not in (tmp_path / "index.nk").read_bytes()
    assert measure_recall(nk.load(tmp_path / "index.nk").search(QUERIES), distances) >= 0.89


def test_graph_after_remove_holds_no_codes_of_the_removed_rows():
    index = nk.Index(ITEMS, method="ivf", recall=0.9)
    index.remove([5, 70])
    assert len(build_with_graph(index).codes) == len(ITEMS) - 2


def test_index_loaded_with_mmap_stays_mapped_and_gives_identical_results(method, tmp_path):
    index = make_approximate_index(ITEMS, method=method)
    expected = index.search(QUERIES)
    index.save(tmp_path / "index.nk")
    loaded = load_object(tmp_path / "index.nk", mmap=True)
    inverted_file = prepare_segment(loaded).index.inverted_file
    arrays = [loaded._collection.items, inverted_file.lists.codes, *(inverted_file.graph or ())]
    assert all(map(is_memory_mapped, arrays))
    assert_results_equal(loaded.search(QUERIES), expected)
    assert_results_equal(pickle.loads(pickle.dumps(index)).search(QUERIES), expected)
    loaded.add(QUERIES[:2])
    assert loaded.search(QUERIES[:2], 1)[1].ravel().tolist() == [len(ITEMS), len(ITEMS) + 1]


@pytest.mark.parametrize(
    ("part", "field"),
    [("assignment", "rows"), ("assignment", "list_sizes"), ("graph", "edges")],
)
def test_state_with_an_out_of_range_index_is_rejected(part, field):
    state = make_approximate_index(ITEMS, method="ivf+graph").get_state()
    getattr(getattr(state["structure"].index_state, part), field)[0] = 60_000
    with pytest.raises(nk.InputError, match="damaged"):
        nk.Index.from_state(state)


@pytest.mark.parametrize("search_budget", [0, len(ITEMS) + 1, np.nan])
def test_state_with_an_out_of_range_budget_is_rejected(search_budget):
    state = make_approximate_index(ITEMS).get_state()
    trials = state["structure"].trials
    trials[10] = trials[10]._replace(search_budget=search_budget)
    with pytest.raises(nk.InputError, match="damaged"):
        nk.Index.from_state(state)


def test_search_with_a_tiny_recall_still_returns_k_neighbors(method):
    index = make_approximate_index(ITEMS, method=method, recall=0.01)
    assert measure_recall(index.search(QUERIES, 200), DISTANCES) >= 0.01
    assert measure_recall(index.search(QUERIES[:2], len(ITEMS)), DISTANCES[:2]) == 1


@pytest.mark.parametrize(("method", "metric"), [("lsh", "dot"), ("lsh", "jaccard"), ("ivf", "canberra")])
def test_unsupported_metric_is_rejected_by_the_method_and_exact_under_auto(method, metric):
    with pytest.raises(nk.InputError, match=f"method='{method}' does not support metric {metric}"):
        make_approximate_index(ITEMS, metric, method)
    result = make_approximate_index(ITEMS, metric, "auto").search(QUERIES[:5])
    assert_results_equal(result, nk.Index(ITEMS, metric).search(QUERIES[:5]))


def test_small_job_with_a_recall_does_not_import_numba():
    search = "nk.Index([[0], [1]], recall=0.9).search(k=1)"
    script = f"import sys, nearkin as nk; {search}; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "dot", "manhattan"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_repeated_single_query_with_a_non_finite_value_is_rejected(metric, value):
    index, query = make_approximate_index(ITEMS, metric), QUERIES[:1].astype(np.float32)
    index.search(QUERIES[:100])  # spends the first audit, after which few queries are sampled
    index.search(query)
    assert index._shortcut[-1](query) is not None
    query[0, 3] = value
    with pytest.raises(nk.InputError, match="column 3 of the queries"):
        index.search(query)


def test_repeated_single_query_follows_each_change_of_the_arguments_and_rows():
    index, query = make_approximate_index(ITEMS), ITEMS[7:8].astype(np.float32)
    index.search(QUERIES[:100])

    def search_after_repeat(*arguments, **options):
        index.search(query, 1)
        return index.search(*arguments, **options)[1].tolist()

    assert search_after_repeat(np.repeat(query, 2, axis=1)[:, ::2], 1) == [[7]]
    assert search_after_repeat(ITEMS[8:10], 1) == [[8], [9]]
    assert len(search_after_repeat(query, 2)[0]) == 2
    assert search_after_repeat(query, 1, where=np.arange(len(ITEMS)) == 3) == [[3]]
    with pytest.raises(nk.InputError, match="k must be a whole number"):
        search_after_repeat(query, True)
    with pytest.raises(nk.InputError, match="39 columns"):
        search_after_repeat(query[:, 1:], 1)
    index.remove([7])
    assert search_after_repeat(query, 1) != [[7]]
    index.add(query)
    assert search_after_repeat(query, 1) == [[len(ITEMS)]]


def test_row_hashes_of_wide_rows_that_differ_in_one_column_are_distinct():
    items = np.vstack([np.eye(200), np.eye(200)])
    collection = nk.Index(items, recall=0.9)._collection
    builder = InvertedFileBuilder(items, collection.metric, collection.options)
    hashes = builder.hash_rows(items, np.arange(len(items)))
    assert len(set(hashes)) == 200
    np.testing.assert_array_equal(hashes[:200], hashes[200:])
