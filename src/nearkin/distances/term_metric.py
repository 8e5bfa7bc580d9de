"""Metrics that consist of one term for each column, a reduction of the terms, and a final step."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from enum import StrEnum
from functools import reduce
from typing import ClassVar, NamedTuple, Self

import numpy as np

from nearkin.distances.base import DenseMetric, Metric, check_no_nan
from nearkin.distances.tracing import Operand, trace_function
from nearkin.errors import InputError

# Sums are taken in one fixed order, so that every method and CPU gives the same bits. In wide rows, column j
# is added to accumulator j % ACCUMULATOR_COUNT, and then the accumulators are added from first to last.
ACCUMULATOR_COUNT = 8
MULTI_ACCUMULATOR_MIN_COLUMNS = 32

# Bounds are multiplied by this, which far exceeds float64 rounding error for any realistic column count.
ROUNDING_MARGIN = 1 + 1e-10
# Lower bounds are multiplied by this, to cover the rounding error of the distance itself.
LOWER_BOUND_MARGIN = 1 - 1e-9

type Terms = Operand | tuple[Operand, ...]

_traceable_classes: set[type] = set()


class ClosedFormKind(StrEnum):
    """The standard distances for which searches have specialized bounds.

    With the differences `d = column_scales * |a - b|` (in a nominal column, `column_scales` or 0), `L2`, `L1`
    and `LINF` are the norms of `d`. `INNER_PRODUCT` is `-a.b`, `MISMATCHES` adds `column_scales` for each
    column that differs, `JACCARD` is the Jaccard distance, and `OVERLAP` is 1 less `column_scales` for each
    column in which both rows are 1.
    """

    L2 = "l2"
    L1 = "l1"
    LINF = "linf"
    INNER_PRODUCT = "inner_product"
    MISMATCHES = "mismatches"
    JACCARD = "jaccard"
    OVERLAP = "overlap"

    @property
    def counts_bits(self) -> bool:
        """Whether, on binary rows, the form follows from the popcounts of the rows and of their AND."""
        return self in (ClosedFormKind.MISMATCHES, ClosedFormKind.JACCARD, ClosedFormKind.OVERLAP)


class ClosedForm(NamedTuple):
    """A standard distance on a metric's embedded rows, by which low-precision filters bound the metric."""

    kind: ClosedFormKind
    column_scales: np.ndarray
    nominal_mask: np.ndarray

    @classmethod
    def from_uniform_scale(cls, kind: ClosedFormKind, column_count: int, scale: float = 1.0) -> Self:
        return cls(kind, np.full(column_count, scale), np.zeros(column_count, bool))


class Rescaling(NamedTuple):
    """How to recompute a distance for which `finalize_distance` returned NaN, to signal over- or underflow.

    With `m = max(compute_difference(a, b, *parameters))` over the columns, the distance is
    `finalize_distance(sum(compute_term(a, b, m, *parameters)), m)`.
    """

    compute_difference: Callable[..., Operand]
    compute_term: Callable[..., Operand]
    finalize_distance: Callable[[Operand, Operand], Operand]


