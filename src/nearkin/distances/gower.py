"""The Gower distance, for mixed tables with missing values."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from nearkin.distances.base import BlockMapper
from nearkin.distances.category_codes import encode_categories, find_string_columns, get_ordered_levels
from nearkin.distances.row_validation import (
    FLOAT64_MAX,
    ColumnIndices,
    ColumnWeights,
    get_column_weights,
    make_column_mask,
    normalize_columns_option,
    normalize_weights_option,
    to_cell_matrix,
    to_numeric_rows,
)
from nearkin.distances.term_metric import ROUNDING_MARGIN, TermMetric, Terms
from nearkin.distances.tracing import Operand
from nearkin.errors import InputError


@dataclass(frozen=True)
class Gower(TermMetric):
    """The weighted mean of a difference from 0 to 1, over the columns that both rows have, as in R's `daisy`.

    A numeric column's difference is divided by its range in the stored rows. Rows with no column to compare
    are at distance 1. The similarity is `1 - distance`.

    Parameters
    ----------
    weights : sequence of float, optional
        A non-negative weight for each column.
    nominal : sequence of int, optional
        The indices of the columns that either match or do not. Columns of strings are always nominal.
    presence : sequence of int, optional
        The indices of the asymmetric binary columns, which are skipped where both rows are zero.
    ordinal : mapping of int to sequence, optional
        The levels of each ordinal column, in order. Their ranks are compared as numbers. A data frame's
        ordered categorical columns are detected.
    ranges : sequence of float, optional
        The range of each column. By default, `fit` takes it from the stored rows.

    Examples
    --------
    >>> import nearkin as nk
    >>> nk.pairwise([[1, "oak"], [3, "oak"], [5, "elm"]], metric="gower")[0].tolist()
    [0.0, 0.25, 1.0]
    """

    name: ClassVar[str] = "gower"
    is_always_defined: ClassVar[bool] = True
    accepts_missing_values: ClassVar[bool] = True
    accepts_category_codes: ClassVar[bool] = True
    max_abs_value: ClassVar[float] = FLOAT64_MAX / 2
    weights: ColumnWeights | None = None
    nominal: ColumnIndices | None = None
    presence: ColumnIndices | None = None
    ordinal: Mapping[int, Sequence[Hashable]] | Iterable[tuple[int, Sequence[Hashable]]] | None = None
    ranges: Sequence[float] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        ordinal = tuple((int(column), tuple(levels)) for column, levels in self._levels_by_column.items())
        object.__setattr__(self, "ordinal", ordinal or None)
        object.__setattr__(self, "weights", normalize_weights_option(self.weights))
        object.__setattr__(self, "nominal", normalize_columns_option(self.nominal, "nominal"))
        object.__setattr__(self, "presence", normalize_columns_option(self.presence, "presence"))
        if self.ranges is not None:
            object.__setattr__(self, "ranges", tuple(map(float, self.ranges)))

    @property
    def axioms(self) -> frozenset[str]:
        return frozenset({"non-negativity", "symmetry"})  # missing values break the other two

    @property
    def _levels_by_column(self) -> dict[int, Sequence[Hashable]]:
        return dict(self.ordinal or {})

    def with_column_types(self, nominal: Sequence[int], presence: Sequence[int]) -> Self:
        nominal = sorted({*nominal, *(self.nominal or ())} - {*(self.presence or ())})
        return replace(self, nominal=nominal, presence=self.presence or presence, ordinal=None)

    def fit(self, items: object) -> Self:
        if self.ranges is not None:
            return self
        cells, declared_nominal = to_cell_matrix(items, "items"), self.nominal or ()
        ordinal = {
            column: levels
            for column, levels in get_ordered_levels(items).items()
            if column not in declared_nominal
        }
        ordinal |= self._levels_by_column
        make_column_mask(list(ordinal), cells.shape[1])  # validates the indices
        nominal = {*declared_nominal, *find_string_columns(cells)} - {*ordinal, *(self.presence or ())}
        typed = replace(self, nominal=sorted(nominal), ordinal=ordinal)
        rows = typed.encode_items(cells).astype(np.float64)
        ranges = np.fmax.reduce(rows, initial=-np.inf) - np.fmin.reduce(rows, initial=np.inf)
        return replace(typed, ranges=np.maximum(ranges, 0).tolist())

    def fit_blocks(self, head: object, map_blocks: BlockMapper) -> Self:
        if self.ranges is not None:
            return self
        typed = replace(
            self, ordinal=self.fit(head).ordinal
        )  # only a data frame declares its ordered columns
        return typed.fit(np.concatenate(map_blocks(typed._select_extreme_rows)))

    def encode_items(self, items: object, role: str = "items") -> np.ndarray:
        cells = encode_categories(items, role, self.nominal or (), self._levels_by_column)
        rows = to_numeric_rows(cells, role, self.name, max_abs=self.max_abs_value, allow_nan=True)
        if self.presence:
            rows = np.where(make_column_mask(self.presence, rows.shape[1]), np.sign(np.abs(rows)), rows)
        return rows

    def compute_column_differences(
        self, a: np.ndarray, b: np.ndarray, nominal_mask: np.ndarray
    ) -> np.ndarray:
        differences = super().compute_column_differences(a, b, nominal_mask)
        if self.ranges:
            differences /= np.where((np.array(self.ranges) > 0) & ~nominal_mask, self.ranges, 1)
        return differences if self.weights is None else differences * np.array(self.weights)

    def get_column_parameters(self, column_count: int) -> np.ndarray:
        """Return each column's slope, mismatch penalty, normalized weight, and presence flag."""
        if self.ranges is None:
            raise InputError("Gower is not fitted (ranges=None). Use nk.Gower().fit(rows).")
        if len(self.ranges) != column_count:
            raise InputError(
                f"The rows have {column_count} columns, but Gower was fitted on {len(self.ranges)}."
            )
        weights, ranges = get_column_weights(self.weights, column_count), np.array(self.ranges)
        is_presence = make_column_mask(self.presence, column_count)
        # A constant column has no range to divide by, so any other value in it is a mismatch.
        is_nominal = (
            make_column_mask(self.nominal, column_count) | is_presence | (ranges < np.finfo(float).tiny)
        )
        weights = weights / weights.sum()
        slopes = np.where(is_nominal, 0, weights / np.where(is_nominal, 1, ranges))
        return np.stack([slopes, np.where(is_nominal, weights, 0), weights, is_presence])

    def compute_term(self, a: Operand, b: Operand, *parameters: Operand) -> Terms:
        weight, is_presence = parameters[2:]
        is_compared = abs(a) + abs(b) >= is_presence  # false for NaN, and for two zeros in a presence column
        return self.compute_reduced_term(a, b, *parameters), np.where(is_compared, weight, 0)

    def finalize_distance(self, *totals: Operand) -> Operand:
        weighted_difference, compared_weight = totals
        return np.where(compared_weight > 0, weighted_difference / compared_weight, 1)

    def to_similarity(self, distances: np.ndarray) -> np.ndarray:
        return 1 - distances

    def compute_reduced_term(self, a: Operand, b: Operand, *parameters: Operand) -> Operand:
        slope, penalty = parameters[:2]
        difference = abs(a - b)
        return np.where(difference > 0, difference * slope + penalty, 0)  # NaN fails the comparison

    def finalize_reduced_distance(self, *totals: Operand) -> Operand:
        return totals[0]

    def to_reduced_bound(self, distance: Operand) -> Operand:
        return distance * ROUNDING_MARGIN  # the compared weights add up to at most 1

    def _select_extreme_rows(self, block: object) -> np.ndarray:
        """Return the rows that hold a column's minimum or maximum.

        Strings have the largest codes, so a column with any string keeps one, and is still found nominal.
        """
        rows = self.fit(block).encode_items(block)
        is_missing = np.isnan(rows)
        argmins = np.where(is_missing, np.inf, rows).argmin(axis=0)
        argmaxes = np.where(is_missing, -np.inf, rows).argmax(axis=0)
        return to_cell_matrix(block, "items")[np.union1d(argmins, argmaxes)]
