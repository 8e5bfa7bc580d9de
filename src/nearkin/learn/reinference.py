"""Infer the columns of a model or a table index again, as a new fit on its stored cells would."""

from collections.abc import Set
from dataclasses import replace

import polars as pl

from nearkin.columns import Column, Schema
from nearkin.columns.constants import CONSTANT_DIGEST_OPTION
from nearkin.columns.stored_values import STORED_VALUES_SUFFIX
from nearkin.data import Table, TableColumn, find_column
from nearkin.learn.encoders.factory import infer_schema
from nearkin.learn.settings import Settings
from nearkin.log import log_warnings, mute_messages


def reinfer_schema(previous: Schema, table: Table, fixed_names: Set[str], settings: Settings) -> Schema:
    """Infer the columns of `previous` from `table`, and then any others that it has. Nothing is logged.

    The columns `fixed_names` keep their fit, and need not be in `table`.
    """
    fixed_columns = [previous[name] for name in fixed_names]
    stand_in = pl.int_range(len(table), eager=True)  # It only tells the others whether they are alone.
    columns = (
        TableColumn(stand_in.alias(name)) if name in fixed_names else table.get_column(name)
        for name in dict.fromkeys([*previous.names, *table.column_names])
    )
    kinds = {column.name: "ignore" if column.is_ignored else "interval" for column in fixed_columns}
    settings = replace(settings, columns=settings.column_overrides | kinds, embedding_columns=None)
    with mute_messages():
        inferred = infer_schema(Table.from_columns(columns, len(table)), settings)
    return replace(inferred.replace_columns(fixed_columns), has_names=previous.has_names)


def reinfer_columns(schema: Schema, cells: pl.DataFrame, settings: Settings) -> tuple[Schema, pl.DataFrame]:
    """Return the schema of `cells`, and those of their columns that a model then stores.

    The cells keep their notation, which may come from a file's options. A column keeps its fit if it is
    ignored, or if its values are stored beside its cells.
    """
    fixed_names = {
        column.name
        for column in schema.columns
        if column.is_ignored or column.name + STORED_VALUES_SUFFIX in cells.columns
    }
    columns = (
        TableColumn(cells[name], None, schema[name].notation)
        for name in schema.names
        if name not in fixed_names
    )
    inferred = reinfer_schema(schema, Table.from_columns(columns, len(cells)), fixed_names, settings)
    result = inferred.replace_columns(
        map(_keep_constant_digest, inferred.columns, schema.columns, strict=True)
    )
    log_warnings(note for note in result.ignored_column_notes if note not in schema.notes)
    kept_names = {find_column(schema.names, name) for name in settings.kept_column_names}
    unused_names = [column.name for column in schema.used_columns if result[column.name].is_ignored]
    cells = pl.DataFrame(
        [column for column in cells if column.name in kept_names or column.name not in unused_names]
    )
    return result, cells


def _keep_constant_digest(column: Column, fitted: Column) -> Column:
    """Rows from before `add` made a constant column vary lack its value, which queries must then lack too."""
    if column.is_ignored or CONSTANT_DIGEST_OPTION not in fitted.options:
        return column
    digest = fitted.options[CONSTANT_DIGEST_OPTION]
    return replace(column, options=column.options | {CONSTANT_DIGEST_OPTION: digest})
