"""Conversion of the containers that callers pass (pandas, Arrow, NumPy, lists) to Polars and NumPy.

pandas, Arrow and SciPy objects are recognized by their attributes, so that none of them is imported here.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from numbers import Real
from typing import TYPE_CHECKING, Any, Protocol, TypeGuard

import numpy as np
import polars as pl
lazy from scipy.sparse import csr_array

from nearkin.arrays.rows import is_matrix, is_sparse
from nearkin.data.objects import convert_structured_cells, convert_to_single_column
from nearkin.distances.precomputed import DistanceRows
from nearkin.errors import InputError
from nearkin.formatting import format_list

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import sparray, spmatrix

COMPLEX_DATA_MESSAGE = "Complex data not supported. Pass the real and imaginary parts as two columns."


class SupportsArray(Protocol):
    """An object that NumPy can convert: an array, a tensor, a pandas frame or series."""

    def __array__(self) -> np.ndarray: ...


class SupportsArrowStream(Protocol):
    """An Arrow table or chunked array."""

    def __arrow_c_stream__(self) -> object: ...


type RawColumn = pl.Series | np.ndarray | SupportsArray | SupportsArrowStream | Collection[object]
type RawInput = (
    pl.DataFrame | pl.LazyFrame | Mapping[Any, Any] | RawColumn | sparray | spmatrix | DistanceRows
)
type ItemValues = np.ndarray | csr_array | list[Any] | DistanceRows


def is_pandas_object(value: object) -> TypeGuard[pd.DataFrame | pd.Series]:
    """Return whether `value` is a pandas frame, series, index or array."""
    cls: type = type(value)
    return _is_pandas_type(cls)


def get_pandas_index(value: object) -> pd.Index | None:
    """Return the index of a pandas frame or series, or None for any other object."""
    return value.index if is_pandas_object(value) and hasattr(value, "iloc") else None


def has_column_names(data: object) -> bool:
    """Return whether `data` names its columns. pandas' default labels 0, 1, 2, ... are only positions."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame | Mapping):
        return not is_sparse(data)  # A DOK matrix is a dict.
    if is_pandas_object(data) and data.ndim == 2:
        return data.columns.tolist() != list(range(data.shape[1]))
    return hasattr(data, "column_names") or is_record_list(data)


def is_record(data: object) -> bool:
    """Return whether `data` maps column names to the cells of one row, and not to columns.

    >>> is_record({"kg": 2, "tags": ["red", "ripe"]}), is_record({"kg": [2, 3]})
    (True, False)
    """
    if not isinstance(data, Mapping) or is_sparse(data):
        return False
    return any(isinstance(cell, str | bytes) or not hasattr(cell, "__len__") for cell in data.values())


def is_record_list(data: object) -> TypeGuard[Sequence[Mapping[object, object]]]:
    return isinstance(data, list | tuple) and bool(data) and all(isinstance(row, Mapping) for row in data)


def has_integer_labels(frame: pd.DataFrame) -> bool:
    return all(isinstance(label, int) for label in frame.columns)


def extract_index_ids(index: pd.Index) -> pl.Series | None:
    """Return a pandas index as row identifiers, or None if it is the default 0, 1, 2, ..."""
    if index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))):
        return None
    return convert_to_series(index if index.nlevels == 1 else [str(key) for key in index]).alias("id")


def list_python_columns(data: RawInput) -> dict[str, list[object]] | None:
    """Return the cells of records, a pandas frame or a matrix under the names of `convert_to_frame`.

    Return None for any other container, or if names are repeated.
    """
    if is_record_list(data):
        cells_by_key = _transpose_records(data)
        columns = {str(key): cells for key, cells in cells_by_key.items()}
        return columns if len(columns) == len(cells_by_key) else None
    if is_pandas_object(data) and data.ndim == 2:
        columns = dict(zip(map(str, data.columns.tolist()), data.to_numpy(object).T.tolist(), strict=True))
        return columns if len(columns) == data.shape[1] else None
    return {f"x{index}": cells for index, cells in enumerate(data.T.tolist())} if is_matrix(data) else None


