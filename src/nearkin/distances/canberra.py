"""The Canberra distance."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.row_validation import FLOAT64_MAX
from nearkin.distances.term_metric import ROUNDING_MARGIN, TermMetric
from nearkin.distances.tracing import Operand


@dataclass(frozen=True)
class Canberra(TermMetric):
    """The distance `sum(|a - b| / (|a| + |b|))`, in which a column of two zeros adds 0.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([0, 1], [0, 3], metric=nk.Canberra())
    0.5
    """

    name: ClassVar[str] = "canberra"
    is_always_defined: ClassVar[bool] = True
    max_abs_value: ClassVar[float] = FLOAT64_MAX / 2

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Operand:
        denominator = abs(a) + abs(b)
        return abs(a - b) / np.where(denominator > 0, denominator, 1)

    def to_reduced_bound(self, distance: Operand) -> Operand:
        return distance * ROUNDING_MARGIN  # after rounding, the quotient is not quite monotone in |a - b|

    def recover_distance(self, reduced_distance: Operand) -> Operand:
        return reduced_distance
