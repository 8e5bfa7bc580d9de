"""Choose the method that should finish a workload soonest, including the time to build it.

Costs are nanoseconds on one core. They need only be right within a small factor, since the methods differ by
far more than that nearly everywhere. Whether a tree prunes depends on the intrinsic dimension of the data, so
that is measured: on two small trees, whose growth in work is extrapolated to the full size. A projection's
pass rates are measured too, in `projection.costs`.
"""

from collections.abc import Callable
from functools import partial
from math import log

import numpy as np

from nearkin.kernels.cpu import get_cpu_features
from nearkin.search.core.collectors import MAX_SORTED_K, TopKCollector
from nearkin.search.exact.dense.bitsliced.scan import BitSlicedScan, get_binary_form
from nearkin.search.exact.dense.candidates import ALLOW_ALL, NO_DUPLICATES, StoredVectors
from nearkin.search.exact.dense.direct_scan import MIN_TRANSPOSED_QUERIES, DirectScan
from nearkin.search.exact.dense.grid_scan import Grid, GridScan, can_use_grid
from nearkin.search.exact.dense.int8.quantizers import SAMPLE_VALUES, GridQuantizer, fit_quantizer
from nearkin.search.exact.dense.int8.scan import MAX_CANDIDATE_FRACTION, Int8Scan
from nearkin.search.exact.dense.kdtree.layout import LANES
from nearkin.search.exact.dense.kdtree.node_filter import can_filter_nodes
from nearkin.search.exact.dense.kdtree.tree import KDTree
from nearkin.search.exact.dense.method import (
    MethodPlan,
    Workload,
    estimate_candidate_cost,
    estimate_insertions,
)
from nearkin.search.exact.dense.projection.costs import probe_projected_scan
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

LOW_DIMENSION = 4  # columns, up to which a tree always prunes
HIGH_DIMENSION = 24  # columns, above which a tree seldom prunes
MAX_TREE_ONLY_COLUMNS = 8  # Up to here, a tree beats the cells of a projected scan, and a grid's boxes.
MAX_GRID_ROWS = 1 << 17  # A grid scores every box for each query, which a tree need not.
FILTER_CALL_NANOSECONDS = 8e4  # of Python, to quantize the queries of one call
PROBE_QUERY_COUNT = 32
PROBE_NANOSECONDS = 1e7  # the least possible gain for which small trees are built

# Called with (space, rows, workload, cost_to_beat). See `register_method`.
type MethodPlanner = Callable[[VectorSpace, np.ndarray, Workload, float], MethodPlan | None]

METHOD_PLANNERS: dict[str, MethodPlanner] = {}


def register_method(name: str, planner: MethodPlanner) -> None:
    """Make an exact method available to `Index(method="auto")`, which uses it where its plan is cheapest.

    Parameters
    ----------
    name
        A unique key in `METHOD_PLANNERS`. The exactness tests run once for each key.
    planner
        Called as `planner(space, rows, workload, cost_to_beat)`. It returns a `MethodPlan` for the items of
        `space` at `rows`, or None if the method does not apply. `cost_to_beat` is the total cost of the best
        plan so far: a planner whose estimate is expensive can return None early.
    """
    METHOD_PLANNERS[name] = planner


def choose_plan(space: VectorSpace, rows: np.ndarray, workload: Workload) -> MethodPlan:
    """Return the cheapest plan that `space.options.method` allows."""
    method = space.options.method
    if method == "kdtree":
        return _plan_kdtree_with(space, rows, workload, _estimate_low_dimension_sweeps(space, workload))
    best = plan_direct_scan(space, rows, workload)
    scan_planners = plan_bit_sliced_scan, plan_int8_scan, plan_projected_scan
    for planner in METHOD_PLANNERS.values() if method == "auto" else scan_planners:
        cost_to_beat = best.compute_total_cost(workload)
        plan = planner(space, rows, workload, cost_to_beat)
        if plan and plan.compute_total_cost(workload) < cost_to_beat:
            best = plan
    return best


def plan_direct_scan(space: VectorSpace, rows: np.ndarray, workload: Workload) -> MethodPlan:
    """The baseline, which applies to every metric and needs no build."""
    row_cost = 0.1 + space.column_count * _estimate_term_cost(space) * (
        1 if "avx512f" in get_cpu_features() else 2
    )
    if workload.queries_per_call < MIN_TRANSPOSED_QUERIES:
        row_cost = 3 + 2.5 * row_cost
    query_cost = len(rows) * row_cost + 50 * estimate_insertions(len(rows), workload.k)
    return MethodPlan("scan", 0, query_cost, lambda: DirectScan(space, rows))


