"""The squared and the standardized Euclidean distance, and the one that skips missing values."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np

from nearkin.distances.base import AXIOMS, BlockMapper
from nearkin.distances.minkowski import MIN_SAFE_TOTAL, Euclidean
from nearkin.distances.row_validation import ColumnWeights, to_numeric_rows
from nearkin.distances.term_metric import LOWER_BOUND_MARGIN, ROUNDING_MARGIN, TermMetric, Terms
from nearkin.distances.tracing import Operand
from nearkin.errors import InputError

MAX_SQUARABLE_VALUE = 1e150
MIN_VARIANCE, MAX_VARIANCE = 1e-100, 1e100  # So weights keep a safe total's squares within float64.


@dataclass(frozen=True)
class SquaredEuclidean(Euclidean):
    """The distance `sum(weights * (a - b) ** 2)`, which ranks rows as `Euclidean` does.

    Parameters
    ----------
    weights : sequence of float, optional
        A non-negative weight for each column.
    nominal : sequence of int, optional
        The indices of the columns that hold integer category codes, whose difference is 0 or 1.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([0, 0], [3, 4], metric=nk.SquaredEuclidean())
    25.0
    """

    name: ClassVar[str] = "sqeuclidean"
    max_abs_value: ClassVar[float] = MAX_SQUARABLE_VALUE

    @property
    def axioms(self) -> frozenset[str]:
        return super().axioms - {"triangle"}

    @property
    def canonical_name(self) -> str:
        return self.name

    @property
    def norm_order(self) -> None:
        return None

    @property
    def _needs_rescaling(self) -> bool:
        return False

    def finalize_distance(self, *totals: Operand) -> Operand:
        return totals[0]

    def to_reduced_bound(self, distance: Operand) -> Operand:
        return distance

    def to_closed_form_bound(self, distance: Operand) -> Operand:
        return np.sqrt(distance * ROUNDING_MARGIN + MIN_SAFE_TOTAL)  # the addend covers underflow

    def squared_l2_to_lower_bound(self, squares: np.ndarray) -> np.ndarray:
        return np.multiply(squares, LOWER_BOUND_MARGIN, out=squares)


class _Moments(NamedTuple):
    """The column statistics of one block of rows."""

    row_count: int
    first_row: np.ndarray
    mean_offsets: np.ndarray  # from `first_row`, so that a constant column has a variance of exactly 0
    variances: np.ndarray


@dataclass(frozen=True)
class StandardizedEuclidean(Euclidean):
    """The distance `sqrt(sum((a - b) ** 2 / variances))`.

    Parameters
    ----------
    variances : sequence of float, optional
        A positive variance for each column: SciPy's `V`. By default, `fit` takes the sample variances of the
        stored rows, and 1 for a constant column.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([0, 0], [6, 4], metric=nk.StandardizedEuclidean([4, 1]))
    5.0
    """

    name: ClassVar[str] = "seuclidean"
    accepts_category_codes: ClassVar[bool] = False
    weights: ColumnWeights | None = field(default=None, init=False, repr=False)
    nominal: None = field(default=None, init=False, repr=False)
    variances: ColumnWeights | None = None

    def __post_init__(self) -> None:
        if self.variances is None:
            return
        variances = np.atleast_1d(self.variances)
        if variances.ndim != 1 or variances.dtype.kind not in "iuf":
            raise InputError(f"variances must be a list of numbers; got {self.variances!r:.80}.")
        variances = variances.astype(np.float64)
        for column in np.flatnonzero(~((variances >= MIN_VARIANCE) & (variances <= MAX_VARIANCE))):
            raise InputError(
                f"seuclidean needs variances from {MIN_VARIANCE:g} to {MAX_VARIANCE:g}; got "
                f"{variances[column]:g} for column {column}. Rescale or drop that column."
            )
        object.__setattr__(self, "variances", tuple(variances.tolist()))
        object.__setattr__(self, "weights", tuple((1 / variances).tolist()))

    @property
    def canonical_name(self) -> str:
        return self.name

    def with_column_types(self, nominal: Sequence[int], presence: Sequence[int]) -> Self:
        return self

    def stack_pair(self, a: object, b: object) -> object:
        if self.variances is None:
            raise InputError(
                "Two rows are too few to estimate variances. Use metric=nk.StandardizedEuclidean().fit(rows)."
            )
        return super().stack_pair(a, b)

    def fit(self, items: object) -> Self:
        return self.fit_blocks(items, lambda function: [function(items)])

    def fit_blocks(self, head: object, map_blocks: BlockMapper) -> Self:
        if self.variances is not None:
            return self
        blocks = map_blocks(self._compute_moments)
        row_counts, first_rows, mean_offsets, variances = map(np.array, zip(*blocks, strict=True))
        with np.errstate(all="ignore"):  # An overflow is reported as an invalid variance.
            means = first_rows - first_rows[0] + mean_offsets
            shifts = means - np.average(means, axis=0, weights=row_counts)
            scatter = row_counts @ (variances + shifts**2)
        return replace(self, variances=np.where(scatter == 0, 1, scatter / max(row_counts.sum() - 1, 1)))

    def get_column_parameters(self, column_count: int) -> np.ndarray:
        if self.variances is None:
            raise InputError("seuclidean is not fitted (variances=None). Call its fit(rows) first.")
        if len(self.variances) != column_count:
            raise InputError(
                f"seuclidean has {len(self.variances)} variances for {column_count} columns. "
                "Give one for each column."
            )
        return super().get_column_parameters(column_count)

    def _compute_moments(self, block: object) -> _Moments:
        rows = to_numeric_rows(block, "items", self.name)
        if not len(rows):
            raise InputError("seuclidean needs at least one row to fit on, or variances=...; got 0 rows.")
        with np.errstate(all="ignore"):
            offsets = np.subtract(rows, rows[0], dtype=np.float64)
            mean_offsets = offsets.mean(axis=0)
            offsets -= mean_offsets
            variances = np.einsum("ij,ij->j", offsets, offsets) / len(rows)
        variances[(variances == 0) & offsets.any(axis=0)] = np.finfo(float).tiny  # underflow is not constancy
        return _Moments(len(rows), rows[0].astype(np.float64), mean_offsets, variances)


@dataclass(frozen=True)
class NanEuclidean(TermMetric):
    """The Euclidean distance over the columns that both rows have, times `sqrt(columns / shared columns)`.

    Rows that share no observed column are at infinite distance, and so rank last. scikit-learn gives NaN for
    them, which it also ranks last.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.distance([0, 1, None, None], [3, None, 5, 7], metric=nk.NanEuclidean())
    6.0
    """

    name: ClassVar[str] = "nan_euclidean"
    is_always_defined: ClassVar[bool] = True
    is_monotone: ClassVar[bool] = False
    accepts_missing_values: ClassVar[bool] = True
    max_abs_value: ClassVar[float] = MAX_SQUARABLE_VALUE

    @property
    def axioms(self) -> frozenset[str]:
        return AXIOMS - {"identity", "triangle"}

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        return to_numeric_rows(items, role, self.name, max_abs=self.max_abs_value, allow_nan=True)

    def get_column_parameters(self, column_count: int) -> np.ndarray:
        return np.stack([np.ones(column_count), np.full(column_count, 1 / column_count)])

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        one, _ = parameters
        return *_compute_shared_terms(a, b, one), one

    def finalize_distance(self, *totals: Operand) -> Operand:
        total, shared_count, column_count = totals
        return np.where(shared_count > 0, np.sqrt(total * (column_count / shared_count)), np.inf)

    def compute_reduced_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        _, column_fraction = parameters
        return _compute_shared_terms(a, b, column_fraction)

    def finalize_reduced_distance(self, *totals: Operand) -> Operand:
        total, shared_fraction = totals
        return np.where(shared_fraction > 0, total / shared_fraction, np.inf)

    def to_reduced_bound(self, distance: Operand) -> Operand:
        return distance * distance * ROUNDING_MARGIN + MIN_SAFE_TOTAL  # the addend covers underflow


def _compute_shared_terms(a: Operand, b: Operand, weight: Operand) -> tuple[Operand, Operand]:
    """Return the squared difference and `weight`, or two zeros if a value is NaN."""
    difference = a - b
    square = difference * difference
    is_shared = square >= 0
    return np.where(is_shared, square, 0), np.where(is_shared, weight, 0)
