"""One column of a table, with its parse cache."""

import polars as pl

from nearkin.data.parsing.cells import DtypeName, ParsedColumn, get_dtype_name, parse_cells
from nearkin.data.parsing.notation import UNKNOWN_NOTATION, Notation


class TableColumn:
    """A column's cells, and each parse of them that has been requested.

    Attributes
    ----------
    name : str
    cells : polars.Series
        The cells as they were written or given.
    values : polars.Series
        The cells as the file reader typed them. For in-memory input, `cells` itself.
    notation : Notation
        What is known of how the column was written.
    """

    __slots__ = ("_parse_cache", "cells", "name", "notation", "values")

    def __init__(
        self, cells: pl.Series, values: pl.Series | None = None, notation: Notation = UNKNOWN_NOTATION
    ) -> None:
        self.name = cells.name
        self.cells = cells
        self.values = cells if values is None else values
        self.notation = notation
        self._parse_cache: dict[tuple[Notation, DtypeName | None], ParsedColumn] = {}

    @classmethod
    def from_parsed(cls, cells: pl.Series, parsed: ParsedColumn) -> TableColumn:
        """Return the column that a file reader parsed. Text that it examined is not examined again."""
        column = cls(cells, parsed.values.alias(cells.name), parsed.notation)
        # Declared strings may hold numerals that a fit measures.
        if parsed.values.dtype == pl.String and not parsed.notation.is_declared_text:
            column._parse_cache[parsed.notation, "text" if parsed.is_unexamined else None] = ParsedColumn(
                parsed.values.alias(""), parsed.notation, ambiguity=parsed.ambiguity
            )
        return column

    def __len__(self) -> int:
        return len(self.cells)

    def parse_values(self, notation: Notation, dtype: DtypeName | None = None) -> ParsedColumn:
        """Return `parse_cells(self.values, notation, dtype)`, reusing an equivalent earlier parse."""
        if parsed := self._parse_cache.get((notation, dtype)):
            return parsed
        for parsed in tuple(self._parse_cache.values()):  # A snapshot: another thread may add an entry.
            if parsed.is_parsed_as(notation, dtype):
                return parsed
        parsed = self._parse_cache[notation, dtype] = parse_cells(self.values, notation, dtype)
        return parsed

    def with_name(self, name: str) -> TableColumn:
        """Return this column under `name`, sharing the parse cache."""
        if name == self.name:
            return self
        values = None if self.values is self.cells else self.values.alias(name)
        return self._share_cache(TableColumn(self.cells.alias(name), values, self.notation))

    def with_typed_cells(self) -> TableColumn:
        """Return this column with `values` as its cells, sharing the parse cache."""
        return self._share_cache(TableColumn(self.values, None, self.notation))

    def inherit_parses(self, parent: TableColumn, row_indices: pl.Series) -> None:
        """Take over the parses of `parent`, whose rows `row_indices` this column holds."""
        if get_dtype_name(self.values.dtype) == "text":  # Checking typed values again is cheaper than a copy.
            cache = parent._parse_cache.copy()
            self._parse_cache = {
                request: parsed.select_rows(row_indices) for request, parsed in cache.items()
            }

    def _share_cache(self, column: TableColumn) -> TableColumn:
        column._parse_cache = self._parse_cache
        return column
