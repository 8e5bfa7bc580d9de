"""The last step of every round: compute the candidates' exact distances, and rank those within the bound."""

# mypy: allow-untyped-defs

from typing import NamedTuple, Self

import torch
import triton
import triton.language as tl

from nearkin.search.backends.gpu.candidates import Bounds, Candidates
from nearkin.search.backends.gpu.reductions import LAUNCH_OPTIONS, reduce_gathered_rows

BLOCK_ROWS = 32
TARGET_PROGRAM_COUNT = 1 << 15  # with few queries, each one's candidates are split among several programs


class StoredRows(NamedTuple):
    """The encoded rows, and the metric as kernels take it."""

    rows: torch.Tensor
    distance_function: triton.JITFunction
    parameters: torch.Tensor


class NeighborPool(NamedTuple):
    """For each query, all rows within its bound, unordered; or none, if its candidate buffer overflowed.

    The bound of such a query becomes NaN, so that it produces no candidates in later rounds.
    """

    distances: torch.Tensor
    rows: torch.Tensor
    counts: torch.Tensor
    candidate_counts: torch.Tensor

    @classmethod
    def from_candidates(
        cls,
        candidates: Candidates,
        row_order: torch.Tensor,
        stored: StoredRows,
        queries: torch.Tensor,
        bounds: Bounds,
    ) -> Self:
        candidate_rows = candidates.unpack_rows(row_order)
        distances = candidates.entries.view(torch.float64)  # reuses the memory of the unpacked entries
        pool = cls(
            distances,
            torch.empty_like(candidate_rows),
            torch.zeros_like(candidates.counts),
            candidates.counts,
        )
        _verify_candidates[pool._compute_grid()](
            *stored, queries.shape[1],
            queries, *bounds,
            candidate_rows, *pool, distances.shape[1],
            BLOCK_ROWS, num_warps=2, **LAUNCH_OPTIONS,
        )  # fmt: skip
        return pool

    @property
    def has_overflowed(self) -> torch.Tensor:
        return self.candidate_counts > self.rows.shape[1]

    def write_ranks(
        self, first_rank: int, stop_rank: int, out_distances: torch.Tensor, out_rows: torch.Tensor
    ) -> None:
        """Write each query's neighbors of these zero-based ranks. Missing ranks are left unchanged."""
        _write_ranks[self._compute_grid()](
            self.distances, self.rows, self.counts, self.rows.shape[1],
            first_rank, stop_rank, out_distances, out_rows,
            BLOCK_ROWS, num_warps=1, **LAUNCH_OPTIONS,
        )  # fmt: skip

    def sort_neighbors(self) -> tuple[torch.Tensor, torch.Tensor]:
        """Return all distances and rows, flattened in (query, distance, row) order."""
        max_count = int(self.counts.max())
        is_filled = torch.arange(max_count, device=self.rows.device) < self.counts[:, None]
        rows, row_order = self.rows[:, :max_count].sort(dim=1)
        distances = self.distances[:, :max_count].where(is_filled, torch.nan).gather(1, row_order)
        distances, distance_order = distances.sort(dim=1, stable=True)  # NaN sorts last
        return distances[is_filled], rows.gather(1, distance_order)[is_filled].long()

    def _compute_grid(self) -> tuple[int, int]:
        query_count, capacity = self.rows.shape
        return query_count, min(
            triton.cdiv(capacity, BLOCK_ROWS), triton.cdiv(TARGET_PROGRAM_COUNT, query_count)
        )


@triton.jit(do_not_specialize=["capacity"])
def _verify_candidates(
    row_values, distance_function: tl.constexpr, parameters, column_count,
    query_values, bound_distances, bound_rows,
    candidate_rows, pool_distances, pool_rows, pool_counts, candidate_counts, capacity,
    BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    query = tl.program_id(0)
    count = tl.load(candidate_counts + query)
    bound_distance, bound_row = tl.load(bound_distances + query), tl.load(bound_rows + query)
    if count > capacity:
        tl.store(bound_distances + query, float("nan"))
    stop = tl.where(count > capacity, 0, count)
    for start in range(tl.program_id(1) * BLOCK_ROWS, stop, tl.num_programs(1) * BLOCK_ROWS):
        slots = start + tl.arange(0, BLOCK_ROWS)[:, None]
        rows = tl.load(candidate_rows + query * capacity + tl.minimum(slots, count - 1))
        operands = (
            query_values + query * column_count,
            row_values + rows.to(tl.int64) * column_count,
            parameters,
            column_count,
        )
        distances = distance_function(reduce_gathered_rows, operands)
        keep_mask = (distances < bound_distance) | ((distances == bound_distance) & (rows <= bound_row))
        keep_mask &= slots < count
        increments = keep_mask.to(tl.int32)
        first_slot = tl.atomic_add(pool_counts + query, tl.sum(increments), sem="relaxed")
        targets = query * capacity + first_slot + tl.cumsum(increments, 0) - 1
        tl.store(pool_distances + targets, distances, keep_mask)
        tl.store(pool_rows + targets, rows, keep_mask)


@triton.jit(do_not_specialize=["capacity", "first_rank", "stop_rank"])
def _write_ranks(
    distances, rows, counts, capacity,
    first_rank, stop_rank, out_distances, out_rows,
    BLOCK_ROWS: tl.constexpr,
):  # fmt: skip
    """A neighbor's rank is the number that precede it. For a few hundred, counting is faster than sorting."""
    query = tl.program_id(0)
    count = tl.load(counts + query)
    distances += query * capacity
    rows += query * capacity
    for start in range(tl.program_id(1) * BLOCK_ROWS, count, tl.num_programs(1) * BLOCK_ROWS):
        slots = start + tl.arange(0, BLOCK_ROWS)
        distance, row = tl.load(distances + slots, slots < count), tl.load(rows + slots, slots < count)
        ranks = tl.zeros((BLOCK_ROWS,), tl.int32)
        for other in tl.range(count, loop_unroll_factor=8):
            other_distance, other_row = tl.load(distances + other), tl.load(rows + other)
            ranks += ((other_distance < distance) | ((other_distance == distance) & (other_row < row))).to(
                tl.int32
            )
        is_selected = (slots < count) & (ranks >= first_rank) & (ranks < stop_rank)
        targets = query * (stop_rank - first_rank) + ranks - first_rank
        tl.store(out_distances + targets, distance, is_selected)
        tl.store(out_rows + targets, row, is_selected)
