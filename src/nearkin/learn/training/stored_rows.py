"""The user's own cells, as a model stores them for explanations and for refitting."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
import polars as pl
from polars.datatypes import DataTypeClass
lazy from scipy.sparse import vstack

from nearkin.arrays.rows import is_matrix, is_sparse, take_rows
from nearkin.columns import Schema
from nearkin.columns.stored_values import iter_stored_values
from nearkin.data import Dataset, ItemValues, find_column, ingest_table
from nearkin.data.parsing.cells import NUMERIC_DTYPES, TEMPORAL_DTYPES, get_dtype_name, parse_cells
from nearkin.distances.precomputed import DistanceRows
lazy from nearkin.search.exact.precomputed import make_append_error

type PolarsDataType = pl.DataType | DataTypeClass
type StoredItems = StoredFrame | ItemValues


class StoredFrame:
    """A frame that a model file can hold. After loading, it is decompressed on first use."""

    _arrow_bytes: np.ndarray | None = None

    def __init__(self, frame: pl.DataFrame) -> None:
        self.frame = frame

    @cached_property
    def frame(self) -> pl.DataFrame:
        assert self._arrow_bytes is not None
        return pl.read_ipc(io.BytesIO(self._arrow_bytes.tobytes()))

    def __getitem__(self, rows: np.ndarray) -> pl.DataFrame:
        return self.frame[rows]

    def get_state(self) -> dict[str, np.ndarray]:
        if self._arrow_bytes is not None:
            return {"arrow": self._arrow_bytes}
        buffer = io.BytesIO()
        columns = map(convert_objects_to_text, self.frame)
        frame = pl.DataFrame(list(map(_convert_nested_categories_to_text, columns)))
        frame.write_ipc(buffer, compression="lz4", compat_level=pl.CompatLevel.oldest())
        return {"arrow": np.frombuffer(buffer.getbuffer(), np.uint8)}

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> Self:
        stored = cls.__new__(cls)
        stored._arrow_bytes = state["arrow"]
        return stored

    def __reduce__(self) -> tuple[Callable[..., StoredFrame], tuple[dict[str, np.ndarray]]]:
        return StoredFrame.from_state, (self.get_state(),)


def select_stored_items(data: Dataset, schema: Schema | None, kept_names: Sequence[str]) -> StoredItems:
    """Return what a model stores of `data`: the used columns, those of `kept_names`, and stored values."""
    if schema is None:
        return data.to_items().values
    table, aligned = data.to_table(), schema.align_table(data)
    kept_names = [find_column(schema.names, name) for name in kept_names]
    locations = schema.locate_columns(table) if kept_names else {}
    columns = [
        table.get_column(locations[column.name]).with_name(column.name)
        if column.is_ignored
        else aligned.get_column(column.name)
        for column in schema.columns
        if not column.is_ignored or (column.name in kept_names and column.name in locations)
    ]
    stored_values = iter_stored_values(schema.used_columns, aligned)
    return StoredFrame(pl.DataFrame([*(column.values for column in columns), *stored_values]))


def concatenate_items(first: StoredItems, second: StoredItems, schema: Schema | None) -> StoredItems:
    if isinstance(first, StoredFrame) or isinstance(second, StoredFrame):
        assert isinstance(first, StoredFrame) and isinstance(second, StoredFrame) and schema
        return StoredFrame(
            pl.concat(_unify_dtypes(first.frame, second.frame, schema), how="diagonal_relaxed")
        )
    if is_sparse(first):
        return vstack([first, second], format="csr")
    if is_matrix(first) and is_matrix(second) and first.shape[1] == second.shape[1]:
        return np.concatenate([first, second])
    if isinstance(first, DistanceRows) or isinstance(second, DistanceRows):
        raise make_append_error()
    return [*first, *second]


def filter_items(items: StoredItems, keep_mask: np.ndarray) -> StoredItems:
    """Return the rows of `items` that `keep_mask` marks."""
    if isinstance(items, StoredFrame):
        return StoredFrame(items.frame.filter(keep_mask))
    if isinstance(items, list):
        return list(compress(items, keep_mask.tolist()))
    return np.compress(keep_mask, items, axis=0) if isinstance(items, np.ndarray) else items[keep_mask]


def is_storable(items: StoredItems) -> bool:
    """Return whether a model file holds `items`. Sets, graphs and sparse rows are only in its index."""
    if isinstance(items, list):
        return all(type(item) is str for item in items)
    return isinstance(items, StoredFrame) or is_matrix(items)


def take_cells(items: pl.DataFrame | ItemValues | None, rows: np.ndarray) -> pl.DataFrame:
    """Return `rows` of a frame, a matrix or a list of strings for display. Other items have no cells."""
    if isinstance(items, pl.DataFrame):
        return items[rows]
    if is_matrix(items):
        return ingest_table(items[rows]).cells
    if isinstance(items, list):
        selected = take_rows(items, rows)
        if all(isinstance(item, str) for item in (items[0], *selected)):
            return pl.DataFrame({"item": selected}, {"item": pl.String})
    return pl.DataFrame()


def _unify_dtypes(first: pl.DataFrame, second: pl.DataFrame, schema: Schema) -> list[pl.DataFrame]:
    """Parse the numbers and dates that only one frame holds as text. As text, 0.55 would not match "55%"."""
    first_dtypes = first.schema
    second = pl.DataFrame([_type_kept_cells(cells, first_dtypes, schema) for cells in second])
    second_dtypes = second.schema
    columns = [
        column
        for column in schema.used_columns
        if column.dtype in NUMERIC_DTYPES + TEMPORAL_DTYPES
        and not column.levels
        and get_dtype_name(first_dtypes[column.name]) != get_dtype_name(second_dtypes[column.name])
    ]
    if not columns:
        return [first, second]
    return [
        frame.with_columns(
            column.parse_cells(frame[column.name]).values.alias(column.name) for column in columns
        )
        for frame in (first, second)
    ]


def _type_kept_cells(cells: pl.Series, stored_dtypes: pl.Schema, schema: Schema) -> pl.Series:
    """Parse the text of a kept column that is stored as numbers or dates, if that loses nothing."""
    if cells.dtype != pl.String or cells.name not in stored_dtypes or cells.name not in schema.names:
        return cells
    column, dtype = schema[cells.name], get_dtype_name(stored_dtypes[cells.name])
    if not column.is_ignored or dtype not in NUMERIC_DTYPES + TEMPORAL_DTYPES:
        return cells
    if dtype in NUMERIC_DTYPES and cells.alias("").str.contains(r"^0\d").any():
        return cells
    parsed = parse_cells(cells, column.notation, None)
    is_lossless = not len(parsed.invalid_rows) and parsed.ambiguous_cell is None
    is_same_family = parsed.values.dtype.is_numeric() == stored_dtypes[cells.name].is_numeric()
    return parsed.values.alias(cells.name) if is_lossless and is_same_family else cells


def _convert_nested_categories_to_text(column: pl.Series) -> pl.Series:
    """Within a list, Polars writes every category that the process has seen, not only those of the cells."""
    if not column.dtype.is_nested():
        return column
    return column.alias("").cast(_replace_categorical(column.dtype)).alias(column.name)


def _replace_categorical(dtype: PolarsDataType) -> PolarsDataType:
    if isinstance(dtype, pl.List):
        return pl.List(_replace_categorical(dtype.inner))
    if isinstance(dtype, pl.Array):
        return pl.Array(_replace_categorical(dtype.inner), dtype.size)
    if isinstance(dtype, pl.Struct):
        return pl.Struct({field.name: _replace_categorical(field.dtype) for field in dtype.fields})
    return pl.String if dtype == pl.Categorical else dtype


def convert_objects_to_text(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Object:
        return column
    return pl.Series(column.name, [None if cell is None else str(cell) for cell in column], pl.String)
