"""A user's function of two rows of a sparse matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from nearkin.distances.base import CallableMetric, ItemFamily, check_no_nan
from nearkin.distances.ragged import RaggedArray, RaggedMetric
from nearkin.distances.sparse import SparseMetric


@dataclass(frozen=True)
class SparseCallableMetric(RaggedMetric):
    """`function(a, b)` of two CSR matrices of one row, called once for each pair, as in scikit-learn."""

    name: ClassVar[str] = CallableMetric.name
    item_family: ClassVar[ItemFamily] = ItemFamily.SPARSE_CALLABLE
    function: Callable[..., float]
    row_type: type[csr_array] = csr_array  # A `csr_matrix` gives `*` another meaning.
    row_encoder: SparseMetric = field(default=SparseMetric("dot"), repr=False)  # "dot" rescales no value.

    @property
    def axioms(self) -> frozenset[str]:
        return frozenset()

    def stack_pair(self, a: object, b: object) -> object:
        return self.row_encoder.stack_pair(a, b)

    def fit(self, items: object) -> Self:
        return replace(self, row_encoder=self.row_encoder.fit(items))

    def encode_items(self, items: object, role: str = "items") -> RaggedArray:
        return self.row_encoder.encode_items(items, role)

    def compute_distances(self, a: RaggedArray, b: RaggedArray) -> np.ndarray:
        pairs = ((self._build_row(a, index), self._build_row(b, index)) for index in range(len(a)))
        return check_no_nan(np.fromiter((self.function(*pair) for pair in pairs), np.float64, len(a)))

    def _build_row(self, bags: RaggedArray, index: int) -> csr_array:
        bag = bags[index : index + 1]
        shape = 1, self.row_encoder.column_count
        return self.row_type((bag.weights, bag.values, bag.offsets), shape, copy=True)
