"""Updates of an `Index`: memory follows the live rows, and no search sees part of an update."""

import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import numpy as np
import pandas as pd
import pytest

import nearkin as nk
from nearkin.distances.composite import CompositeItems, CompositeMetric
from nearkin.search import catalog
from nearkin.search.core.versions import VersionedCache

RNG = np.random.default_rng(0)
ROWS = RNG.integers(0, 6, (1000, 8)).astype(float)
WORDS = np.array(["".join(RNG.choice(list("acgt"), RNG.integers(3, 9))) for _ in ROWS], object)
SETS = np.array([set(RNG.choice(40, 6).tolist()) for _ in ROWS], object)
COMPOSITE = CompositeItems((ROWS[:, :4].copy(), ROWS[:, 4:].copy()), RNG.random((len(ROWS), 2)) < 0.05)
FAMILIES = {
    "dense": (ROWS, "euclidean"),
    "disk": (ROWS, "euclidean"),
    "dask": (ROWS, "euclidean"),
    "strings": (WORDS, "levenshtein"),
    "sets": (SETS, "jaccard"),
    "series": (ROWS[:, :4], "dtw"),
    "composite": (COMPOSITE, CompositeMetric((nk.Euclidean(), nk.Manhattan()), (1.0, 2.0), (3.0, 3.0))),
}


@pytest.fixture(params=FAMILIES)
def family(request, tmp_path, monkeypatch):
    """Return the items, their metric, and an index of the first 20."""
    items, metric = FAMILIES[request.param]
    initial_items = items[np.arange(20)]
    if request.param == "disk":
        monkeypatch.setattr(catalog, "MAX_IN_MEMORY_BYTES", 0)
        np.save(tmp_path / "rows.npy", initial_items)
        initial_items = np.load(tmp_path / "rows.npy", mmap_mode="r")
    elif request.param == "dask":
        initial_items = da.from_array(initial_items, chunks=7)
    return items, metric, nk.Index(initial_items, metric)


def assert_matches_new_index(index, items, metric, live_rows):
    reference, queries = nk.Index(items[live_rows], metric), items[np.arange(3)]
    assert index.rows.tolist() == live_rows.tolist()
    for query_items in (queries, None):
        distances, rows = index.search(query_items, 4)
        expected_distances, expected_positions = reference.search(query_items, 4)
        np.testing.assert_array_equal(distances, expected_distances)
        np.testing.assert_array_equal(rows, live_rows[expected_positions])
    radius = float(np.median(expected_distances))
    for rows, positions in zip(
        index.within(queries, radius)[1], reference.within(queries, radius)[1], strict=True
    ):
        np.testing.assert_array_equal(rows, live_rows[positions])


def test_index_after_many_updates_keeps_row_numbers_and_releases_slots(family, tmp_path):
    items, metric, index = family
    rng, live_rows = np.random.default_rng(0), np.arange(20)
    for start in range(20, 200, 10):
        new_rows = index.add(items[np.arange(start, start + 10)])
        assert new_rows.tolist() == list(range(start, start + 10))
        removed_rows = rng.choice(live_rows, 10, replace=False)
        index.remove(removed_rows)
        live_rows = np.setdiff1d(np.append(live_rows, new_rows), removed_rows)
    index.save(tmp_path / "index.nk")
    for current in (index, nk.load(tmp_path / "index.nk")):
        assert len(current._collection.items) <= 30 + current._collection.pinned_row_count
        assert_matches_new_index(current, items, metric, live_rows)
        where = np.isin(np.arange(200), live_rows[-2:])
        assert sorted(current.search(items[np.arange(1)], 2, where=where)[1][0]) == live_rows[-2:].tolist()
        with pytest.raises(nk.InputError, match="has been removed already"):
            current.remove(np.setdiff1d(np.arange(20, 200), live_rows)[:1])
        assert current.add(items[np.arange(1)]).tolist() == [200]


def test_add_after_removing_every_row_continues_the_row_numbers(family):
    items, metric, index = family
    index.remove(index.rows)
    assert not len(index) and not len(index.rows)
    assert_matches_new_index(index, items, metric, index.add(items[np.arange(20, 30)]))


def test_copy_and_original_with_different_updates_stay_independent(family):
    items, metric, index = family
    index.add(items[np.arange(20, 22)])  # leaves spare capacity
    first, second = index.copy(), index.copy()
    first.add(items[np.arange(22, 25)])
    second.add(items[np.arange(50, 53)])
    second.remove([1])
    assert_matches_new_index(first, items, metric, np.arange(25))
    assert_matches_new_index(index, items, metric, np.arange(22))
    assert_matches_new_index(second, items[np.r_[:22, 50:53]], metric, np.delete(np.arange(25), 1))


def test_memory_after_many_updates_follows_the_live_rows(tmp_path):
    rows = np.random.default_rng(0).random((2000, 64))
    index = nk.Index(rows)
    index.save(tmp_path / "index.nk")
    nk.load(tmp_path / "index.nk")  # Its lazy imports would count toward the peak.
    tracemalloc.start()
    for cycle in range(1000):
        index.add(rows[:50])
        index.remove(np.arange(50 * cycle, 50 * cycle + 50))
    index.save(tmp_path / "index.nk")
    assert len(nk.load(tmp_path / "index.nk")) == len(rows)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 6 * rows.nbytes  # 26 times as many rows were stored


