"""The Jaccard distance on dense rows. `sparse` has its variants for sets and sparse matrices."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.boolean import UnionMetric
from nearkin.distances.tracing import Operand


@dataclass(frozen=True)
class Jaccard(UnionMetric):
    """Of the columns in which either row is nonzero, the fraction in which only one is.

    Two rows of zeros are at distance 0. The similarity is `1 - distance`.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([1, 0, 1, 1], [1, 1, 0, 1], metric=nk.Jaccard())
    0.5
    """

    name: ClassVar[str] = "jaccard"

    @property
    def accepts_sparse_matrices(self) -> bool:
        return True

    def finalize_distance(self, *totals: Operand) -> Operand:
        mismatch_count, union_size = totals
        return mismatch_count / np.maximum(union_size, 1)
