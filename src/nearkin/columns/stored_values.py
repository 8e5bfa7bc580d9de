"""Normalized values that a model stores beside the cells, so that it needs no image file or encoder again."""

from collections.abc import Iterable, Iterator

import polars as pl

from nearkin.columns.column import Column
from nearkin.data import Table

STORED_VALUES_SUFFIX = "\x1fpixels"  # Appended to the name of the column of cells. Model files contain it.


def iter_stored_values(columns: Iterable[Column], table: Table) -> Iterator[pl.Series]:
    """Yield the normalized values of each column that needs them. `table` has the fitted column names."""
    for column in columns:
        if column.traits.is_structured and column.structured_kind.stores_values(column):
            values = column.normalize_cells(table.get_column(column.name))
            yield values.alias(column.name + STORED_VALUES_SUFFIX)
