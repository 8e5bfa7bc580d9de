"""Convert the user's rows to a validated numeric matrix, and validate per-column metric options."""

__lazy_modules__ = ["numpy.typing"]

import sys
from collections.abc import Iterable, Sequence, Sized
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike

from nearkin.errors import InputError, RowError

FLOAT64_MAX = float(np.finfo(np.float64).max)
MAX_EXACT_INTEGER = 2.0**53  # float64 holds every integer below this, and only some above
MAX_SHORT_VALUES = 8192

type ColumnWeights = Sequence[float] | np.ndarray
type ColumnIndices = Sequence[int] | np.ndarray

# Rows are stored in the narrowest of three dtypes that holds them exactly, which limits memory use and the
# number of kernels to compile. All other dtypes become float64.
_STORAGE_DTYPES = {"b1": np.uint8, "u1": np.uint8} | dict.fromkeys(["i1", "i2", "u2", "f2", "f4"], np.float32)
_FLOAT_DTYPES = (np.dtype(np.float32), np.dtype(np.float64))


def to_cell_matrix(items: object, role: str) -> np.ndarray:
    """Return the items' cells as a two-dimensional array of any dtype. Errors call the items `role`."""
    items = _unwrap_vector_column(items, role)
    if type(items) is np.ndarray:
        cells = items
    elif hasattr(items, "toarray"):
        raise InputError(f"The {role} are a sparse matrix. Pass a dense one, from .toarray().")
    elif isinstance(items, np.ma.MaskedArray):
        cells = np.ma.filled(items.astype(np.float64), np.nan)
    else:
        try:
            cells = np.asarray(items)
        except ValueError:
            raise _make_ragged_error(items, role) from None
        if cells.dtype.kind == "U":  # NumPy converts the numbers in a mixed list to strings
            cells = np.asarray(items, dtype=object)
    if cells.ndim != 2:
        raise InputError(
            f"The {role} must be a table of rows and columns, but have shape {cells.shape}. "
            "Write one row as [[1, 2, 3]], and one column as [[1], [2], [3]]."
        )
    if cells.shape[1] == 0:
        raise InputError(f"The {role} have no columns (shape {cells.shape}). Give at least one.")
    return cells


def _unwrap_vector_column(items: object, role: str) -> object:
    """Return a pandas, Polars, Arrow or NumPy column of vectors as a list or a matrix, and else `items`."""
    if isinstance(items, list | tuple) or getattr(items, "ndim", 1) != 1 or hasattr(items, "columns"):
        return items
    polars = sys.modules.get("polars")
    if polars and isinstance(items, polars.Series) and items.dtype in (polars.List, polars.Array):
        if items.has_nulls():
            raise _make_missing_vector_error(items.is_null().arg_max(), role)
        if items.dtype == polars.List and (lengths := items.list.len()).n_unique() == 1 and lengths[0]:
            items = items.list.to_array(lengths[0])  # which becomes a matrix without a Python object per row
    if not hasattr(items, "__array__"):
        return items
    cells = np.asanyarray(items)
    has_vectors = cells.ndim == 1 and cells.dtype == object and any(map(_is_vector, cells))
    return cells.tolist() if has_vectors else cells if cells.ndim == 2 else items


def _is_vector(cell: object) -> TypeGuard[Sized]:
    return isinstance(cell, Sized) and not isinstance(cell, str | bytes)


def _make_ragged_error(rows: object, role: str) -> InputError:
    """Name the first row that is missing, or whose length is not that of row 0."""
    expected_length = None
    for row, cells in enumerate(rows if isinstance(rows, Iterable) else ()):
        if not _is_vector(cells):
            return _make_missing_vector_error(row, role, cells)
        expected_length = len(cells) if expected_length is None else expected_length
        if len(cells) != expected_length:
            return RowError(
                row,
                f" of the {role} has {len(cells)} values, but the first has {expected_length}. "
                f"The {role} have rows of different lengths: give each the same columns.",
            )
    return InputError(f"The {role} have cells that hold several values. Give each cell one value.")


def _make_missing_vector_error(row: int, role: str, cell: object = None) -> RowError:
    return RowError(row, f" of the {role} is {cell!r:.40}, not a vector. Replace or drop it.")


def to_numeric_rows(
    items: object, role: str, metric_name: str, *, max_abs: float = FLOAT64_MAX, allow_nan: bool = False
) -> np.ndarray:
    """Return the items as a C-contiguous uint8, float32 or float64 matrix, within `±max_abs`."""
    limit = min(max_abs, MAX_EXACT_INTEGER)
    # One call validates a short array: its norm bounds every value, and is NaN if any is.
    if (
        type(items) is np.ndarray
        and _is_short_float_matrix(items)
        and float(np.vdot(items, items)) < limit * limit / 2
    ):
        return items
    items = _unwrap_vector_column(items, role)
    cells = to_cell_matrix(items, role)
    if cells.dtype.kind == "O":
        cells = np.column_stack(
            [to_float_column(column, role, index) for index, column in enumerate(cells.T)]
        )
    elif cells.dtype.kind not in "biuf":
        raise InputError(
            f"The {role} must be real numbers, but have dtype {cells.dtype}. Convert them first."
        )
    rows = np.ascontiguousarray(cells, _STORAGE_DTYPES.get(cells.dtype.str[1:], np.float64))
    if rows.size and not -limit < float(rows.min()) <= float(rows.max()) < limit:
        _check_each_value(rows, role, metric_name, max_abs, allow_nan)
        check_exact_integers(items, rows, role)
    return rows


