import numpy as np
import pytest

from nearkin.search.core.criteria import Radius, TopK
from nearkin.search.core.results import RaggedNeighbors

DISTANCES = np.random.default_rng(0).integers(4, size=(6, 30)).astype(float)
ROWS = np.arange(30)
CRITERIA = [TopK(7), Radius(np.array([-1.0, 0, 1, 1, 2, 3]))]
ROW_PARTITIONS = {
    "consecutive": [ROWS[:3], ROWS[3:20], ROWS[20:]],
    "reversed": [ROWS[20:], ROWS[:20]],
    "interleaved": [ROWS[0::2], ROWS[1::2]],
}


def assert_sorted_by_distance_and_row(result, criterion):
    distances, rows = result.to_lists() if isinstance(result, RaggedNeighbors) else result
    for query, expected_rows in enumerate(np.argsort(DISTANCES, axis=1, kind="stable")):
        count = (
            criterion.k if isinstance(criterion, TopK) else (DISTANCES[query] <= criterion.radii[query]).sum()
        )
        assert rows[query].tolist() == expected_rows[:count].tolist()
        assert distances[query].tolist() == DISTANCES[query, expected_rows[:count]].tolist()


@pytest.mark.parametrize("partition", ROW_PARTITIONS.values(), ids=ROW_PARTITIONS)
@pytest.mark.parametrize("criterion", CRITERIA)
def test_merge_of_any_row_partition_breaks_ties_by_row(criterion, partition):
    results = [
        criterion.limit_to(len(rows)).select_from_matrix(DISTANCES[:, rows], rows) for rows in partition
    ]
    assert_sorted_by_distance_and_row(criterion.merge(results), criterion)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_select_from_pairs_with_ties_orders_by_row(criterion):
    query_indices, rows = np.indices(DISTANCES.shape).reshape(2, -1)
    result = criterion.select_from_pairs(len(DISTANCES), query_indices, rows, DISTANCES.ravel())
    assert_sorted_by_distance_and_row(result, criterion)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_buffer_written_out_of_order_returns_query_order(criterion):
    buffer = criterion.create_buffer(len(DISTANCES))
    for selection in (np.array([5, 0]), slice(2, 5), np.array([1])):
        buffer.write(
            selection, criterion.select_queries(selection).select_from_matrix(DISTANCES[selection], ROWS)
        )
    assert_sorted_by_distance_and_row(buffer.get_result(), criterion)


@pytest.mark.parametrize("value_count", [2, 300, 10**9])
@pytest.mark.parametrize("k", [1, 10, 40])
def test_top_k_from_a_wide_matrix_matches_a_stable_sort(k, value_count):
    distances = np.random.default_rng(k).integers(0, value_count, (40, 1501)).astype(float)
    distances[0, :-3], distances[1, -1] = np.inf, -1
    expected_rows = np.argsort(distances, axis=1, kind="stable")[:, :k]
    actual = TopK(k).select_from_matrix(distances, np.arange(1501))
    np.testing.assert_array_equal(actual, (np.sort(distances)[:, :k], expected_rows))
