"""Distances that the user has computed: a dense matrix, or a sparse graph of each row's nearest neighbors."""

__lazy_modules__ = ["scipy.sparse"]

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import sparray

from nearkin.distances.base import BlockMapper, ItemFamily, Metric
from nearkin.distances.ragged import RaggedArray
from nearkin.distances.row_validation import to_numeric_rows
from nearkin.errors import InputError, RowError

GRAPH_FORMATS = ("csr", "csc", "coo", "lil")  # The others do not tell a stored zero from an absent entry.


@dataclass(frozen=True, eq=False)
class DistanceRows:
    """A selection of the rows of a distance matrix. Selecting from it copies no distances.

    As a query, a row holds its distances to the items. As an item, it is identified by its own column.

    Attributes
    ----------
    matrix : ndarray or RaggedArray
        A sparse graph has the columns of each row in `values`, in any order, and the distances in `weights`.
    column_count : int
    rows : ndarray of int64
        The selected rows of `matrix`.
    own_columns : ndarray of int64 or None
        The column of each selected row. None for rows that are only queries.
    required_count : int or None
        How many of a search's results a sparse row must store, or None for all. The others are at infinity.
    """

    matrix: np.ndarray | RaggedArray
    column_count: int
    rows: np.ndarray
    own_columns: np.ndarray | None = None
    required_count: int | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: slice | np.ndarray) -> Self:
        own_columns = None if self.own_columns is None else self.own_columns[selection]
        return replace(self, rows=self.rows[selection], own_columns=own_columns)

    def gather_rows(self) -> np.ndarray | RaggedArray:
        """Return the selected rows of `matrix`: a view, if they are consecutive."""
        rows = self.rows
        is_consecutive = len(rows) > 0 and (np.diff(rows) == 1).all()
        return self.matrix[slice(rows[0], rows[-1] + 1) if is_consecutive else rows]


@dataclass(frozen=True)
class Precomputed(Metric[DistanceRows]):
    """Distances that you have computed, given in place of the items.

    The items are a square matrix of their distances to each other. Each query is a row of its distances to
    those items. Both may be a sparse graph, as in scikit-learn: only stored entries are neighbors, including
    stored zeros, and a search for k neighbors needs k of them in each row (k + 1 if it excludes the row
    itself). Rows can be removed, after which queries keep all their columns, but not added.

    Examples
    --------
    >>> import nearkin as nk
    >>> index = nk.Index([[0, 2, 5], [2, 0, 4], [5, 4, 0]], metric="precomputed")
    >>> index.search([[3, 9, 1]], k=2)
    (array([[1., 3.]]), array([[2, 0]]))
    """

    name: ClassVar[str] = "precomputed"
    item_family: ClassVar[ItemFamily] = ItemFamily.PRECOMPUTED

    @property
    def axioms(self) -> frozenset[str]:
        return frozenset({"non-negativity"})

    @property
    def accepts_sparse_matrices(self) -> bool:
        return True

    def stack_pair(self, a: object, b: object) -> object:
        raise InputError('metric="precomputed" cannot measure two items. Name the distance to compute.')

    def fit_blocks(self, head: object, map_blocks: BlockMapper) -> Self:
        raise InputError('metric="precomputed" needs its matrix in memory. Call .compute() on it first.')

    def fit_and_encode(self, items: object) -> tuple[Self, DistanceRows]:
        encoded = self.encode_items(items)
        if encoded.own_columns is not None:
            return self, encoded
        if len(encoded) != encoded.column_count:
            raise InputError(
                "Precomputed matrix must be square, with the distance of each item to each item; got shape "
                f"{(len(encoded), encoded.column_count)}."
            )
        return self, replace(encoded, own_columns=encoded.rows)

    def encode_items(self, items: object, role: str = "items") -> DistanceRows:
        if isinstance(items, DistanceRows):
            return items
        if hasattr(items, "tocsr"):
            graph, column_count = _encode_graph(items, role)
            return DistanceRows(graph, column_count, np.arange(len(graph)))
        if isinstance(items, np.ndarray) and _is_valid_float_matrix(items):
            return DistanceRows(items, items.shape[1], np.arange(len(items)))
        matrix = to_numeric_rows(items, role, self.name, allow_nan=True)
        if not matrix.min(initial=0) >= 0:
            row, column = np.argwhere(~(matrix >= 0))[0]
            raise _make_entry_error(row, column, matrix[row, column], role)
        return DistanceRows(matrix, matrix.shape[1], np.arange(len(matrix)))


def _is_valid_float_matrix(array: np.ndarray) -> bool:
    """Validate in one pass: as unsigned integers, negative numbers and NaN are above infinity."""
    is_matrix = type(array) is np.ndarray and array.ndim == 2 and array.size > 0
    if not (is_matrix and array.dtype in (np.float32, np.float64) and array.flags.c_contiguous):
        return False
    bits_dtype = f"u{array.itemsize}"
    return bool(array.view(bits_dtype).max() < np.array(np.inf, array.dtype).view(bits_dtype))


def _encode_graph(matrix: "sparray", role: str) -> tuple[RaggedArray, int]:
    """Return a copy of the entries, in their stored order, and the column count."""
    if matrix.format not in GRAPH_FORMATS or matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"The {role} must be a matrix of real numbers in one of the formats {', '.join(GRAPH_FORMATS)}, "
            f"which keep explicit zeros; got format {matrix.format!r}, shape {matrix.shape} and dtype "
            f"{matrix.dtype}."
        )
    graph = matrix.tocsr()
    if not graph.has_canonical_format:  # Entries that are sorted by distance stay so, unless some repeat.
        summed = graph.copy()
        summed.sum_duplicates()
        graph = summed if summed.nnz < graph.nnz else graph
    offsets, columns = graph.indptr.astype(np.int64), graph.indices[: graph.nnz].astype(np.int64)
    distances = graph.data[: graph.nnz].astype(np.float64)
    for entry in np.flatnonzero(~((distances >= 0) & (distances < np.inf)))[:1]:
        row = np.searchsorted(offsets, entry, side="right") - 1
        raise _make_entry_error(row, columns[entry], distances[entry], role)
    return RaggedArray(offsets, columns, distances), graph.shape[1]


def _make_entry_error(row: np.integer, column: np.integer, value: float, role: str) -> RowError:
    # The sentence on negative values is the one that scikit-learn's estimator checks require.
    problem = (
        "Negative values in data passed to precomputed distance matrix. Convert similarities to distances."
        if value < 0
        else "A precomputed distance must be a finite number. Omit unknown pairs from a sparse matrix."
    )
    value_text = "NaN" if np.isnan(value) else f"{value:g}"
    return RowError(int(row), f", column {column} of the {role} is {value_text}. {problem}")
