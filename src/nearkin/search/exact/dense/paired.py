"""The kernel for the distances of listed (query, item) pairs."""

import numpy as np

from nearkin.kernels.compiler import Kernel
from nearkin.kernels.formula import Formula
from nearkin.search.exact.dense.candidates import compute_exact_distance
from nearkin.search.exact.dense.space import VectorSpace


def compute_kernel_pairs(
    space: VectorSpace, queries: np.ndarray, query_rows: np.ndarray, item_rows: np.ndarray
) -> np.ndarray:
    """Return the distance from `queries[query_rows[i]]` to `space.items[item_rows[i]]` for each i."""
    pairs, distances = np.stack([query_rows, item_rows], dtype=np.int64), np.empty(len(item_rows))
    if not len(distances):
        return distances
    (min_query, min_item), (max_query, max_item) = pairs.min(axis=1), pairs.max(axis=1)
    is_in_range = min(min_query, min_item) >= 0 and max_query < len(queries) and max_item < len(space.items)
    if not is_in_range or queries.shape[1] != space.column_count:  # The kernel does not check bounds.
        raise IndexError(
            f"query_rows {min_query}..{max_query} and item_rows {min_item}..{max_item} do not fit "
            f"queries of shape {queries.shape} and items of shape {space.items.shape}"
        )
    pairs[0] -= min_query
    used_queries = queries[min_query : max_query + 1].astype(np.float64, order="C")
    _measure_pairs(space.formula, space.parameters, used_queries, space.items, pairs, distances)
    return distances


@Kernel
def _measure_pairs(
    formula: Formula,
    parameters: np.ndarray,
    queries: np.ndarray,
    items: np.ndarray,
    pairs: np.ndarray,
    out: np.ndarray,
) -> None:
    for index in range(len(out)):
        out[index] = compute_exact_distance(
            formula, parameters, queries[pairs[0, index]], items[pairs[1, index]]
        )
