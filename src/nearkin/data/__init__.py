"""Ingestion: the two types that represent all input inside nearkin.

Each public call runs `ingest_input` once. Named columns become a `Table`; anything else (a matrix, a
sparse matrix, a list of strings) becomes `Items`, without a copy. All code below takes one of the two.

A `Table` keeps its cells as they were written. Parsing (`parsing/`) is a view of them, which each
`TableColumn` caches and passes on through row and column selection, so a fit parses a column once.

A column's `Notation` (decimal separator, date order, unit) travels with the data and is never global: in
a `TableColumn`, or in the `AnnotatedFrame` that `nearkin.read` returns.
"""

from nearkin.data.column_names import find_column, match_columns
from nearkin.data.dataset import Dataset, Items, ItemValues, Table
from nearkin.data.ingest import ColumnLike, InputLike, TableLike, ingest_column, ingest_input, ingest_table
from nearkin.data.parsing.notation import Notation
from nearkin.data.table_column import TableColumn

__all__ = [
    "ColumnLike",
    "Dataset",
    "InputLike",
    "ItemValues",
    "Items",
    "Notation",
    "Table",
    "TableColumn",
    "TableLike",
    "find_column",
    "ingest_column",
    "ingest_input",
    "ingest_table",
    "match_columns",
]
