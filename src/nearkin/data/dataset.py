"""`Table` and `Items`, the two forms of ingested input. Each converts to the other."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from copy import copy
from functools import cached_property
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import polars as pl

from nearkin.arrays.rows import is_matrix, is_sparse
from nearkin.data.annotated_frame import annotate_frame, get_frame_notations, get_skipped_rows
from nearkin.data.conversion import (
    ItemValues,
    RawInput,
    convert_to_frame,
    convert_to_items,
    convert_to_series,
    extract_index_ids,
    has_integer_labels,
    is_pandas_object,
    is_record_list,
    list_python_columns,
)
from nearkin.data.parsing.cells import ParsedColumn
from nearkin.data.parsing.notation import UNKNOWN_NOTATION
from nearkin.data.skipped_rows import SkippedRows
from nearkin.data.table_column import TableColumn

if TYPE_CHECKING:
    import pandas as pd

MAX_SHORT_ROWS = 64  # Up to this, Python reads a column faster than Polars converts and parses it.

type Dataset = Table | Items
type ColumnParser = Callable[[], Mapping[str, ParsedColumn]]
type RowIndices = np.ndarray | Sequence[int] | slice


class _BaseDataset(ABC):
    """Row identifiers and row selection, common to `Table` and `Items`."""

    has_names: bool = False
    source: RawInput | None = None  # The caller's object, until rows or columns are selected.
    id_column: str | None = None  # The `id_column` argument that gave `ids`.
    _pandas_index: pd.Index | None = None

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def to_table(self) -> Table: ...

    @abstractmethod
    def to_items(self) -> Items: ...

    @abstractmethod
    def _gather_rows(self, indices: np.ndarray) -> Self: ...

    @cached_property
    def ids(self) -> pl.Series | None:
        """The user's row identifiers, named "id": a column, or a pandas index other than 0, 1, 2, ..."""
        return None if self._pandas_index is None else extract_index_ids(self._pandas_index)

    def with_ids(self, ids: pl.Series | None, id_column: str | None = None) -> Self:
        """Return a shallow copy whose row identifiers are `ids`."""
        dataset = copy(self)
        dataset.ids, dataset.id_column = None if ids is None else ids.alias("id"), id_column
        return dataset

    def select_rows(self, indices: RowIndices) -> Self:
        """Return the rows `indices` (or those of a slice or mask), with their ids, notations and parses."""
        if isinstance(indices, slice):
            indices = np.arange(*indices.indices(len(self)))
        indices = np.asarray(indices)
        indices = np.flatnonzero(indices) if indices.dtype == bool else indices.astype(np.int64, copy=False)
        selection = self._gather_rows(indices)
        selection.ids = None if self.ids is None else self.ids.gather(indices)
        selection.id_column = self.id_column
        return selection

    def __getitem__(self, indices: RowIndices) -> Self:
        return self.select_rows(indices)

    def _set_source(self, source: RawInput) -> None:
        self.source = source
        if is_pandas_object(source) and hasattr(source, "iloc"):
            self._pandas_index = source.index


