"""Convert added rows to the form of the stored ones, and find what the fitted encoder lacks for them."""

from copy import deepcopy
from dataclasses import replace
from types import NoneType

import numpy as np
import polars as pl

from nearkin.columns import Column, IgnoreReason, Schema
from nearkin.columns.categories import UNSEEN_CODE
from nearkin.columns.constants import CONSTANT_DIGEST_OPTION, compute_value_digests
from nearkin.columns.stored_values import STORED_VALUES_SUFFIX, iter_stored_values
from nearkin.data import Dataset, InputLike, Items, Table, TableColumn, ingest_input, match_columns
from nearkin.data.parsing.cells import get_dtype_name
from nearkin.data.parsing.lists import get_leaf_dtype
from nearkin.errors import InputError
from nearkin.learn.encoders.base import Encoder
from nearkin.learn.encoders.fixed_metric import FixedMetricEncoder
from nearkin.learn.encoders.weighted import WeightedEncoder
from nearkin.learn.filtering.stored import COMPARABLE_DTYPES
from nearkin.learn.table_index.fitting import CellLayout
from nearkin.learn.table_index.queries import check_column_names, make_null_column, wrap_record
from nearkin.learn.training.stored_rows import convert_objects_to_text


def ingest_new_rows(rows: InputLike, schema: Schema | None, id_column: str | None) -> Dataset:
    """Ingest `rows`, which may be none. Copy memory that the caller can modify, unless it maps a file."""
    data = ingest_input(rows := wrap_record(rows, schema), is_query=True)
    if not len(data):
        return data
    if schema is None and isinstance(data, Items):
        data = ingest_input(rows)
    if id_column is not None:
        table = data.to_table() if schema is None or data.has_names else align_new_rows(data, schema)
        data = data.with_ids(ingest_input(table, id_column=id_column).ids, id_column)
    if isinstance(data.source, NoneType | pl.DataFrame | pl.LazyFrame | np.memmap | list | tuple):
        return data
    if isinstance(data, Table):
        return data.select_rows(slice(None))
    return Items(deepcopy(data.values)).with_ids(data.ids, data.id_column)


def align_new_rows(data: Dataset, schema: Schema) -> Table:
    """Return the fitted columns under their fitted names, null where absent, and then any new columns."""
    if not (schema.has_names and data.has_names):
        if len(schema.columns) == 1:
            return schema.align_table(data)
        table = data.to_table()
        table = table.select_columns(schema.locate_columns(table))
    else:
        table = data.to_table()
    locations = match_columns(table.column_names, schema.names)
    located_names = set(locations.values())
    new_names = [name for name in table.column_names if name not in located_names]
    absent_names = [column.name for column in schema.used_columns if column.name not in locations]
    check_column_names(new_names, absent_names, bool(locations), "new rows")
    columns = [
        table.get_column(locations[name]).with_name(name)
        if name in locations
        else TableColumn(make_null_column(name, len(table)))
        for name in schema.names
    ]
    return Table.from_columns([*columns, *map(table.get_column, new_names)], len(table))


def convert_new_rows(
    table: Table, stored: pl.DataFrame, schema: Schema, layout: CellLayout, has_final_kinds: bool
) -> pl.DataFrame:
    """Return the aligned `table` with the columns of `stored`, and its dtypes where they can hold the cells.

    With `has_final_kinds`, an invalid number is a missing value, as in a query. Otherwise it stays text.
    """
    columns, dtypes = {}, stored.schema
    for cells in table:
        if (name := cells.name) in layout.dropped_names:
            columns[name] = make_null_column(name, len(table))
        elif name in dtypes:
            columns[name] = _convert_cells(cells, dtypes[name], schema[name], has_final_kinds)
        else:
            columns[name] = cells.values
    for values in iter_stored_values(schema.used_columns, table):
        has_values = values.dtype.is_nested()
        columns[values.name] = values if has_values else stored[values.name].clear(len(table))
    return pl.DataFrame({name: columns[name] for name in dict.fromkeys([*dtypes, *columns])})


def concatenate_frames(stored: pl.DataFrame, new: pl.DataFrame, schema: Schema) -> pl.DataFrame:
    """Append the result of `convert_new_rows`, which may have other dtypes or more columns than `stored`."""
    if stored.schema == new.schema:
        return stored.vstack(new).rechunk()
    columns = []
    for second in new:
        name = second.name
        first = stored[name] if name in stored else second.clear(stored.height)
        if first.dtype != second.dtype and name in schema.names:
            first, second = _unify_cells(first, second, schema[name])
        try:
            parts = [first.to_frame("cells"), second.to_frame("cells")]
            columns.append(pl.concat(parts, how="vertical_relaxed").to_series().alias(name))
        except pl.exceptions.PolarsError:
            raise InputError(
                f"Column {name.removesuffix(STORED_VALUES_SUFFIX)!r} holds {first.dtype}, but the new rows "
                f"hold {second.dtype}, so no row was added. Convert them."
            ) from None
    return pl.DataFrame(columns)


