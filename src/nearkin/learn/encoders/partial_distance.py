"""A distance that skips the axes that a query lacks, so that queries with any masks can share a search."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.minkowski import Minkowski
from nearkin.distances.row_validation import to_numeric_rows
from nearkin.distances.term_metric import TermMetric
from nearkin.distances.tracing import Operand


@dataclass(frozen=True)
class PartialEuclidean(TermMetric):
    """`metric`, whose `p` is 2, with weight 0 on the axes that are NaN. The two agree bit for bit."""

    name: ClassVar[str] = "partial euclidean"
    is_always_defined: ClassVar[bool] = True
    is_monotone: ClassVar[bool] = False  # A NaN is on neither side of a split.
    accepts_missing_values: ClassVar[bool] = True
    metric: Minkowski

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        return to_numeric_rows(items, role, self.name, max_abs=self.max_abs_value, allow_nan=True)

    def get_column_parameters(self, column_count: int) -> np.ndarray:
        return self.metric.get_column_parameters(column_count)

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Operand:
        term = self.metric.compute_term(a, b, *parameters)
        return np.where(np.isnan(a - b), 0.0, term)

    def finalize_distance(self, *totals: Operand) -> Operand:
        return np.sqrt(totals[0])

    def get_formula_key(self) -> Hashable:
        return PartialEuclidean
