"""The choice among exact methods for dense rows."""

from unittest import mock

import numpy as np
import pytest

import nearkin as nk
from nearkin.search.core import compilation
from nearkin.search.exact.dense import planner
from nearkin.search.exact.dense.direct_scan import DirectScan
from nearkin.search.exact.dense.method import MethodPlan


def test_auto_method_chooses_a_kdtree_only_for_a_low_intrinsic_dimension():
    rng = np.random.default_rng(0)
    planar = rng.random((40_000, 2)) @ rng.random((2, 20))
    for items, method in [(planar[:, :3], "kdtree"), (planar, "kdtree"), (rng.random((40_000, 20)), "scan")]:
        index = nk.Index(items)
        index.search(items[:20_000], 1)
        assert index.method_ == method and method in repr(index)


@pytest.mark.parametrize(
    ("method", "query_nanoseconds", "expected_method"),
    [("auto", 1, "custom"), ("auto", 1e12, "scan"), ("scan", 1, "scan")],
)
def test_registered_method_is_chosen_only_under_auto_and_if_cheapest(
    monkeypatch, method, query_nanoseconds, expected_method
):
    def plan_custom(space, rows, workload, cost_to_beat):
        return MethodPlan("custom", 0, query_nanoseconds, lambda: DirectScan(space, rows))

    monkeypatch.setattr(compilation, "MAX_NUMPY_TERMS", 0)
    with mock.patch.dict(planner.METHOD_PLANNERS):
        planner.register_method("custom", plan_custom)
        index = nk.Index([[0.0], [5], [2]], method=method)
        assert index.search([[4.0]], 2)[1].tolist() == [[1, 2]]
    assert index.method_ == expected_method
