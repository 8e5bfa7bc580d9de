"""The requested recall holds on queries that are unlike the calibration rows, and is checked cheaply."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from scipy import sparse

from nearkin.search.approximate import drift
from nearkin.search.approximate.calibration import TrialRunner
from nearkin.search.approximate.drift import DriftDetector
from nearkin.search.approximate.monitor import RecallMonitor
from nearkin.search.core.results import Neighbors
from tests.search.approximate.helpers import (
    QUERY_COUNT,
    assert_results_equal,
    compute_reference_distances,
    make_approximate_index,
    make_low_rank_rows,
    measure_recall,
    prepare_segment,
)

RECALL = 0.95
MIN_RECALL = RECALL - 0.02


def make_dense_workload(name):
    items, queries = make_low_rank_rows()
    rng = np.random.default_rng(1)
    if name == "near duplicates":
        items = np.vstack([items[:2000], items[:2000] * (1 + 1e-7 * rng.standard_normal((2000, 40)))])
    elif name == "shifted":
        queries = queries / 10 + 5 * rng.standard_normal(40)
    else:
        clusters = np.append(rng.integers(60, size=4000), rng.integers(60, 90, QUERY_COUNT))
        rows = rng.standard_normal((90, 40))[clusters] + 0.3 * rng.standard_normal((len(clusters), 40))
        items, queries = np.split(rows, [4000])
    return items, queries, compute_reference_distances(queries, items)


def make_set_workload(name):
    """Each set keeps a fraction of the members of one of 100 topics, and has a few members of its own."""
    rng = np.random.default_rng(1)
    topics = rng.random((130, 2000)) < 0.04

    def draw_sets(topic_ids, kept_fraction):
        shape = (len(topic_ids), topics.shape[1])
        return (topics[topic_ids] & (rng.random(shape) < kept_fraction) | (rng.random(shape) < 0.003)) * 1.0

    items = draw_sets(rng.integers(100, size=2000), 0.8)
    topic_ids = rng.integers(*((100, 130) if name == "unseen clusters" else (100,)), size=QUERY_COUNT)
    queries = draw_sets(topic_ids, 0.3 if name == "shifted" else 0.8)
    if name == "near duplicates":
        items[1000:] = np.maximum(items[:1000], np.eye(1000, 2000))
    items, queries = sparse.csr_array(items), sparse.csr_array(queries)
    shared_counts = (queries @ items.T).toarray()
    union_counts = queries.sum(axis=1)[:, None] + items.sum(axis=1) - shared_counts
    return items, queries, (union_counts - shared_counts) / union_counts


@cache
def build_workload(name, method):
    """Return an index, queries, their distance matrix and k."""
    items, queries, distances = (make_set_workload if method == "minhash" else make_dense_workload)(name)
    metric, method = ("jaccard", "lsh") if method == "minhash" else ("euclidean", method)
    return (
        make_approximate_index(items, metric, method, RECALL),
        queries,
        distances,
        1 if "dup" in name else 10,
    )


def load_workload(name, method):
    """Return `build_workload`, with an index that has seen no queries."""
    workload = build_workload(name, method)
    prepare_segment(workload[0]).monitors.clear()
    return workload


def search_in_batches(index, queries, k, batch_size, map_batches=map):
    starts = range(0, queries.shape[0], batch_size)
    results = map_batches(lambda start: index.search(queries[start : start + batch_size], k), starts)
    return tuple(map(np.vstack, zip(*results, strict=True)))


@pytest.fixture
def checked_counts(monkeypatch):
    """The number of queries in each exact check."""
    counts, initialize = [], TrialRunner.__init__

    def record_count(runner, exact, index, request, *arguments):
        counts.append(len(request.queries))
        initialize(runner, exact, index, request, *arguments)

    monkeypatch.setattr(TrialRunner, "__init__", record_count)
    return counts


@pytest.mark.parametrize("batch_size", [QUERY_COUNT, 25, 1])
@pytest.mark.parametrize("method", ["ivf", "ivf+graph", "lsh", "minhash"])
@pytest.mark.parametrize("name", ["near duplicates", "shifted", "unseen clusters"])
def test_search_with_queries_unlike_the_rows_reaches_and_reports_the_recall(name, method, batch_size):
    index, queries, distances, k = load_workload(name, method)
    actual_recall = measure_recall(search_in_batches(index, queries, k, batch_size), distances)
    assert actual_recall >= MIN_RECALL
    assert index.recall_ == pytest.approx(actual_recall, abs=0.05)


def test_single_queries_from_concurrent_threads_reach_the_recall():
    index, queries, distances, k = load_workload("unseen clusters", "ivf")
    with ThreadPoolExecutor(4) as pool:
        assert measure_recall(search_in_batches(index, queries, k, 1, pool.map), distances) >= MIN_RECALL


def test_where_and_within_with_queries_from_unseen_clusters_reach_the_recall():
    index, queries, distances, k = load_workload("unseen clusters", "ivf")
    mask, radii = np.arange(len(index)) % 2 == 0, np.sort(distances)[:, 8:10].mean(axis=1)
    assert (
        measure_recall(index.search(queries, k, where=mask), np.where(mask, distances, np.inf)) >= MIN_RECALL
    )
    assert sum(map(len, index.within(queries, radii)[1])) >= MIN_RECALL * 9 * len(queries)


def test_audit_without_drift_detection_restores_the_recall(monkeypatch):
    index, queries, distances, k = load_workload("unseen clusters", "ivf")
    monkeypatch.setattr(drift, "OUTLIER_DEVIATIONS", 1e9)
    monkeypatch.setattr(DriftDetector, "detect_drift", lambda *_: False)
    with monkeypatch.context() as context:
        context.setattr(RecallMonitor, "_verify_profile", lambda _, profile, *__: profile)
        assert measure_recall(index.search(queries, k), distances) < MIN_RECALL
    assert measure_recall(index.search(queries, k), distances) >= MIN_RECALL


@pytest.mark.parametrize("batch_size", [QUERY_COUNT, 1])
def test_ordinary_queries_keep_the_budget_and_are_seldom_checked(batch_size, checked_counts):
    items, queries = make_low_rank_rows()
    index = make_approximate_index(items, recall=RECALL)
    expected = index.search(queries)
    checked_counts.clear()
    assert_results_equal(
        search_in_batches(index, np.tile(queries, (5, 1)), 10, batch_size),
        (np.tile(array, (5, 1)) for array in expected),
    )
    search_cost = 5 * QUERY_COUNT * prepare_segment(index).trials[10].relative_cost  # in exact queries
    assert sum(checked_counts) <= 0.15 * search_cost


def test_ordinary_queries_after_shifted_ones_get_the_initial_budget_again(checked_counts):
    items, queries = make_low_rank_rows()
    index = make_approximate_index(items, recall=RECALL)
    expected = index.search(queries)
    index.search(make_dense_workload("shifted")[1])
    checked_counts.clear()
    assert_results_equal(index.search(queries), expected)
    assert not checked_counts


def test_save_after_recalibration_holds_no_query(tmp_path):
    index, queries, _, k = load_workload("shifted", "ivf")
    index.save(tmp_path / "before.nk")
    index.search(queries, k)
    index.save(tmp_path / "after.nk")
    assert (tmp_path / "after.nk").stat().st_size == (tmp_path / "before.nk").stat().st_size


@pytest.mark.parametrize("round_distances", [np.asarray, np.round], ids=["continuous", "tied"])
@pytest.mark.parametrize(("shift", "expect_drift"), [(0, False), (1, True), (-1, True)])
def test_drift_detector_on_a_stream_alarms_only_after_a_shift(round_distances, shift, expect_drift):
    rng = np.random.default_rng(0)
    detector = DriftDetector(round_distances(rng.normal(size=1024)))
    distances = round_distances(rng.normal(shift, size=100 if expect_drift else 20_000))
    results = (Neighbors(np.array([[distance]]), np.array([[row]])) for row, distance in enumerate(distances))
    assert any(map(detector.detect_drift, results)) == expect_drift
