"""Count, select and batch rows, whichever container holds them."""

from collections.abc import Sized
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

if TYPE_CHECKING:
    from scipy.sparse import csr_array

BLOCK_VALUE_COUNT = 1 << 18


def count_rows(items: "Sized | csr_array") -> int:
    """Return the number of rows. A sparse matrix does not support `len`."""
    return items.shape[0] if is_sparse(items) else len(items)


def is_sparse(items: object) -> "TypeGuard[csr_array]":
    """Return whether `items` is a SciPy sparse matrix, without importing SciPy."""
    return hasattr(items, "tocsr")


def is_dask(items: object) -> bool:
    """Return whether `items` is a Dask collection, without importing Dask."""
    return hasattr(type(items), "__dask_graph__")


def is_matrix(items: object) -> TypeGuard[np.ndarray]:
    """Return whether `items` is a two-dimensional NumPy array of real numbers."""
    return isinstance(items, np.ndarray) and items.ndim == 2 and items.dtype.kind in "biuf"


def take_rows(items: Any, indices: np.ndarray) -> Any:
    """Select rows by position from a list, a pandas object, or anything that an integer array indexes."""
    if isinstance(items, list | tuple):
        return [items[index] for index in indices]
    return items.iloc[indices] if hasattr(items, "iloc") else items[indices]


def split_into_blocks(row_count: int, values_per_row: int) -> list[slice]:
    """Split `range(row_count)` into slices whose values fit in the CPU cache."""
    block_size = max(1, BLOCK_VALUE_COUNT // max(1, values_per_row))
    return [slice(start, start + block_size) for start in range(0, row_count, block_size)]
