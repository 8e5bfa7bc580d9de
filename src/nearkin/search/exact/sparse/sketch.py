"""The items in float32, from which a query's overlap with each is estimated within a known error.

Rare terms have posting lists. A frequent term's list would be slow to traverse, so it becomes a dense column
with a weight for every item. The norm of an item's frequent weights bounds what all those columns can add.
"""

from typing import NamedTuple

import numpy as np

from nearkin.distances.rescaling import compute_max_abs
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.simd import allocate_aligned_zeros
from nearkin.search.exact.sparse.pair_distance import (
    COSINE,
    JACCARD,
    BagMetricSpec,
    Bags,
    compute_overlap_term,
    is_inner_product,
    uses_products,
)
from nearkin.search.exact.sparse.postings import Postings, TermDictionary

GROUP_SIZE = 64  # items, one in each SIMD lane
FREQUENT_FRACTION = 1 / 8  # of the items
BASE_COLUMN_COUNT = 16
COLUMNS_PER_ENTRY = 4  # per entry of an average item: the columns then take no more memory than the items
MIN_WEIGHT = 2.0**-60  # Smaller magnitudes are raised to this, so that no product underflows.
MIN_SCALE_EXPONENT = -400  # keeps the square of `weight_factor` finite


class Sketch(NamedTuple):
    """Arrays over the items are padded to a multiple of `GROUP_SIZE`."""

    postings: Postings  # of the rare terms
    term_columns: np.ndarray  # for each term, its index in `columns`, or -1 if it is rare
    columns: np.ndarray
    frequent_norms: np.ndarray  # of each item: the L2 norm under products, and otherwise the L1 norm
    sizes: np.ndarray
    group_max_norms: np.ndarray
    group_min_sizes: np.ndarray
    weight_factor: float  # a power of two that brings the largest weight near 1
    max_size: float  # before scaling
    has_negative_weights: bool

    @classmethod
    def build(cls, metric: BagMetricSpec, items: Bags, dictionary: TermDictionary) -> "Sketch":
        item_count, frequencies = len(items.sizes), dictionary.frequencies
        (frequent_terms,) = np.nonzero(frequencies > FREQUENT_FRACTION * item_count)
        max_column_count = BASE_COLUMN_COUNT + COLUMNS_PER_ENTRY * len(items.keys) // item_count
        frequent_terms = frequent_terms[np.argsort(-frequencies[frequent_terms])][:max_column_count]
        term_columns = np.full(len(frequencies), -1, np.int32)
        term_columns[frequent_terms] = np.arange(len(frequent_terms))

        weight_factor = 1.0
        if metric.kind not in (COSINE, JACCARD):
            _, exponent = np.frexp(compute_max_abs(items.weights))
            weight_factor = 2.0 ** -max(MIN_SCALE_EXPONENT, int(exponent))

        padded_count = item_count + -item_count % GROUP_SIZE
        table = allocate_aligned_zeros((2 + len(frequent_terms), padded_count), np.float32)
        sketch = cls(
            postings=Postings(*np.empty((3, 0))),  # replaced below
            term_columns=term_columns,
            columns=table[2:],
            frequent_norms=table[0],
            sizes=table[1],
            group_max_norms=np.zeros(padded_count // GROUP_SIZE, np.float32),
            group_min_sizes=np.full(padded_count // GROUP_SIZE, np.inf, np.float32),
            weight_factor=weight_factor,
            max_size=1.0 if metric.kind == COSINE else float(items.sizes.max()),
            has_negative_weights=bool(items.weights.min(initial=0) < 0),
        )

        def insert_items(postings: Postings, start: int, stop: int) -> None:
            target = sketch._replace(postings=postings)
            _insert_items(metric.kind, items, dictionary.item_terms, target, start, stop)

        return sketch._replace(postings=dictionary.build_postings(insert_items, np.float32, term_columns < 0))


@jit_inline
def get_weight_factor(kind: int, sketch: Sketch, size: float) -> float:
    """Return the factor by which the sketch multiplies the weights of a bag of this `size`."""
    return 1 / np.sqrt(size) if kind == COSINE else sketch.weight_factor


@jit_inline
def get_size_factor(kind: int, sketch: Sketch) -> float:
    """Return the factor by which `weight_factor` multiplies sizes and overlaps."""
    return sketch.weight_factor * sketch.weight_factor if uses_products(kind) else sketch.weight_factor


@jit_inline
def round_weight(weight: float) -> np.float32:
    return np.float32(max(weight, MIN_WEIGHT) if weight > 0 else min(weight, -MIN_WEIGHT))


@Kernel
def _insert_items(
    kind: int, items: Bags, item_terms: np.ndarray, sketch: Sketch, start: int, stop: int
) -> None:
    postings = sketch.postings
    for item in range(start, stop):
        factor, frequent_size = get_weight_factor(kind, sketch, items.sizes[item]), 0.0
        for entry in range(np.uint64(items.offsets[item]), np.uint64(items.offsets[item + 1])):
            term, weight = item_terms[entry], round_weight(items.weights[entry] * factor)
            if sketch.term_columns[term] >= 0:
                sketch.columns[sketch.term_columns[term], item] = weight
                frequent_size += compute_overlap_term(kind, np.float64(weight), np.float64(weight))
            else:
                cursor = np.uint64(postings.starts[term])
                postings.starts[term] += 1
                postings.item_indices[cursor], postings.weights[cursor] = item, weight
        sketch.frequent_norms[item] = np.sqrt(frequent_size) if uses_products(kind) else frequent_size
        sketch.sizes[item] = (
            0 if is_inner_product(kind) else items.sizes[item] * get_size_factor(kind, sketch)
        )
        group = item // GROUP_SIZE
        sketch.group_max_norms[group] = max(sketch.group_max_norms[group], sketch.frequent_norms[item])
        sketch.group_min_sizes[group] = min(sketch.group_min_sizes[group], sketch.sizes[item])
