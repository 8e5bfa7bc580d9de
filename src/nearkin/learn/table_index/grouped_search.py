"""Search all groups of `match_columns` in one k-d tree, since a separate search of each has a fixed cost.

The number of a row's group is one more coordinate, on so large a scale that the tree splits by it first.
Within a group it adds exactly 0 to a distance.
"""

import numpy as np

from nearkin.distances import Metric
from nearkin.distances.minkowski import Euclidean, Manhattan, Minkowski
from nearkin.learn.filtering.selection import RowPartition
from nearkin.learn.voting.index import Points
from nearkin.search import Index

GROUP_SPACING = 2.0**60  # A power of 2, so that its multiples are exact.
MAX_DISTANCE = GROUP_SPACING / 2  # A nearer row is in the query's group.
MAX_ROW_COUNT = 1 << 24  # Up to here, float32 holds the number of every group.
MAX_PRUNED_COLUMNS = 10  # Up to here, a tree beats a scan of a large group.
MAX_GROUP_TERMS = 1 << 19  # A tree that prunes nothing measures this many in the fixed time of one search.

# Costs in units of the fixed time of one search.
QUERY_SAVING = 0.1  # of a query in the tree, against one that scans its group or skips the other groups
ROW_BUILD_COST = 1e-3
MIN_BUILD_COST = 1000  # A small job must not load the tree's kernels.


def is_tree_suitable(
    metric: Metric, points: Points, partition: RowPartition, query_keys: np.ndarray, group_count: int
) -> bool:
    """Return whether one tree would be faster than a search of each of the queries' `group_count` groups."""
    if not (isinstance(metric, Minkowski) and type(metric) in (Minkowski, Euclidean, Manhattan)):
        return False
    if not (isinstance(points, np.ndarray) and metric.p in (1, 2) and 0 < len(partition) <= MAX_ROW_COUNT):
        return False
    if (column_count := points.shape[1]) <= MAX_PRUNED_COLUMNS:
        return True
    max_term_count = MAX_GROUP_TERMS * (group_count - 1)
    return group_count > 1 and int(partition.count_rows(query_keys).sum()) * column_count <= max_term_count


def estimate_saving(group_count: int, query_count: int) -> float:
    return group_count - 1 + QUERY_SAVING * query_count


def estimate_build_cost(partition: RowPartition) -> float:
    return max(MIN_BUILD_COST, ROW_BUILD_COST * len(partition))


def build_grouped_index(index: Index, partition: RowPartition, n_jobs: int | None) -> Index:
    """Index the rows of `partition`, in their order, with the group coordinate."""
    points, metric = index.get_encoded_items(partition.rows), index.metric
    assert isinstance(points, np.ndarray) and isinstance(metric, Minkowski)
    return Index(
        append_group_coordinate(points, partition.number_rows()),
        metric.with_appended_columns(points.shape[1], 1),
        method="kdtree",
        n_jobs=n_jobs,
        copy=False,
    )


def append_group_coordinate(points: np.ndarray, group_numbers: np.ndarray) -> np.ndarray:
    return np.column_stack([points, (GROUP_SPACING * group_numbers).astype(np.float32)])
