"""Write imputed values into a copy of the caller's table, preserving its type, dtypes and all other cells."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl
lazy import pandas as pd

from nearkin.arrays.rows import is_matrix
from nearkin.columns import Column
from nearkin.columns.categories import format_labels
from nearkin.data import Table, ingest_table
from nearkin.data.conversion import is_pandas_object
from nearkin.data.parsing.cells import NUMERIC_DTYPES
from nearkin.errors import InputError
from nearkin.formatting import format_list

SIGNIFICANT_DIGITS = 6  # of a number that is written as text

type FilledTable = pl.DataFrame | pd.DataFrame | np.ndarray


class ImputedColumn(NamedTuple):
    """Encoded values for some rows of a column."""

    column: Column
    rows: np.ndarray
    encoded_values: np.ndarray
    decimal_separator: str  # The table's, for a column whose notation has none.

    def decode_like(self, cells: pl.Series) -> pl.Series:
        """Return the values in the dtype of `cells`. Values for a column of integers are rounded."""
        is_integer = cells.dtype.is_integer() if cells.dtype.is_numeric() else self.column.dtype == "integer"
        encoded = np.rint(self.encoded_values) if is_integer else self.encoded_values
        values = self.column.decode_values(encoded).alias("")
        if cells.dtype == pl.Null or (cells.dtype.is_numeric() and values.dtype == pl.String):
            return values
        if cells.dtype in (pl.String, pl.Categorical, pl.Enum):
            values = self._format_values(values, cells)
        return values if cells.dtype == pl.Enum else values.cast(cells.dtype)

    def _format_values(self, values: pl.Series, cells: pl.Series) -> pl.Series:
        """Format `values` as text that parses consistently with the other `cells`."""
        column, notation = self.column, self.column.notation
        if column.dtype == "text":
            return values
        if column.levels:  # Reuse each level's first spelling, such as "TRUE" or "1.0".
            spellings = cells.alias("").drop_nulls().unique(maintain_order=True).cast(pl.String)
            spellings_by_code = dict(
                zip(column.encode_cells(spellings)[::-1].tolist(), spellings[::-1], strict=True)
            )
            codes_and_labels = zip(column.encode_cells(values).tolist(), format_labels(values), strict=True)
            return pl.Series([spellings_by_code.get(code, label) for code, label in codes_and_labels])
        if column.dtype == "duration":
            return pl.Series(list(map(_format_duration, values.dt.total_seconds())))
        if column.dtype not in NUMERIC_DTYPES:
            return values.cast(pl.String).str.replace(r"\.0+$", "")
        factor, suffix = (100, "%") if notation.unit == "%" else (1, "")
        separator, numbers = (
            notation.decimal or self.decimal_separator,
            values.cast(pl.Float64).to_numpy() * factor,
        )
        return pl.Series([_format_float(number).replace(".", separator) + suffix for number in numbers])


def fill_table(table: Table, imputed_columns: Mapping[str, ImputedColumn]) -> FilledTable:
    """Return a copy of the object that `table` was ingested from. The keys are column names of `table`."""
    source = table.source
    positions = {name: position for position, name in enumerate(table.column_names)}
    imputed_by_position = {positions[name]: imputed for name, imputed in imputed_columns.items()}
    if is_matrix(source) and not np.ma.isMaskedArray(source):
        return _fill_matrix(source, imputed_by_position)
    columns = table.cells.get_columns()
    if is_pandas_object(source):
        frame = source.copy()
        for position, imputed in imputed_by_position.items():
            values = imputed.decode_like(columns[position])
            frame.isetitem(position, _fill_pandas_column(source.iloc[:, position], imputed, values))
        return frame
    if table.has_names or source is None:
        for position, imputed in imputed_by_position.items():
            cells = columns[position]
            columns[position] = _fill_polars_column(cells, imputed.rows, imputed.decode_like(cells))
        return pl.DataFrame(columns)
    is_numeric = all(cells.dtype.is_numeric() or not cells.count() for cells in columns)
    if is_numeric and not (isinstance(source, np.ndarray) and source.dtype.hasobject):
        return _fill_matrix(table.cells.cast(pl.Float64).to_numpy(), imputed_by_position)
    objects = np.array(source, object)
    for position, imputed in imputed_by_position.items():
        objects[imputed.rows, position] = imputed.decode_like(columns[position]).to_list()
    return objects


def append_indicators(table: FilledTable, indicators: Mapping[str, np.ndarray]) -> FilledTable:
    """Return `table`, followed by the masks `indicators` as columns."""
    if isinstance(table, np.ndarray):
        return np.column_stack([table, *indicators.values()])
    if conflicts := [name for name in indicators if name in table.columns]:
        raise InputError(f"add_indicator would overwrite {format_list(conflicts)}. Rename or drop them.")
    return table.with_columns(**indicators) if isinstance(table, pl.DataFrame) else table.assign(**indicators)


def fill_with_zeros(table: FilledTable, positions: list[int]) -> FilledTable:
    """Put 0 in the missing cells of the columns at `positions`. This may modify `table`."""
    for position in positions:
        cells = ingest_table(take_columns(table, [position]), is_query=True).cells.to_series()
        values = cells if cells.count() else cells.clear(len(cells)).cast(pl.Float64)
        values = (values.fill_nan(None) if values.dtype.is_float() else values).fill_null(0)
        if isinstance(table, pl.DataFrame):
            table.replace_column(position, values)
        elif isinstance(table, np.ndarray):
            table[:, position] = values.to_numpy()
        else:
            table.isetitem(position, values.to_numpy())
    return table


def take_columns(table: FilledTable, positions: list[int]) -> FilledTable:
    return table[:, positions] if isinstance(table, np.ndarray | pl.DataFrame) else table.iloc[:, positions]


def _format_duration(seconds: int) -> str:
    return f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def _format_float(number: float) -> str:
    """Round to `SIGNIFICANT_DIGITS`, but keep at least two decimal places."""
    exponent = int(np.floor(np.log10(abs(number)))) if number else 0
    return np.format_float_positional(number, max(2, SIGNIFICANT_DIGITS - 1 - exponent), trim="-")


def _fill_matrix(matrix: np.ndarray, imputed_by_position: Mapping[int, ImputedColumn]) -> np.ndarray:
    result = np.array(matrix)
    for position, imputed in imputed_by_position.items():
        result[imputed.rows, position] = imputed.decode_like(pl.Series(dtype=pl.Float64)).to_numpy()
    return result


def _fill_polars_column(cells: pl.Series, rows: np.ndarray, values: pl.Series) -> pl.Series:
    name, cells = cells.name, cells.alias("")  # Polars would treat a name such as "^a$" as a pattern.
    if isinstance(cells.dtype, pl.Enum) and values.is_in(cells.dtype.categories.to_list()).all():
        values = values.cast(cells.dtype)
    if cells.dtype != values.dtype:  # The dtype of an empty column is arbitrary.
        cells = (cells.fill_nan(None) if cells.dtype.is_float() else cells).cast(values.dtype)
    indices = np.arange(len(cells))
    indices[rows] = len(cells) + np.arange(len(rows))
    return pl.concat([cells, values]).gather(indices).alias(name)


def _fill_pandas_column(cells: pd.Series, imputed: ImputedColumn, values: pl.Series) -> pd.Series:
    dtype = cells.dtype
    if isinstance(dtype, pd.SparseDtype):
        return _fill_pandas_column(cells.sparse.to_dense(), imputed, values).astype(dtype)
    if isinstance(dtype, pd.IntervalDtype):
        return _fill_pandas_column(cells.astype("category"), imputed, values).astype(dtype)
    if isinstance(dtype, pd.PeriodDtype):
        return _fill_pandas_column(cells.dt.start_time, imputed, values).dt.to_period(cells.array.freq)
    cells = cells.copy()
    new_values = values.to_numpy() if values.dtype.is_numeric() else values.to_list()
    if isinstance(
        dtype, pd.CategoricalDtype
    ):  # Ingestion converts its categories to text, whatever their type.
        category_codes = imputed.column.encode_cells(dtype.categories).tolist()
        categories_by_code = dict(zip(category_codes, dtype.categories, strict=True))
        codes = imputed.column.encode_cells(values).tolist()  # `encoded_values` may lie between two ranks.
        new_values = [
            categories_by_code.get(code, value) for code, value in zip(codes, new_values, strict=True)
        ]
        cells = cells.cat.add_categories(
            [value for value in dict.fromkeys(new_values) if value not in dtype.categories]
        )
    elif isinstance(dtype, pd.DatetimeTZDtype):  # Ingestion converts zoned times to UTC.
        new_values = pd.to_datetime(new_values, utc=True).tz_convert(dtype.tz).as_unit(dtype.unit)
    elif dtype.kind in "mM":
        new_values = values.to_numpy().astype(dtype)
    elif dtype.kind == "f" and not values.dtype.is_numeric():
        cells = cells.astype(object)
    elif dtype == np.float16:
        new_values = values.to_numpy().astype(np.float16)
    cells.iloc[imputed.rows] = new_values
    return cells