def _is_short_float_matrix(array: np.ndarray) -> bool:
    """Whether `array` is already in a stored form, and too short for BLAS to start threads."""
    is_short_matrix = array.ndim == 2 and 0 < array.size <= MAX_SHORT_VALUES
    return is_short_matrix and array.dtype in _FLOAT_DTYPES and array.flags.c_contiguous


def check_exact_integers(items: object, rows: np.ndarray, role: str) -> None:
    """Raise `RowError` if converting `items` to the matrix `rows` has rounded an integer."""
    if rows.dtype != np.float64 or (isinstance(items, np.ndarray) and items.dtype.kind == "f"):
        return
    large_columns = np.flatnonzero((np.abs(rows) >= MAX_EXACT_INTEGER).any(axis=0)).tolist()
    is_frame = hasattr(items, "columns") and (hasattr(items, "iloc") or hasattr(items, "to_series"))
    # A frame or a list that also holds floats becomes float64 as a whole, so read its own cells.
    source: Any = items if is_frame or not large_columns else np.asarray(items, dtype=object)
    for column in large_columns:
        cells = getattr(source, "iloc", source)[:, column]
        for row, cell in enumerate(cells.to_list() if is_frame else cells):
            check_exact_integer(cell, row, f", column {column} of the {role}")


def check_exact_integer(cell: object, row: int, location: str) -> None:
    """Raise `RowError` if `cell` is an integer that float64 cannot represent."""
    if isinstance(cell, int | np.integer) and float(cell) != int(cell):
        raise RowError(
            row,
            f"{location} holds the integer {cell}, which float64 cannot represent, so distinct values would "
            "merge. Subtract an offset such as the minimum, pass identifiers as strings, or accept the "
            "rounding with .astype(float).",
        )


def is_missing_cell(cell: object) -> bool:
    """Return whether `cell` is None, NaN, or pandas' NA, which cannot be compared."""
    return cell is None or type(cell).__name__ == "NAType" or cell != cell


def to_float_column(column: np.ndarray, role: str, column_index: int) -> np.ndarray:
    """Convert a column of Python objects to float64, with NaN for missing values."""
    values = np.empty(len(column))
    for row, cell in enumerate(column):
        if not (is_missing_cell(cell) or hasattr(cell, "__float__")) or isinstance(cell, str | np.ndarray):
            raise RowError(
                row,
                f", column {column_index} of the {role} holds {cell!r}, which is not a number. "
                'Drop that column, or use metric="gower", which compares categories too.',
            )
        values[row] = np.nan if is_missing_cell(cell) else cell
    return values


def _check_each_value(rows: np.ndarray, role: str, metric_name: str, max_abs: float, allow_nan: bool) -> None:
    """Raise `RowError` for the first value that is infinite, too large, or a NaN that is not allowed."""
    magnitudes, limit = np.abs(rows), np.float64(max_abs)
    invalid_mask = magnitudes > limit if allow_nan else ~(magnitudes <= limit)
    if not invalid_mask.any():
        return
    row, column = np.unravel_index(invalid_mask.argmax(), invalid_mask.shape)
    value = float(rows[row, column])
    if np.isnan(value):
        problem = f'NaN, for which {metric_name} is undefined. Fill or drop it, or use metric="gower"'
    elif np.isinf(value):
        problem = f"infinite ({value}), for which {metric_name} is undefined. Replace or drop it"
    else:
        problem = f"{value:g}, and {metric_name} takes values up to {max_abs:g}. Rescale the data"
    raise RowError(int(row), f", column {column} of the {role} is {problem}.")


def get_column_weights(weights: ColumnWeights | None, column_count: int) -> np.ndarray:
    """Return `weights` as an array of length `column_count`, or ones if it is None."""
    if weights is None:
        return np.ones(column_count)
    if len(weights) != column_count:
        raise InputError(
            f"The metric has {len(weights)} weights for {column_count} columns. Give one for each column."
        )
    return np.array(weights)


def make_column_mask(column_indices: ColumnIndices | None, column_count: int) -> np.ndarray:
    """Return a boolean mask that is True at `column_indices`."""
    mask = np.zeros(column_count, bool)
    for index in () if column_indices is None else column_indices:
        if not 0 <= index < column_count:
            raise InputError(f"There is no column {index}: the rows have {column_count}, indexed from 0.")
        mask[index] = True
    return mask


def normalize_weights_option(weights: ArrayLike | None) -> tuple[float, ...] | None:
    """Validate a metric's `weights`, and return them as a tuple."""
    if weights is None:
        return None
    values = np.atleast_1d(weights)
    if values.ndim != 1 or values.dtype.kind not in "biuf" or not (np.isfinite(values) & (values >= 0)).all():
        raise InputError(
            f"weights must be a list of finite numbers, none of them negative; got {weights!r:.80}."
        )
    if not values.any():
        raise InputError(
            f"weights are all zero ({weights!r:.80}). Give at least one column a positive weight."
        )
    return tuple(values.astype(float).tolist())


def normalize_columns_option(columns: ArrayLike | None, option_name: str) -> tuple[int, ...] | None:
    """Validate a metric's list of column indices, and return it as a tuple, or None if it is empty."""
    indices = np.atleast_1d([] if columns is None else columns)
    if indices.size and indices.dtype.kind not in "iu":
        raise InputError(f"{option_name} must list integer column indices, from 0; got {columns!r}.")
    return tuple(indices.tolist()) or None