def convert_to_frame(data: RawInput) -> pl.DataFrame:
    """Convert a table, a mapping of columns, or rows. Unnamed columns become x0, x1, ...

    >>> convert_to_frame([[1, "oak"], [2.5, None]]).rows(named=True)
    [{'x0': 1.0, 'x1': 'oak'}, {'x0': 2.5, 'x1': None}]
    """
    if isinstance(data, pl.DataFrame):
        return data
    if is_sparse(data):
        raise InputError("A sparse matrix is not supported as a table. Convert it with .toarray().")
    if isinstance(data, pl.LazyFrame):
        return data.collect()
    if isinstance(data, Mapping) or (is_pandas_object(data) and data.ndim == 2):
        return _build_frame([(str(name), convert_to_series(cells)) for name, cells in data.items()])
    if is_record_list(data):
        return convert_to_frame(_transpose_records(data))
    if hasattr(data, "column_names") and hasattr(data, "__arrow_c_stream__"):
        return pl.DataFrame(data)  # type: ignore[arg-type]
    if (column := convert_to_single_column(data)) is not None:
        return column.to_frame("x0")
    columns = np.asfortranarray(_convert_to_2d_array(data)).T
    return _build_frame([(f"x{index}", convert_to_series(cells)) for index, cells in enumerate(columns)])


def convert_to_series(cells: RawColumn) -> pl.Series:
    """Convert one column, keeping its name if it has one."""
    if isinstance(cells, pl.Series):
        return cells
    if isinstance(cells, pl.DataFrame) or (is_pandas_object(cells) and cells.ndim == 2):
        if cells.shape[1] != 1:
            raise InputError(f"Expected one column, but got {cells.shape[1]}. Pass a single column.")
        return convert_to_frame(cells).to_series()
    if is_pandas_object(cells):
        name = getattr(cells, "name", None)
        return _convert_pandas_column(cells).alias("" if name is None else str(name))
    if hasattr(cells, "__arrow_c_array__") or hasattr(cells, "__arrow_c_stream__"):
        return pl.Series(cells)  # type: ignore[arg-type]
    if isinstance(cells, list | tuple):
        return _convert_objects(cells)
    array = np.asanyarray(cells)
    if array.ndim == 0:
        raise InputError(f"Expected a column of values, but got {cells!r}. Pass one value for each row.")
    return _convert_array_column(array[:, 0] if array.shape[1:] == (1,) else array)


def convert_to_items(data: RawInput) -> ItemValues:
    """Convert to a CSR matrix if sparse, to an array if the items are rows of numbers, or else to a list."""
    if is_sparse(data):
        return csr_array(data)
    if isinstance(data, np.ma.MaskedArray):
        return np.ma.filled(data.astype(np.float64), np.nan)
    if isinstance(data, np.memmap | DistanceRows):
        return data
    if is_pandas_object(data) and data.ndim == 2:
        return data.to_numpy()
    if hasattr(data, "to_list") and len(getattr(data, "shape", ())) == 1:
        data = data.to_list()
    if isinstance(data, list | tuple):
        matrix = _stack_numeric_rows(data)
        return list(data) if matrix is None else matrix
    array = np.asarray(data)
    if array.ndim == 0:
        raise InputError(f"Expected a table or a list of items, but got {type(data).__name__}.")
    return array


@lru_cache(maxsize=256)
def _is_pandas_type(cls: type) -> bool:
    return any(base.__module__.partition(".")[0] == "pandas" for base in cls.__mro__)


def _transpose_records(records: Sequence[Mapping[object, object]]) -> dict[object, list[object]]:
    if len(records) == 1:
        return {key: [cell] for key, cell in records[0].items()}
    keys = dict.fromkeys(chain.from_iterable(records))
    return {key: [record.get(key) for record in records] for key in keys}


def _build_frame(columns: list[tuple[str, pl.Series]]) -> pl.DataFrame:
    if repeated_names := [name for name, count in Counter(name for name, _ in columns).items() if count > 1]:
        raise InputError(f"More than one column is named {format_list(repeated_names)}. Use unique names.")
    if len(lengths := {len(cells) for _, cells in columns}) > 1:
        raise InputError(
            f"The columns have from {min(lengths)} to {max(lengths)} rows. Pass columns of equal length."
        )
    return pl.DataFrame(dict(columns))


def _stack_numeric_rows(rows: Sequence[object]) -> np.ndarray | None:
    """Return `rows` as a matrix, or None unless they are equally long sequences of real numbers."""
    if not rows or not isinstance(rows[0], list | tuple | np.ndarray):
        return None
    if len({len(row) if hasattr(row, "__len__") else -1 for row in rows}) > 1:
        return None
    try:
        matrix = np.asarray(rows)
    except ValueError:  # Ragged at a deeper level.
        return None
    return matrix if is_matrix(matrix) else None


