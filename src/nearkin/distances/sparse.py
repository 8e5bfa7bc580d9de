"""Cosine, dot, Euclidean, Manhattan and Jaccard on sparse matrices and on sets."""

__lazy_modules__ = ["nearkin.distances.tfidf", "scipy.sparse"]

from collections.abc import Iterable, Set
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array, vstack

from nearkin.distances.bag_metric import (
    BAG_DISTANCES,
    BagDistance,
    BagMetric,
    check_bag_distance,
    is_bag_distance,
)
from nearkin.distances.base import Metric, check_pair_shapes
from nearkin.distances.ragged import (
    RaggedArray,
    check_item_types,
    encode_in_chunks,
    get_lengths,
    to_item_list,
)
from nearkin.distances.rescaling import MAX_SAFE_EXPONENT, check_and_rescale, choose_value_scale
from nearkin.distances.row_validation import MAX_EXACT_INTEGER, check_exact_integer, to_numeric_rows
from nearkin.distances.tfidf import TfIdf
from nearkin.distances.token_hashing import count_keys, hash_token_lists
from nearkin.errors import InputError


@dataclass(frozen=True)
class _AdaptedMetric(BagMetric):
    """A dense metric adapted to other items. It has the dense metric's name."""

    distance: BagDistance = "cosine"

    def __post_init__(self) -> None:
        check_bag_distance(self, self.distance)

    @property
    def name(self) -> str:  # type: ignore[override]
        return self.distance

    @property
    def bag_distance(self) -> BagDistance:
        return self.distance

    @property
    def axioms(self) -> frozenset[str]:
        return super().axioms | {"identity"} if "triangle" in super().axioms else super().axioms


@dataclass(frozen=True)
class SetMetric(_AdaptedMetric):
    """A distance between sets, or lists of members, each of which counts as a row of zeros and ones."""

    @property
    def is_binary(self) -> bool:
        return self.distance in ("cosine", "jaccard")

    def extract_bags(self, items: object, role: str) -> RaggedArray:
        sets = to_item_list(items, role, "sets")
        check_item_types(sets, (Set, list, tuple, range, np.ndarray), role, "a set")
        return encode_in_chunks(
            lambda chunk: count_keys(hash_token_lists(chunk), weighted=False), sets, get_lengths(sets)
        )


@dataclass(frozen=True)
class SparseMetric(_AdaptedMetric):
    """A distance between the rows of any SciPy sparse matrix. Queries may also be dense."""

    column_count: int | None = field(default=None, repr=False)
    value_scale: float = field(default=1.0, repr=False)

    @property
    def weight_scale(self) -> float:
        return self.value_scale

    def stack_pair(self, a: object, b: object) -> object:
        first, second = (
            _to_csr(row if hasattr(row, "tocsr") else [row], "rows", self.name) for row in (a, b)
        )
        check_pair_shapes(first.shape, second.shape, is_single_row=first.shape[0] == 1)
        return vstack([first, second])

    def fit(self, items: object) -> Self:
        if self.column_count is not None:
            return self
        matrix = _to_csr(items, "items", self.name)
        is_norm = self.distance in ("euclidean", "manhattan")
        value_scale = choose_value_scale(matrix.data.astype(float)) if is_norm else 1.0
        return replace(self, column_count=matrix.shape[1], value_scale=value_scale)

    def extract_bags(self, items: object, role: str) -> RaggedArray:
        matrix = _to_csr(items, role, self.name)
        if self.column_count not in (None, matrix.shape[1]):
            raise InputError(
                f"The {role} have {matrix.shape[1]} columns, but the items have {self.column_count}. "
                "Give the same columns."
            )
        canonical = type(matrix)(
            (matrix.data.astype(np.float64), matrix.indices, matrix.indptr), matrix.shape
        )
        if not canonical.has_canonical_format:  # `sum_duplicates` must not modify the user's index arrays
            canonical.indices, canonical.indptr = canonical.indices.copy(), canonical.indptr.copy()
            canonical.sum_duplicates()
        weights = canonical.data
        bags = RaggedArray(canonical.indptr.astype(np.int64), canonical.indices.astype(np.int64), weights)
        if not weights.min(initial=1) > 0 and not weights.all():
            bags = bags.filter_values(weights != 0)
        if self.distance not in ("cosine", "jaccard"):
            return check_and_rescale(bags, self.value_scale, role, self.name)
        bags = check_and_rescale(bags, 1.0, role, self.name, max_abs=np.inf)
        return (
            _rescale_extreme_bags(bags) if self.distance == "cosine" and matrix.dtype.itemsize > 4 else bags
        )


def to_bag_metric(metric: Metric, items: object) -> BagMetric:
    """Return the variant of a dense metric for `items`: a sparse matrix, or a list of sets or of texts."""
    name, is_sparse = metric.canonical_name, hasattr(items, "tocsr")
    members = items if isinstance(items, Iterable) and not is_sparse else ()
    if isinstance(next((item for item in members if item is not None), None), str):
        if name not in ("cosine", "jaccard"):
            raise InputError(
                f"metric={metric.name!r} cannot measure text. "
                'Use metric="levenshtein" for names, or "cosine" for documents.'
            )
        return TfIdf(distance="cosine" if name == "cosine" else "jaccard")
    if not (metric.accepts_sparse_matrices and is_bag_distance(name)):
        raise InputError(
            f"{'A sparse matrix' if is_sparse else 'Sets'} cannot be measured by metric={metric!r}. "
            f"Choose from {', '.join(BAG_DISTANCES)}, with no options."
        )
    return SparseMetric(name) if is_sparse else SetMetric(name)


def _to_csr(items: Any, role: str, metric_name: str) -> "csr_array":
    if not hasattr(items, "tocsr"):
        return csr_array(to_numeric_rows(items, role, metric_name))
    if items.ndim > 2 or items.dtype.kind not in "biuf":
        raise InputError(
            f"The {role} must be a matrix of real numbers; got shape {items.shape} and dtype {items.dtype}."
        )
    matrix = (items.reshape(1, -1) if items.ndim == 1 else items).tocsr()
    if matrix.dtype.kind in "iu" and metric_name != "jaccard":  # Jaccard reads only which values are 0.
        for position in np.flatnonzero(np.abs(matrix.data) >= MAX_EXACT_INTEGER):
            row = int(np.searchsorted(matrix.indptr, position, side="right")) - 1
            check_exact_integer(
                matrix.data[position], row, f", column {matrix.indices[position]} of the {role}"
            )
    return matrix


def _rescale_extreme_bags(bags: RaggedArray) -> RaggedArray:
    """Multiply very large and very small rows by a power of two, which changes no angle."""
    assert bags.weights is not None
    magnitudes = bags.weights if bags.weights.min(initial=1) > 0 else np.abs(bags.weights)
    if (
        2.0**-MAX_SAFE_EXPONENT
        < magnitudes.min(initial=1)
        <= magnitudes.max(initial=1)
        < 2.0**MAX_SAFE_EXPONENT
    ):
        return bags
    row_maxima = np.zeros(len(bags))
    np.maximum.at(row_maxima, bags.item_indices, magnitudes)
    return replace(bags, weights=np.ldexp(bags.weights, -np.repeat(np.frexp(row_maxima)[1], bags.lengths)))
