"""A query's own row is dropped wherever it ranks, and nothing else is."""

import numpy as np
import pytest

import nearkin as nk
from nearkin.search.core import self_exclusion

pytestmark = pytest.mark.usefixtures("small_jobs_in_numpy")

# Many duplicates, so that a row often ranks behind others. Under "dot", it may rank anywhere.
ITEMS = np.random.default_rng(0).integers(-1, 2, (200, 3)).astype(float)
MASKS = {"all rows": np.ones(len(ITEMS), bool), "every third row": np.arange(len(ITEMS)) % 3 == 0}


def compute_expected_order(metric, mask):
    distances = np.where(mask & ~np.eye(len(ITEMS), dtype=bool), nk.pairwise(ITEMS, metric=metric), np.inf)
    rows = np.argsort(distances, axis=1, kind="stable")
    return np.take_along_axis(distances, rows, 1), rows


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("metric", ["euclidean", "dot"])
@pytest.mark.parametrize("k", [1, 4, 66])
def test_search_without_queries_drops_only_the_own_row(monkeypatch, k, metric, mask):
    monkeypatch.setattr(self_exclusion, "CHUNK_VALUES", 100)
    distances, rows = nk.Index(ITEMS, metric).search(k=k, where=mask)
    expected_distances, expected_rows = compute_expected_order(metric, mask)
    np.testing.assert_array_equal(distances, expected_distances[:, :k])
    np.testing.assert_array_equal(rows, expected_rows[:, :k])
    assert distances.flags.c_contiguous and rows.flags.c_contiguous


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize(("metric", "radius"), [("euclidean", 0), ("euclidean", 1), ("dot", -2), ("dot", -9)])
def test_within_without_queries_drops_only_the_own_row(metric, radius, mask):
    distances, rows = nk.Index(ITEMS, metric).within(radius=radius, where=mask)
    for query, (expected_distances, expected_rows) in enumerate(
        zip(*compute_expected_order(metric, mask), strict=True)
    ):
        is_inside = expected_distances <= radius
        assert distances[query].tolist() == expected_distances[is_inside].tolist()
        assert rows[query].tolist() == expected_rows[is_inside].tolist()
