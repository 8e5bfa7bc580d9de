"""Estimate from a sample whether a projected scan pays, and with how many axes. Costs are as in `planner`."""

from math import ceil, log
from typing import NamedTuple

import numpy as np

from nearkin.distances.term_metric import ClosedFormKind
from nearkin.kernels.products import FLOAT_TILE_COLUMNS
from nearkin.search.core.collectors import MAX_SORTED_K
from nearkin.search.exact.dense.int8.quantizers import (
    MAX_CODE_SIZE,
    Normalizer,
    pad_to_multiple,
    sample_embedded_rows,
)
from nearkin.search.exact.dense.int8.rounding import MAX_MAGNITUDE
from nearkin.search.exact.dense.method import (
    MethodPlan,
    Workload,
    estimate_candidate_cost,
    estimate_insertions,
)
from nearkin.search.exact.dense.projection.basis import estimate_effective_dimension, fit_principal_axes
from nearkin.search.exact.dense.projection.cells import choose_cell_count
from nearkin.search.exact.dense.projection.encoding import LEADING_AXES, select_projected_tile
from nearkin.search.exact.dense.projection.scan import ProjectedScan, count_seed_cells
from nearkin.search.exact.dense.space import VectorSpace, sample_rows

MIN_AXES, MAX_AXES = 128, 768  # to fit. Rows with a higher effective dimension get more.
MAX_ISOTROPIC_FRACTION = 0.75  # of the columns. A higher effective dimension seldom gains.
PROBE_COST_FRACTION = 0.01  # of the cost to beat, which is spent on a larger sample or on an unlikely gain
MIN_SAMPLE_ROWS, MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES = 1024, 8192, 1 << 22
PROBE_QUERY_COUNT, PROBE_ROW_COUNT, SPECTRUM_ROW_COUNT = 48, 2048, 96
MAX_NORM_RATIO = 4  # to the median. Longer rows are shortened, so that outliers do not take the axes.
MAX_BEST_CASE_FRACTION = 0.6  # of the cost to beat. A smaller gain, even at best, is not worth a probe.
# Boxes pass about `BOX_LOOSENESS` times as many rows as the distance on `BOX_AXES` does, plus a few cells.
BOX_AXES, BOX_LOOSENESS, MIN_SCANNED_CELLS = 3, 1.5, 3
BOUND_RANK_FACTOR = 1.5  # While a query scans, its bound is about the distance at this multiple of k.
MIN_RANK = 4  # in the probe. The distances of lower ranks vary too much.
TYPICAL_BATCH_SIZE = 500
CALL_NANOSECONDS = 1.2e5  # of Python, to encode the queries of one call and allocate its buffers
ROUNDING_ERROR = 0.012  # of a row's bytes, relative to its length
FLOAT_PRODUCTS_PER_NANOSECOND = 45


class PassRates(NamedTuple):
    """The fractions of the rows that an average query cannot rule out, at each step."""

    boxes: float
    projected: float
    full_width: float


