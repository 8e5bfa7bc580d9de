"""Accept the forms of query that only a search can take: those that give some of the columns."""

from collections.abc import Mapping
from difflib import get_close_matches
from numbers import Number

import numpy as np
import polars as pl

from nearkin.columns import Column, Schema
from nearkin.data import Dataset, InputLike, Table, TableColumn, ingest_input, match_columns
from nearkin.data.conversion import is_record_list
from nearkin.errors import InputError
from nearkin.formatting import format_list

MIN_TYPO_SIMILARITY = 0.75  # `difflib`'s ratio for one wrong letter in four


def ingest_queries(queries: InputLike, schema: Schema | None, id_column: str | None) -> Dataset:
    """Ingest queries as they are given. An array of numbers stands for a table's only column of vectors."""
    has_names = schema is not None and schema.has_names
    if isinstance(queries, np.ndarray) and queries.dtype.kind in "iuf":
        if schema is None or len(schema.scalar_columns) != 1:  # Otherwise a vector may be a column.
            queries = np.atleast_2d(queries)
        if has_names and (column := find_vector_column(schema)):
            queries = pl.Series(column.name, np.atleast_2d(queries)).to_frame()
    elif schema and has_names and isinstance(queries, list) and not queries:
        queries = pl.DataFrame(schema=schema.names)
    return ingest_input(wrap_record(queries, schema), id_column=id_column, is_query=True)


def find_vector_column(schema: Schema | None) -> Column | None:
    """Return the column of vectors, if there is exactly one."""
    columns = [column for column in (schema.structured_columns if schema else ()) if column.traits.is_vector]
    return columns[0] if len(columns) == 1 else None


def wrap_record(rows: InputLike, schema: Schema | None) -> InputLike:
    """Make one row of a mapping such as {"tags": ["red", "oak"]}, which would be a column of two rows."""
    if not (schema and schema.structured_columns and isinstance(rows, dict)):
        return rows
    is_row = any(name in rows and _is_list_cell(rows[name], schema[name]) for name in schema.names)
    return [rows] if is_row else rows


def fill_omitted_columns(queries: Dataset, schema: Schema | None) -> Dataset:
    """Return `queries` with missing values in the used columns that they lack."""
    if not (schema and schema.has_names and isinstance(queries, Table) and queries.has_names):
        return queries
    names = queries.column_names
    matches = match_columns(names, schema.names)
    if not (omitted := [column.name for column in schema.used_columns if column.name not in matches]):
        return queries
    check_column_names([name for name in names if name not in matches.values()], omitted, bool(matches))
    if is_record_list(queries.source):  # Records stay unconverted, which is faster for a few.
        return ingest_input([dict.fromkeys(omitted) | dict(row) for row in queries.source], is_query=True)
    empty_columns = (TableColumn(make_null_column(name, len(queries))) for name in omitted)
    return Table.from_columns([*queries, *empty_columns], len(queries))


def make_null_column(name: str, row_count: int) -> pl.Series:
    return pl.Series(name).clear(row_count)


def _is_list_cell(value: object, column: Column) -> bool:
    """Whether `value` is one cell of `column`, and not a list of its cells."""
    kind = column.traits
    if not kind.is_structured or column.is_coordinate or isinstance(value, str | Mapping | pl.Series):
        return False
    if isinstance(value, set | frozenset):
        return True
    if not isinstance(value, list | tuple | np.ndarray) or not len(value):
        return False
    if isinstance(value[0], str):
        return column.dtype == "other"  # A column of text cells may hold lists such as "a|b".
    return isinstance(value[0], Number) and not kind.has_characters


def check_column_names(
    unknown_names: list[str], omitted_names: list[str], has_known_name: bool, role: str = "queries"
) -> None:
    """Reject rows that misspell a column, or that have none of the fitted ones."""
    for name in unknown_names:
        if similar_names := get_close_matches(name, omitted_names, 1, MIN_TYPO_SIMILARITY):
            raise InputError(
                f"The {role} have the column {name!r}, and lack {similar_names[0]!r}. Rename it or drop it."
            )
    if not has_known_name:
        raise InputError(
            f"The {role} have none of the columns {format_list(omitted_names, max_count=10)}; they have "
            f"{format_list(unknown_names, max_count=10) or 'no column'}. Give at least one."
        )
