"""Assign many points to the cells of a k-d tree's top levels, in one pass.

Splitting a million rows level by level reads them all each time, in an ever more scattered order. The splits
of a sample are nearly as good, and a point descends through them in a few nanoseconds.
"""

from typing import NamedTuple

import numpy as np

from nearkin.kernels.compiler import Kernel
from nearkin.kernels.threads import map_slices

INTERLEAVED_POINTS = 64  # They descend together, so that their loads overlap.
CHUNK_POINTS = 1 << 16


class TopSplits(NamedTuple):
    """A full binary tree with root 1. Values below the pivot of node n go to 2n, others to 2n + 1."""

    columns: np.ndarray
    pivots: np.ndarray

    @property
    def depth(self) -> int:
        return len(self.pivots).bit_length() - 1

    def sort_by_cell(self, points: np.ndarray, thread_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the permutation that groups `points` by cell, and the offsets of the cells in it."""
        cells = np.empty(len(points), np.int64)

        def assign_chunk(chunk: slice) -> None:
            _assign_cells(self, self.depth, points[chunk], cells[chunk])

        map_slices(assign_chunk, len(points), CHUNK_POINTS, thread_count)
        offsets = np.concatenate([[0], np.cumsum(np.bincount(cells, minlength=len(self.pivots)))])
        order = np.empty_like(cells)
        _sort_by_counting(cells, offsets.copy(), order)
        return order, offsets


@Kernel
def _assign_cells(splits: TopSplits, depth: int, points: np.ndarray, cells: np.ndarray) -> None:
    for start in range(0, len(points), INTERLEAVED_POINTS):
        group, nodes = points[start : start + INTERLEAVED_POINTS], cells[start : start + INTERLEAVED_POINTS]
        for index in range(len(nodes)):
            nodes[index] = 1
        for _ in range(depth):
            for index in range(len(nodes)):
                node = np.uint64(nodes[index])  # unsigned, to avoid Numba's test for negative indices
                is_below = group[index, np.uint64(splits.columns[node])] < splits.pivots[node]
                nodes[index] = 2 * nodes[index] + 1 - is_below
        for index in range(len(nodes)):
            nodes[index] -= len(splits.pivots)


@Kernel
def _sort_by_counting(cells: np.ndarray, next_slots: np.ndarray, order: np.ndarray) -> None:
    for index in range(len(cells)):
        order[next_slots[cells[index]]] = index
        next_slots[cells[index]] += 1
