import numpy as np
import pytest
from scipy.spatial.distance import cdist

import nearkin as nk
from nearkin.search.exact.dense import radius_planner


@pytest.mark.parametrize(("radius", "expected_method"), [(0.1, "kdtree"), (5.0, "scan")])
def test_within_in_many_columns_uses_tree_only_for_small_radius(radius, expected_method, monkeypatch):
    monkeypatch.setattr(radius_planner, "MIN_PROBED_NANOSECONDS", 0)
    monkeypatch.setattr(radius_planner, "BUILD_NANOSECONDS_PER_VALUE", 0)
    rng = np.random.default_rng(0)
    items = rng.normal(size=(20_000, 32))
    index, queries = nk.Index(items[:19_000]), items[::100] + rng.normal(0, 0.017, (200, 32))
    index.within(queries, radius)
    index.add(items[19_000:])
    rows = index.within(queries, radius)[1]
    assert index.method_ == expected_method
    for actual, distances in zip(rows, cdist(queries, items), strict=True):
        np.testing.assert_array_equal(np.sort(actual), np.flatnonzero(distances <= radius))
    index.search(queries, 5)
    assert index.method_ == "scan"
