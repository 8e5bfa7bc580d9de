"""The distance between two bags, with the same bits as its definition in `distances.bag_metric`.

That module's table defines a bag's size and the overlap of two bags under each distance.
"""

from typing import NamedTuple

import numpy as np

from nearkin.distances.bag_metric import BAG_DISTANCES, CANCELLATION_THRESHOLD, BagMetric
from nearkin.distances.ragged import RaggedArray
from nearkin.kernels.compiler import Kernel, jit_inline, jit_subroutine

COSINE, DOT, EUCLIDEAN, MANHATTAN, JACCARD = range(len(BAG_DISTANCES))


class BagMetricSpec(NamedTuple):
    """A `BagMetric` in the form that kernels take."""

    kind: int  # an index into `BAG_DISTANCES`
    weight_scale: float
    cancellation_threshold: float = CANCELLATION_THRESHOLD

    @classmethod
    def from_metric(cls, metric: BagMetric) -> "BagMetricSpec":
        return cls(BAG_DISTANCES.index(metric.bag_distance), metric.weight_scale)


class Bags(NamedTuple):
    offsets: np.ndarray
    keys: np.ndarray
    weights: np.ndarray
    sizes: np.ndarray  # each bag's overlap with itself

    @classmethod
    def from_ragged(cls, items: RaggedArray, metric: BagMetricSpec) -> "Bags":
        assert items.weights is not None
        bags = cls(items.offsets, items.values, items.weights, np.empty(len(items)))
        _fill_sizes(metric.kind, bags)
        return bags


@jit_inline
def uses_products(kind: int) -> bool:
    """Whether the overlap is a sum of products. Otherwise it sums the common part of two weights."""
    return kind <= EUCLIDEAN


@jit_inline
def is_inner_product(kind: int) -> bool:
    """Whether the distance of normalized bags is a constant minus their overlap: cosine and dot."""
    return kind <= DOT


@jit_inline
def compute_overlap_term(kind: int, a: float, b: float) -> float:
    if uses_products(kind):
        return a * b
    return min(abs(a), abs(b)) if (a > 0) == (b > 0) else a - a  # zero, in the precision of `a`


@jit_inline
def convert_overlap_to_distance(metric: BagMetricSpec, overlap: float, size_a: float, size_b: float) -> float:
    """Return the distance, or NaN if cancellation requires summing the differences of the weights."""
    if metric.kind == COSINE:
        return min(max(1 - overlap / np.sqrt(size_a * size_b), 0.0), 2.0)
    if metric.kind == DOT:
        return 0 - overlap  # never -0.0
    total_size = size_a + size_b
    difference_size = total_size - 2 * overlap
    if metric.kind == JACCARD:
        return difference_size / (total_size - overlap)
    if difference_size < metric.cancellation_threshold * total_size:
        return np.nan
    return convert_difference_to_distance(metric, difference_size)


@jit_inline
def convert_difference_to_distance(metric: BagMetricSpec, difference_size: float) -> float:
    """Return the Euclidean or Manhattan distance of bags a and b, given the size of a - b."""
    return metric.weight_scale * (np.sqrt(difference_size) if metric.kind == EUCLIDEAN else difference_size)


@jit_subroutine
def compute_pair_distance(metric: BagMetricSpec, a: Bags, a_index: int, b: Bags, b_index: int) -> float:
    i, a_stop = np.uint64(a.offsets[a_index]), np.uint64(a.offsets[a_index + 1])
    j, b_stop = np.uint64(b.offsets[b_index]), np.uint64(b.offsets[b_index + 1])
    overlap = 0.0
    while i < a_stop and j < b_stop:  # a merge without branches
        a_key, b_key = a.keys[i], b.keys[j]
        overlap += compute_overlap_term(metric.kind, a.weights[i], b.weights[j]) * (a_key == b_key)
        i, j = i + np.uint64(a_key <= b_key), j + np.uint64(b_key <= a_key)
    distance = convert_overlap_to_distance(metric, overlap, a.sizes[a_index], b.sizes[b_index])
    if np.isnan(distance):
        return convert_difference_to_distance(metric, _sum_differences(metric.kind, a, a_index, b, b_index))
    return distance


@Kernel
def fill_paired_distances(
    metric: BagMetricSpec,
    queries: Bags,
    query_indices: np.ndarray,
    items: Bags,
    item_indices: np.ndarray,
    out: np.ndarray,
) -> None:
    for pair in range(len(out)):
        out[pair] = compute_pair_distance(metric, queries, query_indices[pair], items, item_indices[pair])


@Kernel
def _fill_sizes(kind: int, bags: Bags) -> None:
    for index in range(len(bags.sizes)):
        size = 0.0
        for weight in bags.weights[bags.offsets[index] : bags.offsets[index + 1]]:
            size += compute_overlap_term(kind, weight, weight)
        bags.sizes[index] = size


@jit_inline
def _sum_differences(kind: int, a: Bags, a_index: int, b: Bags, b_index: int) -> float:
    """Return the size of the difference of two bags, summed over the union of their keys."""
    i, a_stop = a.offsets[a_index], a.offsets[a_index + 1]
    j, b_stop = b.offsets[b_index], b.offsets[b_index + 1]
    total = 0.0
    while i < a_stop or j < b_stop:
        is_in_a = j == b_stop or (i < a_stop and a.keys[i] <= b.keys[j])
        is_in_b = i == a_stop or (j < b_stop and b.keys[j] <= a.keys[i])
        difference = (a.weights[i] if is_in_a else 0.0) - (b.weights[j] if is_in_b else 0.0)
        total += compute_overlap_term(kind, difference, difference)
        i, j = i + is_in_a, j + is_in_b
    return total
