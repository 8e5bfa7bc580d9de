"""The filter for any term-wise distance: one fused kernel computes every distance, and stores none."""

# mypy: allow-untyped-defs

import torch
import triton
import triton.language as tl

from nearkin.search.backends.gpu.candidates import Bounds, Candidates, record_candidates
from nearkin.search.backends.gpu.reductions import LAUNCH_OPTIONS, reduce_tile
from nearkin.search.backends.gpu.rerank import StoredRows

MAX_GRID_HEIGHT = 65535  # CUDA's limit on the second axis of a grid
BLOCK_QUERIES, BLOCK_ROWS, WARP_COUNT = 8, 512, 4


class DirectScan:
    """It compares (distance, row) with the bound, so rows that tie with it cannot overflow a buffer."""

    def __init__(self, stored: StoredRows, row_order: torch.Tensor) -> None:
        self._stored, self._row_order = stored, row_order
        self._transposed_rows = _transpose_and_pad(stored.rows[row_order], BLOCK_ROWS)

    def encode_queries(self, queries: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return (_transpose_and_pad(queries, max(16, BLOCK_QUERIES)),)

    def find_candidates(
        self,
        encoded_queries: tuple[torch.Tensor, ...],
        bounds: Bounds,
        prefix_length: int,
        candidates: Candidates,
    ) -> None:
        (queries,), rows, (query_count, capacity) = (
            encoded_queries,
            self._transposed_rows,
            candidates.entries.shape,
        )
        grid = (
            triton.cdiv(query_count, BLOCK_QUERIES),
            min(MAX_GRID_HEIGHT, triton.cdiv(prefix_length, BLOCK_ROWS)),
        )
        _scan_rows[grid](
            queries, queries.shape[1], *bounds, query_count,
            rows, rows.shape[1], self._row_order, prefix_length,
            self._stored.distance_function, self._stored.parameters, len(rows),
            *candidates, capacity,
            BLOCK_QUERIES, BLOCK_ROWS, num_warps=WARP_COUNT, **LAUNCH_OPTIONS,
        )  # fmt: skip


def _transpose_and_pad(rows: torch.Tensor, multiple: int) -> torch.Tensor:
    """Return the transpose, padded with copies of the first row to a `multiple` of rows."""
    return torch.cat([rows.T, rows[:1].T.expand(-1, -len(rows) % multiple)], dim=1).contiguous()


@triton.jit(do_not_specialize=["query_count", "prefix_length", "capacity"])
def _scan_rows(
    query_values, query_stride, bound_distances, bound_rows, query_count,
    row_values, row_stride, row_order, prefix_length,
    distance_function: tl.constexpr, parameters, column_count,
    entries, counts, capacity,
    BLOCK_QUERIES: tl.constexpr, BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    first_query = tl.program_id(0) * BLOCK_QUERIES
    queries = first_query + tl.arange(0, BLOCK_QUERIES)
    is_valid_query = queries[:, None] < query_count
    strides = query_stride.to(tl.int64), row_stride.to(tl.int64)
    for block in range(tl.program_id(1), tl.cdiv(prefix_length, BLOCK_ROWS), tl.num_programs(1)):
        positions = block * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[None, :]
        operands = (
            query_values + queries[:, None],
            strides[0],
            row_values + positions,
            strides[1],
            parameters,
            column_count,
        )
        distances = distance_function(reduce_tile, operands)
        rows = tl.load(row_order + positions, positions < prefix_length, other=0)
        bound_distance = tl.load(bound_distances + queries[:, None], is_valid_query, other=0)
        bound_row = tl.load(bound_rows + queries[:, None], is_valid_query, other=0)
        passed = (distances < bound_distance) | ((distances == bound_distance) & (rows <= bound_row))
        passed = passed & is_valid_query & (positions < prefix_length)
        record_candidates(passed, first_query, block * BLOCK_ROWS, entries, counts, capacity)
