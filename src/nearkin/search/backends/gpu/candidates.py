"""The pairs that pass a filter, listed for each query.

Filters identify a row by its *position* in the shuffled order. Few pairs pass, so a tile's flags are packed
into 32-bit words, and only the nonzero words are written. A word holds the flags that one thread receives
from a tensor core: two positions out of every eight, over 128 positions.
"""

# mypy: allow-untyped-defs, disable-error-code=annotation-unchecked

from typing import NamedTuple, Protocol, Self

import torch
import triton
import triton.language as tl

from nearkin.search.backends.gpu.reductions import LAUNCH_OPTIONS

POSITIONS_PER_WORD_GROUP = 128
UNPACK_BLOCK_WORDS = 128


class Bounds(NamedTuple):
    """For each query, the greatest (distance, row) that it accepts. An overflow sets the distance to NaN."""

    distances: torch.Tensor
    rows: torch.Tensor


class Candidates(NamedTuple):
    """A buffer for each query. A count above the buffers' capacity, `entries.shape[1]`, means an overflow."""

    entries: torch.Tensor  # int64: a word of flags in the high half, and the position of its bit 0 in the low
    counts: torch.Tensor

    @classmethod
    def allocate_buffers(cls, query_count: int, capacity: int, device: torch.device) -> Self:
        return cls(
            torch.empty((query_count, capacity), dtype=torch.int64, device=device),
            torch.zeros(query_count, dtype=torch.int32, device=device),
        )

    def unpack_rows(self, row_order: torch.Tensor) -> torch.Tensor:
        """Return the rows at the flagged positions. Afterwards, `counts` counts rows instead of entries."""
        rows = torch.empty_like(self.entries, dtype=torch.int32)
        query_count, capacity = rows.shape
        _unpack_rows[(query_count,)](
            *self, row_order, rows, capacity, UNPACK_BLOCK_WORDS, num_warps=1, **LAUNCH_OPTIONS
        )
        return rows


class CandidateFilter(Protocol):
    """Holds rows in a shuffled order. It must report every one that is within a query's bound."""

    def encode_queries(self, queries: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Convert float64 queries to the form that `find_candidates` takes."""

    def find_candidates(
        self,
        encoded_queries: tuple[torch.Tensor, ...],
        bounds: Bounds,
        prefix_length: int,
        candidates: Candidates,
    ) -> None:
        """Test the first `prefix_length` positions, and append those that pass to `candidates`."""


@triton.jit
def record_candidates(passed, first_query, first_position, entries, counts, capacity):
    """Append the flags of a tile, which has a row for each query and a column for each position."""
    GROUP_WIDTH: tl.constexpr = min(128, passed.shape[1])
    GROUP_COUNT: tl.constexpr = passed.shape[1] // GROUP_WIDTH
    flags = tl.reshape(passed, (passed.shape[0], GROUP_COUNT, GROUP_WIDTH // 8, 4, 2))
    bits = 1 << (2 * tl.arange(0, GROUP_WIDTH // 8)[:, None, None] + tl.arange(0, 2)[None, None, :])
    words = tl.ravel(tl.sum(tl.sum(tl.where(flags, bits[None, None, :, :, :], 0), axis=4), axis=2))
    word_indices = tl.arange(0, words.shape[0])
    queries = first_query + word_indices // (4 * GROUP_COUNT)
    positions = first_position + word_indices // 4 % GROUP_COUNT * GROUP_WIDTH + word_indices % 4 * 2
    slots = tl.atomic_add(counts + queries, 1, mask=words != 0, sem="relaxed")
    entry = (words.to(tl.int64) << 32) | positions
    tl.store(entries + queries * capacity + slots, entry, mask=(words != 0) & (slots < capacity))


@triton.jit(do_not_specialize=["capacity"])
def _unpack_rows(entries, counts, row_order, rows, capacity, BLOCK_WORDS: tl.constexpr):
    query = tl.program_id(0)
    entry_count = tl.load(counts + query)
    if entry_count <= capacity:
        row_count = 0
        for start in range(0, entry_count, BLOCK_WORDS):
            slots = start + tl.arange(0, BLOCK_WORDS)
            entry = tl.load(entries + query * capacity + slots, slots < entry_count, other=0)
            words, positions = (entry >> 32).to(tl.uint32), entry.to(tl.int32)
            while tl.max(words) > 0:
                is_nonzero = words != 0
                lowest_bit = words ^ (words & (words - 1))
                # The index of a single bit is the exponent of its float32 value.
                bit = (lowest_bit.to(tl.float32).to(tl.int32, bitcast=True) >> 23) - 127
                row = tl.load(row_order + positions + bit // 2 * 8 + bit % 2, is_nonzero, other=0)
                target = row_count + tl.cumsum(is_nonzero.to(tl.int32), 0) - 1
                tl.store(rows + query * capacity + target, row, is_nonzero & (target < capacity))
                row_count += tl.sum(is_nonzero.to(tl.int32))
                words ^= lowest_bit
        tl.store(counts + query, row_count)
