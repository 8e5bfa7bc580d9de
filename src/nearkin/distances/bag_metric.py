"""Distances between bags of weighted keys: the encoding of sparse rows, sets, texts, spectra and graphs.

Each distance follows from the two bags' sizes and their overlap, a sum over only the keys that they share:

    distance    size        overlap                 value
    cosine      sum(a * a)  sum(a * b)              1 - overlap / sqrt(size_a * size_b)
    dot         sum(a * a)  sum(a * b)              -overlap
    euclidean   sum(a * a)  sum(a * b)              sqrt(size_a + size_b - 2 * overlap)
    manhattan   sum(|a|)    sum(common part)        size_a + size_b - 2 * overlap
    jaccard     keys        shared keys             1 - overlap / (size_a + size_b - overlap)

Sums run in ascending key order, so that every search method gives the same bits.
"""

from dataclasses import dataclass
from typing import ClassVar, Literal, TypeGuard, get_args

import numpy as np

from nearkin.distances.base import AXIOMS, ItemFamily
from nearkin.distances.ragged import RaggedArray, RaggedMetric
from nearkin.errors import InputError

type BagDistance = Literal["cosine", "dot", "euclidean", "manhattan", "jaccard"]

BAG_DISTANCES: tuple[BagDistance, ...] = get_args(BagDistance.__value__)  # kernels identify them by index

# The only key of an empty bag under cosine and Jaccard. It is then at 0 from empty bags, and at 1 from
# others.
EMPTY_BAG_KEY = -1
# If `sizes - 2 * overlap` is below this fraction of the sizes, it has lost digits to cancellation, and the
# differences are summed key by key instead.
CANCELLATION_THRESHOLD = 1 / 16


@dataclass(frozen=True)
class BagMetric(RaggedMetric):
    """A metric that turns each item into a bag of weighted keys, and compares the bags."""

    item_family: ClassVar[ItemFamily] = ItemFamily.SPARSE

    @property
    def bag_distance(self) -> BagDistance:
        """How two bags are compared."""
        raise NotImplementedError

    @property
    def is_binary(self) -> bool:
        """Whether every weight is 1, and the distance is cosine or Jaccard."""
        return self.bag_distance == "jaccard"

    @property
    def weight_scale(self) -> float:
        """The power of two by which the weights were divided, under Euclidean and Manhattan."""
        return 1.0

    @property
    def axioms(self) -> frozenset[str]:
        violated = {"cosine": {"triangle"}, "dot": {"triangle", "non-negativity"}}.get(
            self.bag_distance, set()
        )
        return AXIOMS - violated - {"identity"}  # different items can have the same bag

    def extract_bags(self, items: object, role: str) -> RaggedArray:
        """Return the items' bags in new arrays, with no zero weight. `weights=None` means that all are 1."""
        raise NotImplementedError

    def encode_items(self, items: object, role: str = "items") -> RaggedArray:
        return self.finalize_bags(self.extract_bags(items, role))

    def finalize_bags(self, bags: RaggedArray) -> RaggedArray:
        """Give every key a weight. If the distance divides by a size, give empty bags `EMPTY_BAG_KEY`."""
        offsets, keys, weights = bags.offsets, bags.values, bags.weights
        if weights is None:
            weights = np.ones(len(keys))
        elif self.bag_distance == "jaccard":
            weights.fill(1)
        if self.bag_distance in ("cosine", "jaccard") and (is_empty := bags.lengths == 0).any():
            indices = offsets[:-1][is_empty]
            keys, weights = np.insert(keys, indices, EMPTY_BAG_KEY), np.insert(weights, indices, 1)
            return RaggedArray.from_lengths(bags.lengths + is_empty, keys, weights)
        return RaggedArray(offsets, keys, weights)

    def compute_distances(self, a: RaggedArray, b: RaggedArray) -> np.ndarray:
        pair_indices, x, y = _align_keys(a, b)

        def sum_by_pair(terms: np.ndarray) -> np.ndarray:
            return np.bincount(pair_indices, terms, len(a)).astype(np.float64)

        if self.bag_distance in ("manhattan", "jaccard"):
            size_a, size_b, differences = sum_by_pair(abs(x)), sum_by_pair(abs(y)), abs(x - y)
            overlap = sum_by_pair(np.clip(y * np.sign(x), 0, abs(x)))
        else:
            size_a, size_b, differences = sum_by_pair(x * x), sum_by_pair(y * y), (x - y) ** 2
            overlap = sum_by_pair(x * y)
        if self.bag_distance == "cosine":
            return np.clip(1 - overlap / np.sqrt(size_a * size_b), 0, 2)
        if self.bag_distance == "dot":
            return 0 - overlap
        sizes = size_a + size_b
        total = sizes - 2 * overlap
        if self.bag_distance == "jaccard":
            return total / (sizes - overlap)
        total = np.where(total < CANCELLATION_THRESHOLD * sizes, sum_by_pair(differences), total)
        return self.weight_scale * (np.sqrt(total) if self.bag_distance == "euclidean" else total)

    def to_similarity(self, distances: np.ndarray) -> np.ndarray:
        if self.bag_distance in ("euclidean", "manhattan"):
            raise InputError(f"distance={self.bag_distance!r} has no similarity. Use cosine, dot or jaccard.")
        return (0 if self.bag_distance == "dot" else 1) - distances


def is_bag_distance(name: object) -> TypeGuard[BagDistance]:
    """Return whether `name` is one of `BAG_DISTANCES`."""
    return name in BAG_DISTANCES


def check_bag_distance(metric: BagMetric, distance: object) -> None:
    """Raise `InputError` unless `distance` is valid as the `distance` option of `metric`."""
    if not is_bag_distance(distance):
        raise InputError(
            f"{type(metric).__name__} does not support distance={distance!r}. "
            f"Choose from {', '.join(BAG_DISTANCES)}."
        )


def _align_keys(a: RaggedArray, b: RaggedArray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each key in either bag of each pair, return the pair's index and both weights (0 where absent)."""
    pair_indices, keys = (
        np.concatenate([a.item_indices, b.item_indices]),
        np.concatenate([a.values, b.values]),
    )
    order = np.lexsort((keys, pair_indices))
    is_first = np.ones(len(order), bool)
    is_first[1:] = (np.diff(keys[order]) != 0) | (np.diff(pair_indices[order]) != 0)
    slots = np.empty_like(order)
    slots[order] = np.cumsum(is_first) - 1
    x, y = np.zeros((2, np.count_nonzero(is_first)))
    x[slots[: len(a.values)]], y[slots[len(a.values) :]] = a.weights, b.weights
    return pair_indices[order[is_first]], x, y
