"""The p-norms of the difference of two rows: Minkowski, Euclidean, Manhattan and Chebyshev."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from numbers import Real
from typing import ClassVar, Self

import numpy as np

from nearkin.distances.base import AXIOMS
from nearkin.distances.row_validation import (
    ColumnIndices,
    ColumnWeights,
    get_column_weights,
    make_column_mask,
    normalize_columns_option,
    normalize_weights_option,
)
from nearkin.distances.term_metric import (
    LOWER_BOUND_MARGIN,
    ROUNDING_MARGIN,
    ClosedForm,
    ClosedFormKind,
    Rescaling,
    TermMetric,
)
from nearkin.distances.tracing import Operand, compute_power
from nearkin.errors import InputError

# A sum of powers within these limits has lost no precision to overflow or underflow.
MIN_SAFE_TOTAL, MAX_SAFE_TOTAL = 1e-200, 1e200


@dataclass(frozen=True)
class Minkowski(TermMetric):
    """The distance `sum(weights * |a - b| ** p) ** (1 / p)`.

    Parameters
    ----------
    p : float, default 2
        The order, above 0. Below 1, the triangle inequality fails. With `np.inf`, the distance is the largest
        difference among the columns of positive weight.
    weights : sequence of float, optional
        A non-negative weight for each column.
    nominal : sequence of int, optional
        The indices of the columns that hold integer category codes, whose difference is 0 or 1.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([0, 0], [3, 4], metric=nk.Minkowski(p=1, weights=[2, 1]))
    10.0
    """

    name: ClassVar[str] = "minkowski"
    is_always_defined: ClassVar[bool] = True
    accepts_category_codes: ClassVar[bool] = True
    p: float = 2.0
    weights: ColumnWeights | None = None
    nominal: ColumnIndices | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.p, Real) and self.p > 0):
            raise InputError(f"Minkowski's p must be a number above 0; got {self.p!r}.")
        object.__setattr__(self, "p", float(self.p))
        object.__setattr__(self, "weights", normalize_weights_option(self.weights))
        object.__setattr__(self, "nominal", normalize_columns_option(self.nominal, "nominal"))

    @property
    def axioms(self) -> frozenset[str]:
        axioms = AXIOMS - {"triangle"} if self.p < 1 else AXIOMS
        return axioms - {"identity"} if self._has_zero_weight else axioms

    @property
    def canonical_name(self) -> str:
        return {1: "manhattan", 2: "euclidean", np.inf: "chebyshev"}.get(self.p, self.name)

    @property
    def norm_order(self) -> float | None:
        return self.p

    @property
    def accepts_sparse_matrices(self) -> bool:
        return self.canonical_name in (Euclidean.name, Manhattan.name) and not (self.weights or self.nominal)

    @property
    def combine_ufunc(self) -> np.ufunc:
        return np.maximum if self.p == np.inf else np.add

    @property
    def encodes_rows_unchanged(self) -> bool:
        return not self.nominal and self._inherits_encoding_from(Minkowski)

    @property
    def _has_zero_weight(self) -> bool:
        return self.weights is not None and 0 in self.weights

    @property
    def _needs_rescaling(self) -> bool:
        """Whether the powers can leave the range of float64 while the distance stays within it."""
        return 1 < self.p < np.inf

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        rows = super().encode_items(items, role)
        if self.nominal:
            codes = rows.take(_list_nominal_columns(tuple(self.nominal), rows.shape[1]), axis=1)
            if np.count_nonzero(is_fractional := codes != np.rint(codes)):
                raise InputError(
                    f"The columns nominal={list(self.nominal)} of the {role} must hold whole-number category "
                    f"codes; got {codes[is_fractional][0]:g}."
                )
        return rows

    def with_column_types(self, nominal: Sequence[int], presence: Sequence[int]) -> Self:
        return replace(self, nominal=sorted({*nominal, *(self.nominal or ())}))

    def with_appended_columns(self, column_count: int, extra_count: int) -> "Minkowski":
        weights = [*get_column_weights(self.weights, column_count), *[1.0] * extra_count]
        return Minkowski(self.p, weights, self.nominal)

    def compute_column_differences(
        self, a: np.ndarray, b: np.ndarray, nominal_mask: np.ndarray
    ) -> np.ndarray:
        differences = super().compute_column_differences(a, b, nominal_mask)
        return differences if self.weights is None else differences * np.array(self.weights) ** (1 / self.p)

    def get_column_parameters(self, column_count: int) -> np.ndarray:
        """Return no rows, the weights, or the weights and the caps on the differences: as few as needed."""
        if self.weights is None and self.nominal is None:
            return super().get_column_parameters(column_count)
        weights = get_column_weights(self.weights, column_count)
        if self.nominal is None and not self._has_zero_weight:
            return weights[None]
        caps = np.where(make_column_mask(self.nominal, column_count), 1, np.inf)
        return np.stack([weights, np.where(weights > 0, caps, 0)])

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Operand:
        can_skip_abs = self.p == 2 and len(parameters) < 2
        difference = a - b if can_skip_abs else self._compute_difference(a, b, *parameters)
        return self._compute_weighted_power(difference, *parameters)

    def finalize_distance(self, *totals: Operand) -> Operand:
        """Return the distance, or NaN where the total is unsafe and `get_rescaling` must be used."""
        (total,) = totals
        if not self._needs_rescaling:
            return self._compute_root(total)
        return np.where(
            (total > MIN_SAFE_TOTAL) & (total < MAX_SAFE_TOTAL), self._compute_root(total), np.nan
        )

    def get_rescaling(self) -> Rescaling | None:
        if not self._needs_rescaling:
            return None
        return Rescaling(
            self._compute_difference, self._compute_rescaled_term, self._finalize_rescaled_distance
        )

    def finalize_reduced_distance(self, *totals: Operand) -> Operand:
        return totals[0]

    def to_reduced_bound(self, distance: Operand) -> Operand:
        if self.p == np.inf:
            return distance
        total = compute_power(distance * ROUNDING_MARGIN, self.p) * ROUNDING_MARGIN
        if not self._needs_rescaling:
            return total
        return np.where(total < MAX_SAFE_TOTAL, total + MIN_SAFE_TOTAL, np.inf)

    def recover_distance(self, reduced_distance: Operand) -> Operand:
        return self.finalize_distance(reduced_distance)

    def get_closed_form(self, column_count: int) -> ClosedForm | None:
        kind = {1: ClosedFormKind.L1, 2: ClosedFormKind.L2, np.inf: ClosedFormKind.LINF}.get(self.p)
        if kind is None:
            return None
        weights = get_column_weights(self.weights, column_count)
        column_scales = np.sign(weights) if self.p == np.inf else weights ** (1 / self.p)
        return ClosedForm(kind, column_scales, make_column_mask(self.nominal, column_count))

    def to_closed_form_bound(self, distance: Operand) -> Operand:
        return distance

    def get_formula_key(self) -> Hashable | None:
        # A fit tries many weights, which are kernel arguments. Other subclasses may trace options of their
        # own.
        return (Minkowski, self.p) if type(self) in (Minkowski, Euclidean, Manhattan, Chebyshev) else None

    def _compute_difference(
        self, a: Operand, b: Operand, weight: Operand | None = None, cap: Operand | None = None
    ) -> Operand:
        return abs(a - b) if cap is None else np.minimum(abs(a - b), cap)

    def _compute_weighted_power(
        self, difference: Operand, weight: Operand | None = None, cap: Operand | None = None
    ) -> Operand:
        if self.p == np.inf:
            return difference
        power = compute_power(difference, self.p)
        return power if weight is None else weight * power

    def _compute_root(self, total: Operand) -> Operand:
        return total if self.p == np.inf else compute_power(total, 1 / self.p)

    def _compute_rescaled_term(
        self, a: Operand, b: Operand, max_difference: Operand, *parameters: Operand
    ) -> Operand:
        """Return the term in units of the pair's largest difference, in which no power can overflow."""
        difference = self._compute_difference(a, b, *parameters)
        return self._compute_weighted_power(difference / max_difference, *parameters)

    def _finalize_rescaled_distance(self, total: Operand, max_difference: Operand) -> Operand:
        is_divisible = (max_difference > 0) & (max_difference < np.inf)
        return np.where(is_divisible, max_difference * self._compute_root(total), max_difference)


