"""The entry point of all input: validate it, and wrap it as a `Table`, `Items` or a `TableColumn`."""

import os

import numpy as np
import polars as pl

from nearkin.arrays.rows import is_dask, is_matrix, is_sparse
from nearkin.data.annotated_frame import get_series_notation
from nearkin.data.column_names import find_column, match_columns
from nearkin.data.conversion import (
    COMPLEX_DATA_MESSAGE,
    RawColumn,
    RawInput,
    convert_to_series,
    has_column_names,
    is_record,
)
from nearkin.data.dataset import Dataset, Items, Table
from nearkin.data.forks import check_thread_pool, is_thread_pool_lost
from nearkin.data.table_column import TableColumn
from nearkin.errors import InputError

type InputLike = Table | Items | RawInput
type TableLike = InputLike  # Documents that the input will be converted to a table.
type ColumnLike = TableColumn | RawColumn


def ingest_input(data: InputLike, *, id_column: str | None = None, is_query: bool = False) -> Dataset:
    """Validate the input of a public call, and wrap it without copying it.

    Parameters
    ----------
    data : table or items
        A Polars, pandas or Arrow table, a mapping of columns, a list of records or rows, an array, a
        sparse matrix, or a list of strings, sets, series or graphs. A `Table` or `Items` passes through.
    id_column : str, optional
        The column that identifies the rows. By default, a pandas index does.
    is_query : bool, default=False
        Whether the rows are for an existing fit. Then there may be none, `id_column` may be absent, and a
        mapping that holds a scalar is one row.

    Returns
    -------
    Table or Items
        A `Table` if `data` names its columns.

    Examples
    --------
    >>> ingest_input({"sku": ["a7", "b2"], "kg": [1, 5]}, id_column="sku").ids.to_list()
    ['a7', 'b2']
    >>> matrix = np.eye(3)
    >>> ingest_input(matrix).values is matrix
    True
    """
    if isinstance(data, Table):
        return _attach_ids(data, id_column, is_query)
    if isinstance(data, Items):
        return _attach_ids(data, id_column, is_query)
    if is_thread_pool_lost() and not (is_query and _is_finite_matrix(data)):
        check_thread_pool()
    data = _validate_container(data, is_query)
    if has_column_names(data):
        return _attach_ids(Table.from_source(data, has_names=True), id_column, is_query)
    if isinstance(data, np.ndarray):
        _validate_array(data)
    items = Items.from_source(data, is_query)
    if not is_query and not len(items):
        raise InputError("There are no rows in the input. Pass at least one.")
    return _attach_ids(items, id_column, is_query)


def ingest_table(data: TableLike, *, id_column: str | None = None, is_query: bool = False) -> Table:
    """Like `ingest_input`, but always return a `Table`, which may have no rows.

    >>> ingest_table([[1, "oak"], [2.5, None]]).cells.rows(named=True)
    [{'x0': 1.0, 'x1': 'oak'}, {'x0': 2.5, 'x1': None}]
    """
    if isinstance(data, Table | Items):
        table = data.to_table()
    else:
        check_thread_pool()
        data = _validate_container(data, is_query)
        table = Table.from_source(data, has_column_names(data))
    return _attach_ids(table, id_column, is_query)


def ingest_column(cells: ColumnLike | Table) -> TableColumn:
    """Wrap one column, such as a target, keeping its name and notation. A `TableColumn` passes through."""
    if isinstance(cells, TableColumn):
        return cells
    if isinstance(cells, Table | pl.DataFrame):
        columns = list(ingest_table(cells))
        if len(columns) != 1:
            raise InputError(f"Expected one column, but got {len(columns)}. Pass a single column.")
        return columns[0]
    series = convert_to_series(cells)
    return TableColumn(series, None, get_series_notation(series))


def _is_finite_matrix(data: RawInput) -> bool:
    """Return whether `data` is encoded without any parallel operation of Polars."""
    return is_sparse(data) or (is_matrix(data) and bool(np.isfinite(data).all()))


def _validate_container(data: RawInput, is_query: bool) -> RawInput:
    """Reject objects that hold no rows in memory, and convert those that only implement `__array__`."""
    if isinstance(data, pl.DataFrame | np.ndarray):
        return data
    if is_query and is_record(data):
        return [data]
    if isinstance(data, str | bytes | os.PathLike):
        raise InputError(
            f"Expected a table, but got the text or path {data!r:.60}. Read a file with nk.read(path) first, "
            "or pass one text as [text] or {column: [text]}."
        )
    if is_dask(data):
        raise InputError(
            "These rows must be in memory, not in a Dask collection. Call .compute() on it first."
        )
    if hasattr(data, "__array__") and not hasattr(data, "shape"):
        return np.asarray(data)
    if not (has_column_names(data) or is_sparse(data) or hasattr(data, "__len__")):
        raise InputError(f"Expected a table or a list of items, but got {type(data).__name__}.")
    return data


def _validate_array(array: np.ndarray) -> None:
    """Reject a wrong shape or dtype, in the wording that scikit-learn's estimator checks require."""
    if array.dtype.kind == "c":
        raise InputError(COMPLEX_DATA_MESSAGE)
    if array.ndim == 0 or (array.ndim == 1 and array.dtype.kind in "biuf"):
        raise InputError(
            f"Expected a 2D array, but got a {array.ndim}D array. Reshape your data with .reshape(-1, 1) if "
            "it is one column, or .reshape(1, -1) if it is one row."
        )
    if array.ndim == 2 and not array.shape[1]:
        raise InputError(
            f"Found 0 feature(s) (shape={array.shape}) while a minimum of 1 is required. Add columns."
        )


def _attach_ids[D: (Table, Items)](dataset: D, id_column: str | None, is_query: bool) -> D:
    if id_column is None or id_column == dataset.id_column or (is_query and not dataset.has_names):
        return dataset
    table = dataset.to_table()
    if not match_columns(table.column_names, [id_column]):
        if is_query:
            return dataset
        if getattr(getattr(dataset.source, "index", None), "name", None) == id_column:
            raise InputError(
                f"id={id_column!r} must name a column, but names the pandas index. Call .reset_index() first."
            )
    return dataset.with_ids(table.get_column(find_column(table.column_names, id_column)).values, id_column)
