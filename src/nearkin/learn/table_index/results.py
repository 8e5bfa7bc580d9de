"""The table of neighbors that `nearkin.neighbors` documents."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

MAX_QUOTED_COLUMNS = 30  # Wider tables are quoted only on request.


class Matches(NamedTuple):
    """Pairs of a query and a stored row's position, sorted by (query, distance, position)."""

    query_indices: np.ndarray
    rows: np.ndarray
    distances: np.ndarray

    def take_pairs(self, pairs: np.ndarray) -> Matches:
        return Matches(self.query_indices[pairs], self.rows[pairs], self.distances[pairs])


NO_MATCHES = Matches(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


class RowIds(Protocol):
    """Row identifiers that an array of positions selects from: a series, or a remote one."""

    def __getitem__(self, rows: np.ndarray, /) -> pl.Series: ...


class RowLabels(NamedTuple):
    """What a result says about the stored rows."""

    ids: RowIds | None
    get_cells: Callable[[np.ndarray], pl.DataFrame]  # takes positions, and returns a new frame
    column_count: int
    row_numbers: np.ndarray | None = None  # None if they are the positions
    id_position: int | None = None  # the column of `get_cells` that is a placeholder for the ids

    def build_result(self, matches: Matches, query_ids: RowIds | None, cells: bool | None) -> pl.DataFrame:
        query_indices, rows, distances = matches
        columns = [pl.Series("query", query_indices)]
        if query_ids is not None:
            columns.append(_take_ids(query_ids, query_indices).alias("query_id"))
        columns.append(pl.Series("row", rows if self.row_numbers is None else self.row_numbers[rows]))
        if self.ids is not None:
            columns.append(_take_ids(self.ids, rows).alias("id"))
        result = pl.DataFrame([*columns, pl.Series("distance", distances)])
        if not (cells or (cells is None and self.column_count <= MAX_QUOTED_COLUMNS)):
            return result
        frame = self.get_cells(rows)
        names = [f"neighbor.{name}" for name in frame.columns]
        if self.id_position is not None:
            frame.replace_column(self.id_position, columns[-1].alias(frame.columns[self.id_position]))
        frame.columns = names
        return result.hstack(frame.get_columns())


def to_index_series(rows: np.ndarray) -> pl.Series:
    """Convert non-negative positions to the dtype that Polars selects by, which it would do more slowly."""
    return pl.Series(rows.astype(np.uint32))


def _take_ids(ids: RowIds, rows: np.ndarray) -> pl.Series:
    return ids[to_index_series(rows)] if isinstance(ids, pl.Series) else ids[rows]


def merge_matches(results: list[Matches]) -> Matches:
    """Concatenate the matches of disjoint groups of queries, in the order of the queries."""
    if len(results) == 1:
        return results[0]
    merged = Matches(*map(np.concatenate, zip(NO_MATCHES, *results, strict=True)))
    return merged.take_pairs(np.argsort(merged.query_indices, kind="stable"))