@dataclass(frozen=True)
class Euclidean(Minkowski):
    """The L2 distance, `sqrt(sum(weights * (a - b) ** 2))`.

    Parameters
    ----------
    weights : sequence of float, optional
        A non-negative weight for each column.
    nominal : sequence of int, optional
        The indices of the columns that hold integer category codes, whose difference is 0 or 1.
    """

    name: ClassVar[str] = "euclidean"
    has_squared_l2_lower_bound: ClassVar[bool] = True
    p: float = field(default=2.0, init=False, repr=False)

    def squared_l2_to_lower_bound(self, squares: np.ndarray) -> np.ndarray:
        return np.multiply(np.sqrt(squares, out=squares), LOWER_BOUND_MARGIN, out=squares)


@dataclass(frozen=True)
class Manhattan(Minkowski):
    """The L1 or city-block distance, `sum(weights * |a - b|)`.

    Parameters
    ----------
    weights : sequence of float, optional
        A non-negative weight for each column.
    nominal : sequence of int, optional
        The indices of the columns that hold integer category codes, whose difference is 0 or 1.
    """

    name: ClassVar[str] = "manhattan"
    p: float = field(default=1.0, init=False, repr=False)


@dataclass(frozen=True)
class Chebyshev(Minkowski):
    """The L-infinity distance, `max(|a - b|)`.

    Parameters
    ----------
    weights : sequence of float, optional
        Columns of weight zero are ignored. The size of a positive weight has no effect.
    nominal : sequence of int, optional
        The indices of the columns that hold integer category codes, whose difference is 0 or 1.
    """

    name: ClassVar[str] = "chebyshev"
    p: float = field(default=np.inf, init=False, repr=False)


@dataclass(frozen=True)
class TransformedEuclidean(Euclidean):
    """The base of distances that are Euclidean after `encode_items` has changed the coordinates.

    Per-column options would apply to the new coordinates, so these distances take none.
    """

    accepts_category_codes: ClassVar[bool] = False
    weights: None = field(default=None, init=False, repr=False)
    nominal: None = field(default=None, init=False, repr=False)

    @property
    def canonical_name(self) -> str:
        return self.name

    def with_column_types(self, nominal: Sequence[int], presence: Sequence[int]) -> Self:
        return self


@lru_cache(maxsize=32)
def _list_nominal_columns(nominal: tuple[int, ...], column_count: int) -> np.ndarray:
    """Validate `nominal`, and return it as an array. Cached, since every single query needs it."""
    return np.flatnonzero(make_column_mask(nominal, column_count))
