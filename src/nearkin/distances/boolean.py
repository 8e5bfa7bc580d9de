"""Distances between rows of booleans, in which any nonzero value is true. `jaccard` has one more.

Each is a function of a few counts over the columns. Where it increases with the Jaccard or the Hamming
distance, it declares that closed form, and the searches on packed bits serve it.
"""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nearkin.distances.base import AXIOMS
from nearkin.distances.term_metric import ROUNDING_MARGIN, ClosedForm, ClosedFormKind, TermMetric, Terms
from nearkin.distances.tracing import Operand


@dataclass(frozen=True)
class BooleanMetric(TermMetric):
    """A distance between rows that are encoded as zeros and ones. Its similarity is `1 - distance`."""

    is_always_defined: ClassVar[bool] = True
    is_monotone: ClassVar[bool] = False

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        return (super().encode_items(items, role) != 0).view(np.uint8)

    def to_similarity(self, distances: np.ndarray) -> np.ndarray:
        return 1 - distances


@dataclass(frozen=True)
class UnionMetric(BooleanMetric):
    """A function of the mismatch count and the union size, which ignores the columns of two zeros."""

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        return abs(a - b), np.maximum(a, b)

    def get_closed_form(self, column_count: int) -> ClosedForm:
        return ClosedForm.from_uniform_scale(ClosedFormKind.JACCARD, column_count)


@dataclass(frozen=True)
class ColumnCountMetric(BooleanMetric):
    """A distance that depends on the column count, which is the total of its one column parameter."""

    def get_column_parameters(self, column_count: int) -> np.ndarray:
        return np.ones((1, column_count))


@dataclass(frozen=True)
class Dice(UnionMetric):
    """The distance `mismatches / (2 * shared + mismatches)`, where `shared` columns are nonzero in both rows.

    Two rows of zeros are at distance 0, where SciPy gives NaN. The similarity is the Dice coefficient.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([1, 1, 0], [1, 0, 1], metric=nk.Dice())
    0.5
    """

    name: ClassVar[str] = "dice"

    @property
    def axioms(self) -> frozenset[str]:
        return AXIOMS - {"triangle"}

    def finalize_distance(self, *totals: Operand) -> Operand:
        mismatch_count, union_size = totals
        return mismatch_count / np.maximum(2 * union_size - mismatch_count, 1)

    def to_closed_form_bound(self, distance: Operand) -> Operand:
        distance = np.minimum(distance, 1)
        return 2 * distance / (1 + distance) * ROUNDING_MARGIN  # dice = jaccard / (2 - jaccard)


@dataclass(frozen=True)
class SokalSneath(UnionMetric):
    """The distance `2 * mismatches / (shared + 2 * mismatches)`; `shared` columns are nonzero in both rows.

    Two rows of zeros are at distance 0, where SciPy gives NaN.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([1, 1, 0], [1, 0, 1], metric=nk.SokalSneath())
    0.8
    """

    name: ClassVar[str] = "sokalsneath"

    def finalize_distance(self, *totals: Operand) -> Operand:
        mismatch_count, union_size = totals
        return 2 * mismatch_count / np.maximum(union_size + mismatch_count, 1)

    def to_closed_form_bound(self, distance: Operand) -> Operand:
        return _bound_mismatch_fraction(distance)


@dataclass(frozen=True)
class RogersTanimoto(ColumnCountMetric):
    """The distance `2 * mismatches / (columns + mismatches)` of boolean rows, also named "sokalmichener".

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([1, 1, 0], [1, 0, 0], metric=nk.RogersTanimoto())
    0.5
    """

    name: ClassVar[str] = "rogerstanimoto"

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        return abs(a - b), *parameters

    def finalize_distance(self, *totals: Operand) -> Operand:
        mismatch_count, column_count = totals
        return 2 * mismatch_count / (column_count + mismatch_count)

    def get_closed_form(self, column_count: int) -> ClosedForm:
        return ClosedForm.from_uniform_scale(ClosedFormKind.MISMATCHES, column_count, 1 / column_count)

    def to_closed_form_bound(self, distance: Operand) -> Operand:
        return _bound_mismatch_fraction(distance)


@dataclass(frozen=True)
class RussellRao(ColumnCountMetric):
    """The fraction of the columns in which at least one of the two rows is zero.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([1, 1, 0, 0], [1, 0, 1, 0], metric=nk.RussellRao())
    0.75
    """

    name: ClassVar[str] = "russellrao"

    @property
    def axioms(self) -> frozenset[str]:
        return AXIOMS - {"identity"}

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        return a * b, *parameters

    def finalize_distance(self, *totals: Operand) -> Operand:
        shared_count, column_count = totals
        return (column_count - shared_count) / column_count

    def get_closed_form(self, column_count: int) -> ClosedForm:
        return ClosedForm.from_uniform_scale(ClosedFormKind.OVERLAP, column_count, 1 / column_count)


@dataclass(frozen=True)
class Yule(ColumnCountMetric):
    """The distance `2 * n10 * n01 / (n11 * n00 + n10 * n01)`, from 0 to 2. The similarity is Yule's Q.

    `n10` counts the columns in which the first row is nonzero and the second is zero, and so on. The distance
    is 0 wherever the numerator is.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([1, 1, 0, 0], [1, 0, 1, 0], metric=nk.Yule())
    1.0
    """

    name: ClassVar[str] = "yule"

    @property
    def axioms(self) -> frozenset[str]:
        return AXIOMS - {"identity", "triangle"}

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        return a * b, a, b, *parameters

    def finalize_distance(self, *totals: Operand) -> Operand:
        shared_count, a_count, b_count, column_count = totals
        discordant = (a_count - shared_count) * (b_count - shared_count)
        concordant = shared_count * (column_count - a_count - b_count + shared_count)
        return 2 * discordant / np.maximum(concordant + discordant, 1)


def _bound_mismatch_fraction(distance: Operand) -> Operand:
    """Return an upper bound on the fraction f for which `distance` is `2 * f / (1 + f)`."""
    distance = np.minimum(distance, 1)
    return distance / (2 - distance) * ROUNDING_MARGIN
