"""Select the columns of a table that a metric for strings, series, graphs or locations is meant for."""

from nearkin.columns import Column, ColumnOverrides, IgnoreReason, Schema, get_kind, list_kinds_for_metric
from nearkin.data import Table
from nearkin.data.name_hints import suggests_identifier
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.distances import Metric
from nearkin.errors import InputError
from nearkin.formatting import format_list
from nearkin.log import log_info


def select_columns_for_metric(metric: Metric, table: Table, overrides: ColumnOverrides) -> ColumnOverrides:
    """Complete the user's `columns=`, so that `metric` gets exactly the columns that it can measure."""
    if not (kind_names := list_kinds_for_metric(metric.name)):
        return overrides
    schema, preferred_kind = Schema.describe_table(table, overrides), get_kind(kind_names[0])
    selected = {
        column.name: preferred_kind.name if preferred_kind.is_time_series else column.kind
        for column in schema.columns
        if column.kind in kind_names
    }
    if not selected:
        if preferred_kind.is_geographic:  # Any two numeric columns will do, whatever their names.
            return overrides
        columns = [column for column in schema.columns if not column.is_user_specified]
        if preferred_kind.is_time_series:  # A row's numbers are the steps of one series.
            columns = [c for c in columns if c.dtype in NUMERIC_DTYPES and not _is_identifier(c)]
        else:
            columns = _find_string_columns(columns) if preferred_kind.has_characters else []
        selected = {column.name: preferred_kind.name for column in columns}
    if not selected:
        raise InputError(
            f"The table has no column that {metric.name} can measure. Choose another metric, or set a "
            f"column's kind with --kind COLUMN={preferred_kind.name} (in Python, columns=)."
        )
    others = [column for column in schema.columns if column.name not in selected]
    if names := [column.name for column in others if not column.is_dropped_by_user]:
        log_info(
            f"Left out {format_list(names, max_count=10)}: {metric.name} measures only "
            f"{format_list(selected)}."
        )
    return {column.name: "ignore" for column in others} | selected


def _find_string_columns(columns: list[Column]) -> list[Column]:
    """Prefer text that is nearly unique, such as names, to categories, and either to a named identifier."""
    texts = [column for column in columns if column.dtype == "text"]
    texts = [column for column in texts if not suggests_identifier(column.name)] or texts
    return [column for column in texts if _is_identifier(column)] or texts


def _is_identifier(column: Column) -> bool:
    return column.is_ignored and column.ignore_reason not in (IgnoreReason.CONSTANT, IgnoreReason.EMPTY)
