import os
import signal
import tracemalloc

import dask.array as da
import dask.bag as db
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import nearkin as nk
from nearkin import storage
from nearkin.search.backends.dask import collection, partitions
from tests.search.backends.assertions import assert_results_equal, make_integer_grid, run_all_searches


def test_sharded_search_matches_in_memory_search(client):
    items, queries = make_integer_grid(60), make_integer_grid(7, seed=1)
    index = nk.Index(da.from_array(items, chunks=((0, 25, 1, 0, 34), 3)))
    assert (
        len(set(map(tuple, client.who_has(client.futures_of(index._collection.items.blocks)).values()))) == 2
    )
    assert_results_equal(run_all_searches(index, queries), run_all_searches(nk.Index(items), queries))


def test_search_with_many_shards_and_no_cluster_matches_in_memory(monkeypatch):
    monkeypatch.setattr(partitions, "MAX_SHARD_BYTES", 50)
    monkeypatch.setattr(collection, "MAX_MESSAGE_QUERIES", 4)
    items, queries = make_integer_grid(30), make_integer_grid(7, seed=1)
    index = nk.Index(da.from_array(items, chunks=7), "cosine")
    assert len(index._collection.items.blocks) > collection.MERGE_FAN_IN
    assert_results_equal(
        run_all_searches(index, queries), run_all_searches(nk.Index(items, "cosine"), queries)
    )


def test_gower_on_dask_frame_fits_all_rows_and_aligns_columns(client):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"size": rng.normal(size=40).cumsum(), "wood": rng.choice(["oak", "elm"], 40)})
    frame["grade"] = pd.Categorical(rng.choice(["low", "high"], 40), ["low", "fair", "high"], ordered=True)
    frame.loc[:12, "size"] = np.nan
    dask_frame = dd.from_pandas(frame, npartitions=4)
    index, local_index = nk.Index(dask_frame, "gower"), nk.Index(frame, "gower")
    assert index.metric == local_index.metric
    assert_results_equal(index.search(dask_frame[["wood", "grade", "size"]], 4), local_index.search(frame, 4))


def test_sharded_index_after_add_and_save_matches_in_memory(client, tmp_path):
    items = make_integer_grid(50)
    dask_array = da.from_array(items, chunks=10)
    index, local_index = nk.Index(dask_array[dask_array[:, 0] > 0]), nk.Index(items[items[:, 0] > 0])
    assert_results_equal(
        [index.add(dask_array.astype(float) / 3)[None]], [local_index.add(items.astype(float) / 3)[None]]
    )
    index.save(tmp_path / "index.nk")
    for copy in (index, storage.load_object(tmp_path / "index.nk")):
        assert_results_equal(copy.search(k=3), local_index.search(k=3))


@pytest.mark.parametrize("metric", ["levenshtein", "jaccard"])
def test_index_of_dask_bag_matches_in_memory(metric, tmp_path):
    words = ["kitten", "sitting", "mitten", "kit", "knit", "kitten", "sit"]
    items = list(map(set, words)) if metric == "jaccard" else words
    index = nk.Index(db.from_sequence(items, npartitions=3), metric)
    index.save(tmp_path / "index.nk")
    for copy in (index, storage.load_object(tmp_path / "index.nk")):
        assert_results_equal(copy.search(k=3), nk.Index(items, metric).search(k=3))
    with pytest.raises(nk.InputError, match="Fit it on a sample"):
        nk.Index(db.from_sequence(words, npartitions=3), "tfidf")


def test_invalid_dask_input_raises(client):
    items = make_integer_grid(50)
    with pytest.raises(nk.InputError, match="have 3 columns"):
        nk.Index(da.from_array(items)).search(da.from_array(items[:, :3]))
    with pytest.raises(nk.InputError, match="no items"):
        nk.Index(da.from_array(items[:0]))
    items[37, 1] = np.inf
    with pytest.raises(nk.InputError, match="Row 37, column 1 of the items is infinite"):
        nk.Index(da.from_array(items, chunks=10))


def test_sharded_search_keeps_rows_off_client(client):
    items = da.random.default_rng(0).random((200_000, 64), chunks=(40_000, 64))
    query = items[-1:].compute()
    nk.Index(items[:9]).search(query, 1)  # loads the modules
    tracemalloc.start()
    _, rows = nk.Index(items).search(query, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert rows.item() == len(items) - 1
    assert peak < items.nbytes / 10  # half a chunk


def test_sharded_search_survives_worker_death(client, tmp_path):
    kill_marker, client_pid = tmp_path / "kill_marker", os.getpid()

    def compute_manhattan(a, b):
        """Kills the first of this test's own workers that calls it once `kill_marker` exists."""
        if os.getpid() != client_pid:
            try:
                kill_marker.unlink()
            except FileNotFoundError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return np.abs(a - b).sum()

    items, queries = make_integer_grid(60), make_integer_grid(7, seed=1)
    index, workers = nk.Index(da.from_array(items, chunks=20), compute_manhattan), set(client.nthreads())
    kill_marker.touch()
    assert_results_equal(index.search(queries, 9), nk.Index(items, "manhattan").search(queries, 9))
    assert len(workers & set(client.nthreads())) == 1
