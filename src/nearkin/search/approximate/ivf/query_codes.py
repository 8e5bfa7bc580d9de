"""Quantized queries, and the groups in which a tile takes them."""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import jit_inline, jit_subroutine
from nearkin.kernels.copying import copy_values
from nearkin.kernels.estimates import estimate_tile_distances
from nearkin.kernels.reductions import evaluate_expressions
from nearkin.kernels.static import StaticValue
from nearkin.kernels.tiles import Tile
from nearkin.search.core.request import Selection

CHUNKS_PER_TASK = 4  # of rows to quantize. With fewer, threads mostly wait for the GIL.
WEIGHT, LIMIT = 0, 1  # the columns of `QueryGroup.coefficients`


class QueryCodes(NamedTuple):
    codes: np.ndarray
    initial_scores: np.ndarray
    stats: np.ndarray

    @property
    def quantized_mask(self) -> np.ndarray:
        """False for the queries that bytes cannot represent."""
        return ~np.isnan(self.stats).any(axis=1)

    def select_queries(self, selection: Selection) -> "QueryCodes":
        return QueryCodes(self.codes[selection], self.initial_scores[selection], self.stats[selection])


class QueryGroup(NamedTuple):
    """The queries of one tile. `estimate_tile_distances` reads the first three fields by position."""

    codes: np.ndarray
    initial_scores: np.ndarray
    coefficients: np.ndarray
    query_indices: np.ndarray
    estimates: np.ndarray  # the output for one panel

    @classmethod
    def allocate(cls, tile: Tile, code_size: int) -> "QueryGroup":
        return cls(
            np.zeros((tile.query_count, code_size), np.uint8),
            np.zeros((tile.query_count, count_widening_intervals(tile, code_size)), np.int32),
            np.zeros((tile.query_count, 2), np.float32),
            np.empty(tile.query_count, np.int64),
            np.empty((tile.query_count, tile.row_count), np.float32),
        )


class PackedRows(NamedTuple):
    """Rows that every query is compared with, in the panels of a tile: centroids, or a projection's axes."""

    codes: np.ndarray
    stats: np.ndarray


NO_PACKED_ROWS = PackedRows(np.empty((0, 0), np.uint8), np.empty((0, 0, 0), np.float32))


def count_widening_intervals(tile: Tile, code_size: int) -> int:
    """Return the number of initial scores of a query."""
    return -(-code_size // (tile.widening_interval * tile.step_bytes))


@jit_inline
def load_query(threshold: StaticValue, group: QueryGroup, slot: int, queries: QueryCodes, query: int) -> None:
    """Copy a query into a slot of the group."""
    copy_values(queries.codes[query], group.codes[slot])
    copy_values(queries.initial_scores[query], group.initial_scores[slot])
    group.query_indices[slot] = query
    group.coefficients[slot, WEIGHT] = evaluate_expressions(threshold, 0.0, queries.stats[query])[0]


@jit_subroutine
def estimate_group(tile: Tile, rows: PackedRows, group: QueryGroup, group_size: int, out: np.ndarray) -> None:
    """Write the estimates of all `rows` to `out[slot]`. `out` must have a row for every slot of the tile."""
    for panel in range(len(rows.codes)):
        columns = out[:, panel * tile.row_count :]
        estimate_tile_distances(tile, rows.codes[panel], rows.stats[panel], group, group_size, columns)
