"""The cosine and correlation distances."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.term_metric import (
    LOWER_BOUND_MARGIN,
    ROUNDING_MARGIN,
    ClosedForm,
    ClosedFormKind,
    TermMetric,
    Terms,
)
from nearkin.distances.tracing import Operand

MAX_SAFE_EXPONENT = 200  # the product of two squared norms stays in range for values within 2 ** ±200


@dataclass(frozen=True)
class Cosine(TermMetric):
    """The distance `1 - a.b / (|a| |b|)`. Its similarity is the cosine of the angle.

    A zero vector is at distance 1 from any other vector, and at 0 from another zero vector.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([1, 0], [0, 5], metric=nk.Cosine())
    1.0
    """

    name: ClassVar[str] = "cosine"
    is_always_defined: ClassVar[bool] = True
    has_embedding: ClassVar[bool] = True
    has_unit_norm_embedding: ClassVar[bool] = True
    is_function_of_inner_products: ClassVar[bool] = True
    has_squared_l2_lower_bound: ClassVar[bool] = True

    @property
    def axioms(self) -> frozenset[str]:
        return frozenset({"non-negativity", "symmetry"})

    @property
    def encodes_rows_unchanged(self) -> bool:
        return self._inherits_encoding_from(Cosine)

    @property
    def accepts_sparse_matrices(self) -> bool:
        return self.name == Cosine.name  # Centering, as in `Correlation`, makes a row dense.

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        return _rescale_extreme_rows(super().encode_items(items, role))

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        return a * b, a * a, b * b

    def finalize_distance(self, *totals: Operand) -> Operand:
        ab, aa, bb = totals
        distance = np.minimum(np.maximum(1 - ab / np.sqrt(aa * bb), 0), 2)
        return np.where(aa * bb > 0, distance, aa + bb > 0)

    def to_similarity(self, distances: np.ndarray) -> np.ndarray:
        return 1 - distances

    def embed_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return unit vectors, whose squared Euclidean distance is twice the cosine distance.

        Zero vectors stay zero. That understates their distance, which is safe for a bound.
        """
        rows = rows.astype(np.float64)
        norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))
        rows *= 1 / np.where(norms > 0, norms, 1)[:, None]
        return rows

    def compute_reduced_term(self, a: Operand, b: Operand, *parameters: Operand) -> Operand:
        return (a - b) * (a - b)

    def finalize_reduced_distance(self, *totals: Operand) -> Operand:
        return totals[0]

    def to_reduced_bound(self, distance: Operand) -> Operand:
        return 2 * distance + (ROUNDING_MARGIN - 1)  # 1 - cos has an absolute error, not a relative one

    def get_closed_form(self, column_count: int) -> ClosedForm:
        return ClosedForm.from_uniform_scale(ClosedFormKind.L2, column_count)

    def to_closed_form_bound(self, distance: Operand) -> Operand:
        return np.sqrt(self.to_reduced_bound(distance))

    def squared_l2_to_lower_bound(self, squares: np.ndarray) -> np.ndarray:
        np.multiply(squares, LOWER_BOUND_MARGIN / 2, out=squares)
        return np.subtract(squares, 1 - LOWER_BOUND_MARGIN, out=squares)


@dataclass(frozen=True)
class Correlation(Cosine):
    """One minus the Pearson correlation of two rows: `Cosine` after subtracting each row's mean.

    A constant row counts as a zero vector.
    """

    name: ClassVar[str] = "correlation"

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        rows = super().encode_items(items, role)
        centered = np.subtract(rows, rows[:, :1], dtype=np.float64)  # makes a constant row exactly zero
        centered -= centered.mean(axis=1, keepdims=True)
        return _rescale_extreme_rows(centered)


def _rescale_extreme_rows(rows: np.ndarray) -> np.ndarray:
    """Multiply very large and very small rows by a power of two, which changes no angle."""
    if rows.dtype != np.float64:
        return rows
    _, exponents = np.frexp(np.maximum(rows.max(axis=1), -rows.min(axis=1)))
    is_extreme = np.abs(exponents) > MAX_SAFE_EXPONENT
    return np.ldexp(rows, np.where(is_extreme, -exponents, 0)[:, None]) if is_extreme.any() else rows
