"""Partitions of training rows, each with its targets, weights, groups and ids."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np
import polars as pl
from dask.delayed import Delayed
lazy from scipy.sparse import vstack

from nearkin.arrays.rows import count_rows, is_dask, is_sparse, take_rows
from nearkin.data import ColumnLike, Dataset, InputLike, ItemValues, ingest_column, ingest_input, ingest_table
from nearkin.data.conversion import is_pandas_object
from nearkin.errors import InputError
from nearkin.formatting import format_count
from nearkin.search.backends.dask.partitions import Partitions
from nearkin.search.backends.dask.tasks import (
    estimate_byte_size,
    make_constant_task,
    make_reduce_task,
    make_task,
)

type RowValues = pl.DataFrame | pl.Series | ItemValues


@dataclass(frozen=True)
class Examples:
    """Consecutive rows. Each field has an entry for every row, or is None.

    The fields are plain Polars and NumPy objects, which Dask can size and move. A task ingests them.
    """

    table: pl.DataFrame | ItemValues
    y: pl.DataFrame | pl.Series | np.ndarray | None = None
    weights: pl.Series | np.ndarray | None = None
    groups: pl.Series | np.ndarray | None = None
    index_ids: pl.Series | None = None  # from a pandas index

    @classmethod
    def concatenate(cls, pieces: Sequence[Self]) -> Self:
        pieces_by_field = zip(*(vars(piece).values() for piece in pieces), strict=True)
        return cls(*map(concatenate_rows, pieces_by_field))

    def __len__(self) -> int:
        return count_rows(self.table)

    def __getitem__(self, selection: slice | np.ndarray) -> Examples:
        rows = np.arange(len(self))[selection]
        return Examples(
            *(None if values is None else take_rows(values, rows) for values in vars(self).values())
        )

    def __sizeof__(self) -> int:
        return sum(map(estimate_byte_size, vars(self).values()))

    def ingest_rows(self, id_column: str | None) -> Dataset:
        """Return `table` with its row ids: those of `id_column`, or else `index_ids`."""
        data = ingest_input(self.table, id_column=id_column)
        return data.with_ids(self.index_ids) if id_column is None and self.index_ids is not None else data


def partition_examples(
    X: object, y: object = None, sample_weight: object = None, groups: object = None
) -> Partitions[Examples]:
    """`X` is a Dask collection. The others may be in memory, and are matched to its rows by position."""
    tables = Partitions.from_collection(X)
    columns = (
        _align_column(tables, y, "y"),
        _align_column(tables, sample_weight, "sample_weight"),
        _align_column(tables, groups, "groups"),
    )
    return Partitions.from_tasks(map(make_task(_build_examples), tables.tasks, *columns, strict=True))


def concatenate_rows(pieces: Sequence[Any]) -> Any:
    """Concatenate `RowValues` of one type. Pieces that are None give None."""
    first = pieces[0]
    if first is None or len(pieces) == 1:
        return first
    if isinstance(first, pl.Series):
        return concatenate_rows([piece.to_frame() for piece in pieces]).to_series()
    if isinstance(first, pl.DataFrame):
        return pl.concat(pieces, how="vertical_relaxed", rechunk=True)
    if is_sparse(first):
        return vstack(pieces, format="csr")
    return np.concatenate(pieces) if isinstance(first, np.ndarray) else list(chain.from_iterable(pieces))


def _align_column(tables: Partitions, column: object, parameter: str) -> Sequence[Delayed | None]:
    """Return a task for the values of `column` that belong to each partition of `tables`."""
    if column is None:
        return [None] * len(tables.tasks)
    if is_dask(column):
        partitions = Partitions.from_collection(column)
    else:
        partitions = Partitions.from_tasks([make_constant_task(column)])
    if partitions.row_count != tables.row_count:
        raise InputError(
            f"`X` has {format_count(tables.row_count, 'row')}, but `{parameter}` has "
            f"{partitions.row_count:,}. Pass one value for each row."
        )
    return [
        make_reduce_task(partitions.slice_rows(start, stop)[0], _join_column_pieces)
        for start, stop in pairwise(tables.starts)
    ]


def _join_column_pieces(pieces: list[ColumnLike]) -> RowValues:
    """Arrays keep their dtype. Lists and pandas objects are converted to Polars."""
    if isinstance(pieces[0], np.ndarray):
        return concatenate_rows(pieces)
    if np.ndim(pieces[0]) == 2:  # type: ignore[arg-type]
        return concatenate_rows([ingest_table(piece).frame for piece in pieces])
    return concatenate_rows([ingest_column(piece).values for piece in pieces])


def _build_examples(table: InputLike, *columns: pl.Series | np.ndarray | None) -> Examples:
    # Dask partitions number their rows arbitrarily, so only a named or non-integer index identifies them.
    index_ids = None
    if is_pandas_object(table) and (table.index.name is not None or table.index.dtype.kind != "i"):
        index_ids = ingest_column(table.index).values.alias("id")
    data = ingest_input(table)
    y, weights, groups = columns
    rows = data.to_table().frame if data.has_names else data.to_items().values
    return Examples(rows, y, weights, groups, index_ids)
