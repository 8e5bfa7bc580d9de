"""The Bray-Curtis dissimilarity."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.base import AXIOMS
from nearkin.distances.term_metric import TermMetric, Terms
from nearkin.distances.tracing import Operand


@dataclass(frozen=True)
class BrayCurtis(TermMetric):
    """The distance `sum(|a - b|) / sum(|a| + |b|)`, from 0 to 1. Two rows of zeros are at distance 0.

    This is the definition of scikit-learn's neighbor classes. SciPy divides by `sum(|a + b|)`, which differs
    only where a column holds values of opposite sign. The similarity is `1 - distance`.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([1, 2], [3, 2], metric=nk.BrayCurtis())
    0.25
    """

    name: ClassVar[str] = "braycurtis"
    is_always_defined: ClassVar[bool] = True
    is_monotone: ClassVar[bool] = False
    max_abs_value: ClassVar[float] = 1e300  # keeps the sums finite

    @property
    def axioms(self) -> frozenset[str]:
        return AXIOMS - {"triangle"}

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        return abs(a - b), abs(a) + abs(b)

    def finalize_distance(self, *totals: Operand) -> Operand:
        difference, magnitude = totals
        return difference / np.where(magnitude > 0, magnitude, 1)

    def to_similarity(self, distances: np.ndarray) -> np.ndarray:
        return 1 - distances
