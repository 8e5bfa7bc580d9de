"""Recognizing a first or last row that aggregates the other rows.

Neither a label nor arithmetic suffices alone: Total is a company, and 1, 2, 1, 1 may be followed by 5.
"""

import math
import re
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.data.parsing.cells import parse_cells
from nearkin.data.parsing.notation import UNKNOWN_NOTATION
from nearkin.files.layout.grid import Grid, Row
from nearkin.files.layout.header import is_quantity, is_word
from nearkin.formatting import quote_value
from nearkin.log import log_warning

_TOTAL_WORD = (
    r"(grand |sub-?)?total(s|e|es|t)?( general| général)?|sum|summe|suma|somme|gesamt(summe|ergebnis)?|totaal"
    r"|razem|итого|всего|合計|合计"
)
_TOTAL_LABEL = rf"(?i)^\s*({_TOTAL_WORD})\b"  # Valid in both `re` and Polars.
_BARE_TOTAL_LABEL = re.compile(rf"(?i)({_TOTAL_WORD}):?")
_UNAMBIGUOUS_LABEL = re.compile(r"(?i)(grand |sub-?)totals?|total g[eé]n[eé]ral|gesamt\w+|.*:")
_MEAN_LABEL = re.compile(r"(?i)(average|mean|mittelwert|moyenne):?")
_MAX_LEVEL_ROWS = 20  # In a table this short, "Average" may be a category.
_MIN_SUM_TERMS = 4  # With fewer, the row may be a bundle of the others.
_SAMPLE_SIZE = 100  # Rows, and columns.
_ROUNDING_TOLERANCE = 0.005  # Published totals are computed before their terms are rounded.
# The odds against a coincidence that a row's sums must reach, by its label.
_MIN_ODDS_TOTAL_LABEL, _MIN_ODDS_NO_LABEL, _MIN_ODDS_OTHER_LABEL = 30, 100, 1000


class _Aggregate(NamedTuple):
    """A number of the candidate row, and the non-missing numbers in the other rows of its column."""

    value: float
    terms: np.ndarray

    def is_sum(self, tolerance: float) -> bool:
        return math.isclose(self.value, self.terms.sum(), rel_tol=tolerance)

    def is_mean(self) -> bool:
        decimal_count = len(f"{self.value:f}".rstrip("0").partition(".")[2])
        return bool(len(self.terms)) and abs(self.value - self.terms.mean()) <= 10.0**-decimal_count

    def estimate_odds(self) -> float:
        """Return `value` in units of the column's resolution: about 1 / P(it is the sum by chance)."""
        numbers = np.fmod([self.value, *self.terms[:_SAMPLE_SIZE]], 1e15)
        resolution = math.gcd(*(round(number * 1e6) for number in numbers.tolist()))
        return max(1.0, round(abs(self.value) * 1e6 / max(1, resolution), 3))


def is_total_row(grid: Grid, row_index: int, others: slice, is_partial: bool) -> bool:
    """Return whether a row aggregates the rows `others`. If `is_partial`, the table has further rows."""
    row = grid.get_row(row_index)
    numeric_indices = [index for index, cell in enumerate(row) if is_quantity(cell)][:_SAMPLE_SIZE]
    if not numeric_indices:
        return False
    candidate, other_rows = grid.cells.slice(row_index, 1), grid.cells[others]
    label_index, label = next((index, cell) for index, cell in enumerate(row) if cell)
    word_count = sum(map(is_word, row))
    if not other_rows.height or (not word_count and all(row)):
        return False
    if not word_count:
        return _has_improbable_sums(candidate, other_rows, numeric_indices, has_label=False)
    labels = other_rows.to_series(label_index)
    if not is_word(label) or (labels.head(10 * _SAMPLE_SIZE).cast(pl.String) == label).any():
        return False
    if _MEAN_LABEL.fullmatch(label) and other_rows.height > _MAX_LEVEL_ROWS:
        aggregates = [_parse_aggregate(candidate, other_rows, index) for index in numeric_indices]
        return _lacks_required_cell(row, other_rows) or all(map(_Aggregate.is_mean, aggregates))
    if not re.match(_TOTAL_LABEL, label):
        return word_count == 1 and _has_improbable_sums(
            candidate, other_rows, numeric_indices, has_label=True
        )

    is_bare_label = bool(_BARE_TOTAL_LABEL.fullmatch(label))
    if is_bare_label and (_UNAMBIGUOUS_LABEL.fullmatch(label) or _lacks_required_cell(row, other_rows)):
        return True
    terms = other_rows.filter(~labels.cast(pl.String).str.contains(_TOTAL_LABEL).fill_null(False))
    aggregates = [_parse_aggregate(candidate, terms, index) for index in numeric_indices]
    sums = [
        aggregate
        for aggregate in aggregates
        if aggregate.is_sum(_ROUNDING_TOLERANCE)
        or (is_partial and aggregate.value > aggregate.terms.sum() > 0)
    ]
    if (
        len(sums) == len(aggregates)
        or math.prod(map(_Aggregate.estimate_odds, sums)) >= _MIN_ODDS_TOTAL_LABEL
    ):
        return True
    if is_bare_label:
        log_warning(
            f"Read the row {quote_value(label)} on line {grid.line_numbers[row_index]} as data, because its "
            "numbers are not the sums of their columns. If it is a total, delete it."
        )
    return False


def _lacks_required_cell(row: Row, other_rows: pl.DataFrame) -> bool:
    """Return whether `row` is empty in a column that has a value in every other non-empty row."""
    counts = [column.count() for column in other_rows]
    return any(not cell and count == max(counts) for cell, count in zip(row, counts, strict=True))


def _has_improbable_sums(
    candidate: pl.DataFrame, other_rows: pl.DataFrame, column_indices: list[int], has_label: bool
) -> bool:
    """Return whether every number of `candidate` is an exact sum, and a coincidence is implausible."""
    if has_label and len(column_indices) < 2:
        return False
    for index in column_indices:  # A sample rules out nearly every row, without parsing whole columns.
        value, terms = _parse_aggregate(candidate, other_rows.head(_SAMPLE_SIZE), index)
        if math.isnan(value) or (terms.min(initial=0) >= 0 and terms.sum() > value * (1 + 1e-9) >= 0):
            return False
    odds = set()  # Proportional columns have equal odds, and count once.
    for index in column_indices:
        aggregate = _parse_aggregate(candidate, other_rows, index)
        if not aggregate.is_sum(1e-9):
            return False
        if np.count_nonzero(aggregate.terms) >= _MIN_SUM_TERMS:
            odds.add(aggregate.estimate_odds())
    if has_label:
        return len(odds) > 1 and math.prod(odds) >= _MIN_ODDS_OTHER_LABEL
    return math.prod(odds) >= _MIN_ODDS_NO_LABEL


def _parse_aggregate(candidate: pl.DataFrame, other_rows: pl.DataFrame, column_index: int) -> _Aggregate:
    cells = pl.concat([candidate.to_series(column_index), other_rows.to_series(column_index)])
    values = parse_cells(cells, UNKNOWN_NOTATION, "float").values.cast(pl.Float64).to_numpy()
    return _Aggregate(float(values[0]), values[1:][~np.isnan(values[1:])])
