"""The 16-bit Manhattan scan against the direct scan, which `test_exactness` compares with the oracle."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nearkin as nk
from nearkin.search.core.options import IndexOptions
from nearkin.search.exact.dense import planner
from nearkin.search.exact.dense.grid_scan import GridScan
from nearkin.search.exact.dense.method import Workload
from nearkin.search.exact.dense.space import VectorSpace
from tests.hard_data import ROW_TRANSFORMS, make_hard_rows
from tests.methods import force_method


def assert_equals_direct_scan(items, metric, search):
    results = []
    for method in ("grid", "direct"):
        with force_method(method) as make_index:
            results.append(search(make_index(items, metric)))
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_array_equal(np.concatenate(actual), np.concatenate(expected))


@given(
    row_count=st.sampled_from([1, 2, 31, 32, 33, 1023, 1024, 1025, 2100]),
    column_count=st.sampled_from([1, 9, 33]),
    k=st.sampled_from([1, 2, 25, 26, 300]),
    distribution=st.sampled_from(list(ROW_TRANSFORMS)),
)
def test_search_at_panel_boundaries_equals_direct_scan(row_count, column_count, k, distribution):
    items, queries = make_hard_rows(distribution, row_count + 40, column_count, 20)
    assert_equals_direct_scan(items[:row_count], "manhattan", lambda i: i.search(queries, min(k, row_count)))


@pytest.mark.parametrize("offset", [3, 1e6, 1e13, 1e17, 1e308])
def test_search_outside_the_grid_equals_direct_scan(offset):
    """Far enough away, rounding makes distances tie that the grid tells apart."""
    items, queries = make_hard_rows("gaussian", 900, 10)
    queries[:, :2] += [offset, -offset]
    assert_equals_direct_scan(items, "manhattan", lambda index: index.search(queries, 6))


@pytest.mark.parametrize("code_step", [1, 1000, 10**6])
def test_search_with_unseen_categories_equals_direct_scan(code_step):
    items, queries = make_hard_rows("gaussian", 1500, 8)
    items[:, [0, 5]] = np.rint(items[:, [0, 5]] * [1, 8]) * code_step
    queries[:, [0, 5]] = np.rint(queries[:, [0, 5]] * [4, 30_000])
    metric = nk.Minkowski(1, [3, 0, 1e-3, 5, 2, 0.3, 1, 1], nominal=[0, 5])
    assert_equals_direct_scan(items, metric, lambda index: index.search(queries, 40))


@pytest.mark.parametrize("distribution", ["gaussian", "grid", "duplicates"])
def test_filtered_and_radius_searches_equal_direct_scan(distribution):
    items, queries = make_hard_rows(distribution, 6000, 9, query_count=800)
    mask, radii = np.arange(len(items)) % 3 > 0, np.linspace(0, 5, len(queries)).round()
    assert_equals_direct_scan(items, "manhattan", lambda index: index.search(queries, 30, where=mask))
    assert_equals_direct_scan(items, "manhattan", lambda index: index.within(queries + 1, radii, where=mask))


@pytest.mark.parametrize(("outlier", "is_chosen"), [(0, True), (1e9, False)])
def test_planner_with_unequal_weights_chooses_the_grid_unless_an_outlier_coarsens_it(outlier, is_chosen):
    items = np.random.default_rng(0).standard_normal((8000, 20))
    items[4321, 0] += outlier
    space = VectorSpace.from_items(nk.Manhattan(0.75 ** np.arange(20)), items, IndexOptions())
    plan = planner.choose_plan(space, np.arange(len(items)), Workload(20_000, 50, 20_000))
    assert isinstance(plan.build_method(), GridScan) == is_chosen