def plan_bit_sliced_scan(
    space: VectorSpace, rows: np.ndarray, workload: Workload, cost_to_beat: float
) -> MethodPlan | None:
    row_count, column_count = len(rows), space.column_count
    build_cost = 4e5 + row_count * (30 + 0.4 * column_count)
    if build_cost >= cost_to_beat or not (form := get_binary_form(space, rows)):
        return None
    query_cost = row_count * (0.05 + column_count / 1000) + 40 * estimate_insertions(row_count, workload.k)
    return MethodPlan("scan", build_cost, query_cost, lambda: BitSlicedScan(space, rows, form))


def plan_int8_scan(
    space: VectorSpace, rows: np.ndarray, workload: Workload, cost_to_beat: float
) -> MethodPlan | None:
    row_count, column_count, k = len(rows), space.column_count, workload.k
    value_cost = 1.6 + 1.8 * space.metric.has_embedding
    build_cost = (
        4e5 + row_count * (60 + value_cost * column_count) + 8 * min(SAMPLE_VALUES, row_count * column_count)
    )
    candidate_count = min(row_count, 2 * estimate_insertions(row_count, k), 200 + 7 * k)
    candidates_cost = candidate_count * estimate_candidate_cost(column_count)
    if build_cost + workload.query_count * candidates_cost >= cost_to_beat:
        return None
    if cost_to_beat < np.inf and space.options.method == "auto" and _is_low_dimensional(space):
        return None  # A tree is better, so fitting a quantizer would be wasted.
    quantizer = fit_quantizer(space, rows)
    if quantizer is None:
        return None
    # Columns of unequal spread make the bytes coarse. That matters only where 16 bits are an alternative.
    if isinstance(quantizer, GridQuantizer) and space.options.method == "auto" and _suits_grid(space, rows):
        extra_count = _estimate_extra_candidates(space, rows, k, quantizer.distance_margin)
        extra_count = min(extra_count, row_count * MAX_CANDIDATE_FRACTION)
        candidates_cost += extra_count * estimate_candidate_cost(column_count)
    row_cost = quantizer.tile.estimate_pair_nanoseconds(quantizer.code_size, workload.queries_per_call)
    call_cost = FILTER_CALL_NANOSECONDS / workload.queries_per_call
    query_cost = call_cost + row_count * row_cost + candidates_cost + 3 * quantizer.code_size
    return MethodPlan("scan", build_cost, query_cost, lambda: Int8Scan(space, rows, quantizer))


def plan_projected_scan(
    space: VectorSpace, rows: np.ndarray, workload: Workload, cost_to_beat: float
) -> MethodPlan | None:
    allows_tree = cost_to_beat < np.inf and space.options.method == "auto" and space.metric.is_monotone
    if allows_tree and space.column_count <= MAX_TREE_ONLY_COLUMNS:
        return None
    return probe_projected_scan(space, rows, workload, cost_to_beat)


def plan_grid_scan(
    space: VectorSpace, rows: np.ndarray, workload: Workload, cost_to_beat: float
) -> MethodPlan | None:
    if not (can_use_grid(space) if cost_to_beat == np.inf else _suits_grid(space, rows)):
        return None
    row_count, column_count, k = len(rows), space.column_count, workload.k
    build_cost = 5e5 + row_count * (120 + 9 * column_count)
    sweep_cost, candidate_cost = 15 + column_count, estimate_candidate_cost(column_count)
    fixed_cost = 800 + k * candidate_cost + row_count / LANES**2 * (60 + sweep_cost)  # with all boxes
    best_case_cost = build_cost + workload.query_count * fixed_cost
    if cost_to_beat <= 1.5 * best_case_cost or not (grid := Grid.fit(space, rows)):
        return None
    build_scan, sweep_count = partial(GridScan, space, grid=grid), row_count / LANES
    if workload.query_count * sweep_count * sweep_cost > PROBE_NANOSECONDS and _may_prune(space, rows):
        sweep_count = min(sweep_count, _probe_sweeps(space, rows, k, build_scan))
    extra_cost = _estimate_extra_candidates(space, rows, k, grid.distance_margin) * candidate_cost
    return MethodPlan(
        "scan", build_cost, fixed_cost + sweep_count * sweep_cost + extra_cost, lambda: build_scan(rows)
    )


