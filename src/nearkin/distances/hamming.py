"""The Hamming distance on dense rows, as a count and as a fraction. See `strings` for strings."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.base import AXIOMS
from nearkin.distances.category_codes import encode_categories
from nearkin.distances.row_validation import ColumnWeights, get_column_weights, normalize_weights_option
from nearkin.distances.term_metric import ROUNDING_MARGIN, ClosedForm, ClosedFormKind, TermMetric, Terms
from nearkin.distances.tracing import Operand


@dataclass(frozen=True)
class Mismatches(TermMetric):
    """The number of columns that differ, or the sum of their weights. Cells may be numbers or strings.

    Parameters
    ----------
    weights : sequence of float, optional
        A non-negative weight for each column.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance(["sunny", "low"], ["sunny", "high"], metric=nk.Mismatches())
    1.0
    """

    name: ClassVar[str] = "mismatches"
    is_always_defined: ClassVar[bool] = True
    accepts_category_codes: ClassVar[bool] = True
    weights: ColumnWeights | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "weights", normalize_weights_option(self.weights))

    @property
    def axioms(self) -> frozenset[str]:
        return AXIOMS - {"identity"} if 0 in (self.weights or ()) else AXIOMS

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        return super().encode_items(encode_categories(items, role), role)

    def compute_column_differences(
        self, a: np.ndarray, b: np.ndarray, nominal_mask: np.ndarray
    ) -> np.ndarray:
        return super().compute_column_differences(a, b, np.ones_like(nominal_mask))

    def get_column_parameters(self, column_count: int) -> np.ndarray:
        return get_column_weights(self.weights, column_count)[None]

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        (weight,) = parameters
        return np.where(a != b, weight, 0)

    def get_closed_form(self, column_count: int) -> ClosedForm | None:
        return (
            None if self.weights else ClosedForm.from_uniform_scale(ClosedFormKind.MISMATCHES, column_count)
        )


@dataclass(frozen=True)
class Hamming(Mismatches):
    """The weighted fraction of columns that differ. Its similarity is the simple matching coefficient.

    Parameters
    ----------
    weights : sequence of float, optional
        A non-negative weight for each column.
    """

    name: ClassVar[str] = "hamming"

    def get_column_parameters(self, column_count: int) -> np.ndarray:
        weights = get_column_weights(self.weights, column_count)
        return np.stack([weights, weights / weights.sum()])

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        # Dividing the count once keeps equal counts exactly tied. A sum of normalized weights would not.
        weight, _ = parameters
        return np.where(a != b, weight, 0), weight

    def finalize_distance(self, *totals: Operand) -> Operand:
        mismatch_weight, total_weight = totals
        return mismatch_weight / total_weight

    def to_similarity(self, distances: np.ndarray) -> np.ndarray:
        return 1 - distances

    def compute_reduced_term(self, a: Operand, b: Operand, *parameters: Operand) -> Operand:
        _, normalized_weight = parameters
        return np.where(a != b, normalized_weight, 0)

    def finalize_reduced_distance(self, *totals: Operand) -> Operand:
        return totals[0]

    def to_reduced_bound(self, distance: Operand) -> Operand:
        return distance * ROUNDING_MARGIN

    def get_closed_form(self, column_count: int) -> ClosedForm | None:
        if self.weights:
            return None
        return ClosedForm.from_uniform_scale(ClosedFormKind.MISMATCHES, column_count, 1 / column_count)
