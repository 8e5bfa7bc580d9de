"""Split ranges of points in two along one column."""

from typing import NamedTuple

import numpy as np

from nearkin.distances.term_metric import ClosedFormKind
from nearkin.kernels.compiler import Kernel, jit_inline
from nearkin.kernels.formula import Formula
from nearkin.kernels.reductions import reduce_pair
from nearkin.kernels.sorting import partition_by_pivot, quicksort_range
from nearkin.kernels.threads import map_slices
from nearkin.search.core.options import CUT_RULES, SPLIT_RULES
from nearkin.search.exact.dense.kdtree.cells import TopSplits
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

SPREAD, ROUND_ROBIN, RANDOM = map(SPLIT_RULES.index, ("spread", "round_robin", "random"))
MEAN = CUT_RULES.index("mean")
MIN_SAMPLE_SIZE, MAX_SAMPLE_SIZE = 9, 255  # The column and the pivot are chosen from a sample of the range.
# In more columns a query visits more leaves, which repays a larger sample for their balance and shape.
MAX_NARROW_COLUMNS, MIN_WIDE_SAMPLE_SIZE = 5, 63
MAX_ROW = 1 << 62
CELL_ROWS, SAMPLES_PER_CELL = 512, 16
MIN_PARALLEL_ROWS = 50_000


class SplitSettings(NamedTuple):
    split: int  # an index into SPLIT_RULES
    cut: int  # an index into CUT_RULES
    depth: int
    leaf_size: int
    min_sample_size: int
    extent_factors: np.ndarray  # of each column


class RangeSplits(NamedTuple):
    """For each range: its ends as input, and its split as output."""

    starts: np.ndarray
    stops: np.ndarray
    middles: np.ndarray
    columns: np.ndarray
    pivots: np.ndarray


