"""The last step of every method: measure a row that could not be ruled out, and offer it to the collector."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import jit_inline, jit_subroutine
from nearkin.kernels.formula import Formula
from nearkin.kernels.reductions import reduce_pair
from nearkin.search.core.collectors import Collector, offer_neighbor

# Kernels take empty arrays in place of None, so that each needs only one compiled variant.
ALLOW_ALL = np.empty(0, bool)
NO_DUPLICATES = np.empty(0, np.int64)


class StoredVectors(NamedTuple):
    """The stored rows, as kernels take them."""

    items: np.ndarray
    parameters: np.ndarray
    next_duplicate: np.ndarray  # the next row with equal values, or -1. Methods index only the first.
    allowed_mask: np.ndarray


@jit_subroutine
def compute_exact_distance(
    formula: Formula, parameters: np.ndarray, query: np.ndarray, item: np.ndarray
) -> float:
    """A user's term may give NaN. That becomes -inf, which sorts first and is then reported as an error."""
    distance = reduce_pair(formula.exact, parameters, query, item, ())
    if formula.needs_rescaling and np.isnan(distance):
        max_difference = reduce_pair(formula.max_difference, parameters, query, item, ())
        return reduce_pair(formula.rescaled, parameters, query, item, (max_difference,))
    return -np.inf if np.isnan(distance) else distance


@jit_inline
def is_excluded(allowed_mask: np.ndarray, next_duplicate: np.ndarray, row: int) -> bool:
    """Whether the mask rejects `row`, and no duplicate depends on it, so that it need not be measured."""
    if len(allowed_mask) == 0 or allowed_mask[row]:
        return False
    return len(next_duplicate) == 0 or next_duplicate[row] < 0


@jit_inline
def evaluate_candidate(
    formula: Formula,
    stored: StoredVectors,
    collector: Collector,
    query_index: int,
    query: np.ndarray,
    row: int,
    distance: float,
) -> None:
    """Offer `row` and its duplicates to the collector. Pass NaN as `distance` to have it computed."""
    if np.isnan(distance):
        distance = compute_exact_distance(formula, stored.parameters, query, stored.items[row])
    while row >= 0:
        is_allowed = len(stored.allowed_mask) == 0 or stored.allowed_mask[row]
        if is_allowed and not offer_neighbor(collector, query_index, distance, row):
            return  # Later duplicates have higher row indices, so they would be rejected too.
        row = stored.next_duplicate[row] if len(stored.next_duplicate) else -1