def probe_projected_scan(
    space: VectorSpace, rows: np.ndarray, workload: Workload, cost_to_beat: float
) -> MethodPlan | None:
    """Each step of the estimate costs more than the last, and is taken only if the plan may still win."""
    form, column_count = space.metric.get_closed_form(space.column_count), space.column_count
    if form is None or form.kind != ClosedFormKind.L2:
        return None
    sample_row_cost = column_count * (5 + min(column_count, 4 * MIN_AXES) / FLOAT_PRODUCTS_PER_NANOSECOND)
    probe_cost = 2e6 + 1.5e4 * column_count + (MIN_SAMPLE_ROWS + PROBE_ROW_COUNT) * sample_row_cost

    def estimate_total_cost(axis_count: int, box_rate: float) -> float:
        rates = PassRates(box_rate, 0, 0)
        build_cost, query_cost = _estimate_costs(len(rows), column_count, axis_count, workload, rates)
        return probe_cost + build_cost + workload.query_count * query_cost

    if estimate_total_cost(LEADING_AXES, 0) >= MAX_BEST_CASE_FRACTION * cost_to_beat:
        return None

    sample = sample_embedded_rows(space, rows)
    normalizer = Normalizer(form, sample)
    width, probe_budget = len(normalizer.center), PROBE_COST_FRACTION * cost_to_beat
    spectrum_sample = _normalize_rows(normalizer, sample[:: 1 + len(sample) // SPECTRUM_ROW_COUNT])
    dimension = estimate_effective_dimension(_center_and_clip(spectrum_sample))
    # Boxes can pay in few columns whatever the spectrum. The more axes the rows need, the less they skip.
    is_promising = (
        dimension <= max(LEADING_AXES, MAX_ISOTROPIC_FRACTION * width)
        and estimate_total_cost(min(width, ceil(1.5 * dimension)), min(0.5, dimension / MIN_AXES))
        < cost_to_beat
    )
    if width > MAX_CODE_SIZE or not (is_promising or probe_cost <= probe_budget):
        return None

    def load_rows(selected: np.ndarray) -> np.ndarray:
        chunks = np.split(selected, range(space.chunk_row_count, len(selected), space.chunk_row_count))
        return np.concatenate([_normalize_rows(normalizer, space.embed_rows(chunk)) for chunk in chunks])

    affordable_count = min(probe_budget / sample_row_cost, MAX_SAMPLE_ROWS, MAX_SAMPLE_VALUES / width)
    sample_count = int(max(MIN_SAMPLE_ROWS, affordable_count))
    drawn = np.random.default_rng(0).permutation(sample_rows(rows, PROBE_ROW_COUNT + sample_count))
    axis_count = min(width, MAX_AXES, pad_to_multiple(MIN_AXES + int(2 * dimension), FLOAT_TILE_COLUMNS))
    axes = fit_principal_axes(_center_and_clip(load_rows(drawn[-sample_count:])), axis_count)

    # Real queries may lie farther from the axes than rows do. Rows stand in for those that are yet to come.
    queries = space.items[drawn[-PROBE_QUERY_COUNT:]]
    if workload.queries is not None:
        given = workload.queries[sample_rows(np.arange(len(workload.queries)), PROBE_QUERY_COUNT)]
        queries = np.concatenate([given, queries])[:PROBE_QUERY_COUNT]
    probe_queries = _normalize_rows(normalizer, space.metric.embed_rows(queries))
    rates = _measure_pass_rates(
        probe_queries, load_rows(drawn[:PROBE_ROW_COUNT]), axes, workload.k / len(rows)
    )
    plans = (_make_plan(space, rows, normalizer, axes[:count], workload, rates[count]) for count in rates)
    return min(plans, key=lambda plan: plan.compute_total_cost(workload))


def _make_plan(
    space: VectorSpace,
    rows: np.ndarray,
    normalizer: Normalizer,
    axes: np.ndarray,
    workload: Workload,
    rates: PassRates,
) -> MethodPlan:
    build_cost, query_cost = _estimate_costs(len(rows), axes.shape[1], len(axes), workload, rates)
    return MethodPlan(
        "scan", build_cost, query_cost, lambda: ProjectedScan(space, rows, normalizer, axes, rates.boxes)
    )


def _estimate_costs(
    row_count: int, column_count: int, axis_count: int, workload: Workload, rates: PassRates
) -> tuple[float, float]:
    """Return the cost of building, and of one query."""
    tile, cell_count = select_projected_tile(axis_count), choose_cell_count(row_count)
    k = workload.k if workload.k <= MAX_SORTED_K else workload.k * 3 // 2  # the number of seeds
    encoding_cost = 60 + column_count * (0.8 + (LEADING_AXES + axis_count) / FLOAT_PRODUCTS_PER_NANOSECOND)
    build_cost = 1.5e6 + row_count * (encoding_cost + 150 + axis_count)

    def estimate_tile_cost(cell_fraction: float) -> float:
        queries_per_cell = max(1, cell_fraction * min(workload.queries_per_call, TYPICAL_BATCH_SIZE))
        pair_cost = tile.estimate_pair_nanoseconds(axis_count, queries_per_cell)
        return cell_fraction * (30 * cell_count + row_count * pair_cost)

    seed_fraction = count_seed_cells(row_count, cell_count, rates.boxes, k) / cell_count
    query_cost = (
        CALL_NANOSECONDS / workload.queries_per_call
        + 1.3 * encoding_cost
        + 8 * cell_count
        + estimate_tile_cost(seed_fraction)
        + 55 * estimate_insertions(int(seed_fraction * row_count), k)
        + estimate_tile_cost(min(1, BOX_LOOSENESS * rates.boxes + MIN_SCANNED_CELLS / cell_count))
        + (k + rates.projected * row_count) * (15 + 0.06 * column_count)
        + (k + rates.full_width * row_count) * estimate_candidate_cost(column_count)
    )
    return build_cost, query_cost


def _measure_pass_rates(
    queries: np.ndarray, rows: np.ndarray, axes: np.ndarray, neighbor_fraction: float
) -> dict[int, PassRates]:
    """Return the pass rates for each number of axes that is worth considering."""
    distances = np.sqrt(np.maximum(_compute_squared_distances(queries, rows), 0))
    radii = _estimate_radii(distances, BOUND_RANK_FACTOR * neighbor_fraction * len(rows))[:, None]
    lengths = np.linalg.norm(queries, axis=1)[:, None] + np.linalg.norm(rows, axis=1)
    limits = radii + ROUNDING_ERROR * lengths
    full_width_rate = float(np.mean(distances <= limits))
    query_points, row_points = (values @ axes.T.astype(np.float32) for values in (queries, rows))
    box_squares = _compute_squared_distances(query_points[:, :BOX_AXES], row_points[:, :BOX_AXES])
    box_rate = float(np.mean(box_squares <= radii * radii))
    rates, slack = {}, limits * limits
    for start in range(0, len(axes), FLOAT_TILE_COLUMNS):
        block = slice(start, min(len(axes), start + FLOAT_TILE_COLUMNS))
        slack -= _compute_squared_distances(query_points[:, block], row_points[:, block])
        rate = np.count_nonzero(slack >= 0) / slack.size
        rates[block.stop] = PassRates(box_rate, rate, full_width_rate)
        if rate <= 1.5 * full_width_rate:  # Further axes would rule out few more rows.
            break
    return rates


def _estimate_radii(distances: np.ndarray, rank: float) -> np.ndarray:
    """Return each query's distance at `rank`. Below `MIN_RANK`, extrapolate by the intrinsic dimension."""
    nearest = np.sort(distances, axis=1)
    low, middle, high = (
        nearest[:, min(nearest.shape[1], ceil(position)) - 1]
        for position in (MIN_RANK / 2, max(MIN_RANK, rank), 2 * MIN_RANK)
    )
    # A ball's row count grows as its radius to the power of the dimension. It quadruples from low to high.
    radius_ratio = np.median(np.divide(low, high, out=np.ones_like(low), where=high > 0))
    return middle * np.float32(radius_ratio ** max(0, log(MIN_RANK / rank, 4)))


def _compute_squared_distances(queries: np.ndarray, rows: np.ndarray) -> np.ndarray:
    squares = (-2 * queries) @ rows.T
    squares += np.einsum("ij,ij->i", rows, rows)
    squares += np.einsum("ij,ij->i", queries, queries)[:, None]
    return squares


def _normalize_rows(normalizer: Normalizer, embedded_rows: np.ndarray) -> np.ndarray:
    """Return float32 coordinates, clipped so that sums of their squares stay finite."""
    with np.errstate(over="ignore", invalid="ignore"):
        values = (normalizer.expand_nominal(embedded_rows) - normalizer.center) * normalizer.column_scales
    return np.fmin(np.fmax(values, -MAX_MAGNITUDE, out=values), MAX_MAGNITUDE, out=values).astype(
        np.float32, copy=False
    )


def _center_and_clip(sample: np.ndarray) -> np.ndarray:
    norms = np.sqrt(np.einsum("ij,ij->i", sample, sample))
    max_norm = MAX_NORM_RATIO * max(np.median(norms), 1)  # A typical normalized row has a value near 1.
    sample[norms > max_norm] *= max_norm / norms[norms > max_norm, None]
    sample -= sample.mean(axis=0)
    return sample