def plan_kdtree(
    space: VectorSpace, rows: np.ndarray, workload: Workload, cost_to_beat: float
) -> MethodPlan | None:
    if _is_low_dimensional(space):
        return _plan_kdtree_with(space, rows, workload, _estimate_low_dimension_sweeps(space, workload))
    if not space.metric.is_monotone:
        return None
    best_case_cost = _plan_kdtree_with(space, rows, workload, 1).compute_total_cost(workload)
    if cost_to_beat <= 1.5 * best_case_cost + PROBE_NANOSECONDS:
        return None
    # A scan for one query is so slow that a tree of moderate width may win even if it prunes little.
    is_scan_slow = (
        workload.queries_per_call < MIN_TRANSPOSED_QUERIES and space.column_count <= 2 * HIGH_DIMENSION
    )
    if not is_scan_slow and not _may_prune(space, rows):
        return None
    return _plan_kdtree_with(
        space, rows, workload, _probe_sweeps(space, rows, workload.k, partial(KDTree, space))
    )


register_method("bits", plan_bit_sliced_scan)
register_method("filter", plan_int8_scan)
register_method("projection", plan_projected_scan)
register_method("grid", plan_grid_scan)
register_method("kdtree", plan_kdtree)


def _is_low_dimensional(space: VectorSpace) -> bool:
    return space.metric.is_monotone and space.column_count <= LOW_DIMENSION


def _suits_grid(space: VectorSpace, rows: np.ndarray) -> bool:
    return space.column_count > MAX_TREE_ONLY_COLUMNS and len(rows) <= MAX_GRID_ROWS and can_use_grid(space)


def _estimate_extra_candidates(space: VectorSpace, rows: np.ndarray, k: int, margin: float) -> float:
    """Estimate how many rows lie within `margin` beyond a query's k-th distance."""
    sample = space.items[sample_rows(rows, 256)]
    distances = np.sort(space.metric.compute_distances(sample[::32, None], sample), axis=1)
    rank = min(len(sample) - 1, 1 + k * len(sample) // len(rows))
    is_extra = distances[:, rank + 1 :] <= distances[:, rank, None] + margin
    return float(is_extra.sum(axis=1).mean() * len(rows) / len(sample))


def _estimate_term_cost(space: VectorSpace) -> float:
    return space.formula.value.row_prefilter.reduction.cost * 0.014


def _plan_kdtree_with(
    space: VectorSpace, rows: np.ndarray, workload: Workload, sweep_count: float
) -> MethodPlan:
    """A sweep measures `LANES` rows of a leaf."""
    column_count = space.column_count
    build_cost = 5e5 + len(rows) * (90 + 9 * column_count)
    # Each column of a leaf is in another cache line, so wide leaves cost more per term.
    sweep_cost = 40 + (2.2 + column_count / 32) * LANES * column_count * _estimate_term_cost(space)
    sweep_cost *= 0.65 if can_filter_nodes(space) else 1
    neighbor_cost = 45 if workload.k <= MAX_SORTED_K else 150
    query_cost = 150 + neighbor_cost * workload.k + sweep_count * sweep_cost
    return MethodPlan("kdtree", build_cost, query_cost, lambda: KDTree(space, rows))


def _estimate_low_dimension_sweeps(space: VectorSpace, workload: Workload) -> float:
    return 2 ** min(space.column_count, 12) + workload.k / 8


def _may_prune(space: VectorSpace, rows: np.ndarray) -> bool:
    """Whether the nearest row of a sample is much nearer than the median. If not, a probe is wasted."""
    if space.column_count <= HIGH_DIMENSION:
        return True
    sample = space.items[sample_rows(rows, 256)]
    distances = np.sort(space.metric.compute_distances(sample[:8, None], sample), axis=1)
    if space.metric.has_embedding:
        distances = np.sqrt(distances)
    return bool(np.median(distances[:, min(1, len(sample) - 1)]) < 0.35 * np.median(distances))


def _probe_sweeps(
    space: VectorSpace, rows: np.ndarray, k: int, build_tree: Callable[[np.ndarray], KDTree | GridScan]
) -> float:
    """Estimate the sweeps per query in a tree of all `rows`, from two trees whose sizes differ eightfold."""
    sample = np.random.default_rng(0).permutation(sample_rows(rows, max(len(rows) // 8, 2048)))
    queries = space.items[sample[:PROBE_QUERY_COUNT]].astype(np.float64)
    stored = StoredVectors(space.items, space.parameters, NO_DUPLICATES, ALLOW_ALL)
    # Each query finds its own row and one other. With more, the queries of a small tree would leave
    # clusters that those of the full tree stay in.
    small_sweeps, large_sweeps = (
        build_tree(tree_rows).search(stored, queries, TopKCollector.allocate(len(queries), 2)) / len(queries)
        for tree_rows in (sample[: max(1, len(sample) // 8)], sample)
    )
    growth = max(1, large_sweeps / small_sweeps) ** (0.8 * log(len(rows) / len(sample), 8))
    return min(len(rows) / (0.7 * LANES), large_sweeps * growth * k**0.42)
