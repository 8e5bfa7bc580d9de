"""Find the columns that a fit left out as constant or empty, and in which `add` brings other values."""

from dataclasses import replace

import polars as pl

from nearkin.columns import Column, IgnoreReason, Schema
from nearkin.data import Dataset, Table, TableColumn
from nearkin.formatting import format_list
from nearkin.learn.model import Model
from nearkin.learn.plan import WIDE_COLUMN_COUNT
from nearkin.log import log_info, log_warning


def activate_varying_columns(model: Model, data: Dataset) -> Schema | None:
    """Return the model's schema, or a new one that also uses the columns that `data` makes vary."""
    schema = model.schema
    reasons = (IgnoreReason.CONSTANT, IgnoreReason.EMPTY)
    if not schema or not (unused := [column for column in schema.columns if column.ignore_reason in reasons]):
        return schema
    is_wide = len(schema.columns) > WIDE_COLUMN_COUNT  # as a table of pixels, which seldom lacks a blank one
    if is_wide and not schema.has_names:
        return schema
    table = data.to_table()
    locations = schema.locate_columns(table)
    inferred_columns = (
        _infer_column(column, table.get_column(locations[column.name]), len(model.training_set))
        for column in unused
        if column.name in locations
    )
    if not (varying := {column.name: column for column in inferred_columns if column}):
        return schema
    lacks_digest = any(  # as in files of format 1 and 2
        schema[name].ignore_reason is IgnoreReason.CONSTANT and not schema[name].options for name in varying
    )
    if is_wide or lacks_digest or model.settings.prepare or model.settings.reduce is not None:
        log_warning(
            f"The added rows have other values in {format_list(varying)}, which the model left out as "
            "constant or empty. To use those values, call `fit` on all rows."
        )
        return schema
    log_info(f"The model now uses {format_list(varying)}, in which the added rows have other values.")
    return schema.replace_columns(varying.values())


def _infer_column(unused: Column, cells: TableColumn, stored_row_count: int) -> Column | None:
    """Fit a column to missing values followed by `cells`. Return None if it is still of no use."""
    values = cells.values.alias("")
    if not values.count() or values.dtype == pl.Object:
        return None

    if unused.ignore_reason is IgnoreReason.CONSTANT and not unused.options and values.n_unique() == 1:
        return None  # Without a digest, it is probably the same value.

    def infer_after_nulls(null_count: int) -> Column:
        padded = pl.concat([values.clear(null_count), values]).alias(unused.name)
        table = Table.from_columns([TableColumn(padded, None, cells.notation)], len(padded))
        column = Schema.describe_table(table).columns[0]
        return replace(column, options=column.options | unused.options)

    column = infer_after_nulls(1)  # Most calls end here, at a cost that the stored rows do not add to.
    if column.is_ignored or not column.parse_cells(cells).values.count():
        return None
    column = infer_after_nulls(stored_row_count)
    return None if column.is_ignored else column
