"""A loaded index is ready for single queries."""

import numpy as np

import nearkin as nk
from nearkin.kernels.compiler import Kernel
from tests import oracle


def test_load_of_a_large_index_leaves_no_kernel_to_load(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    items, queries = rng.random((70_000, 3)), rng.random((300, 3))
    nk.Index(items).save(tmp_path / "index.nk")
    index = nk.load(tmp_path / "index.nk")
    assert index.method_ is None
    monkeypatch.delattr(Kernel, "_load_entry_point")
    results = [index.search(query[None], 5) for query in queries]
    assert index._collection._kernels is not None
    expected = oracle.compute_distance_matrix(queries[:1], items, "euclidean")
    oracle.assert_nearest(results[0], expected)


def test_load_of_a_small_index_loads_no_kernels(tmp_path):
    nk.Index(np.eye(20)).save(tmp_path / "index.nk")
    assert nk.load(tmp_path / "index.nk")._collection._kernels is None