def _convert_to_2d_array(data: RawInput) -> np.ndarray:
    if isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data):
        data = data.tolist()
    # Without dtype=object, NumPy would convert the numbers of a mixed row to text.
    array = np.array(data, object) if isinstance(data, list | tuple) else np.asarray(data)
    if array.ndim == 1 and hasattr(data, "to_dict"):
        raise InputError(
            "Expected a 2D table, but got a pandas Series. Reshape your data with .to_frame() if it is one "
            "column, or .to_dict() if it is one row."
        )
    if array.ndim != 2:
        raise InputError(
            f"Expected a 2D table with rows of one length, but got a {array.ndim}D array. Reshape your data "
            "with .reshape(-1, 1) if it is one column, or .reshape(1, -1) if it is one row."
        )
    return array


def _convert_array_column(array: np.ndarray) -> pl.Series:
    if array.dtype.kind == "c":
        raise InputError(COMPLEX_DATA_MESSAGE)
    if array.dtype.kind in "OSU" or np.ma.is_masked(array):
        return _convert_objects(array.tolist())
    if array.dtype.kind in "mM":
        array = array.astype(f"{array.dtype.kind}8[us]")
    elif array.dtype.kind == "f" and array.itemsize not in (4, 8):
        array = array.astype(np.float64)
    return pl.Series(np.ascontiguousarray(array, array.dtype.newbyteorder("=")))


def _convert_pandas_column(cells: pd.Series) -> pl.Series:
    dtype = cells.dtype
    if dtype.name == "category":
        labels = convert_to_series(dtype.categories).alias("")
        is_scalar = labels.dtype != pl.Object and not labels.dtype.is_nested()
        labels = labels.cast(pl.String) if is_scalar else pl.Series(list(map(str, dtype.categories)))
        codes = pl.Series(np.asarray(getattr(cells, "cat", cells).codes, np.int64)).replace(-1, None)
        return labels.gather(codes).cast(pl.Enum(labels) if dtype.ordered else pl.Categorical)
    if isinstance(dtype, np.dtype) and not dtype.hasobject:
        return _convert_array_column(cells.to_numpy())
    if getattr(dtype, "storage", None) == "pyarrow":
        return pl.Series(getattr(cells, "array", cells).__arrow_array__())
    if getattr(dtype, "tz", None):
        return _convert_array_column(cells.to_numpy("datetime64[us]"))
    return _convert_objects(cells.to_numpy(object, na_value=None).tolist())


def _convert_objects(cells: Sequence[object]) -> pl.Series:
    """Convert Python values. One type is preserved; mixed types become text, to be parsed like a file's."""
    if set(map(type, cells)) <= {str, type(None)}:
        return pl.Series(cells, dtype=pl.String)
    if (structured := convert_structured_cells(cells)) is not None:
        return structured
    scalars = [convert_scalar(cell) for cell in cells]
    types = set(map(type, scalars)) - {type(None)}
    if types == {int} and not all(-(2**63) <= cell < 2**63 for cell in scalars if isinstance(cell, int)):
        types.add(str)  # An integer beyond int64 is an identifier.
    if len(types) <= 1:
        try:
            return pl.Series(scalars)
        except TypeError, OverflowError, pl.exceptions.PolarsError:
            return pl.Series(scalars, dtype=pl.Object)
    if all(issubclass(cls, Real) for cls in types):
        return pl.Series([float(cell) if isinstance(cell, Real) else None for cell in scalars])
    return pl.Series([None if cell is None else str(cell) for cell in scalars])


def convert_scalar(cell: object) -> object:
    """Convert a NumPy, pandas or decimal scalar to a built-in type, and any missing value to None."""
    if isinstance(cell, np.generic):
        cell = cell.item()
    if isinstance(cell, complex):
        raise InputError(COMPLEX_DATA_MESSAGE)
    if isinstance(cell, Decimal):
        cell = float(cell)
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    type_name = type(cell).__name__
    if type_name == "Interval":  # From `pandas.cut`.
        return str(cell)
    if type_name == "Period" and hasattr(cell, "start_time"):
        return cell.start_time.to_pydatetime()
    is_missing = type_name in ("NAType", "NaTType") or (isinstance(cell, float) and cell != cell)
    return None if is_missing else cell
