"""Encode the cells of a few rows by table lookup, since each Polars call costs more than a row's search.

Nothing is parsed here. A column's table holds what `Column.encode_cells` returns for its levels, for short
numerals and for a missing cell, and a plain number is its own encoding. A column with any other cell goes to
`Column.encode_cells`, as all columns of a long table do. So a row gets the same values either way.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from math import isnan
from types import NoneType
from typing import NamedTuple

import numpy as np
import polars as pl

from nearkin.columns.column import Column
from nearkin.columns.kinds.interval import IntervalKind
from nearkin.data import Table, TableColumn
from nearkin.data.conversion import convert_scalar
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.errors import InputError

MAX_NUMERAL = 999
_MAX_NUMBER = 2.0**63  # A larger integer is an identifier, and infinity is invalid.


class LookupResult(NamedTuple):
    """The scalar columns of a few rows, before the columns that need parsing are encoded."""

    values: list[list[float] | None]  # for each column; None if it is in `unresolved`
    unresolved: list[tuple[Column, TableColumn]]
    empty_columns: list[Column]  # the resolved ones whose values are all missing

    def build_matrix(self, *, warn: bool = True) -> np.ndarray:
        """Return `Column.encode_cells` of every column, as a matrix of rows x columns."""
        parsed = (column.encode_cells(cells, warn=warn) for column, cells in self.unresolved)
        return np.array([values or next(parsed) for values in self.values], np.float64).T


class ColumnLookup:
    """The encodings of the cells of one column that need no parsing."""

    def __init__(self, column: Column) -> None:
        notation = column.notation
        self.column = column
        self._passes_numbers = (
            type(column.traits).encode_values is IntervalKind.encode_values
            and column.dtype in NUMERIC_DTYPES
            and not (column.options or notation.missing or notation.sentinels or notation.unit == "%")
        )
        # By type, since 1, 1.0 and True are equal keys, but may be different labels.
        self._encodings: dict[type, dict[object, float]] = {}
        for levels in _list_typed_levels(column):
            self._add_encodings(levels)

    def encode_cells(self, cells: Sequence[object]) -> list[float] | None:
        """Return the encodings of `cells`, or None if any of them needs parsing."""
        if (values := self._look_up_cells(cells)) is not None:
            return values
        cells = [convert_scalar(cell) for cell in cells]
        for cell_type in set(map(type, cells)) - self._encodings.keys():
            if cell_type is NoneType:
                self._encodings[NoneType] = {None: float(self.column.encode_cells([None])[0])}
            elif cell_type is str:  # Numbers may arrive as text.
                numerals = map(str, range(MAX_NUMERAL + 1)) if self._passes_numbers else self.column.levels
                self._add_encodings(pl.Series(list(numerals), dtype=pl.String))
                self._encodings.setdefault(str, {})
        return self._look_up_cells(cells)

    def _add_encodings(self, cells: pl.Series) -> None:
        """Store those of `cells`, which have one type, unless some are invalid."""
        column, table_column = self.column, TableColumn(cells)
        with suppress(InputError):  # A query that holds these cells raises it again.
            if len(cells) and not len(table_column.parse_values(column.notation, column.dtype).invalid_rows):
                pairs = zip(cells.to_list(), column.encode_cells(table_column).tolist(), strict=True)
                self._encodings[type(cells[0])] = {cell: value for cell, value in pairs if value >= 0}

    def _look_up_cells(self, cells: Sequence[object]) -> list[float] | None:
        values: list[float] = []
        for cell in cells:
            if (
                self._passes_numbers
                and (type(cell) is float or type(cell) is int)
                and abs(cell) < _MAX_NUMBER
            ):
                values.append(cell)
                continue
            encodings = self._encodings.get(type(cell))
            if encodings is None or (value := encodings.get(cell)) is None:
                return None
            values.append(value)
        return values


def look_up_cells(
    lookups: Sequence[ColumnLookup], table: Table, locations: Mapping[str, str]
) -> LookupResult:
    """Encode the columns of a non-empty `table` that need no parsing. `locations` maps names to its."""
    result = LookupResult([], [], [])
    for lookup in lookups:
        column = lookup.column
        cells = table.list_values(locations[column.name])
        values = None if cells is None else lookup.encode_cells(cells)
        result.values.append(values)
        if values is None:
            result.unresolved.append(
                (column, table.convert_column(locations[column.name]).with_name(column.name))
            )
        elif isnan(values[0]) and all(map(isnan, values)):
            result.empty_columns.append(column)
    return result


def _list_typed_levels(column: Column) -> list[pl.Series]:
    """Return the levels in their fitted dtype, and whole numbers in the others that pandas gives them."""
    if not column.levels:
        return []
    levels = column.cast_levels().drop_nulls()
    if levels.dtype.is_integer():
        return [levels, levels.cast(pl.Float64)]
    if levels.dtype not in (pl.Float64, pl.String):
        return [levels]
    integers = levels.cast(pl.Int64, strict=False)
    return [levels, integers.filter(integers.cast(levels.dtype) == levels)]