class Table(_BaseDataset):
    """Columns of cells as they were written, with cached parses, notations and row identifiers.

    Parameters
    ----------
    cells : polars.DataFrame
        The cells as they were written or given.
    has_names : bool, default=True
        False if the column names only stand for positions, as those of an array do.
    parser : callable, optional
        A file reader's parser. It is called once, on the first use of a typed value, and returns a
        `ParsedColumn` by name. Columns that it omits stay as written.

    Attributes
    ----------
    skipped_rows : tuple of SkippedRows
        The rows of the source file that were not read as data, and why.
    lookup_cache : tuple or None
        The latest result of `Schema.look_up_cells`, after its schema.

    Examples
    --------
    >>> table = Table(pl.DataFrame({"kg": ["2,5", "3"], "tree": ["oak", "elm"]}))
    >>> table.drop_columns(["tree"]).select_rows([1]).cells.rows()
    [('3',)]
    """

    has_integer_labels = False  # The names are pandas' integer labels, as text.
    skipped_rows: tuple[SkippedRows, ...] = ()
    lookup_cache: tuple[object, object] | None = None
    _parser: ColumnParser | None = None
    _unconverted: RawInput | None = None  # What `cells` is converted from, if not in the constructor.

    def __init__(
        self, cells: pl.DataFrame, *, has_names: bool = True, parser: ColumnParser | None = None
    ) -> None:
        self.cells, self.has_names, self._parser = cells, has_names, parser
        self._row_count = cells.height

    @classmethod
    def from_source(cls, source: RawInput, has_names: bool) -> Table:
        """Wrap a caller's table. A pandas frame, a matrix or records are converted only if that is needed."""
        is_pandas_frame = is_pandas_object(source) and source.ndim == 2
        if is_pandas_frame or is_record_list(source) or (is_matrix(source) and source.shape[1]):
            table = cls.__new__(cls)
            table.has_names, table._unconverted = has_names, source
            table._row_count = len(cast("Sized", source))
            table.has_integer_labels = is_pandas_frame and has_integer_labels(source)
        else:
            table = cls(convert_to_frame(source), has_names=has_names)
            table.skipped_rows = get_skipped_rows(source)
        table._set_source(source)
        return table

    @classmethod
    def from_columns(cls, columns: Iterable[TableColumn], row_count: int) -> Table:
        """Combine columns of `row_count` rows, sharing their parse caches."""
        table = cls.__new__(cls)
        table.has_names, table._row_count = True, row_count
        table._columns = {column.name: column for column in columns}
        return table

    @cached_property
    def cells(self) -> pl.DataFrame:
        """The cells as they were written or given, for writers and quotations. Nothing is parsed."""
        if self._unconverted is not None:
            return convert_to_frame(self._unconverted)
        return pl.DataFrame({column.name: column.cells for column in self})

    @cached_property
    def frame(self) -> pl.DataFrame:
        """The cells as the file reader typed them, with their notations. For in-memory input, `cells`."""
        if self._has_typed_values:
            frame = pl.DataFrame({column.name: column.values for column in self})
        else:
            frame = self.cells
        return annotate_frame(frame, {column.name: column.notation for column in self}, self.skipped_rows)

    @property
    def column_names(self) -> list[str]:
        if "_columns" in vars(self):
            return list(self._columns)
        return list(self._python_columns) if self._python_columns else self.cells.columns

    @property
    def column_count(self) -> int:
        return len(self.column_names)

    def __len__(self) -> int:
        return self._row_count

    def __iter__(self) -> Iterator[TableColumn]:
        return iter(self._columns.values())

    def get_column(self, name: str) -> TableColumn:
        """Return the column with exactly this name."""
        return self._columns[name]

    def list_values(self, name: str) -> list[object] | None:
        """Return a column of a short table as Python objects, or None if its unit or dtype would be lost."""
        if self._python_columns:
            return self._python_columns[name]
        column = self._columns[name]
        return None if column.notation.unit or column.values.dtype.is_nested() else column.values.to_list()

    def convert_column(self, name: str) -> TableColumn:
        """Like `get_column`, but leave the other columns of a short table unconverted."""
        if not self._python_columns or "_columns" in vars(self):
            return self._columns[name]
        source, position = self._unconverted, list(self._python_columns).index(name)
        if is_pandas_object(source):
            cells = source.iloc[:, position]
        else:
            cells = source[:, position] if is_matrix(source) else self._python_columns[name]
        return TableColumn(convert_to_series(cells).alias(name))

    def select_columns(self, names: Iterable[str] | Mapping[str, str]) -> Table:
        """Return the columns `names`, or those that it maps new names to. The result `has_names`."""
        pairs = names.items() if isinstance(names, Mapping) else ((name, name) for name in names)
        return self._replace_columns(self._columns[old_name].with_name(name) for name, old_name in pairs)

    def drop_columns(self, names: Iterable[str]) -> Table:
        """Return the columns other than `names`. The result `has_names`."""
        dropped_names = set(names)
        return self._replace_columns(column for column in self if column.name not in dropped_names)

    def with_typed_cells(self) -> Table:
        """Return this table with its typed values as `cells`, for output formats that store types."""
        table = self._replace_columns(column.with_typed_cells() for column in self)
        table.has_names = self.has_names
        return table

    def select_source_rows(self, indices: np.ndarray) -> RawInput:
        """Return rows in the caller's form: a list, an array or a pandas frame, or else rows of `cells`."""
        is_indexable = isinstance(self.source, list | tuple) or is_pandas_object(self.source)
        if self.source is not None and (is_indexable or not self.has_names):
            return _select_raw_rows(self.source, indices)
        return self.cells[indices]

    def to_table(self) -> Table:
        return self

    def to_items(self) -> Items:
        """Return the values as a matrix. Integer labels that permute 0, 1, 2, ... give the column order."""
        if not is_pandas_object(source := self.source):
            values = self.frame.to_numpy()
        elif self.has_integer_labels and sorted(source.columns) == list(range(source.shape[1])):
            values = source.sort_index(axis=1).to_numpy()
        else:
            values = source.to_numpy()
        items = Items(values)
        self._share_ids(items)
        return items

    def __getstate__(self) -> dict[str, object]:
        """Replace the parser, which may be a closure, with the columns that it gives."""
        return vars(self) | {"_columns": self._columns, "_parser": None}

    def __copy__(self) -> Self:
        table = type(self).__new__(type(self))
        vars(table).update(self.__getstate__())  # Both tables share the columns and their parse caches.
        return table

    @cached_property
    def _columns(self) -> dict[str, TableColumn]:
        parsed_columns = self._parser() if self._parser else {}
        notations = get_frame_notations(self.cells)
        columns = {}
        for cells in self.cells.get_columns():
            name = cells.name
            if parsed := parsed_columns.get(name):
                columns[name] = TableColumn.from_parsed(cells, parsed)
            else:
                columns[name] = TableColumn(cells, None, notations.get(name, UNKNOWN_NOTATION))
        return columns

    @cached_property
    def _python_columns(self) -> dict[str, list[object]] | None:
        if self._unconverted is None or len(self) > MAX_SHORT_ROWS:
            return None
        return list_python_columns(self._unconverted)

    @property
    def _has_typed_values(self) -> bool:
        return any(column.values is not column.cells for column in self)

    def _replace_columns(self, columns: Iterable[TableColumn]) -> Table:
        table = Table.from_columns(columns, len(self))
        table.skipped_rows = self.skipped_rows
        self._share_ids(table)
        return table

    def _share_ids(self, dataset: Dataset) -> None:
        dataset._pandas_index, dataset.id_column = self._pandas_index, self.id_column
        if "ids" in vars(self):
            dataset.ids = self.ids

    def _gather_rows(self, indices: np.ndarray) -> Self:
        # Whole frames are gathered, because Polars processes their columns in parallel.
        cells = self.cells[indices] if self.column_count else self.cells
        typed_columns = self.frame[indices].get_columns() if self._has_typed_values else None
        index_series, columns = pl.Series(indices), []
        for position, (parent, column_cells) in enumerate(zip(self, cells.get_columns(), strict=True)):
            column = TableColumn(
                column_cells, typed_columns[position] if typed_columns else None, parent.notation
            )
            column.inherit_parses(parent, index_series)
            columns.append(column)
        table = type(self).__new__(type(self))
        table.cells, table._row_count = cells, len(indices)
        table._columns = {column.name: column for column in columns}
        table.has_names, table.has_integer_labels = self.has_names, self.has_integer_labels
        return table


