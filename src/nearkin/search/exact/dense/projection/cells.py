"""Group rows into equal cells by median splits on their leading principal coordinates."""

from typing import NamedTuple

import numpy as np

CELL_ALIGNMENT = 32  # rows: a multiple of every tile's row count
CELL_LANES = 16  # cells that are measured together
ROWS_PER_CELL_FACTOR = 1.0  # times the square root of the row count: ranking the cells then costs little
SPLIT_SAMPLE_ROWS = 128


class Cells(NamedTuple):
    """Cell c holds the rows `offsets[c]:offsets[c + 1]`. Other arrays are padded to `CELL_LANES` cells."""

    offsets: np.ndarray
    centroids: np.ndarray  # [axis, cell]
    lows: np.ndarray
    highs: np.ndarray
    max_errors: np.ndarray  # of the cell's rows; NaN if one cannot be quantized
    max_row_count: int


class Splits(NamedTuple):
    """A full binary tree with root 1. Points below the pivot of node n go to 2n, and others to 2n + 1."""

    axes: np.ndarray
    pivots: np.ndarray

    def find_cells(self, points: np.ndarray) -> np.ndarray:
        nodes, indices = np.ones(len(points), np.int64), np.arange(len(points))
        for _ in range(len(self.pivots).bit_length() - 1):
            nodes = 2 * nodes + (points[indices, self.axes[nodes]] >= self.pivots[nodes])
        return nodes - len(self.pivots)


def choose_cell_count(row_count: int) -> int:
    """Return a power of two, small enough that no cell is empty."""
    cell_rows = max(2 * CELL_ALIGNMENT, ROWS_PER_CELL_FACTOR * row_count**0.5)
    return 1 << max(0, round(np.log2(row_count / cell_rows)))


def split_into_cells(points: np.ndarray, point_errors: np.ndarray) -> tuple[np.ndarray, Splits, Cells]:
    """Return the permutation that groups the float32 `points` by cell, the splits, and the cells."""
    cell_count = choose_cell_count(len(points))
    block_count = -(-len(points) // CELL_ALIGNMENT)
    offsets = np.minimum(np.arange(cell_count + 1) * block_count // cell_count * CELL_ALIGNMENT, len(points))
    order, splits = _split_at_offsets(points, offsets)
    columns = np.ascontiguousarray(points.take(order, axis=0).T)
    errors = point_errors.take(order)

    def reduce_cells(reduction: np.ufunc, values: np.ndarray, divisors: np.ndarray | int = 1) -> np.ndarray:
        reduced = np.zeros((*values.shape[:-1], max(cell_count, CELL_LANES)), np.float32)
        reduced[..., :cell_count] = reduction.reduceat(values, offsets[:-1], axis=-1) / divisors
        return reduced

    cells = Cells(
        offsets,
        reduce_cells(np.add, columns, np.diff(offsets)),
        reduce_cells(np.minimum, columns),
        reduce_cells(np.maximum, columns),
        reduce_cells(np.maximum, errors),
        int(np.diff(offsets).max()),
    )
    return order, splits, cells


def _split_at_offsets(points: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, Splits]:
    """Split each node along its axis of greatest mean absolute deviation, which outliers sway little."""
    cell_count, columns = len(offsets) - 1, np.ascontiguousarray(points.T)
    order = np.random.default_rng(0).permutation(len(points))
    splits = Splits(np.zeros(cell_count, np.int64), np.zeros(cell_count, np.float32))
    for depth in range(cell_count.bit_length() - 1):
        first_node, half_width = 1 << depth, cell_count >> (depth + 1)
        starts, middles = offsets[:-1:half_width].reshape(-1, 2).T
        stops = offsets[2 * half_width :: 2 * half_width]
        sample_count = min(SPLIT_SAMPLE_ROWS, (stops - starts).min() // 4)
        indices = starts + np.arange(sample_count)[:, None] * (stops - starts) // sample_count
        samples = points.take(order[indices], axis=0)
        axes = np.abs(samples - samples.mean(axis=0)).sum(axis=0).argmax(axis=1)
        splits.axes[first_node : 2 * first_node] = axes
        for node, (axis, start, middle, stop) in enumerate(
            np.column_stack([axes, starts, middles, stops]).tolist(), first_node
        ):
            members = order[start:stop]
            members[:] = members.take(columns[axis].take(members).argpartition(middle - start))
            splits.pivots[node] = columns[axis, order[middle]]
    return order, splits
