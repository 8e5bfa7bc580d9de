"""Read the columns of a list for comparison. Unlike a model, this keeps names, addresses and codes."""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.columns import Column, ColumnOverrides, IgnoreReason, Schema
from nearkin.columns.categories import format_labels
from nearkin.data import Table, TableColumn
from nearkin.data.name_hints import suggests_amount, suggests_identifier
from nearkin.kernels.threads import map_items
from nearkin.log import log_info

MIN_FRACTIONAL_SHARE = (
    0.1  # With fewer fractions, numbers are codes or counts, whose errors are typing errors.
)
MIN_COUNTER_DENSITY = 0.25
MIN_COUNTER_ROWS = 20  # unless its name says that it is an identifier
INFERENCE_VALUE_COUNT = 5000
_SKIPPED_REASONS = (
    IgnoreReason.USER,
    IgnoreReason.EMPTY,
    IgnoreReason.NOT_SELECTED,
    IgnoreReason.UNSUPPORTED_TYPE,
)


class Role(Enum):
    TEXT = auto()  # compared by spelling
    QUANTITY = auto()  # compared by relative difference
    STRUCTURED = auto()  # compared by the cosine or other metric of its kind


class ListColumn(NamedTuple):
    """Row i has `values[indices[i]]`: normalized text, a float, or a structured kind's normalized value."""

    column: Column
    role: Role
    values: pl.Series
    indices: np.ndarray
    numbers: pl.Series | None = None  # `values` as floats, if the cells are numbers

    @property
    def name(self) -> str:
        return self.column.name

    def to_quantity(self) -> ListColumn:
        return self if self.numbers is None else self._replace(role=Role.QUANTITY, values=self.numbers)

    def to_text(self) -> ListColumn:
        if self.role is not Role.QUANTITY:
            return self
        return self._replace(role=Role.TEXT, values=normalize_text(format_labels(self.values)))


def read_list_columns(table: Table, overrides: ColumnOverrides, thread_count: int) -> list[ListColumn]:
    """Return the columns that can be evidence. Columns that number the rows are left out."""
    schema, cells = Schema.describe_table(_sample_rows(table), overrides), list(table)
    used = [
        index for index, column in enumerate(schema.columns) if column.ignore_reason not in _SKIPPED_REASONS
    ]
    columns = map_items(lambda index: _read_column(schema.columns[index], cells[index]), used, thread_count)
    return [column for column in columns if column]


def normalize_text(texts: pl.Series) -> pl.Series:
    """Remove case, accents and punctuation. A mark inside a code, as in DLE-59, does not split it."""
    folded = texts.alias("").str.normalize("NFKD").str.to_lowercase()
    joined = folded.str.replace_all(r"[-.'’/\u0300-\u036f]", "")
    return joined.str.replace_all(r"[\W_]{2,}|[^\w ]|_", " ").str.strip_chars().replace("", None)


def _sample_rows(table: Table) -> Table:
    """Return rows with enough values of each column to infer its kind, which is slow for a million names."""
    if len(table) <= 2 * INFERENCE_VALUE_COUNT:
        return table
    rows = [np.flatnonzero(cells.values.is_not_null().to_numpy())[:INFERENCE_VALUE_COUNT] for cells in table]
    return table.select_rows(np.unique(np.concatenate([[0], *rows])))


def _read_column(column: Column, cells: TableColumn) -> ListColumn | None:
    kind, raw_values, indices = column.traits, cells.values.alias(""), np.arange(len(cells))
    if raw_values.dtype == pl.String:  # Each distinct cell is converted once.
        distinct = raw_values.drop_nulls().unique()
        indices = (
            raw_values.cast(pl.Enum(distinct))
            .to_physical()
            .cast(pl.Int32)
            .fill_null(len(distinct))
            .to_numpy()
        )
        raw_values = distinct.extend_constant(None, 1)
        cells = TableColumn(raw_values.alias(column.name), None, cells.notation)
    if kind.is_token_set:
        members = column.normalize_cells(cells).alias("").list.unique().list.sort()
        return ListColumn(column, Role.TEXT, normalize_text(members.list.join(" ")), indices)
    if kind.is_structured and not (kind.has_characters or kind.is_geographic):
        return ListColumn(column, Role.STRUCTURED, column.normalize_cells(cells), indices)
    values = column.parse_cells(cells).values.alias("")
    if values.dtype.is_nested():
        values = values.cast(pl.List(pl.String)).list.join(" ")
    is_row_number = column.ignore_reason is IgnoreReason.ROW_NUMBER and values.dtype.is_numeric()
    if is_row_number or _is_counter(column, values, indices):
        log_info(f"Left out {column.name!r}: it numbers the rows.")
        return None
    numbers = values.cast(pl.Float64) if values.dtype.is_numeric() and not kind.is_unordered else None
    if numbers is not None and _is_quantity(column, values):
        return ListColumn(column, Role.QUANTITY, numbers, indices, numbers)
    texts = format_labels(values)
    if column.dtype != "text" and raw_values.dtype == pl.String:  # A mistyped date still says much.
        texts = raw_values.zip_with(
            texts.is_null() & raw_values.str.contains("[0-9]").fill_null(False), texts
        )
    return ListColumn(column, Role.TEXT, normalize_text(texts), indices, numbers)


def _is_quantity(column: Column, values: pl.Series) -> bool:
    if column.is_user_specified or suggests_amount(column.name):
        return True
    return (values % 1 != 0).sum() > MIN_FRACTIONAL_SHARE * values.count()


def _is_counter(column: Column, values: pl.Series, indices: np.ndarray) -> bool:
    """Two lists that each number their rows agree by accident. Tax ids are too sparse for that."""
    if column.is_user_specified or not values.dtype.is_integer() or not values.count():
        return False
    if len(indices) < MIN_COUNTER_ROWS and not suggests_identifier(column.name):
        return False
    values = values.gather(indices).drop_nulls()
    numbers = values.cast(pl.Float64).to_numpy()
    return values.n_unique() == len(values) >= MIN_COUNTER_DENSITY * (numbers.max() - numbers.min() + 1)