@dataclass(frozen=True)
class TermMetric(DenseMetric):
    """The distance `finalize_distance(sum(compute_term(a[j], b[j], *parameters[:, j]) for each column j))`.

    A subclass needs only a `name` and `compute_term`. That may return a tuple, to accumulate several totals.
    All methods that take an `Operand` are traced to generate kernels, so they may use only the operations
    that `tracing` supports. Override `axioms` if any can fail.

    Searches discard rows by a cheaper *reduced distance*, such as the squared Euclidean distance. It is built
    in the same way from `compute_reduced_term` and `finalize_reduced_distance`, on the result of
    `embed_rows`, and must never exceed `to_reduced_bound(distance)`. By default it is the distance itself.

    Attributes
    ----------
    is_monotone : bool
        Whether `compute_reduced_term(a, b)` never decreases as b moves away from a. A k-d tree requires that,
        to bound a box of rows. Set it to False otherwise, or the tree will miss neighbors.
    has_embedding : bool
        Whether `embed_rows` changes the rows.
    has_unit_norm_embedding : bool
        Whether `embed_rows` only scales each row to unit length.
    is_function_of_inner_products : bool
        Whether the distance is `finalize_distance(a.b, a.a, b.b)`.
    has_squared_l2_lower_bound : bool
        Whether `squared_l2_to_lower_bound` is implemented.
    is_always_defined : bool
        True asserts that the distance is never NaN, which skips a check of every result.
    """

    is_monotone: ClassVar[bool] = True
    has_embedding: ClassVar[bool] = False
    has_unit_norm_embedding: ClassVar[bool] = False
    is_function_of_inner_products: ClassVar[bool] = False
    has_squared_l2_lower_bound: ClassVar[bool] = False
    is_always_defined: ClassVar[bool] = False

    # The distance

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        """Return one column's contribution, from its two values and its column parameters."""
        raise NotImplementedError

    @property
    def combine_ufunc(self) -> np.ufunc:
        """How the columns' terms are reduced to a total, starting from 0: `np.add` or `np.maximum`."""
        return np.add

    def finalize_distance(self, *totals: Operand) -> Operand:
        """Return the distance, from the totals of the terms."""
        return totals[0]

    def get_column_parameters(self, column_count: int) -> np.ndarray:
        """Return the extra arguments of `compute_term`, such as weights: a row of values for each."""
        return np.empty((0, column_count))

    def get_rescaling(self) -> Rescaling | None:
        """Return the fallback for totals outside the range of float64, if the distance needs one."""
        return None

    def compute_distances(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        parameters = self.get_column_parameters(a.shape[-1])
        if type(self) not in _traceable_classes:  # Otherwise only a job large enough for a kernel would fail.
            total_count = len(trace_function(self.compute_term, 2 + len(parameters)))
            trace_function(self.finalize_distance, total_count)
            _traceable_classes.add(type(self))
        with np.errstate(all="ignore"):
            totals = reduce_terms(self.compute_term, self.combine_ufunc, a, b, parameters)
            distances = np.asarray(self.finalize_distance(*totals))
            if (rescaling := self.get_rescaling()) and (unsafe_mask := np.isnan(distances)).any():
                a, b = np.broadcast_arrays(a, b)
                distances[unsafe_mask] = _compute_rescaled(
                    rescaling, a[unsafe_mask], b[unsafe_mask], parameters
                )
        return distances if self.is_always_defined else check_no_nan(distances)

    def check_distances(self, distances: np.ndarray) -> np.ndarray:
        # Kernels report NaN as -inf, so that it ranks first.
        if not self.is_always_defined and (distances == -np.inf).any():
            check_no_nan(np.array(np.nan))
        return distances

    # Optional: bounds that make searches faster

    def embed_rows(self, rows: np.ndarray) -> np.ndarray:
        """Return encoded rows as `compute_reduced_term` takes them. See `has_embedding`."""
        return rows

    def compute_reduced_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        """Return one column's contribution to the reduced distance."""
        return self.compute_term(a, b, *parameters)

    def finalize_reduced_distance(self, *totals: Operand) -> Operand:
        """Return the reduced distance, from the totals of the reduced terms."""
        return self.finalize_distance(*totals)

    def to_reduced_bound(self, distance: Operand) -> Operand:
        """Return an upper bound on the reduced distance between rows at `distance`."""
        return distance

    def recover_distance(self, reduced_distance: Operand) -> Operand | float:
        """Return the distance, bit for bit, from the reduced one; or NaN if it must be computed in full."""
        return np.nan

    def get_closed_form(self, column_count: int) -> ClosedForm | None:
        """Return the closed form of the reduced distance, if it has one."""
        return None

    def to_closed_form_bound(self, distance: Operand) -> Operand:
        """Return an upper bound on the closed form's value between rows at `distance`."""
        return self.to_reduced_bound(distance)

    def squared_l2_to_lower_bound(self, squares: np.ndarray) -> np.ndarray:
        """Convert lower bounds on the closed form's square to lower bounds on the distance, in place."""
        raise NotImplementedError

    def get_formula_key(self) -> Hashable | None:
        """Return a key that is equal for metrics whose traces are equal, or None to trace every instance."""
        return None

    @property
    def encodes_rows_unchanged(self) -> bool:
        """Whether `fit` and `encode_items` can be skipped for finite rows in the range of float32."""
        return self._inherits_encoding_from(DenseMetric)

    def _inherits_encoding_from(self, base: type[Metric]) -> bool:
        return (
            type(self).encode_items is base.encode_items
            and type(self).fit is base.fit
            and self.max_abs_value >= float(np.finfo(np.float32).max)
        )


def get_accumulator_count(column_count: int) -> int:
    """Return the number of interleaved partial sums that every implementation uses for this column count."""
    return ACCUMULATOR_COUNT if column_count >= MULTI_ACCUMULATOR_MIN_COLUMNS else 1


def reduce_terms(
    compute_term: Callable[..., Terms],
    combine: np.ufunc,
    a: np.ndarray,
    b: np.ndarray,
    parameters: np.ndarray,
) -> list[np.ndarray]:
    """Return the totals of `compute_term` over the last axis, accumulated in the fixed order."""
    pair_shape, column_count = np.broadcast_shapes(a.shape, b.shape)[:-1], a.shape[-1]
    a, b = (_move_columns_first(rows, len(pair_shape)) for rows in (a, b))
    parameters = parameters.reshape(parameters.shape + (1,) * len(pair_shape))
    accumulator_count = get_accumulator_count(column_count)
    totals: list[np.ndarray] = []
    for start in range(0, column_count, accumulator_count):
        columns = slice(start, start + accumulator_count)
        terms = compute_term(a[columns], b[columns], *parameters[:, columns])
        terms = terms if isinstance(terms, tuple) else (terms,)
        totals = totals or [np.zeros((accumulator_count, *pair_shape)) for _ in terms]
        for total, term in zip(totals, terms, strict=True):
            accumulators = total[: column_count - start]
            combine(accumulators, term, out=accumulators)
    return [reduce(combine, total) for total in totals]


def _move_columns_first(rows: np.ndarray, pair_ndim: int) -> np.ndarray:
    rows = rows[(None,) * (pair_ndim + 1 - rows.ndim)]
    return np.ascontiguousarray(rows.transpose(pair_ndim, *range(pair_ndim)), np.float64)


def _compute_rescaled(
    rescaling: Rescaling, a: np.ndarray, b: np.ndarray, parameters: np.ndarray
) -> np.ndarray:
    (max_difference,) = reduce_terms(rescaling.compute_difference, np.maximum, a, b, parameters)
    (total,) = reduce_terms(
        lambda a, b, *column: rescaling.compute_term(a, b, max_difference, *column), np.add, a, b, parameters
    )
    return rescaling.finalize_distance(total, max_difference)


class Termwise(TermMetric):
    """A distance defined by a function of one column, which runs at the speed of the built-in ones.

    It has no name and cannot be saved. For that, subclass `TermMetric` and use `register_metric`.

    Parameters
    ----------
    term : callable
        `term(a, b)` compares one column of two rows, using arithmetic and NumPy ufuncs. It may return a
        tuple, to accumulate several totals.
    combine : {np.add, np.maximum}, default np.add
        How the columns' terms are reduced. Both start from zero.
    finish : callable, optional
        `finish(*totals)` returns the distance. Required if `term` returns several values.
    monotone : bool, default False
        True asserts that the distance never decreases as any one column's difference grows, which lets a k-d
        tree serve it.

    Examples
    --------
    >>> import nearkin as nk
    >>> log_distance = nk.Termwise(lambda a, b: np.log(1 + abs(a - b)), monotone=True)
    >>> round(nk.distance([0, 0], [1, 3], metric=log_distance), 4)
    2.0794
    """

    name = "a term-wise distance"

    def __init__(
        self,
        term: Callable[[Operand, Operand], Terms],
        *,
        combine: np.ufunc = np.add,
        finish: Callable[..., Operand] | None = None,
        monotone: bool = False,
    ) -> None:
        if combine not in (np.add, np.maximum):
            raise InputError(f"combine must be np.add or np.maximum; got {combine!r}.")
        total_count = len(trace_function(term, 2))
        if finish is None and total_count > 1:
            raise InputError(
                f"term returns {total_count} values, so finish must be a function that turns their totals "
                "into one distance; got finish=None."
            )
        self._term, self._combine, self._finish, self._monotone = term, combine, finish, monotone
        trace_function(self.finalize_distance, total_count)

    __eq__, __hash__ = object.__eq__, object.__hash__

    @property
    def axioms(self) -> frozenset[str]:
        return frozenset()

    @property
    def is_monotone(self) -> bool:  # type: ignore[override]
        return self._monotone

    @property
    def combine_ufunc(self) -> np.ufunc:
        return self._combine

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        return self._term(a, b)

    def finalize_distance(self, *totals: Operand) -> Operand:
        return self._finish(*totals) if self._finish else totals[0]
