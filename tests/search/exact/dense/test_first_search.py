"""A first large search is exact without kernels, and leaves them cached."""

import os
import pickle
import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest

import nearkin as nk
from nearkin.kernels import compiler
from nearkin.search.core.criteria import TopK
from nearkin.search.exact.dense import first_search
from nearkin.search.exact.dense.float32_scan import Float32Scan
from tests import oracle
from tests.hard_data import make_hard_rows
from tests.search.approximate.helpers import make_low_rank_rows

SEARCH_SCRIPT = """
import sys, numpy as np, nearkin as nk
items = np.random.default_rng(0).normal(size=(5000, 40))
distances, rows = nk.Index(items).search(items[:300] + 0.5, 3)
from nearkin.kernels.background import started_workers
print(hash((*distances.ravel().tolist(), *rows.ravel().tolist())), "numba" in sys.modules)
print([worker.wait() for worker in started_workers])
"""


def scan_rows(items, queries, metric_name):
    collection = nk.Index(items, metric_name)._collection
    metric, encoded_queries = collection.metric, collection.encode_items(queries, "queries")
    scales = metric.get_closed_form(items.shape[1]).column_scales
    return Float32Scan(metric, collection.items, scales, 2).search(encoded_queries, TopK(5))


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
@pytest.mark.parametrize("kind", ["gaussian", "one large column", "mixed scales", "heavy tails", "signs"])
def test_float32_scan_on_hard_rows_is_exact_or_declines(kind, metric):
    items, queries = make_hard_rows(kind, 1001, 40, query_count=50)
    result = scan_rows(items, queries, metric)
    assert result is not None or kind != "gaussian"
    if result is not None:
        matrix = nk.pairwise(queries, items, metric)
        np.testing.assert_allclose(matrix, oracle.compute_distance_matrix(queries, items, metric), atol=1e-12)
        expected_rows = np.argsort(matrix, axis=1, kind="stable")[:, :5]
        np.testing.assert_array_equal(result.rows, expected_rows)
        np.testing.assert_array_equal(result.distances, np.take_along_axis(matrix, expected_rows, 1))


@pytest.mark.parametrize("scale", [1e-30, 1e20])
def test_float32_scan_outside_the_float32_range_declines(scale):
    items, queries = make_hard_rows("gaussian", 1001, 40, query_count=50)
    assert scan_rows(items * scale, queries * scale, "euclidean") is None


@pytest.mark.skipif(os.name != "posix", reason="workers are started only on POSIX systems")
def test_search_with_an_empty_cache_compiles_in_a_worker(tmp_path):
    variables = {"NUMBA_CACHE_DIR": str(tmp_path), "NEARKIN_NO_BACKGROUND_COMPILE": ""}
    first, second = (
        subprocess.check_output([sys.executable, "-c", SEARCH_SCRIPT], env=os.environ | variables, text=True)
        for _ in range(2)
    )
    assert first.split()[1:] == ["False", "[0]"]
    assert second.split() == [first.split()[0], "False", "[]"]


@pytest.mark.parametrize("query_count", [1, 50])
def test_approximate_search_with_an_empty_cache_is_exact_and_leaves_compiling_to_a_worker(
    query_count, monkeypatch
):
    items, queries = make_low_rank_rows(40_000, 64)
    index, queries, jobs = nk.Index(items, recall=0.9), queries[:query_count], []
    monkeypatch.setattr(first_search, "can_start_worker", lambda: not jobs)
    monkeypatch.setattr(first_search, "start_worker", lambda job: jobs.append(pickle.dumps(job)))
    with monkeypatch.context() as context:
        context.setattr(compiler.Kernel, "__call__", Mock(side_effect=compiler.KernelNotCachedError))
        result = index.search(queries)
    oracle.assert_nearest(result, oracle.compute_distance_matrix(queries, items, "euclidean"))
    assert (index.method_, index.recall_, len(jobs)) == ("scan", 1, 1)

    pickle.loads(jobs[0])()
    with compiler.forbid_compilation():
        index.search(queries)
    assert index.method_ == "ivf"
