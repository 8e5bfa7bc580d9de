"""Find columns that leak the target, such as one that is filled in only after the outcome is known.

Sort the rows by one column. If adjacent rows then nearly always agree on the target, that column alone
predicts it. This is Chatterjee's rank correlation, which needs neither a model nor bins.
"""

from typing import NamedTuple

import numpy as np

from nearkin.columns import Column, Schema, Target
from nearkin.data import ColumnLike, TableLike
from nearkin.formatting import quote_value

MIN_ROWS, MAX_ROWS = 20, 20_000
MAX_CELLS = 4_000_000
MAX_P_VALUE = 1e-12

# The fraction of the disagreement between random rows that a column must remove. Legitimate measurements,
# such as the petal widths of irises, approach the lower thresholds, so numbers need higher ones.
MISSINGNESS_THRESHOLD = 0.8
CATEGORICAL_COLUMN_THRESHOLD = 0.9
NUMERIC_COLUMN_THRESHOLD = 0.95
REGRESSION_THRESHOLD = 0.97


class TargetLeak(NamedTuple):
    """A column that almost determines the target, and so may not be available at prediction time.

    The evidence is its values, which of them are missing, or that all its many values occur in one class.

    Attributes
    ----------
    column : str
        The column's name.
    reason : str
        The evidence, as text.
    """

    column: str
    reason: str

    def __str__(self) -> str:
        return (
            f"Column {self.column!r} may leak the target: {self.reason}. If it is not available at "
            f"prediction time, exclude it with --drop (in Python, columns={{{self.column!r}: 'ignore'}})."
        )


def find_target_leaks(schema: Schema, table: TableLike, target: Target, y: ColumnLike) -> list[TargetLeak]:
    """Return the scalar columns of `schema` that almost determine `y` by themselves.

    >>> table, y = {"boat": ["A", None, "B", None] * 10, "age": range(40)}, [1, 0] * 20
    >>> [leak.column for leak in find_target_leaks(Schema.infer(table), table, Target.infer(y), y)]
    ['boat']
    """
    targets = target.encode_values(y)
    sample_size = min(MAX_ROWS, max(1000, MAX_CELLS // max(1, len(schema.scalar_columns))))
    rows = np.random.default_rng(0).permutation(np.flatnonzero(~np.isnan(targets)))[:sample_size]
    if len(rows) < MIN_ROWS or np.ptp(targets[rows]) == 0:
        return []
    sample = schema.align_table(table).select_rows(rows)
    is_classification = target.task == "classification"
    outcomes = _ClassOutcomes(targets[rows], target) if is_classification else _NumericOutcomes(targets[rows])
    leaks = []
    for column in schema.scalar_columns:
        values = column.encode_cells(sample.get_column(column.name), warn=False)
        if reason := _explain_leak(column, values, outcomes):
            leaks.append(TargetLeak(column.name, reason))
    return leaks


class _ClassOutcomes:
    """Class labels, which disagree by 1 if they differ."""

    def __init__(self, codes: np.ndarray, target: Target) -> None:
        self._codes, self._labels = codes.astype(np.int64), target.column.levels
        self._frequencies = np.bincount(self._codes) / len(codes)
        self.random_disagreement = 1 - (self._frequencies**2).sum()

    def compute_adjacent_disagreements(self, order: np.ndarray) -> np.ndarray:
        return (np.diff(self._codes[order]) != 0).astype(np.float64)

    def get_threshold(self, column: Column) -> float:
        return CATEGORICAL_COLUMN_THRESHOLD if column.levels else NUMERIC_COLUMN_THRESHOLD

    def find_common_label(self, mask: np.ndarray) -> str | None:
        """Return the label of all the rows in `mask`, if they are too many to share one by chance."""
        codes = self._codes[mask]
        if len(codes) < MIN_ROWS or np.ptp(codes) or self._frequencies[codes[0]] ** len(codes) > MAX_P_VALUE:
            return None
        return self._labels[codes[0]]


class _NumericOutcomes:
    """Regression targets, which disagree by the squared difference of their ranks, to limit outliers."""

    def __init__(self, values: np.ndarray) -> None:
        self._ranks = np.searchsorted(np.sort(values), values).astype(np.float64)
        self.random_disagreement = 2 * self._ranks.var()

    def compute_adjacent_disagreements(self, order: np.ndarray) -> np.ndarray:
        return np.diff(self._ranks[order]) ** 2

    def get_threshold(self, column: Column) -> float:
        return REGRESSION_THRESHOLD

    def find_common_label(self, mask: np.ndarray) -> str | None:
        return None


type _Outcomes = _ClassOutcomes | _NumericOutcomes


def _explain_leak(column: Column, values: np.ndarray, outcomes: _Outcomes) -> str | None:
    """Return the evidence that the encoded `values` leak the target, or None if they do not."""
    is_missing = np.isnan(values)
    if is_missing.any() and not is_missing.all():
        if _compute_dependence(is_missing, False, outcomes) >= MISSINGNESS_THRESHOLD:
            return "whether it has a value almost determines the target"
        if (label := outcomes.find_common_label(~is_missing)) is not None:
            return f"wherever it has a value, the target is {quote_value(label)}"
    dependence = _compute_dependence(np.where(is_missing, np.inf, values), column.traits.is_nominal, outcomes)
    return (
        "its value alone almost determines the target"
        if dependence >= outcomes.get_threshold(column)
        else None
    )


def _compute_dependence(values: np.ndarray, is_nominal: bool, outcomes: _Outcomes) -> float:
    """Return 1 if `values` determine the outcomes, and about 0 if independent. Rows must be shuffled."""
    order = np.argsort(values, kind="stable")
    disagreements = outcomes.compute_adjacent_disagreements(order)
    if is_nominal or values.dtype == bool:
        # One category says nothing about the next, so pairs that cross a boundary are dropped.
        is_boundary = values[order][1:] != values[order][:-1]
        is_counted = ~is_boundary
        if is_nominal:  # A category of one row counts as a random pair, or an identifier would be a leak.
            is_counted |= is_boundary & np.append(is_boundary[1:], True)
        disagreements = np.where(is_boundary, outcomes.random_disagreement, disagreements)[is_counted]
    return 1 - disagreements.mean() / outcomes.random_disagreement