class Splitter:
    """Holds a permutation `order` of the points, and refines it one level at a time."""

    def __init__(self, space: VectorSpace, points: np.ndarray, leaf_size: int, depth: int = 0) -> None:
        self._space, self._points = space, points
        split, cut = SPLIT_RULES.index(space.options.split), CUT_RULES.index(space.options.cut)
        min_sample_size = (
            MIN_SAMPLE_SIZE if space.column_count <= MAX_NARROW_COLUMNS else MIN_WIDE_SAMPLE_SIZE
        )
        self._rule = SplitSettings(split, cut, depth, leaf_size, min_sample_size, _get_extent_factors(space))
        self._keys = np.empty(len(points))
        self.order = np.arange(len(points))

    def split_ranges(self, starts: np.ndarray, stops: np.ndarray) -> RangeSplits:
        """Split each range in two. One of at most `leaf_size` points gets an empty second half."""
        space, range_count = self._space, len(starts)
        splits = RangeSplits(
            starts, stops, stops.copy(), np.zeros(range_count, np.int64), np.full(range_count, np.inf)
        )

        def split_chunk(chunk: slice) -> None:
            sample = np.empty((space.column_count, MAX_SAMPLE_SIZE))
            scratch = self._keys, sample, np.empty(MAX_SAMPLE_SIZE, np.int64)
            out = RangeSplits(*(array[chunk] for array in splits))
            _split_ranges(
                space.formula, space.parameters, self._rule, self._points, self.order, *scratch, out
            )

        chunk_count = 1 if len(self.order) < MIN_PARALLEL_ROWS else 4 * space.thread_count
        map_slices(split_chunk, range_count, -(-range_count // chunk_count), space.thread_count)
        self._rule = self._rule._replace(depth=self._rule.depth + 1)
        return splits


def _get_extent_factors(space: VectorSpace) -> np.ndarray:
    """A split between categories leaves a gap of a whole mismatch, so their extent counts double."""
    form = space.metric.get_closed_form(space.column_count)
    if form is None:
        return np.ones(space.column_count)
    return np.where(form.nominal_mask, 4.0 if form.kind == ClosedFormKind.L2 else 2.0, 1.0)


def fit_top_splits(space: VectorSpace, rows: np.ndarray) -> TopSplits:
    """Fit the first levels of a tree on a sample of `rows`, down to cells that fit the L1 cache."""
    depth = (len(rows) // CELL_ROWS).bit_length()
    sample = space.embed_rows(sample_rows(rows, SAMPLES_PER_CELL << depth))
    splitter, offsets = Splitter(space, sample, leaf_size=2), np.array([0, len(sample)])
    columns, pivots = [np.zeros(1, np.int64)], [np.zeros(1)]
    for _ in range(depth):
        splits = splitter.split_ranges(offsets[:-1], offsets[1:])
        offsets = np.insert(offsets, np.arange(1, len(offsets)), splits.middles)
        columns.append(splits.columns)
        pivots.append(splits.pivots)
    return TopSplits(np.concatenate(columns), np.concatenate(pivots))


@Kernel
def _split_ranges(
    formula: Formula,
    parameters: np.ndarray,
    rule: SplitSettings,
    points: np.ndarray,
    order: np.ndarray,
    keys: np.ndarray,
    sample: np.ndarray,
    sample_order: np.ndarray,
    splits: RangeSplits,
) -> None:
    for range_index in range(len(splits.starts)):
        start, stop = splits.starts[range_index], splits.stops[range_index]
        if stop - start <= rule.leaf_size:
            continue
        sample_size = min(stop - start, MAX_SAMPLE_SIZE, rule.min_sample_size + (stop - start) // 32)
        stride = (stop - start) // sample_size
        for index in range(sample_size):
            point = points[order[start + index * stride]]
            for column in range(len(point)):
                sample[column, index] = point[column]
        if rule.split == ROUND_ROBIN:
            column = rule.depth % len(sample)
        elif rule.split == RANDOM:
            column = ((start * 40503 + stop * 25033 + rule.depth) >> 3) % len(sample)
        else:
            column = _find_widest_column(formula, parameters, rule, sample, sample_size, keys[start:])
        pivot = _choose_pivot(rule, sample[column, :sample_size], sample_order)
        for index in range(start, stop):
            keys[index] = points[order[index], column]
        splits.columns[range_index] = column
        splits.middles[range_index], splits.pivots[range_index] = _partition_range(
            keys, order, start, stop, pivot
        )


@jit_inline
def _find_widest_column(
    formula: Formula,
    parameters: np.ndarray,
    rule: SplitSettings,
    sample: np.ndarray,
    sample_size: int,
    ends: np.ndarray,
) -> int:
    """Return the column whose extent is longest under the metric itself. `ends` is scratch for two floats."""
    widest_column, max_extent = 0, -1.0
    for column in range(len(sample)):
        ends[0], ends[1] = _compute_extent(rule, sample[column, :sample_size])
        reduction = formula.embedding_prefilter.reduction
        extent = reduce_pair(reduction, parameters[:, column:], ends[:1], ends[1:2], ())
        extent *= rule.extent_factors[column]
        widest_column, max_extent = (column, extent) if extent > max_extent else (widest_column, max_extent)
    return widest_column


@jit_inline
def _compute_extent(rule: SplitSettings, values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and maximum under "spread", and otherwise the mean -/+ one standard deviation."""
    low, high, total, squares = np.inf, -np.inf, 0.0, 0.0
    origin = 0.0 if np.isnan(values[0]) else values[0]
    for value in values:
        value = origin if np.isnan(value) else value
        low, high = value if value < low else low, value if value > high else high
        total, squares = total + (value - origin), squares + (value - origin) ** 2
    if rule.split == SPREAD:
        return low, high
    mean = total / len(values)
    deviation = np.sqrt(abs(squares / len(values) - mean * mean))
    return origin + mean - deviation, origin + mean + deviation


@jit_inline
def _choose_pivot(rule: SplitSettings, values: np.ndarray, value_order: np.ndarray) -> float:
    """Return the mean or the median of the values that are not NaN. Reorders `values`."""
    count, total = 0, 0.0
    for value in values:
        if not np.isnan(value):
            values[count], value_order[count] = value, count
            count, total = count + 1, total + value
    if rule.cut == MEAN:
        return total / count
    quicksort_range(values, value_order, np.int64(0), count, count // 2, count // 2)
    return values[count // 2]


@jit_inline
def _partition_range(
    keys: np.ndarray, order: np.ndarray, start: int, stop: int, pivot: float
) -> tuple[int, float]:
    """Partition around `pivot`. Return the start of the second half, and the least key that belongs in it.

    Equal keys stay together where possible, so that the halves do not overlap.
    """
    less_stop = partition_by_pivot(keys, order, start, stop, pivot, np.int64(0))
    if 4 * (less_stop - start) >= stop - start and less_stop < stop:
        return less_stop, pivot
    equal_stop = partition_by_pivot(keys, order, less_stop, stop, pivot, np.int64(MAX_ROW))
    if start < equal_stop < stop and (less_stop == start or stop - equal_stop > less_stop - start):
        return equal_stop, np.nextafter(pivot, np.inf)
    return (less_stop if start < less_stop < stop else (start + stop) // 2), pivot
