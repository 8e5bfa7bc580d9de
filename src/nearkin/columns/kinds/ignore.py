"""Columns that do not contribute to the distance: constants, identifiers and unsupported types."""

from enum import StrEnum
from typing import NamedTuple

from nearkin.columns.evidence import MAX_FEW_CATEGORIES, ColumnEvidence
from nearkin.columns.kinds.base import Kind
from nearkin.data.name_hints import (
    suggests_axis,
    suggests_code,
    suggests_identifier,
    suggests_row_number,
    suggests_serial_number,
)
from nearkin.data.sample_weights import SAMPLE_WEIGHT_COLUMN

_MIN_ROWS = 20  # In fewer rows, all values may differ by chance.
_NUMBER_WITH_UNIT = r"^[$€£¥] ?[0-9.,]+$|^[0-9.,]+ ?([$€£¥]|[a-z]{1,7})$"


class IgnoreReason(StrEnum):
    """Why a column is ignored. The values are saved in model files."""

    USER = "user"
    EMPTY = "empty"
    CONSTANT = "constant"
    ROW_NUMBER = "row_number"
    IDENTIFIER = "identifier"
    MIXED_UNITS = "mixed_units"
    UNSUPPORTED_TYPE = "unsupported_type"
    MISLEADING_TIME = "misleading_time"  # A classifier's `time_column` does not help to predict later rows.
    NOT_SELECTED = "not_selected"  # It has another role, such as the target, or a step passes it through.


class IgnoreCause(NamedTuple):
    reason: IgnoreReason
    description: str


class IgnoreKind(Kind):
    name = "ignore"
    parse_dtype = "text"
    is_ignored = True
    is_scalar = False
    display_name = "left out"

    def find_ignore_cause(self, column: ColumnEvidence) -> IgnoreCause | None:
        """Return why `column` should be ignored, or None. This replaces `detect_column`."""
        if column.name == SAMPLE_WEIGHT_COLUMN:
            return IgnoreCause(IgnoreReason.NOT_SELECTED, "it holds the sample weights")
        if column.dtype == "other":
            description = f"values of type {column.input_dtype.base_type()} have no distance"
            return IgnoreCause(IgnoreReason.UNSUPPORTED_TYPE, description)
        if _is_constant(column):
            return IgnoreCause(IgnoreReason.CONSTANT, "every row has the same value")
        return _detect_identifier(column)


def _is_constant(column: ColumnEvidence) -> bool:
    if column.keep_numeric or column.values.has_nulls():  # The pattern of missing values may be informative.
        return False
    if column.dtype == "text":
        return column.distinct_count <= MAX_FEW_CATEGORIES and len(column.levels.labels) == 1
    return bool(column.min_value == column.max_value)


def _detect_identifier(column: ColumnEvidence) -> IgnoreCause | None:
    name, row_count, is_text = column.name, column.present_count, column.dtype == "text"
    if row_count < 2 or not (is_text or column.is_integral):
        return None
    if suggests_row_number(name) and (not is_text or column.distinct_count > row_count / 2):
        return IgnoreCause(IgnoreReason.ROW_NUMBER, "its name says that it numbers the rows")
    if suggests_identifier(name) and column.distinct_count > max(
        row_count / 2, min(row_count - 1, _MIN_ROWS)
    ):
        return IgnoreCause(
            IgnoreReason.IDENTIFIER, "it is an identifier, by its name and its many different values"
        )
    if row_count < _MIN_ROWS:
        return None
    if is_text or suggests_serial_number(name) or suggests_code(name):
        if column.distinct_count < (0.9 if is_text else 0.98) * row_count:
            return None
        if is_text and column.values.str.contains(_NUMBER_WITH_UNIT).all():
            return IgnoreCause(IgnoreReason.MIXED_UNITS, "its numbers are in more than one unit")
        return IgnoreCause(IgnoreReason.IDENTIFIER, "nearly every value is different, as in an identifier")
    return (
        IgnoreCause(IgnoreReason.ROW_NUMBER, "it counts up like a row number")
        if _is_counter(column)
        else None
    )


def _is_counter(column: ColumnEvidence) -> bool:
    # Random integers in so narrow a range would often repeat. A subset of a numbered table still qualifies.
    row_count, start = column.present_count, column.min_value
    span = column.max_value - start + 1
    is_dense = span == row_count or (row_count >= 5 * _MIN_ROWS and 0.95 * row_count <= span <= 2 * row_count)
    has_typical_start = 0 <= start <= _MIN_ROWS or start >= 10_000 or start % 100 == 1
    if not (is_dense and has_typical_start) or suggests_axis(column.name):
        return False
    return column.distinct_count >= 0.98 * row_count