class Items(_BaseDataset):
    """Rows without column names: a matrix, a sparse matrix, or a list of strings, sets, series or graphs.

    Parameters
    ----------
    values : numpy.ndarray, scipy.sparse.csr_array or list
        The items. They are not copied.

    Examples
    --------
    >>> items = Items(np.array([[1, 2], [3, 4]]))
    >>> items.feature_count, items.select_rows([1]).to_table().cells.rows(named=True)
    (2, [{'x0': 3, 'x1': 4}])
    """

    _is_query = False
    _table: Table | None = None

    def __init__(self, values: ItemValues) -> None:
        self.values = values

    @classmethod
    def from_source(cls, source: RawInput, is_query: bool) -> Items:
        """Wrap a caller's object. It is converted on first use, to `values` or to a table."""
        items = cls.__new__(cls)
        items._set_source(source)
        items._is_query = is_query
        return items

    @cached_property
    def values(self) -> ItemValues:
        """The items in the form that metrics and `Index` take."""
        assert self.source is not None
        return convert_to_items(self.source)

    @property
    def is_sparse(self) -> bool:
        return is_sparse(self._container)

    @property
    def is_matrix(self) -> bool:
        """Whether `values` is a dense two-dimensional array of real numbers."""
        return is_matrix(self.values)

    @property
    def feature_count(self) -> int | None:
        """The number of columns, if `values` is a two-dimensional array or a sparse matrix."""
        shape: tuple[int, ...] = getattr(self.values, "shape", ())
        return shape[1] if len(shape) == 2 else None

    def __len__(self) -> int:
        shape = getattr(self._container, "shape", None)  # A sparse matrix has no len().
        return shape[0] if shape else len(self.values)

    def select_source_rows(self, indices: np.ndarray) -> RawInput:
        """Return rows in the caller's form: a list, an array, a CSR matrix or a pandas object."""
        return _select_raw_rows(self._container, indices)

    def to_table(self) -> Table:
        """Return the items as a table whose columns are matched by position. The result is cached."""
        if self._table is None:
            # A query is converted cell by cell: in one matrix, a long integer code would become a float.
            is_sequence = isinstance(self.source, list | tuple | pl.Series) or is_pandas_object(self.source)
            rows = self._container if self._is_query and is_sequence else self.values
            self._table = Table.from_source(rows, has_names=False)
            self._table._pandas_index = self._pandas_index
            if self.source is not None and not is_pandas_object(rows):
                self._table.source = self.source
        if "ids" in vars(self):
            self._table.ids, self._table.id_column = self.ids, self.id_column
        return self._table

    def to_items(self) -> Items:
        return self

    def with_ids(self, ids: pl.Series | None, id_column: str | None = None) -> Self:
        items = super().with_ids(ids, id_column)
        items._table = self._table if self._table is None else self._table.with_ids(ids, id_column)
        return items

    @property
    def _container(self) -> RawInput:
        return self.values if self.source is None else self.source

    def _gather_rows(self, indices: np.ndarray) -> Self:
        values = self.values
        items = type(self)(
            [values[index] for index in indices] if isinstance(values, list) else values[indices]
        )
        if self._table is not None:
            items._table = self._table.select_rows(indices)
        return items


def _select_raw_rows(rows: RawInput, indices: np.ndarray) -> RawInput:
    if isinstance(rows, list | tuple):
        return [rows[index] for index in indices]
    if is_sparse(rows):
        return rows.tocsr()[indices]
    if is_pandas_object(rows) and hasattr(rows, "iloc"):
        return rows.iloc[indices]
    return rows[indices] if isinstance(rows, np.ndarray | pl.Series) else np.asarray(rows)[indices]