@pytest.mark.parametrize("options", [{}, {"method": "kdtree"}, {"method": "ivf", "recall": 0.9}], ids=str)
def test_search_during_updates_sees_each_update_whole(options):
    """Rows are added and removed in groups of five, which lie nearer to the query than any other row."""
    rng = np.random.default_rng(0)
    index, query = nk.Index(10 + rng.random((200, 3)), **options), np.zeros((1, 3))

    def update_repeatedly():
        for _ in range(60):
            index.remove(index.add(np.ones((5, 3))))

    def search_until_done():
        while not all(writer.done() for writer in writers):
            (distances,), (rows,) = index.search(query, 12)
            near_rows = rows[distances < 2]
            assert len(near_rows) % 5 == 0 and (near_rows % 5 == np.arange(len(near_rows)) % 5).all()
            assert (near_rows >= 200).all() and (rows[len(near_rows) :] < 200).all()

    index.search(query, 12)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            writers = [pool.submit(update_repeatedly) for _ in range(2)]
            for task in [*writers, *[pool.submit(search_until_done) for _ in range(2)]]:
                task.result()
    finally:
        sys.setswitchinterval(interval)
    assert index.add(query).tolist() == [800]


def test_versioned_cache_shares_a_value_only_with_later_versions_of_one_chain():
    first = VersionedCache("initial")
    second, branch = first.derive_version(), first.derive_version()
    third = second.derive_version()
    second.set_value("built")
    assert [cache.get_value() for cache in (first, second, third, branch)] == [
        "initial",
        "built",
        "built",
        "initial",
    ]


LABELS = {
    "default": pd.RangeIndex(6),
    "shuffled": pd.Index([3, 0, 5, 1, 4, 2]),
    "sparse": pd.Index([70, 10, 30, 20, 60, 50]),
    "strings": pd.Index(list("fbcdea")),
    "dates": pd.date_range("2024-01-01", periods=6),
    "multi": pd.MultiIndex.from_product([["b", "a"], [1, 2, 3]]),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_where_series_in_another_order_is_rejected(labels, tmp_path):
    frame = pd.DataFrame({"x": np.arange(6.0)}, labels)
    index, mask = nk.Index(frame.iloc[:4]), frame["x"] > 3
    index.add(frame.iloc[4:])
    index.remove([0, 1, 2])
    index.save(tmp_path / "index.nk")
    for current in (index, nk.load(tmp_path / "index.nk")):
        assert current.search([[0]], 1, where=mask)[1] == 4
        for order in ([5, 4, 3, 2, 1, 0], [0, 1, 2, 4, 3, 5]):
            with pytest.raises(
                nk.InputError, match="where is a pandas Series whose index is in another order"
            ):
                current.search([[0]], 1, where=mask.iloc[order])
            assert current.search([[0]], 1, where=mask.iloc[order].loc[labels])[1] == 4


def test_where_series_on_unlabeled_rows_is_rejected_only_with_shuffled_row_numbers():
    index = nk.Index([[0], [1], [2]])
    assert index.search([[0]], 1, where=pd.Series([False, True, True], list("cab")))[1] == 1
    with pytest.raises(nk.InputError, match=r"where.to_numpy\(\)"):
        index.within([[0]], 1, where=pd.Series([False, True, True], [2, 0, 1]))


def test_radius_series_in_another_order_than_the_queries_is_rejected():
    queries = pd.DataFrame({"x": [0, 1]}, ["a", "b"])
    index, radii = nk.Index([[0], [1]]), pd.Series([0, 1], ["a", "b"])
    assert list(map(len, index.within(queries, radii)[1])) == [1, 2]
    with pytest.raises(nk.InputError, match="radius is a pandas Series"):
        index.within(queries, radii[::-1])


def test_filter_rows_between_updates_renumbers_the_remaining_rows(family):
    items, metric, index = family
    live_rows, random = np.arange(20), np.random.default_rng(1)
    for start, keep_fraction in ((20, 0.9), (30, 0.9), (40, 0.4), (50, 0), (60, 0.9)):
        keep_mask = random.random(len(live_rows)) < keep_fraction
        keep_mask[0] = False
        previous, index = index, index.filter_rows(keep_mask)
        assert len(previous) == len(live_rows)
        assert index.add(items[np.arange(start, start + 10)])[0] == keep_mask.sum()
        live_rows = np.append(live_rows[keep_mask], np.arange(start, start + 10))
        reference, where = nk.Index(items[live_rows], metric), np.arange(len(live_rows)) % 2 == 0
        for queries in (items[np.arange(3)], None):
            for options in ({}, {"where": where}):
                distances, rows = index.search(queries, 3, **options)
                expected_distances, expected_rows = reference.search(queries, 3, **options)
                np.testing.assert_allclose(distances, expected_distances)
                np.testing.assert_array_equal(rows, expected_rows)
    index.remove([0, 2])
    assert index.filter_rows(np.arange(len(index)) > 0).rows.tolist() == list(range(len(index) - 1))


def test_filter_rows_mask_of_another_length_raises():
    with pytest.raises(nk.InputError, match="each of the 3 rows"):
        nk.Index(ROWS[:3]).filter_rows(np.ones(2, bool))