def has_varying_column(new: pl.DataFrame, schema: Schema, layout: CellLayout) -> bool:
    """Return whether `new` has other values in a column that the fit left out as constant or empty."""
    for column in schema.columns:
        if column.name in layout.dropped_names:
            continue
        if column.ignore_reason is IgnoreReason.EMPTY and column.parse_cells(new[column.name]).values.count():
            return True
        if column.ignore_reason is IgnoreReason.CONSTANT:
            values = column.parse_cells(new[column.name]).values
            if (compute_value_digests(values) != column.options[CONSTANT_DIGEST_OPTION]).any():
                return True
    return False


def extend_categories(encoder: Encoder, table: Table) -> Encoder | None:
    """Give the new categories of `table` their own codes. Return None if that takes a new fit."""
    schema = encoder.schema
    assert schema is not None
    if not any(
        UNSEEN_CODE in column.encode_cells(table.get_column(column.name), warn=False)
        for column in schema.scalar_columns
        if column.traits.is_nominal
    ):
        return encoder
    extended = schema.extend_levels(table)
    if isinstance(encoder, FixedMetricEncoder) and encoder.scalar_metric:
        return replace(encoder, schema=extended) if encoder.scalar_metric.accepts_category_codes else None
    if not isinstance(encoder, WeightedEncoder):
        return None
    code_maps = tuple(
        _extend_code_map(code_map, len(schema[name].levels), len(extended[name].levels))
        for name, code_map in zip(encoder.scaler.column_order, encoder.scaler.code_maps, strict=True)
    )
    return replace(encoder, scaler=replace(encoder.scaler, schema=extended, code_maps=code_maps))


def _extend_code_map(code_map: np.ndarray | None, level_count: int, new_count: int) -> np.ndarray | None:
    """Insert the new levels' codes before that of a missing value. No existing code changes."""
    if new_count == level_count:
        return code_map
    codes = np.arange(level_count + 1) if code_map is None else code_map
    return np.insert(codes, level_count, np.arange(level_count, new_count) + 1)


def _convert_cells(cells: TableColumn, dtype: pl.DataType, column: Column, is_final: bool) -> pl.Series:
    values = cells.values
    if values.dtype.is_float() and not dtype.is_float():
        # pandas gives integers beside a missing value as floats.
        values = values.alias("").fill_nan(None)
    if values.null_count() == len(values):
        return pl.Series(dtype=dtype).clear(len(values))
    if dtype in (values.dtype, pl.Null):
        return values
    if get_dtype_name(values.dtype) == "text" and get_dtype_name(dtype) in COMPARABLE_DTYPES:
        if is_final and column.traits.is_quantitative:
            values = column.parse_values(cells)
        elif not len((parsed := cells.parse_values(column.notation, get_dtype_name(dtype))).invalid_rows):
            values = parsed.require_unambiguous_dates(column.name).values
    elif values.dtype == pl.String and dtype.is_nested() and column.traits.is_structured:
        values = column.normalize_cells(cells)
    return _try_cast(values, dtype)


def _try_cast(values: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast `values` if that changes none of them, beyond rounding to the precision of stored floats."""
    leaf_dtypes = [get_leaf_dtype(each)[0] for each in (values.dtype, dtype)]
    are_numbers = all(each.is_numeric() for each in leaf_dtypes)
    are_texts = all(get_dtype_name(each) == "text" for each in leaf_dtypes)
    if not (are_numbers or are_texts or all(each.is_temporal() for each in leaf_dtypes)):
        return values
    try:
        converted = values.cast(dtype)
        is_lossless = are_texts or leaf_dtypes[1].is_float() or converted.cast(values.dtype).equals(values)
    except pl.exceptions.PolarsError:
        return values
    return converted if is_lossless else values


def _unify_cells(first: pl.Series, second: pl.Series, column: Column) -> tuple[pl.Series, pl.Series]:
    """Parse stored text, if the new cells are typed. As text, 0.55 would not match "55%"."""
    if first.dtype == pl.String and second.dtype.is_nested() and column.traits.is_structured:
        first = column.normalize_cells(first)
        return first, _try_cast(second, first.dtype)
    if first.dtype == pl.String and get_dtype_name(second.dtype) != "text" and column.traits.is_quantitative:
        return column.parse_cells(first).values, second
    return convert_objects_to_text(first), convert_objects_to_text(second)
